//! Our runner against scripted provisioners.

use std::{future::ready, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, SinkExt, StreamExt, sink::drain, stream};
use hashfirst::{
    Frame, Upload, UploadOptions, UploadType,
    provisioner::{Config, Error, Init, InitComplete, Modules, Session},
};
use tokio::time::{Instant, sleep};

use crate::{
    common::*,
    support::{MIB, names, noise, sha256},
};

async fn answered(init: Init, responses: Vec<Bytes>) -> Result<InitComplete, Error> {
    Session::open(drain(), saying(responses), Config::new()).init(init, drop, never()).await
}

fn complete(fields: &[Bytes]) -> Bytes {
    field(3, fields.concat())
}

fn pieces(data: &Bytes) -> Vec<Bytes> {
    frames(UploadType::MODULE_FILES, data).iter().map(as_response).collect()
}

#[tokio::test(start_paused = true)]
async fn a_provisioner_that_breaks_a_rule_is_refused_and_no_file_appears() {
    let data = noise(1, 2 * MIB + 1);
    let [header, first, last] = &pieces(&data)[..] else { unreachable!() };
    let (hash, other) = (&field(5, sha256(&data).as_bytes()), &field(5, [7; 32]));
    let mut flipped = last.to_vec();
    flipped[4] ^= 1;
    let untyped = &as_response(&frames(UploadType::UNKNOWN, &data)[0]);
    let end = |fields: &[&Bytes]| complete(&fields.iter().copied().cloned().collect::<Vec<_>>());
    let cases: [(&[&Bytes], &str); 15] = [
        (&[&end(&[hash])], "but none arrived"),
        (&[&end(&[&field(4, "inline"), hash])], "digest mismatch"),
        (&[&end(&[&field(4, "inline"), &field(5, "short")])], "5 bytes, not 32"),
        (&[header, first, last, &end(&[other])], "InitComplete names 0707"),
        (&[header, first, last, &end(&[])], "InitComplete names none"),
        (&[header, first, &flipped.into(), &end(&[hash])], "digest mismatch"),
        (&[header, first, &end(&[hash])], "1 of 2 pieces"),
        (&[header, first, last, last], "surplus"),
        (&[header, last], "expected piece 0"),
        (&[header, header], "second header"),
        (&[first], "before the header"),
        (&[untyped], "upload type 0"),
        (&[&PLAN], "expected InitComplete, but got PlanComplete"),
        (&[&Bytes::new()], "empty or of an unknown kind"),
        (&[header, first], "stalled"),
    ];
    let folder = tempfile::tempdir().unwrap();
    for (responses, words) in cases {
        let init = Init::new("").receive_file(folder.path().join("out"));
        assert_fails(answered(init, responses.iter().copied().cloned().collect()).await, words);
        assert_eq!(names(&folder), [""; 0], "{words}");
    }
    for response in [header, first] {
        assert_fails(
            answered(Init::new("").omit_module_files(true), vec![response.clone()]).await,
            "omit_module_files",
        );
    }
    let mut ended = Session::open(drain(), saying(vec![log("bye")]).take(1), Config::new());
    assert_fails(ended.init(Init::new(""), drop, never()).await, "ended the session");
    assert_fails(ended.request(PLAN, drop, never()).await, "aborted");
}

#[tokio::test]
async fn absent_omitted_and_present_modules_can_be_told_apart() {
    let folder = tempfile::tempdir().unwrap();
    let (init, inline) = (Init::new(""), complete(&[field(4, "tar")]));
    let to_file = init.clone().receive_file(folder.path().join("out"));
    let modules = async |init: &Init, responses| answered(init.clone(), responses).await.unwrap().modules().clone();

    let empty = vec![pieces(&Bytes::new()).remove(0), complete(&[field(5, sha256(b"").as_bytes())])];
    assert!(matches!(modules(&to_file, empty).await, Modules::None));
    assert!(matches!(modules(&to_file, vec![INIT]).await, Modules::None));
    for response in [INIT, inline.clone()] {
        assert!(matches!(modules(&to_file.clone().omit_module_files(true), vec![response]).await, Modules::Omitted));
    }
    assert_eq!(names(&folder), [""; 0]);
    assert!(matches!(modules(&init, vec![inline.clone()]).await, Modules::Memory(tar) if tar.to_bytes() == "tar"));
    let file = modules(&to_file, vec![inline]).await;
    assert!(matches!(file, Modules::File(_)) && bytes_of(&file) == "tar");
}

#[tokio::test]
async fn an_error_after_a_partial_upload_is_reported_with_its_timings_and_newer_fields() {
    let last = complete(&[field(1, "disk full"), field(2, field(3, "load")), field(15, "newer")]);
    let responses = [&pieces(&noise(1, 3 * MIB))[..2], std::slice::from_ref(&last)].concat();
    let done = answered(Init::new(""), responses).await.unwrap();
    assert_eq!((done.error(), done.timings()[0].action(), done.response()), (Some("disk full"), "load", &last));
    assert!(matches!(done.modules(), Modules::None));
}

#[tokio::test]
async fn a_completion_that_would_swell_in_memory_is_refused() {
    let entries =
        |timings, modules| complete(&[field(2, "").repeat(timings).into(), field(3, "").repeat(modules).into()]);
    let done = answered(Init::new(""), vec![entries(65_000, 536)]).await.unwrap();
    assert_eq!((done.timings().len(), done.module_list().len()), (65_000, 536));

    // Protobuf merges a field that comes twice.
    let in_two_halves = [entries(65_000, 0), entries(0, 537)].concat().into();
    for response in [entries(65_537, 0), entries(0, 65_537), in_two_halves] {
        let error = answered(Init::new(""), vec![response]).await.unwrap_err();
        assert!(matches!(error, Error::TooManyEntries { count: 65_537, max: 65_536, .. }), "{error}");
    }
}

#[tokio::test]
async fn what_cannot_be_sent_is_a_typed_error_before_anything_is_and_the_session_lives() {
    let folder = tempfile::tempdir().unwrap();
    let huge = folder.path().join("huge");
    std::fs::File::create(&huge).unwrap().set_len(100 * MIB as u64 + 1).unwrap();
    let huge = UploadOptions::new().file_with_digest(huge, sha256(b"")).await.unwrap();

    let mut sent = Vec::new();
    let mut session = Session::open(&mut sent, saying(vec![INIT]), Config::new());
    let result = session.init(Init::new(vec![0; INLINE + 1]), drop, never()).await;
    assert!(matches!(result, Err(Error::MessageTooLarge { size: 4_194_305, max: 4_194_304, .. })));
    assert_fails(session.init(Init::new("").modules(huge), drop, never()).await, "over Coder's limit");
    assert_fails(session.init(Init::new("").receive_file(folder.path().join("a/b")), drop, never()).await, "write");
    assert_fails(session.request(field(4, vec![0; 4 * MIB]), drop, never()).await, "message limit");
    assert_fails(session.request(CANCEL, drop, never()).await, "but got cancel");
    assert_eq!(session.init(Init::new(vec![0; INLINE]), drop, never()).await.unwrap().error(), None);
    drop(session);
    assert_eq!(sent.iter().map(Bytes::len).collect::<Vec<_>>(), [2, 4 * MIB]);
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_logs_during_our_upload_over_one_slot_channels_lets_both_finish() {
    let ((requests, mut incoming), (mut outgoing, responses)) = (channel(), channel());
    let peer = tokio::spawn(async move {
        for request in 0..6 {
            for line in 0..100 {
                outgoing.send(log(&(request * 100 + line).to_string())).await.unwrap();
            }
            incoming.next().await.unwrap().unwrap();
        }
        outgoing.send(INIT).await.unwrap();
    });
    let (init, mut logs) = (Init::new("").modules(upload(&noise(1, 5 * MIB)).await), Vec::<u32>::new());
    let mut session = Session::open(requests, responses, Config::new());
    let done = session.init(init, |log| logs.push(log.output().parse().unwrap()), never()).await;
    assert_eq!((done.unwrap().error(), logs), (None, (0..600).collect()));
    peer.await.unwrap();
}

#[cfg(unix)]
#[tokio::test]
async fn a_drpc_error_and_a_close_while_we_write_is_reported_and_not_the_broken_pipe() {
    let (near, far) = tokio::net::UnixStream::pair().unwrap();
    tokio::spawn(async {
        hashfirst::provisioner::drpc::Connection::new(far).accept().await.unwrap().unwrap().fail("no\nroom").await
    });
    let init = Init::new("").modules(upload(&noise(1, 8 * MIB)).await);
    let error = Session::connect(near, Config::new()).init(init, drop, never()).await.unwrap_err();
    assert!(matches!(&error, Error::Rpc { code: 0, text, .. } if text == "no room"), "{error:?}");
    assert!(!error.is_retryable());
}

#[tokio::test(start_paused = true)]
async fn one_cancel_follows_the_last_piece_and_the_wait_for_completion_is_bounded() {
    let (data, mut sent, start) = (noise(1, 3 * MIB), Vec::new(), Instant::now());
    let init = Init::new("").modules(upload(&data).await);
    let result = Session::open(&mut sent, saying(vec![]), Config::new()).init(init, drop, ready(())).await;
    assert!(matches!(result, Err(Error::CancelTimeout { .. })));
    assert_eq!(start.elapsed(), Duration::from_secs(600));
    let mut hasty =
        Session::open(futures::sink::drain(), saying(vec![]), Config::new()).cancel_timeout(Duration::from_secs(7));
    assert_fails(hasty.init(Init::new(""), drop, ready(())).await, "within 7s");
    assert_eq!(start.elapsed(), Duration::from_secs(607));
    let pieces = frames(UploadType::MODULE_FILES, &data).iter().map(as_request).collect();
    assert!(sent == [vec![CONFIG, announcing(sha256(&data))], pieces, vec![CANCEL]].concat());
}

#[tokio::test(start_paused = true)]
async fn silence_is_no_stall_but_a_blocked_send_is_even_among_logs() {
    let slow = stream::once(sleep(Duration::from_secs(3600))).flat_map(|()| saying(vec![log("late"), PLAN]));
    let mut logs = 0;
    let response = Session::open(drain(), slow, Config::new()).request(PLAN, |_| logs += 1, never()).await;
    assert_eq!((response.unwrap(), logs), (PLAN, 1));

    let ((requests, _unread), start) = (channel(), Instant::now());
    let chatter = stream::repeat(()).then(|()| sleep(Duration::from_secs(1))).map(|()| Ok::<_, Error>(log("busy")));
    let mut session = Session::open(requests, chatter, Config::new()).stall_timeout(Duration::from_secs(5));
    assert_fails(session.request(PLAN, drop, never()).await, "stalled");
    assert!(start.elapsed() <= Duration::from_secs(6));
}

#[tokio::test]
async fn dropping_the_future_drops_the_transport() {
    let (requests, incoming) = channel();
    let mut session = Session::open(requests, saying(vec![]), Config::new());
    assert!(session.init(Init::new(""), drop, never()).now_or_never().is_none());
    assert_eq!(incoming.count().await, 1);
    assert_fails(session.close().await, "aborted");
}

#[tokio::test]
async fn an_answer_that_does_not_fit_the_request_is_refused() {
    assert_fails(
        answered(Init::new("").modules(upload(&noise(1, 9 * MIB)).await), vec![INIT]).await,
        "before the upload",
    );
    let mut session = Session::open(drain(), saying(vec![APPLY]), Config::new());
    assert_fails(session.request(PLAN, drop, never()).await, "expected PlanComplete, but got ApplyComplete");
}

#[tokio::test]
async fn a_source_that_changed_is_reported_to_both_sides() {
    let (file, mut sent) = (tempfile::NamedTempFile::new().unwrap(), Vec::new());
    std::fs::write(&file, "before").unwrap();
    let init = Init::new("").modules(Upload::from_file(&file).await.unwrap());
    std::fs::write(&file, "after").unwrap();
    let result = Session::open(&mut sent, saying(vec![]), Config::new()).init(init, drop, never()).await;
    assert_fails(result, "source changed");
    assert!(matches!(Frame::decode(sent[3].slice(2..)), Ok(Frame::Failed(reason)) if reason.contains("changed")));
}
