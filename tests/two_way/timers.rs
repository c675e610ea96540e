//! Stalls, busy peers, retries and cancel.

use std::{future::pending, time::Duration};

use futures::{StreamExt, sink, stream};
use hashfirst::{
    Error, Frame, Reason,
    resumable::{Receiver, Sender},
};
use tokio::time::{Instant, sleep};

use crate::{link::*, support::*, *};

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn a_silent_peer_stalls_and_one_that_is_only_ever_busy_does_so_later() {
    let scene = Scene::new(noise(1, PIECE)).await;
    let busy = || {
        stream::repeat(Frame::decode(vec![0x82, 0x3f, 0]).unwrap())
            .then(|busy| async { (sleep(7 * SECOND).await, Ok::<_, Error>(busy)).1 })
    };
    let hasty = || Sender::new().busy_timeout(200 * SECOND);
    for (sender, signals, seconds) in [
        (Sender::new(), 0, 60),
        (Sender::new(), 10, 130),
        (Sender::new(), usize::MAX, 1800),
        (hasty(), usize::MAX, 200),
    ] {
        let start = Instant::now();
        let result = sender.send(sink::drain(), busy().take(signals).chain(stream::pending()), &scene.upload).await;
        assert!(matches!(result, Err(Error::Stalled { .. })));
        assert_eq!(start.elapsed(), seconds * SECOND);
    }
    let (start, receiver) = (Instant::now(), Receiver::new().busy_timeout(300 * SECOND));
    let pulled = receiver.pull(sink::drain(), busy(), scene.upload.digest(), &scene.out).await;
    assert!(matches!(pulled, Err(Error::Stalled { .. })) && start.elapsed() == 300 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_slow_link_that_advances_survives() {
    let scene = Scene::new(noise(1, 100 * PIECE)).await;
    let mut host = Host::new(Receiver::new().window(1), &scene.out, |_| Fate::Delay(15 * SECOND));
    Sender::new().retries(0).send_with_retry(|| host.connect(), &scene.upload).await.unwrap();
    scene.assert_arrived();
}

#[tokio::test(start_paused = true)]
async fn retries_back_off_and_end() {
    let scene = Scene::new(noise(1, PIECE)).await;
    for retries in [0, 8] {
        let mut attempts = Vec::new();
        let refused = || (attempts.push(Instant::now()), async { Err::<End, _>("connection refused") }).1;
        assert!(matches!(
            Sender::new().retries(retries).send_with_retry(refused, &scene.upload).await,
            Err(Error::Transport(_))
        ));
        assert_eq!(attempts.len() as u32, retries + 1);
        for (pair, least) in attempts.windows(2).zip([100, 200, 400, 800, 1600, 3200, 5000, 5000]) {
            assert!((least..=2 * least + 2).contains(&(pair[1] - pair[0]).as_millis()));
        }
    }
    let never_connects = Sender::new().retries(1).send_with_retry(pending::<Result<End, Error>>, &scene.upload).await;
    assert!(matches!(never_connects, Err(Error::Stalled { .. })));
}

#[tokio::test(start_paused = true)]
async fn only_getting_further_resets_the_retries() {
    let scene = Scene::new(noise(1, 30 * PIECE)).await;
    let mut host =
        Host::new(
            Receiver::new().window(1),
            &scene.out,
            |passing| if passing.is_piece(5) { Fate::Cut } else { Fate::Pass },
        );
    assert!(Sender::new().retries(2).send_with_retry(|| host.connect(), &scene.upload).await.is_err());
    assert_eq!(host.finish().await.len(), 3);

    let mut grants = 0..;
    let every_third_grant = move |passing: Passing| {
        if passing.kind == GRANT && grants.next().unwrap() % 3 == 2 { Fate::Cut } else { Fate::Pass }
    };
    let mut host = Host::new(Receiver::new().window(1), &scene.out, every_third_grant);
    Sender::new().retries(1).send_with_retry(|| host.connect(), &scene.upload).await.unwrap();
    assert!(host.finish().await.len() > 7);
    scene.assert_arrived();
}

#[tokio::test(start_paused = true)]
async fn a_canceled_sender_tells_the_receiver_and_another_sender_adopts_the_partial() {
    let scene = Scene::new(noise(1, 30 * PIECE)).await;
    let mut host = Host::new(Receiver::new().window(1), &scene.out, |_| Fate::Delay(SECOND / 10));
    let canceled = Sender::new().cancel_on(sleep(3 * SECOND)).send_with_retry(|| host.connect(), &scene.upload).await;
    assert!(matches!(canceled, Err(Error::Canceled)));
    let mut positions = Vec::new();
    let sender = Sender::new().on_progress(|progress| positions.push(progress.position()));
    let outcome = sender.send_with_retry(|| host.connect(), &scene.upload).await.unwrap();
    assert!(outcome.resumed_from() >= 10 * PIECE as u64 && positions[0] == outcome.resumed_from());
    assert!(positions.is_sorted() && positions.last() == Some(&scene.upload.size()));
    assert_eq!(refusal(host.finish().await.remove(0)).0, Reason::Canceled);
    scene.assert_arrived();
}
