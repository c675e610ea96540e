//! Archives as programs really write them.

use hashfirst::archive::{UnpackError, Unpacker};

use crate::fixtures::*;

fn plain() -> Vec<u8> {
    [module_file("m/a", "one"), module_file("m/._kept", "not AppleDouble")].concat()
}

#[tokio::test]
async fn padding_attributes_and_labels_do_not_change_the_tree() {
    let apple = |name| entry(b'0', name, "\0\x05\x16\x07\0\x02\0\0Mac OS X");
    let mut signed = entry(b'5', ".terraform/modules/m/", "");
    signed[265] = 0xff;
    let sum = u32::from_str_radix(str::from_utf8(&signed[148..155]).unwrap(), 8).unwrap() - 1;
    signed[148..155].copy_from_slice(format!("{sum:07o}").as_bytes());
    let forms = [
        [gzip(&tar(&[plain()])), vec![0; 10240]].concat(),
        [tar(&[plain()]), b"what was left in a buffer".repeat(99)].concat(),
        tar(&[pax(b'x', "SCHILY.xattr.user.sum", "\x01\0\n\x7f\n"), plain()]),
        tar(&[pax(b'x', "mtime", "-3600.5"), plain()]),
        tar(&[apple("./._."), apple("./._.terraform"), apple(".terraform/modules/m/._a"), plain()]),
        tar(&[entry(b'V', "backup", ""), plain()]),
        tar(&[signed, plain()]),
        #[cfg(feature = "zstd")]
        [
            b"\x50\x2a\x4d\x18\x01\0\0\0x".to_vec(),
            zstd::encode_all(&plain()[..], 1).unwrap(),
            zstd::encode_all(&[0; 1024][..], 1).unwrap(),
            vec![0; 999],
        ]
        .concat(),
    ];
    let expected = Workdir::new();
    unpack(&tar(&[plain()]), &expected).await.unwrap();
    assert_eq!(expected.modules().len(), 3);
    for (index, archive) in forms.iter().enumerate() {
        let workdir = Workdir::new();
        unpack(archive, &workdir).await.unwrap_or_else(|error| panic!("{index}: {error}"));
        assert_eq!(snapshot(&workdir), snapshot(&expected), "{index}");
    }
}

#[tokio::test]
async fn other_formats_are_named() {
    for (start, name) in [(&b"\xfd7zXZ\0"[..], "xz"), (b"BZh91AY&SY", "bzip2"), (b"PK\x03\x04", "zip")] {
        let error = refusal(Unpacker::new(), &[start, &[1; 99]].concat()).await;
        assert!(matches!(error, UnpackError::UnsupportedFormat { format, .. } if format == name), "{error}");
    }
}

#[tokio::test]
async fn padding_cannot_complete_a_cut_archive_nor_go_on_for_ever() {
    let padded = |archive: &[u8], len| [gzip(archive), vec![0; len]].concat();
    assert!(matches!(refusal(Unpacker::new(), &padded(&plain()[..513], 10240)).await, UnpackError::Truncated));
    assert!(refusal(Unpacker::new(), &padded(&tar(&[]), 5 << 20)).await.to_string().contains("zeros"));
}

#[tokio::test]
async fn the_holes_of_a_sparse_file_count_towards_the_size_limit() {
    let sparse = |size: u64| {
        let records = [("GNU.sparse.size", &*size.to_string()), ("GNU.sparse.map", "2,1")]
            .map(|(key, value)| str::from_utf8(&pax(b'x', key, value)[512..]).unwrap().replace('\0', ""));
        tar(&[entry(b'x', "pax", &records.concat()), module_file("f", "x")])
    };
    let workdir = Workdir::new();
    unpack(&sparse(5), &workdir).await.unwrap();
    assert_eq!(std::fs::read(workdir.at("f")).unwrap(), b"\0\0x\0\0");
    for size in [2 << 30, u64::MAX] {
        assert!(matches!(refusal(Unpacker::new(), &sparse(size)).await, UnpackError::TooLarge { .. }));
    }
}
