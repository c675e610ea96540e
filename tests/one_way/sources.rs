//! Every source, and every destination.

use std::{
    fs,
    io::{Read, Seek, Write},
};

use bytes::Buf;
use futures::StreamExt;
use hashfirst::{Error, Frame, Limits, ProtocolError, Receiver, Split, Upload, UploadOptions, transport::pair};

use crate::{frames, piece, protocol_error, receive, stream_of, support::*};

async fn collect(upload: &Upload) -> Vec<Frame> {
    upload.frames().collect().await
}

#[tokio::test]
async fn sizes_around_piece_and_block_boundaries_arrive_from_every_source() {
    const PIECE: usize = 192 * KIB;
    let folder = tempfile::tempdir().unwrap();
    let (path, out) = (folder.path().join("in"), folder.path().join("out"));
    let options = || UploadOptions::new().max_message_size(PIECE + 128);
    for size in [0, 1, PIECE - 1, PIECE, PIECE + 1, PIECE + 55, PIECE + 56, PIECE + 63, PIECE + 64, 2 * MIB + 1] {
        let data = noise(size as u64, size);
        fs::write(&path, &data).unwrap();
        let hashed =
            [options().bytes(data.clone()).await, options().file(&path).await, options().reader(&data[..]).await];
        for upload in hashed {
            assert_eq!(collect(&upload.unwrap()).await, frames(&data, PIECE), "{size}");
        }
        let known = collect(&options().file_with_digest(&path, sha256(&data)).await.unwrap()).await;
        for frames in [known, frames(&data, PIECE)] {
            let payload = receive(frames.clone()).await.unwrap();
            let file = Receiver::new().receive_file(stream_of(frames.clone()), &out).await.unwrap();
            let mut written = Vec::new();
            let header = Receiver::new().receive_writer(stream_of(frames), &mut written).await.unwrap();
            assert_eq!([payload.digest(), file.digest(), header.digest()], [sha256(&data); 3]);
            assert!(payload.to_bytes() == data && fs::read(&out).unwrap() == data && written == data, "{size}");
        }
    }
}

#[tokio::test]
async fn what_was_received_is_sent_on_with_the_checkpoints_that_it_verified() {
    let folder = tempfile::tempdir().unwrap();
    let data = noise(1, 3 * MIB + 5);
    let payload = receive(frames(&data, 64 * KIB)).await.unwrap();
    let file = Receiver::new().receive_file(stream_of(frames(&data, MIB)), folder.path().join("out")).await.unwrap();
    for upload in [Upload::from(payload), Upload::from(file)] {
        assert_eq!(collect(&upload).await, frames(&data, MIB));
    }
}

#[tokio::test]
async fn a_smaller_cap_later_keeps_the_checkpoints_on_recorded_boundaries() {
    let data = noise(1, 2 * MIB + 5);
    let upload = Upload::from_bytes(data.clone()).await.unwrap();
    let frames = collect(&upload.with_split(Split::default().max_message_size(32 * KIB)).unwrap()).await;
    assert!(frames.iter().all(|frame| frame.encoded_len() <= 32 * KIB));
    let marked: Vec<_> =
        frames[1..].iter().map(piece).filter(|piece| piece.checkpoint().is_some()).map(|piece| piece.index()).collect();
    assert_eq!(marked, (3..128).step_by(4).collect::<Vec<_>>());
    assert_eq!(receive(frames).await.unwrap().to_bytes(), data);
}

#[tokio::test]
async fn a_payload_lends_its_bytes_as_buffer_and_reader() {
    let data = noise(1, 100 * KIB);
    let payload = receive(frames(&data, 32 * KIB)).await.unwrap();
    let mut read = Vec::new();
    payload.reader().take(MIB as u64).read_to_end(&mut read).unwrap();
    assert_eq!(read, data);
    let mut buf = payload.buf();
    buf.advance(70 * KIB);
    assert_eq!(buf.remaining(), 30 * KIB);
    assert_eq!(buf.chunk(), &data[70 * KIB..96 * KIB]);
}

#[tokio::test]
async fn a_source_that_grows_shrinks_or_is_edited_fails_and_tells_the_receiver() {
    let edit_and_backdate = |mut file: &fs::File| {
        let modified = file.metadata()?.modified()?;
        // Older kernels stamp files in ticks of a few milliseconds.
        while file.metadata()?.modified()? == modified {
            file.rewind().and_then(|()| file.write_all(b"edit"))?;
        }
        // Windows keeps no time that cannot be set back, so there only the digest would tell.
        if cfg!(windows) { Ok(()) } else { file.set_modified(modified) }
    };
    let changes: [fn(&fs::File) -> std::io::Result<()>; 3] =
        [|file| file.set_len(4 << 20), |file| file.set_len(9), edit_and_backdate];
    for change in changes {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(&noise(1, 3 * MIB)).unwrap();
        let upload = Upload::from_file(file.path()).await.unwrap();
        change(file.as_file()).unwrap();
        let ((sink, _), (_, stream)) = pair(&Limits::default());
        let (sent, received) = tokio::join!(hashfirst::send(sink, &upload), hashfirst::receive(stream));
        assert!(matches!(&sent, Err(error @ Error::SourceChanged) if !error.is_retryable()));
        assert_eq!(received.unwrap_err().to_string(), "the sender failed: source changed");
        assert_eq!(collect(&upload).await.last(), Some(&Frame::Failed("source changed".into())));
    }
}

#[tokio::test]
async fn an_endless_reader_fills_the_spool_only_to_its_cap() {
    let folder = tempfile::tempdir().unwrap();
    let options = UploadOptions::new().spool_dir(folder.path()).max_spool_size(3 << 20);
    assert!(options.clone().reader(&noise(1, 3 * MIB)[..]).await.is_ok());
    assert!(matches!(options.reader(tokio::io::repeat(1)).await, Err(Error::SpoolFull { max: 0x300000, .. })));
    // On Windows the spool has a name until its last write has ended.
    assert!(cfg!(windows) || names(&folder).is_empty());
    let elsewhere = UploadOptions::new().spool_dir(folder.path().join("missing")).reader(&b"x"[..]).await;
    assert!(matches!(elsewhere, Err(Error::Source(error)) if error.to_string().contains("missing")));
}

#[tokio::test]
async fn a_wrong_known_digest_is_caught_by_the_receiver() {
    let upload = UploadOptions::new().file_with_digest(vector_path("split.json"), sha256(b"other")).await.unwrap();
    assert!(matches!(protocol_error(receive(collect(&upload).await).await), ProtocolError::DigestMismatch { .. }));
}

#[cfg(unix)]
#[tokio::test]
async fn publishing_keeps_a_link_and_a_mode_and_replaces_no_folder_or_socket() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let folder = tempfile::tempdir().unwrap();
    let at = |name| folder.path().join(name);
    let into = |name| Receiver::new().receive_file(stream_of(frames(&noise(1, 100), 64)), at(name));
    fs::write(at("real"), "older").unwrap();
    fs::set_permissions(at("real"), fs::Permissions::from_mode(0o440)).unwrap();
    symlink("real", at("link")).unwrap();
    into("link").await.unwrap();
    assert!(at("link").is_symlink() && fs::read(at("real")).unwrap() == noise(1, 100));
    assert_eq!(at("real").metadata().unwrap().permissions().mode() & 0o777, 0o440);
    let _socket = std::os::unix::net::UnixListener::bind(at("socket")).unwrap();
    for name in ["socket", ".", "missing/out", "missing/"] {
        assert!(matches!(into(name).await, Err(Error::Destination(_))), "{name}");
    }
    assert_eq!(names(&folder), ["link", "real", "socket"]);
}

#[tokio::test]
async fn an_upload_reads_as_its_bytes_and_a_digest_that_was_only_claimed_is_checked() {
    let (folder, data) = (tempfile::tempdir().unwrap(), noise(1, 2 * MIB + 5));
    let (path, out) = (folder.path().join("in"), folder.path().join("out"));
    fs::write(&path, &data).unwrap();
    let claimed = |digest| UploadOptions::new().file_with_digest(&path, digest);
    assert!(matches!(claimed(sha256(b"")).await.unwrap().to_file(&out).await, Err(Error::SourceChanged)));
    assert_eq!(names(&folder), ["in"]);
    for upload in [Upload::from_bytes(data.clone()).await, Upload::from_file(&path).await, claimed(sha256(&data)).await]
    {
        let copy = Upload::from(upload.unwrap().to_file(&out).await.unwrap());
        assert!(copy.to_bytes().await.unwrap() == data && fs::read(&out).unwrap() == data);
    }
}

#[tokio::test]
async fn a_source_that_gets_a_mode_a_link_or_a_name_in_mid_send_arrives() {
    let (folder, data) = (tempfile::tempdir().unwrap(), noise(1, 9 * MIB));
    let path = folder.path().join("in");
    type Touch = fn(&std::path::Path) -> std::io::Result<()>;
    let touches: [Touch; 3] = [
        |path| fs::set_permissions(path, fs::metadata(path)?.permissions()),
        |path| fs::hard_link(path, path.with_extension("link")),
        |path| fs::rename(path, path.with_extension("renamed")),
    ];
    for touch in touches {
        fs::write(&path, &data).unwrap();
        let mut count = 0..;
        let frames = Upload::from_file(&path).await.unwrap().frames().inspect(|_| {
            if count.next() == Some(2) {
                touch(&path).unwrap();
            }
        });
        assert_eq!(hashfirst::receive(frames.map(Ok::<_, Error>)).await.unwrap().to_bytes(), data);
    }
}
