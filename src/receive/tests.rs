//! What needs a disk that fails on cue.

use std::{fs, io};

use futures::StreamExt;

use crate::{
    disk::faults::{Fault, Operation},
    error::Error,
    one_way::Receiver,
    runtime::{Halt, Lane},
    upload::UploadOptions,
};

#[tokio::test]
async fn a_full_disk_at_any_write_sync_or_rename_publishes_nothing() {
    let data = vec![7; 3000];
    let upload = UploadOptions::new().max_message_size(1152).bytes(data.clone()).await.unwrap();
    let mut failed = Vec::new();
    for step in 0.. {
        let folder = tempfile::tempdir().unwrap();
        let folder_path = folder.path().canonicalize().unwrap();
        let path = folder_path.join("out");
        fs::write(&path, "older").unwrap();
        let fault = Fault::at(&folder_path, step);
        let result = Receiver::new().receive_file(upload.frames().map(Ok::<_, Error>), &path).await;
        assert_eq!(fs::read_dir(&folder_path).unwrap().count(), 1, "step {step} left a temporary file");
        let Some(operation) = fault.end() else {
            result.unwrap();
            break;
        };
        assert!(matches!(result, Err(Error::Destination(error)) if error.kind() == io::ErrorKind::StorageFull));
        let expected: &[u8] = if operation == Operation::SyncFolder { &data } else { b"older" };
        assert_eq!(fs::read(&path).unwrap(), expected, "{operation:?}");
        failed.push(operation);
    }
    use Operation::*;
    assert_eq!(failed, [Write, Write, Write, SyncFile, Rename, SyncFolder]);
}

#[tokio::test]
async fn a_lane_whose_job_panics_fails_its_tasks_instead_of_hanging() {
    let lane = Lane::new(());
    let first = lane.submit::<(), Halt>(|()| panic!("on purpose"));
    let second = lane.submit::<(), Halt>(|()| Ok(()));
    assert!(first.await.is_err() && second.await.is_err());
    assert!(lane.submit::<(), Halt>(|()| Ok(())).await.is_err());
}
