//! The folders that modules are unpacked into.

use std::fs;

use hashfirst::archive::{Unpacker, pack};

use crate::fixtures::*;

#[tokio::test]
async fn jobs_that_unpack_into_one_folder_at_once_all_succeed() {
    let archive = tar(&[module_file("m/a", "1"), module_file("n/b", "2"), entry(b'0', ".terraform/more/lock", "3")]);
    let expected = Workdir::new();
    unpack(&archive, &expected).await.unwrap();
    for _ in 0..20 {
        let workdir = Workdir::new();
        let jobs = futures::future::join_all(
            [&archive[..600], &archive, &archive, &archive, &archive].map(|archive| unpack(archive, &workdir)),
        );
        jobs.await.into_iter().skip(1).for_each(|job| drop(job.unwrap()));
        assert_eq!(snapshot(&workdir), snapshot(&expected));
    }
}

#[tokio::test]
async fn another_data_folder_gets_the_modules_and_a_manifest_that_points_at_them() {
    let packed = pack(Workdir::with(&["m/sub"], &[("m/sub/main.tf", file("x"))])).await.unwrap();
    let elsewhere = Workdir::new();
    let absolute = elsewhere.as_ref().to_str().unwrap();
    for (data_dir, recorded) in [("./build/eu/", "build/eu"), (absolute, absolute)] {
        let workdir = Workdir::new();
        Unpacker::new().data_dir(data_dir).upload(packed.upload().unwrap(), &workdir).await.unwrap();
        let read = |name| fs::read_to_string(workdir.as_ref().join(recorded).join(name)).unwrap();
        assert_eq!(read("modules/modules.json"), format!(r#"{{"Modules":[{{"Dir":"{recorded}/modules/m/sub"}}]}}"#));
        assert_eq!(read("modules/m/sub/main.tf"), "x");
        assert!(!workdir.as_ref().join(".terraform").exists());
    }
}
