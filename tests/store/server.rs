use std::time::Duration;

use hashfirst::{
    resumable::Receiver,
    store::Request,
    transport::{Role, multiplex},
};
use tokio::time::{Instant, sleep};

use crate::{place::Place, *};

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn a_refused_caller_learns_nothing_about_a_digest() {
    let place = Place::folder();
    let (store, present, absent) = (place.open().await, upload(1, 100).await, upload(2, 100).await);
    store.put(&present).await.unwrap();
    let out = place.folder.path().join("out");
    let (mut heard, mut asked) = (Vec::new(), Vec::new());
    for upload in [&present, &absent] {
        for is_push in [true, false] {
            let ((sink, stream), far) = pair(&Limits::default());
            let stream = stream.inspect(|frame| heard.push(frame.as_ref().unwrap().encode()));
            let asking = async {
                match is_push {
                    true => refusal(Sender::new().send(sink, stream, upload).await),
                    false => refusal(Receiver::new().wait(9 * SECOND).pull(sink, stream, upload.digest(), &out).await),
                }
            };
            let server = Server::new();
            let serving = server.serve(far.0, far.1, &store, |request| (asked.push(request), ready(false)).1);
            assert_eq!(tokio::join!(asking, serving).0, (Reason::Denied, None));
        }
    }
    assert!(heard.len() == 4 && heard.iter().all(|answer| *answer == heard[0]));
    assert_eq!(asked[..2], [Request::Push(present.header()), Request::Pull(present.digest())]);
    assert!(place.partials().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_pull_tells_not_found_from_not_visible_yet_and_can_wait_past_the_stall_timeout() {
    let place = Place::folder();
    let (server, store, upload) = (Server::new(), place.open().await, upload(1, 100).await);
    let pull = |seconds: u32| {
        let (sink, stream) = connect(&server, &store);
        Receiver::new().wait(seconds * SECOND).pull(sink, stream, upload.digest(), place.folder.path().join("out"))
    };
    assert_eq!(refusal(pull(0).await).0, Reason::NotFound);
    let start = Instant::now();
    assert_eq!((refusal(pull(90).await).0, start.elapsed().as_secs()), (Reason::NotVisibleYet, 90));
    let (pulled, _) = tokio::join!(pull(200), async { (sleep(100 * SECOND).await, store.put(&upload).await) });
    assert_eq!(pulled.unwrap().0.digest(), upload.digest());
}

#[tokio::test(start_paused = true)]
async fn a_connection_over_the_cap_gets_in_once_an_idle_one_has_timed_out() {
    let place = Place::folder();
    let (server, store, upload) =
        (Server::new().max_connections(1).stall_timeout(5 * SECOND), place.open().await, upload(1, 9).await);
    let _idle = connect(&server, &store);
    let (sink, stream) = connect(&server, &store);
    assert_eq!(refusal(Sender::new().send(sink, stream, &upload).await).0, Reason::Unavailable);
    let start = Instant::now();
    Sender::new().send_with_retry(|| ready(Ok::<_, Error>(connect(&server, &store))), &upload).await.unwrap();
    assert!(start.elapsed() >= 5 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_is_a_retryable_refusal_and_keeps_the_partial() {
    let place = Place::folder();
    let (server, store, upload) = (Server::new(), place.open().await, upload(1, 9 * PIECE).await);
    let (sink, stream) = begin_push(&server, &store, &upload, 4).await;
    server.shut_down();
    assert_eq!(refusal(Receiver::new().receive(sink, stream).await).0, Reason::Unavailable);
    assert_eq!(push(&store, &upload).await.unwrap().resumed_from(), 4 * PIECE as u64);
}

#[tokio::test(start_paused = true)]
async fn two_hundred_slow_uploads_share_one_budget_and_all_finish() {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use futures::SinkExt;

    static UNREAD: AtomicUsize = AtomicUsize::new(0);
    static PEAK: AtomicUsize = AtomicUsize::new(0);
    let place = Place::folder();
    let (server, store) = (&Server::new().memory_budget(12 * PIECE as u64), &place.open().await);
    let start = Instant::now();
    let one = |seed| async move {
        // Nothing but the window holds the sender back, and the server takes 5 s over a piece.
        let ((up, requests), (down, replies)) =
            (futures::channel::mpsc::unbounded(), futures::channel::mpsc::unbounded());
        let up = up.sink_map_err(|_| Error::Disconnected).with(|frame| {
            if let Frame::Piece(_) = frame {
                PEAK.fetch_max(UNREAD.fetch_add(1, SeqCst) + 1, SeqCst);
            }
            ready(Ok::<_, Error>(frame))
        });
        let slow = requests.then(|frame| async {
            if let Frame::Piece(_) = frame {
                sleep(5 * SECOND).await;
                UNREAD.fetch_sub(1, SeqCst);
            }
            Ok::<_, Error>(frame)
        });
        let upload = upload(seed, 2 * PIECE).await;
        let sending = tokio::spawn(async move { Sender::new().send(up, replies.map(Ok::<_, Error>), &upload).await });
        let (server, store) = (server.clone(), store.clone());
        tokio::spawn(async move { server.serve(down, slow, &store, |_| ready(true)).await });
        sending.await.unwrap().unwrap()
    };
    futures::future::join_all((0..200).map(one)).await;
    assert!((8..=12).contains(&PEAK.load(SeqCst)), "{PEAK:?} pieces were out at once");
    assert!(start.elapsed() > 120 * SECOND, "nobody had to queue past the stall timeout");
    assert_eq!(store.check().await.unwrap().sound(), 200);
}

#[tokio::test(start_paused = true)]
async fn slow_pulls_leave_room_for_others_whatever_their_pieces() {
    for (budget, pulls, cap) in [(8 * MIB, 16, KIB), (128 * MIB, 200, 4 * MIB)] {
        let place = Place::folder();
        let (server, store) = (Server::new().memory_budget(budget as u64), place.open().await);
        let large = store.put(&Upload::from_bytes(noise(1, 12 * MIB)).await.unwrap()).await.unwrap().header().digest();
        let mut clients = tokio::task::JoinSet::new();
        for _ in 0..pulls {
            let (sink, stream) = connect(&server, &store);
            let slow = stream.then(|frame| async {
                (sleep(30 * SECOND * u32::from(matches!(frame, Ok(Frame::Piece(_))))).await, frame).1
            });
            let receiver = Receiver::new().limits(Limits::default().max_message_size(cap)).window(1);
            clients.spawn(receiver.pull(sink, slow, large, place.folder.path().join("out")));
        }
        sleep(3 * SECOND).await;
        let (start, (mut sink, mut stream)) = (Instant::now(), connect(&server, &store));
        for small in [upload(2, 4).await, Upload::from_bytes(noise(3, 2 * MIB)).await.unwrap()] {
            Sender::new().send(&mut sink, &mut stream, &small).await.unwrap();
            Receiver::new()
                .pull(&mut sink, &mut stream, small.digest(), place.folder.path().join("small"))
                .await
                .unwrap();
        }
        assert!(start.elapsed() < SECOND && clients.try_join_next().is_none());
    }
}

#[tokio::test(start_paused = true)]
async fn a_pull_arrives_whole_when_memory_is_too_short_to_read_ahead() {
    let place = Place::folder();
    let (store, upload, out) = (place.open().await, upload(1, MIB + 5).await, place.folder.path().join("out"));
    store.put(&upload).await.unwrap();
    for (budget, cap) in [(1, KIB), (1, 4 * MIB), (MIB, KIB)] {
        let (sink, stream) = connect(&Server::new().memory_budget(budget as u64), &store);
        Receiver::new()
            .limits(Limits::default().max_message_size(cap))
            .pull(sink, stream, upload.digest(), &out)
            .await
            .unwrap();
        std::fs::remove_file(&out).unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn the_host_hears_how_each_request_in_a_channel_ended_and_the_session_outlives_them() {
    let (place, (reports, mut heard)) = (Place::folder(), tokio::sync::mpsc::unbounded_channel());
    let server = Server::new().max_connections(1).on_report(move |report| {
        let result = report.result().map(|outcome| outcome.already_present()).map_err(|error| error.to_string());
        reports.send((report.request(), report.size(), result, report.bytes_transferred())).unwrap();
    });
    let ((sink, stream), upload, out) =
        (connect(&server, &place.open().await), upload(1, 100).await, place.folder.path().join("out"));
    let channels = multiplex(sink, stream, Role::Client);
    let pull = || Receiver::new().pull_with_retry(|| channels.open(), upload.digest(), &out);
    let push = || Sender::new().retries(0).send_with_retry(|| channels.open(), &upload);
    assert_eq!(refusal(pull().await).0, Reason::NotFound);
    sleep(10_000 * SECOND).await;
    tokio::try_join!(push(), push()).unwrap();
    pull().await.unwrap();
    server.shut_down();
    assert!(channels.accept().await.is_none());
    let (pushed, pulled) = (Request::Push(upload.header()), Request::Pull(upload.digest()));
    let missing = Err(format!("declined: not found: {}", upload.digest()));
    for expected in [
        (pulled, None, missing, 0),
        (pushed, Some(100), Ok(false), 100),
        (pushed, Some(100), Ok(true), 0),
        (pulled, Some(100), Ok(false), 100),
    ] {
        assert_eq!(heard.recv().await.unwrap(), expected);
    }
}

#[tokio::test]
async fn a_read_only_store_serves_and_refuses_a_push_by_name() {
    let (place, upload) = (Place::folder(), upload(1, 100).await);
    place.open().await.put(&upload).await.unwrap();
    let store = place.open_with(hashfirst::store::StoreOptions::new().read_only(true)).await;
    assert_eq!(
        push(&store, &upload).await.unwrap_err().to_string(),
        "the peer refused: denied: the store is read-only"
    );
    assert!(store.remove(upload.digest()).await.is_err());
    assert_eq!(read(&store.get(upload.digest()).await.unwrap()).await.unwrap(), noise(1, 100));
}

#[tokio::test(start_paused = true)]
async fn the_servers_stall_and_busy_timeouts_each_end_their_own_wait() {
    let place = Place::folder();
    let (store, upload) = (place.open().await, upload(1, 9 * PIECE).await);
    let server = Server::new().stall_timeout(7 * SECOND).busy_timeout(90 * SECOND);
    let (start, (_sink, stream)) = (Instant::now(), begin_push(&server, &store, &upload, 2).await);
    stream.count().await;
    assert_eq!(start.elapsed().as_secs(), 8, "the timeout, and a second for the refusal to be read");

    let (start, (near, far)) = (Instant::now(), pair(&Limits::default()));
    let undecided = server.serve(far.0, far.1, &store, |_| std::future::pending());
    let (sent, served) = tokio::join!(Sender::new().send(near.0, near.1, &upload), undecided);
    assert!(matches!(served, Err(Error::Stalled { .. })) && refusal(sent).0 == Reason::Interrupted);
    assert_eq!(start.elapsed().as_secs(), 90);
}

#[tokio::test]
async fn pushes_and_pulls_carry_the_checkpoints_that_fit_the_receivers_limit() {
    let place = Place::folder();
    let (store, upload) = (place.open().await, Upload::from_bytes(noise(1, 2 * MIB + 1)).await.unwrap());
    for (limit, inner) in [(MIB + 128, 0), (4 * MIB, 15)] {
        let (limits, seen) = (Limits::default().max_message_size(limit), std::sync::Mutex::new(Vec::new()));
        let note = |frame: &Frame| {
            seen.lock()
                .unwrap()
                .extend(RawPiece::of(frame).map(|piece| (piece.checkpoint.len(), piece.inner.len() / 32)))
        };
        let (mut sink, mut stream) = connect(&Server::new().limits(limits.clone()), &store);
        let noting = futures::SinkExt::with(&mut sink, |frame| (note(&frame), ready(Ok::<_, Error>(frame))).1);
        Sender::new().send(noting, &mut stream, &upload).await.unwrap();
        let stream = futures::TryStreamExt::inspect_ok(stream, note);
        Receiver::new()
            .limits(limits)
            .pull(sink, stream, upload.digest(), place.folder.path().join(limit.to_string()))
            .await
            .unwrap();
        assert_eq!(*seen.lock().unwrap(), [(32, inner), (32, inner), (0, 0)].repeat(2));
        store.remove(upload.digest()).await.unwrap();
    }
}
