//! `tests/fixtures/store-v1` was written by version 0.1.0. Every release must open it as it is.

use std::{fs, path::Path};

use crate::{place::Place, *};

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
