//! Our provisioner against scripted runners, and against our own.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::{SinkExt, StreamExt, TryStreamExt, sink::drain};
use hashfirst::{
    Frame, Upload, UploadOptions, UploadType,
    provisioner::{
        Config, Error, Init, InitResult, Job, LogLevel, Module, Modules, Provisioner, Server, Session, drpc,
    },
};
use tokio::{io::duplex, task::JoinHandle, time::sleep};

use crate::{
    common::*,
    support::{KIB, MIB, names, noise, sha256},
};

fn connect(config: Config, provisioner: impl Provisioner + Send + 'static) -> (Session, JoinHandle<Result<(), Error>>) {
    let ((near, far), mut provisioner) = (duplex(64 * KIB), Some(provisioner));
    let server = tokio::spawn(async move { Server::new().serve_connection(far, || provisioner.take().unwrap()).await });
    (Session::connect(near, config), server)
}

/// Sends each request once the server has gone quiet, and then ends the stream.
async fn serve(provisioner: impl Provisioner, requests: &[&Bytes]) -> (Vec<Bytes>, Result<(), Error>) {
    let paced = futures::stream::iter(requests).then(|&request| async {
        sleep(Duration::from_millis(1)).await;
        Ok::<_, Error>(request.clone())
    });
    let end = futures::stream::once(sleep(Duration::from_millis(1))).filter_map(|()| async { None });
    let mut sent = Vec::new();
    let result = Server::new().serve(&mut sent, paced.chain(end), provisioner).await;
    (sent, result)
}

#[tokio::test]
async fn modules_go_both_ways_through_memory_and_files_and_the_session_goes_on() {
    let folder = tempfile::tempdir().unwrap();
    for (size, to_file) in [0, 1, INLINE, INLINE + 1].into_iter().flat_map(|size| [(size, false), (size, true)]) {
        let (data, there) = (noise(1, size), folder.path().join("there"));
        let (mut session, server) = connect(Config::new(), Echo { path: to_file.then(|| there.clone()) });
        let mut init = Init::new("").modules(upload(&data).await);
        if to_file {
            init = init.receive_file(folder.path().join("back"));
        }
        // Spawning shows that the futures are `Send`.
        let runner = tokio::spawn(async move {
            let (logs, done) = run_init(&mut session, init).await;
            for request in [field(4, field(9, "newer")), APPLY] {
                assert_eq!(session.request(request.clone(), drop, never()).await.unwrap(), request);
            }
            session.close().await.unwrap();
            (logs, done.unwrap())
        });
        let (logs, done) = runner.await.unwrap();
        assert_eq!(logs, [&format!("received {size}"), "done"]);
        assert!(bytes_of(done.modules()) == data);
        assert_eq!(done.response().len() < size, size > INLINE, "chunked at {size}");
        if to_file && size > 0 {
            assert!(matches!(done.modules(), Modules::File(_)) && std::fs::read(there).unwrap() == data);
        }
        server.await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn init_may_be_tried_again_after_a_failure_or_a_cancel_and_can_omit_modules() {
    let (mut session, _server) = connect(Config::new(), Echo::default());
    for (template, error) in [("fail", Some("no such module")), ("wait", Some("init canceled")), ("", None)] {
        let init = Init::new(template).modules(upload(&noise(1, 5 * MIB)).await).omit_module_files(true);
        let done = run_init(&mut session, init).await.1.unwrap();
        assert_eq!(done.error(), error);
        assert!(matches!(done.modules(), Modules::Omitted));
    }
    assert!(matches!(run_init(&mut session, Init::new("")).await.1, Err(Error::Rpc { .. })));
}

#[tokio::test(start_paused = true)]
async fn a_runner_that_breaks_a_rule_is_refused_and_no_file_appears() {
    let data = noise(1, 2 * MIB + 1);
    let requests: Vec<_> = frames(UploadType::MODULE_FILES, &data).iter().map(as_request).collect();
    let [header, first, last] = &requests[..] else { unreachable!() };
    let init = &announcing(sha256(&data));
    let wait = &field(3, field(1, "wait"));
    let cases: [(&[&Bytes], &str); 16] = [
        (&[&announcing(sha256(b"other")), header], "but the header announces"),
        (&[&field(3, field(4, "x"))], "1 bytes, not 32"),
        (&[init, &as_request(&frames(UploadType::UNKNOWN, &data)[0])], "upload type 0"),
        (&[init, header, last], "expected piece 0"),
        (&[init, header, first], "1 of 2 pieces"),
        (&[init, header, &PLAN], "expected a file message, but got plan"),
        (&[init, header, &as_request(&Frame::Failed("gone".into()))], "the sender failed: gone"),
        (&[&PLAN], "expected init, but got plan"),
        (&[&field(3, field(1, "fail")), &PLAN], "expected init, but got plan"),
        (&[&INIT, &APPLY], "expected plan, but got apply"),
        (&[&INIT, &INIT], "but got init"),
        (&[&CONFIG], "but got config"),
        (&[&INIT, header], "but got a file message"),
        (&[&Bytes::new()], "empty or of an unknown kind"),
        (&[wait, &PLAN], "nothing but cancel"),
        (&[wait], "ended the session"),
    ];
    let folder = tempfile::tempdir().unwrap();
    for (requests, words) in cases {
        let echo = Echo { path: Some(folder.path().join("out")) };
        assert_fails(serve(echo, &[&[&CONFIG], requests].concat()).await.1, words);
        assert_eq!(names(&folder), [""; 0], "{words}");
    }
    assert_fails(serve(Echo::default(), &[&CANCEL]).await.1, "expected config, but got cancel");
    assert_fails(Server::new().serve(drain(), saying(vec![CONFIG, init.clone()]), Echo::default()).await, "stalled");

    let (sent, result) = serve(Echo::default(), &[&CONFIG, &CANCEL, init, header, &CANCEL]).await;
    assert_eq!(sent, [field(3, field(1, "init canceled"))]);
    assert_fails(result, "canceled");
}

#[tokio::test(start_paused = true)]
async fn a_result_that_cannot_be_sent_is_a_typed_error_before_anything_is() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(100 * MIB as u64 + 1).unwrap();
    let huge = UploadOptions::new().file_with_digest(&file, sha256(b"")).await.unwrap();
    let (large, long_list) = (upload(&noise(1, 5 * MIB)).await, [Module::new("x".repeat(4 * MIB), "")]);
    for (result, words) in [
        (InitResult::new().modules(huge), "over Coder's limit"),
        (InitResult::new().modules(large.clone()).module_list(long_list), "InitComplete of"),
        (InitResult::failed("x".repeat(4 * MIB)), "InitComplete of"),
    ] {
        let (sent, outcome) = serve(Doing(|_| std::future::ready(result.clone())), &[&CONFIG, &INIT]).await;
        assert_fails(outcome, words);
        assert!(sent.is_empty());
    }
    let failed = Doing(|_| std::future::ready(InitResult::failed("").modules(large.clone())));
    assert_eq!(serve(failed, &[&CONFIG, &INIT]).await.0, [field(3, field(1, "init failed"))]);
}

#[tokio::test]
async fn a_cancel_or_a_failing_source_stops_the_pieces_of_the_result() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, noise(1, 20 * MIB)).unwrap();
    let result = InitResult::new().modules(Upload::from_file(&file).await.unwrap());
    for cancels in [true, false] {
        let ((mut requests, incoming), (outgoing, mut responses)) = (channel(), channel());
        let runner = async move {
            requests.send_all(&mut futures::stream::iter([Ok(CONFIG), Ok(INIT)])).await.unwrap();
            let mut seen = vec![responses.try_next().await.unwrap().unwrap()];
            if cancels {
                requests.send(CANCEL).await.unwrap();
            }
            drop(requests);
            seen.extend(responses.try_collect::<Vec<_>>().await.unwrap());
            seen
        };
        let server = Server::new();
        let (served, seen) =
            tokio::join!(server.serve(outgoing, incoming, Doing(|_| std::future::ready(result.clone()))), runner);
        served.unwrap();
        let error = if cancels { "init canceled" } else { "source changed after it was hashed" };
        assert!(seen.len() <= 4 && seen.last() == Some(&field(3, field(1, error))), "{error}: {}", seen.len());
        file.as_file().set_len(1).unwrap();
    }
}

#[tokio::test]
async fn logs_are_filtered_made_valid_cut_to_size_and_all_precede_the_completion() {
    let long = "é".repeat(3 * MIB);
    let text = long.clone();
    let chatty = Doing(move |job: Job| {
        let text = text.clone();
        async move {
            job.log(LogLevel::DEBUG, "dropped").await;
            job.log(LogLevel::INFO, b"a\xffb").await;
            job.log(i32::MAX.into(), text).await;
            for line in 0..100 {
                job.log(LogLevel::ERROR, line.to_string()).await;
            }
            InitResult::new()
        }
    });
    let (mut session, _server) = connect(Config::new().with_log_level(LogLevel::INFO), chatty);
    let logs = run_init(&mut session, Init::new("")).await.0;
    assert_eq!(logs[0], "a\u{fffd}b");
    assert!(logs[1..3].concat() == long);
    assert_eq!(logs[3..], (0..100).map(|line| line.to_string()).collect::<Vec<_>>());
    assert_fails(session.request(PLAN, drop, never()).await, "has no Plan stage");
}

#[tokio::test(start_paused = true)]
async fn work_is_signalled_and_awaited_for_a_bounded_time_when_its_runner_vanishes() {
    for (seconds, finishes) in [(599, true), (601, false)] {
        let finished = Arc::new(AtomicBool::new(false));
        let slow = Doing(|job: Job| {
            let finished = finished.clone();
            async move {
                job.canceled().await;
                sleep(Duration::from_secs(seconds)).await;
                for _ in 0..100 {
                    job.log(LogLevel::INFO, "nobody reads this").await;
                }
                finished.store(true, Ordering::Relaxed);
                InitResult::new()
            }
        });
        assert_fails(serve(slow, &[&CONFIG, &INIT]).await.1, "ended the session");
        assert_eq!(finished.load(Ordering::Relaxed), finishes);
    }
}

#[tokio::test]
async fn a_connection_serves_on_after_an_unknown_rpc_and_a_refusal_but_not_after_a_dropped_call() {
    let (near, far) = duplex(KIB);
    let server = tokio::spawn(async { Server::new().serve_connection(far, Echo::default).await });
    let mut connection = drpc::Connection::new(near);
    let large = field(4, vec![0; MIB]);
    for (rpc, words) in
        [("/\x1b[2J", "unknown RPC / [2J"), ("/other", "unknown RPC /other"), (drpc::SESSION, "expected init")]
    {
        let mut call = connection.invoke(rpc).unwrap();
        let (sink, stream) = call.halves();
        assert_fails(Session::open(sink, stream, Config::new()).request(large.clone(), drop, never()).await, words);
        call.close().await.unwrap();
    }
    let mut call = connection.invoke(drpc::SESSION).unwrap();
    let (sink, stream) = call.halves();
    let done = Session::open(sink, stream, Config::new()).init(Init::new("fail"), drop, never()).await;
    assert_eq!(done.unwrap().error(), Some("no such module"));
    drop(call);
    assert_fails(server.await.unwrap(), "unknown RPC / [2J");
    assert_fails(connection.invoke(drpc::SESSION), "aborted");
}

#[tokio::test(start_paused = true)]
async fn a_provisioner_that_ignores_a_cancel_or_a_lost_runner_is_dropped_on_time() {
    let server = Server::new().cancel_timeout(Duration::from_secs(40));
    let deaf = || Doing(|_| std::future::pending());
    let start = tokio::time::Instant::now();
    assert_fails(
        server.serve(drain(), saying(vec![CONFIG, INIT, CANCEL, CANCEL]), deaf()).await,
        "within 40s of the cancel",
    );
    assert_eq!(start.elapsed().as_secs(), 40);
    assert_fails(server.serve(drain(), saying(vec![CONFIG, INIT]).take(2), deaf()).await, "ended the session");
    assert_eq!(start.elapsed().as_secs(), 80);
}

#[tokio::test(start_paused = true)]
async fn inline_modules_are_named_by_their_hash_and_logs_print_as_plain_text() {
    let modules = upload(&"tar".into()).await;
    let work = move |job: Job| {
        let modules = modules.clone();
        async move { (job.log(LogLevel::INFO, "a\x1b[2J\nb").await, InitResult::new().modules(modules)).1 }
    };
    let (mut session, mut logs) = (connect(Config::new(), Doing(work)).0, Vec::new());
    let done = session.init(Init::new(""), |log| logs.push(log), never()).await.unwrap();
    assert!(done.response().ends_with(&field(5, sha256(b"tar").as_bytes())));
    assert_eq!((logs[0].output(), logs[0].to_string().as_str()), ("a\x1b[2J\nb", r"a\u{1b}[2J\nb"));
}

#[tokio::test(start_paused = true)]
async fn a_link_too_slow_for_one_piece_in_a_stall_timeout_survives() {
    let ((near, far), data) = (crate::support::trickling(KIB), noise(1, 200 * KIB));
    tokio::spawn(async { Server::new().serve_connection(far, Echo::default).await });
    let (_, done) =
        run_init(&mut Session::connect(near, Config::new()), Init::new("").modules(upload(&data).await)).await;
    assert!(bytes_of(done.unwrap().modules()) == data);
}

#[tokio::test(start_paused = true)]
async fn a_session_sends_checkpoints_when_asked_and_reads_those_that_come() {
    let (init, mut sent) = (Init::new("").modules(upload(&noise(1, 3 * MIB)).await), Vec::new());
    let mut session = Session::open(&mut sent, saying(vec![]), Config::new())
        .send_checkpoints(true)
        .cancel_timeout(Duration::from_secs(1));
    assert!(session.init(init, drop, async {}).await.is_err());
    drop(session);
    let mut damaged = sent[3].to_vec();
    damaged[100] ^= 1;
    assert_fails(
        serve(Echo::default(), &[&sent[0], &sent[1], &sent[2], &damaged.into()]).await.1,
        "piece 0 is damaged",
    );

    let returned = upload(&noise(1, 5 * MIB)).await;
    let first_piece = async |server: Server| {
        let (mut sent, result) = (Vec::new(), InitResult::new().modules(returned.clone()));
        let end = futures::stream::once(sleep(Duration::from_secs(1))).filter_map(|()| async { None });
        server
            .serve(&mut sent, saying(vec![CONFIG, INIT]).take(2).chain(end), Doing(|_| async { result.clone() }))
            .await
            .unwrap();
        sent[1].len()
    };
    assert!(first_piece(Server::new().send_checkpoints(true)).await > first_piece(Server::new()).await + 32 * 32);
}

#[tokio::test(start_paused = true)]
async fn apply_needs_a_plan_that_succeeded() {
    // `Echo` answers a request with its own bytes, so this one is a plan with an error.
    let failing = field(4, field(1, "no provider"));
    assert_fails(serve(Echo::default(), &[&CONFIG, &INIT, &failing, &APPLY]).await.1, "expected plan, but got apply");
    serve(Echo::default(), &[&CONFIG, &INIT, &failing, &PLAN, &APPLY]).await.1.unwrap();
}
