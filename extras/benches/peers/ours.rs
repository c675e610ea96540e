use std::path::Path;

use hashfirst::{Limits, Upload, UploadOptions, resumable::Sender, transport::byte_stream};
use tokio::net::TcpStream;

use crate::support::{
    Sample,
    data::text,
    process::{Role, measure, serve},
};

pub fn push(file: &Path, to: &Path, digest_is_known: bool) -> Sample {
    let (server, address) = serve(to);
    let mut sample = Role::run([Role::spawn("push", &[text(file), &address, &digest_is_known.to_string()])]);
    sample.memory.push(server.peak());
    sample
}

pub async fn client(arguments: &[String]) {
    let [file, address, digest_is_known] = arguments else { panic!("{arguments:?}") };
    // Only the digest is carried over, as from a manifest: no checkpoints.
    let digest = if digest_is_known == "true" { Some(Upload::from_file(file).await.unwrap().digest()) } else { None };
    let pushing = async {
        let upload = match digest {
            Some(digest) => UploadOptions::new().file_with_digest(file, digest).await,
            None => Upload::from_file(file).await,
        };
        let socket = TcpStream::connect(address).await.unwrap();
        socket.set_nodelay(true).unwrap();
        let (sink, stream) = byte_stream(socket, &Limits::default());
        Sender::new().send(sink, stream, &upload.unwrap()).await.unwrap()
    };
    assert!(!measure("", pushing).await.already_present());
}
