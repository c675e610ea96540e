//! What only a bucket can do wrong.

use std::time::Duration;

use hashfirst::store::{self, StoreOptions};

use crate::{place::*, *};

const WAIT: Duration = Duration::from_secs(20);

#[tokio::test]
#[ignore = "needs an S3 server"]
async fn a_payload_that_shows_and_hides_again_is_stored_once_and_read_whole() {
    let place = Place::bucket();
    let (s3, store, upload) = (place.s3.as_ref().unwrap(), place.open().await, upload(1, 5 * MIB).await);
    s3.hide_reads(&[0, 1, 2, 3, 5, 6, 8]);
    assert!(!push(&store, &upload).await.unwrap().already_present());
    assert_eq!(s3.count("HEAD", ""), 1, "the write was read back");
    let found = place.open().await.wait_for(upload.digest(), WAIT).await.unwrap();
    assert!(read(&found).await.unwrap() == noise(1, 5 * MIB));
    assert_eq!(["HEAD", "PUT", "POST", "DELETE"].map(|method| s3.count(method, "")), [5, 1, 0, 0]);
}

#[tokio::test]
#[ignore = "needs an S3 server"]
async fn a_failed_part_aborts_the_upload_and_the_retry_sends_only_the_last_piece() {
    let place = Place::bucket();
    let (s3, store, upload) = (place.s3.as_ref().unwrap(), place.open().await, upload(1, 17 * MIB).await);
    s3.intercept(|line| line.contains("partNumber=2").then_some(400));
    assert_eq!(refusal(push(&store, &upload).await).0, Reason::Storage);
    assert!(s3.count("DELETE", "uploadId") == 1 && !store.contains(upload.digest()).await.unwrap());
    // One 503 is the client's own to retry.
    let mut slow_down = Some(503);
    s3.intercept(move |line| slow_down.take_if(|_| line.contains("partNumber=3")));
    assert_eq!(push(&store, &upload).await.unwrap().bytes_transferred(), PIECE as u64);
    assert!(store.check().await.unwrap().sound() == 1 && place.partials().is_empty());
}

#[tokio::test]
#[ignore = "needs an S3 server"]
async fn a_failing_back_end_is_not_taken_for_a_missing_payload() {
    let place = Place::bucket();
    let (store, digest) = (place.open().await, sha256(b""));
    assert!(matches!(store.wait_for(digest, Duration::ZERO).await, Err(store::Error::NotVisibleYet { .. })));
    place.s3.as_ref().unwrap().intercept(|_| Some(403));
    for error in [store.wait_for(digest, WAIT).await.unwrap_err(), store.contains(digest).await.unwrap_err()] {
        assert!(matches!(error, store::Error::Transfer(Error::Backend { retryable: false, .. })), "{error:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs an S3 server"]
async fn a_listing_goes_on_past_its_first_page() {
    let place = Place::bucket();
    let store = &place.open().await;
    let puts =
        futures::stream::iter(0..1003).map(|seed| async move { store.put(&upload(seed, 8).await).await.unwrap() });
    puts.buffer_unordered(8).count().await;
    assert_eq!(store.list().await.unwrap().len(), 1003);
    assert_eq!(place.s3.as_ref().unwrap().count("GET", "list-type=2"), 2);
}

#[tokio::test]
async fn a_bad_location_or_setting_is_refused_and_no_secret_is_shown() {
    let options = StoreOptions::new().s3_setting("AWS_SECRET_ACCESS_KEY", "hunter2").s3_setting("AWS_NO_SUCH", "x");
    assert!(!format!("{options:?}").contains("hunter2"));
    for location in ["s3://", "gs://bucket", "s3://bucket"] {
        assert!(
            matches!(options.clone().open(location).await, Err(store::Error::InvalidLocation { .. })),
            "{location}"
        );
    }
}

#[tokio::test]
#[ignore = "needs an S3 server"]
async fn refusals_over_the_quota_list_the_bucket_once_and_a_bucket_does_not_evict() {
    let place = Place::bucket();
    let (s3, store) = (place.s3.as_ref().unwrap(), place.open_with(StoreOptions::new().quota(150)).await);
    for seed in 0..10 {
        assert_eq!(store.put(&upload(seed, 100).await).await.is_ok(), seed == 0);
    }
    assert_eq!(s3.count("GET", "list-type=2"), 1);
    assert!(matches!(store.prune(store::Prune::new()).await, Err(store::Error::CannotEvict)));
    assert!(matches!(
        StoreOptions::new().quota(1).evict(true).open(&s3.location).await,
        Err(store::Error::CannotEvict)
    ));
}

#[cfg(feature = "zstd")]
#[tokio::test]
#[ignore = "needs an S3 server"]
async fn a_bucket_reads_a_base_only_when_it_is_named() {
    let place = Place::bucket();
    let (s3, store, base) = (place.s3.as_ref().unwrap(), place.open().await, upload(1, MIB).await);
    store.put(&base).await.unwrap();
    for (sender, len, reads) in [
        (Sender::new().delta(true), MIB + 8, 0),
        (Sender::new().base(base.digest()), MIB + 16, 1),
        (Sender::new().base(base.digest()), 200_000, 1),
    ] {
        let (sink, stream) = connect(&Server::new(), &store);
        let outcome = sender.send(sink, stream, &upload(1, len).await).await.unwrap();
        assert_eq!((s3.count("GET", ""), outcome.wire_bytes() < 30_000), (reads, len == MIB + 16));
    }
    assert_eq!(store.check().await.unwrap().sound(), 4);
}
