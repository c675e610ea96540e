//! The file RPCs between our own two sides.

use std::path::Path;

use futures::{SinkExt, StreamExt};
use hashfirst::provisioner::{Error, Files, drpc};
use tokio::io::{AsyncRead, AsyncWrite, duplex};

use crate::{
    common::*,
    support::{KIB, MIB, names, noise},
};

fn connect(store: &Path) -> drpc::Connection {
    let ((near, far), store) = (duplex(64 * KIB), store.to_owned());
    tokio::spawn(async move {
        let mut connection = drpc::Connection::new(far);
        while let Some(call) = connection.accept().await.unwrap() {
            let _ = serve_files(call, &store).await;
        }
    });
    drpc::Connection::new(near)
}

#[tokio::test]
async fn files_go_up_and_come_down_one_after_another_on_one_connection() {
    let (store, folder) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (files, mut connection, out) = (Files::new(), connect(store.path()), folder.path().join("out"));
    assert_fails(files.download_file(&mut connection, "missing", &out).await, "no such file");
    assert_eq!(names(&folder), [""; 0]);
    for size in [0, 1, 4 * MIB + 1] {
        let data = noise(1, size);
        let id = files.upload(&mut connection, &upload(&data).await).await.unwrap().header().digest().to_string();
        assert!(files.download(&mut connection, &id).await.unwrap().to_bytes() == data);
        let file = files.download_file(&mut connection, &id, &out).await.unwrap();
        assert!(std::fs::read(&out).unwrap() == data);
        assert_eq!(files.upload(&mut connection, &file.into()).await.unwrap().header().digest().to_string(), id);
    }
}

#[tokio::test]
async fn our_server_does_not_answer_success_when_storing_fails() {
    let folder = tempfile::tempdir().unwrap();
    let result = Files::new().upload(&mut connect(&folder.path().join("gone")), &upload(&noise(1, 9)).await).await;
    assert!(matches!(result, Err(Error::Rpc { text, .. }) if text.contains("full")));
}

/// Reads `reads` messages, answers if told to, and then hangs.
fn scripted(reads: usize, answers: bool) -> impl AsyncRead + AsyncWrite + Send {
    let (near, far) = duplex(64 * KIB);
    tokio::spawn(async move {
        let mut connection = drpc::Connection::new(far);
        let mut call = connection.accept().await.unwrap().unwrap();
        call.halves().1.take(reads).count().await;
        if answers {
            call.halves().0.send("".into()).await.unwrap();
        }
        never().await;
    });
    near
}

#[tokio::test(start_paused = true)]
async fn a_server_that_answers_early_stops_reading_or_never_answers_is_no_success() {
    let upload = upload(&noise(1, 7 * MIB)).await;
    for (reads, answers, words) in [(1, true, "before the upload"), (1, false, "stalled"), (9, false, "stalled")] {
        assert_fails(Files::new().upload(&mut drpc::Connection::new(scripted(reads, answers)), &upload).await, words);
    }
    assert_fails(Files::new().download(&mut drpc::Connection::new(scripted(9, false)), "id").await, "stalled");
}
