//! Any bytes as `modules.json`. Nothing from outside the modules folder is ever packed.
#![no_main]

use std::{fs, sync::LazyLock};

use futures::StreamExt;
use hashfirst::{Error, archive};

const SECRET: &str = "state that must stay here";

static RUNTIME: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap());

libfuzzer_sys::fuzz_target!(|manifest: &[u8]| {
    let workdir = tempfile::tempdir().unwrap();
    let modules = workdir.path().join(".terraform/modules");
    fs::create_dir_all(modules.join("a/b")).unwrap();
    fs::write(modules.join("a/b/main.tf"), "").unwrap();
    fs::write(modules.join("modules.json"), manifest).unwrap();
    fs::write(workdir.path().join(".terraform/terraform.tfstate"), SECRET).unwrap();
    RUNTIME.block_on(async {
        let Ok(packed) = archive::pack(workdir.path()).await else { return };
        let Some(upload) = packed.upload() else { return };
        let payload = hashfirst::receive(upload.frames().map(Ok::<_, Error>)).await.unwrap();
        let has_secret = |bytes: &[u8]| String::from_utf8_lossy(bytes).contains(SECRET);
        assert!(has_secret(manifest) || !has_secret(&payload.to_bytes()));
        archive::unpack(&payload, workdir.path()).await.unwrap();
        // The manifest now points into the archive, so packing changes nothing more.
        assert_eq!(archive::pack(workdir.path()).await.unwrap().upload().unwrap().digest(), upload.digest());
    });
});
