//! `tests/fixtures/store-v1` was written by version 0.1.0, and `store-v1-used` by 0.2.0. Every release must
//! open them as they are.

use std::{fs, path::Path};

use crate::{
    place::{Place, key},
    *,
};

fn copy(from: &Path, to: &Path) {
    for name in names(from) {
        let (from, to) = (from.join(&name), to.join(&name));
        if from.is_dir() {
            fs::create_dir(&to).unwrap();
            copy(&from, &to);
        } else {
            fs::copy(from, to).unwrap();
        }
    }
}

#[tokio::test]
async fn a_store_of_layout_1_opens_whole() {
    let place = Place::folder();
    copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/store-v1"), place.folder.path());
    let store = place.open().await;
    for payload in [Bytes::new(), "hashfirst\n".into(), formula(1, 0, 3000)] {
        assert_eq!(read(&store.get(sha256(&payload)).await.unwrap()).await.unwrap(), payload);
    }
    let check = store.check().await.unwrap();
    assert_eq!((check.sound(), check.damaged()), (3, &[][..]));
    assert!(!store.contains(sha256(b"damaged\n")).await.unwrap());

    let interrupted = UploadOptions::new().max_message_size(1024).bytes(formula(2, 0, 5000)).await.unwrap();
    assert_eq!(push(&store, &interrupted).await.unwrap().resumed_from(), 1792);
}

#[tokio::test]
async fn a_store_with_use_records_opens_whole_and_is_pruned_by_them() {
    let place = Place::folder();
    copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/store-v1-used"), place.folder.path());
    let [used, unused] = ["used\n", "unused\n"].map(|text| sha256(text.as_bytes()));
    // Git keeps no times. Without its record, the used payload would be the older one.
    for (name, seconds) in [(key(used), 1000), (key(unused), 2000), (key(used).replace("sha256", "used"), 3000)] {
        let file = fs::File::options().write(true).open(place.folder.path().join(name)).unwrap();
        file.set_modified(std::time::UNIX_EPOCH + std::time::Duration::from_secs(seconds)).unwrap();
    }
    let store = place.open().await;
    assert_eq!(store.check().await.unwrap().sound(), 2);
    let pruned = store.prune(hashfirst::store::Prune::new().max_size(7)).await.unwrap();
    assert_eq!(pruned.iter().map(|entry| entry.digest()).collect::<Vec<_>>(), [unused]);
    assert_eq!(read(&store.get(used).await.unwrap()).await.unwrap(), "used\n");
}
