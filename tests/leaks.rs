//! A process of its own, since it counts the process's descriptors.
#![cfg(target_os = "linux")]

mod support;

use std::time::Duration;

use futures::{StreamExt, stream};
use hashfirst::{Error, Frame, Receiver, UploadOptions};
use support::*;

#[tokio::test(start_paused = true)]
async fn a_thousand_failed_transfers_leave_no_task_descriptor_or_file() {
    let folder = tempfile::tempdir().unwrap();
    let out = &folder.path().join("out");
    let data = noise(1, 160 * KIB);
    let census =
        || (tokio::runtime::Handle::current().metrics().num_alive_tasks(), names("/proc/self/fd"), names(&folder));
    let before = census();
    for round in 0..1000 {
        let options = UploadOptions::new().spool_dir(folder.path()).max_message_size(32 * KIB);
        let upload = options.reader(&data[..]).await.unwrap();
        let start = upload.frames().take(1 + round % 4).map(Ok);
        let ending = match round % 3 {
            0 => Some(Ok(Frame::Header(upload.header()))),
            1 => Some(Err(Error::Disconnected)),
            _ => None,
        };
        let receiving = Receiver::new().receive_file(start.chain(stream::iter(ending)).chain(stream::pending()), out);
        let result = tokio::time::timeout(Duration::from_secs(1), receiving).await;
        assert_eq!(result.map(|result| result.is_err()).ok(), (round % 3 != 2).then_some(true));
    }
    // Paused time moves on only once every blocking job has ended.
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(census(), before);
}
