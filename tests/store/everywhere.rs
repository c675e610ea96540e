//! What holds in a folder and in a bucket alike.

use std::{
    fs,
    time::{Duration, SystemTime},
};

use futures::future::join_all;
use hashfirst::{
    resumable::Receiver,
    store::{self, StoreOptions},
};

use crate::{place::*, *};

macro_rules! in_both_places {
    ($($name:ident),* $(,)?) => {
        mod folder {
            $(#[tokio::test] async fn $name() { super::$name(super::Place::folder()).await })*
        }
        #[cfg(feature = "s3")]
        mod bucket {
            $(#[tokio::test] #[ignore = "needs an S3 server"] async fn $name() { super::$name(super::Place::bucket()).await })*
        }
    };
}

in_both_places!(
    payloads_are_put_listed_read_and_removed,
    a_changed_byte_fails_the_read_and_a_new_upload_repairs_it,
    a_check_sets_aside_every_kind_of_damage,
    a_reader_of_a_damaged_copy_does_not_set_its_repair_aside,
    eight_senders_one_with_bad_data_leave_one_correct_copy,
    a_payload_that_is_still_arriving_is_not_present,
    only_an_abandoned_partial_expires,
    payloads_and_partials_count_towards_the_quota_also_after_a_restart,
    senders_of_one_payload_all_succeed_under_a_quota_that_holds_it_once,
    a_pull_resumes_and_skips,
    folders_that_a_cleaner_removes_are_made_again,
    what_a_killed_server_left_goes_once_it_is_useless,
);

async fn payloads_are_put_listed_read_and_removed(place: Place) {
    let store = place.open().await;
    let mut expected = Vec::new();
    for len in [0, 1, 17 * MIB + 3] {
        let upload = Upload::from_bytes(noise(1, len)).await.unwrap();
        let digest = upload.digest();
        assert!(!store.contains(digest).await.unwrap());
        assert!(matches!(store.get(digest).await, Err(store::Error::NotFound { .. })));
        assert!(!store.put(&upload).await.unwrap().already_present());
        assert!(store.put(&upload).await.unwrap().already_present() && store.contains(digest).await.unwrap());
        assert!(read(&place.open().await.get(digest).await.unwrap()).await.unwrap() == noise(1, len));
        expected.push((digest, len as u64));
    }
    expected.sort();
    place.overwrite("v1/sha256/00/notes.txt", b"no payload".into()).await;
    for removed in 0..3 {
        let listed: Vec<_> = store.list().await.unwrap().iter().map(|entry| (entry.digest(), entry.size())).collect();
        assert_eq!(listed, expected[removed..]);
        store.remove(expected[removed].0).await.unwrap();
        store.remove(expected[removed].0).await.unwrap();
    }
    assert!(store.list().await.unwrap().is_empty() && place.partials().is_empty());
}

async fn a_changed_byte_fails_the_read_and_a_new_upload_repairs_it(place: Place) {
    let (store, good) = (place.open().await, upload(1, 3 * MIB).await);
    let mut bad = noise(1, 3 * MIB).to_vec();
    bad[5] ^= 1;
    place.overwrite(&key(good.digest()), bad).await;
    let frames: Vec<_> = store.get(good.digest()).await.unwrap().frames().collect().await;
    assert!(
        matches!(&frames[..], [Frame::Header(_), Frame::Piece(_), Frame::Piece(_), Frame::Failed(why)] if why.contains("damaged"))
    );
    assert!(!store.contains(good.digest()).await.unwrap());
    assert!(!push(&store, &good).await.unwrap().already_present());
    assert!(read(&store.get(good.digest()).await.unwrap()).await.unwrap() == noise(1, 3 * MIB));
    assert!(push(&store, &good).await.unwrap().already_present());
}

async fn a_check_sets_aside_every_kind_of_damage(place: Place) {
    let store = place.open().await;
    let mut digests = Vec::new();
    for (seed, len) in [(0, 100), (1, 0), (2, 99), (3, 101)] {
        digests.push(sha256(&noise(seed, 100)));
        place.overwrite(&key(digests[seed as usize]), noise(seed, len).into()).await;
    }
    digests[1..].sort();
    let check = store.check().await.unwrap();
    assert_eq!((check.sound(), check.damaged(), store.list().await.unwrap().len()), (1, &digests[1..], 1));
}

async fn a_reader_of_a_damaged_copy_does_not_set_its_repair_aside(place: Place) {
    let (store, good) = (place.open().await, upload(1, 100).await);
    place.overwrite(&key(good.digest()), noise(1, 99).into()).await;
    let damaged = store.get(good.digest()).await.unwrap();
    assert!(!push(&store, &good).await.unwrap().already_present(), "a copy of another size is not the payload");
    assert!(read(&damaged).await.is_err());
    assert_eq!(read(&store.get(good.digest()).await.unwrap()).await.unwrap(), noise(1, 100));
}

async fn eight_senders_one_with_bad_data_leave_one_correct_copy(place: Place) {
    let (store, good, file) = (place.open().await, upload(1, MIB).await, tempfile::NamedTempFile::new().unwrap());
    fs::write(&file, noise(2, MIB)).unwrap();
    let bad = UploadOptions::new().file_with_digest(&file, good.digest()).await.unwrap();
    let mut results = join_all((0..8).map(|sender| push(&store, if sender == 0 { &bad } else { &good }))).await;
    match results.remove(0) {
        Ok(outcome) => assert!(outcome.already_present()),
        failed => assert_eq!(refusal(failed).0, Reason::DigestMismatch),
    }
    assert!(results.iter().all(Result::is_ok), "{results:?}");
    assert!(store.check().await.unwrap().sound() == 1 && place.partials().is_empty());
}

async fn a_payload_that_is_still_arriving_is_not_present(place: Place) {
    let (server, store, upload) = (Server::new(), place.open().await, upload(1, 9 * PIECE).await);
    let first = begin_push(&server, &store, &upload, 5).await;
    let second = begin_push(&server, &store, &upload, 7).await;
    assert!(place.partials().len() == 2 && !store.contains(upload.digest()).await.unwrap());
    hang_up(first).await;
    let outcome = push(&store, &upload).await.unwrap();
    assert_eq!(
        (outcome.already_present(), outcome.resumed_from()),
        (false, 5 * PIECE as u64),
        "a live partial is not adopted"
    );
    assert_eq!((store.check().await.unwrap().sound(), place.partials().len()), (1, 1));
    drop(second);
}

async fn only_an_abandoned_partial_expires(place: Place) {
    let (server, store) = (Server::new(), place.open().await);
    hang_up(begin_push(&server, &store, &upload(1, 9 * PIECE).await, 2).await).await;
    let slow = begin_push(&server, &store, &upload(2, 9 * PIECE).await, 3).await;
    for (hours, expired) in [(23, 0), (25, 1)] {
        let then = SystemTime::now() - Duration::from_secs(hours * 3600);
        place.partials().iter().for_each(|path| set_modified(path, then));
        assert_eq!(store.expire_partials().await.unwrap(), expired);
    }
    assert_eq!(place.partials().iter().map(|path| fs::read(path).unwrap()).collect::<Vec<_>>(), [noise(2, 3 * PIECE)]);
    hang_up(slow).await;
    for (hours, expired) in [(26, 0), (24, 1)] {
        let store = place.open_with(StoreOptions::new().partial_expiry(Duration::from_secs(hours * 3600))).await;
        assert_eq!(store.expire_partials().await.unwrap(), expired);
    }
}

async fn payloads_and_partials_count_towards_the_quota_also_after_a_restart(place: Place) {
    let quota = 10 * PIECE as u64;
    let open = || place.open_with(StoreOptions::new().quota(quota));
    let (store, stored, interrupted) = (open().await, upload(1, 4 * PIECE).await, upload(2, 6 * PIECE).await);
    store.put(&stored).await.unwrap();
    let live = begin_push(&Server::new(), &store, &interrupted, 2).await;
    assert_eq!(refusal(push(&store, &upload(3, 1).await).await), (Reason::Quota, Some(quota)));
    hang_up(live).await;

    let store = open().await;
    let error = store.put(&upload(3, 4 * PIECE + 1).await).await.unwrap_err();
    assert!(matches!(error, store::Error::QuotaExceeded { used, .. } if used == 6 * PIECE as u64), "{error}");
    assert_eq!(push(&store, &interrupted).await.unwrap().resumed_from(), 2 * PIECE as u64);
    assert!(store.put(&stored).await.unwrap().already_present() && store.put(&upload(3, 1).await).await.is_err());
    store.remove(stored.digest()).await.unwrap();
    let small = join_all((4..12).map(|seed| upload(seed, PIECE))).await;
    let results = join_all(small.iter().map(|upload| store.put(upload))).await;
    assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 4);
}

async fn a_pull_resumes_and_skips(place: Place) {
    let (server, store, upload) = (Server::new(), place.open().await, upload(1, 3 * MIB).await);
    store.put(&upload).await.unwrap();
    let (folder, mut attempts) = (tempfile::tempdir().unwrap(), 0..);
    let receiver = Receiver::new().limits(Limits::default().max_message_size(PIECE + 128)).window(1);
    let out = folder.path().join("out");
    let breaking = || {
        let ((sink, stream), is_first) = (connect(&server, &store), attempts.next() == Some(0));
        ready(Ok::<_, Error>((
            sink,
            stream.take_while(move |frame| {
                ready(!is_first || !matches!(frame, Ok(Frame::Piece(piece)) if piece.index() == 70))
            }),
        )))
    };
    let (_, outcome) = receiver.clone().pull_with_retry(breaking, upload.digest(), &out).await.unwrap();
    assert_eq!((outcome.resumed_from(), outcome.bytes_transferred()), (70 * PIECE as u64, 3 * MIB as u64));
    assert!(fs::read(&out).unwrap() == noise(1, 3 * MIB) && names(&folder) == ["out"]);
    let (sink, stream) = connect(&server, &store);
    assert!(receiver.pull(sink, stream, upload.digest(), &out).await.unwrap().1.already_present());
}

async fn senders_of_one_payload_all_succeed_under_a_quota_that_holds_it_once(place: Place) {
    let (store, upload) = (place.open_with(StoreOptions::new().quota(MIB as u64)).await, upload(1, MIB).await);
    let doomed = begin_push(&Server::new(), &store, &upload, 3).await;
    let (outcomes, ()) = tokio::join!(join_all((0..8).map(|_| push(&store, &upload))), hang_up(doomed));
    let stored: Vec<_> =
        outcomes.into_iter().map(Result::unwrap).filter(|outcome| !outcome.already_present()).collect();
    assert!(stored.iter().any(|outcome| outcome.resumed_from() == 3 * PIECE as u64));
    assert_eq!(store.check().await.unwrap().sound(), 1);
}

async fn folders_that_a_cleaner_removes_are_made_again(place: Place) {
    let store = place.open_with(StoreOptions::new().quota(MIB as u64)).await;
    for seed in 0..3 {
        push(&store, &upload(seed, 100).await).await.unwrap();
        fs::remove_dir_all(place.folder.path()).unwrap();
        assert_eq!(store.expire_partials().await.unwrap(), 0);
    }
}

async fn what_a_killed_server_left_goes_once_it_is_useless(place: Place) {
    let (store, upload) = (place.open().await, upload(1, 9 * PIECE).await);
    hang_up(begin_push(&Server::new(), &store, &upload, 2).await).await;
    let partial = place.partials().remove(0);
    let (young, old) = (partial.with_file_name(".hashfirst-young.tmp"), partial.with_file_name(".hashfirst-old.tmp"));
    place.overwrite(&key(upload.digest()), noise(1, 9 * PIECE).into()).await;
    assert!(push(&store, &upload).await.unwrap().already_present() && place.partials().is_empty());
    [&partial, &young, &old].into_iter().for_each(|path| fs::write(path, "").unwrap());
    set_modified(&old, SystemTime::now() - Duration::from_secs(25 * 3600));
    assert_eq!((store.expire_partials().await.unwrap(), place.partials()), (1, vec![young]));
}
