//! The daemon example, run as a user would.

use std::fs;

use tempfile::tempdir;

use crate::{
    launch::{example, run},
    support::{MIB, noise, sha256},
};

#[tokio::test]
async fn the_daemon_opens_an_https_address_with_tls() {
    use tokio::io::AsyncReadExt;
    let (listener, folder) = (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), tempdir().unwrap());
    let mut daemon =
        example("daemon", folder.path(), &format!("https://{} --upload x", listener.local_addr().unwrap()));
    let first_byte = async { listener.accept().await.unwrap().0.read_u8().await.unwrap() };
    let (failure, first_byte) = tokio::join!(run(daemon.env("CODER_PROVISIONER_DAEMON_KEY", "key")), first_byte);
    assert!(failure.unwrap_err().starts_with("error: "));
    assert_eq!(first_byte, 0x16, "a TLS handshake");
}

#[tokio::test]
#[ignore = "needs Go"]
async fn the_daemon_downloads_and_uploads_over_a_websocket_with_its_key() {
    let (go, data) = (crate::live::GoServer::start("websocket").await, noise(1, 5 * MIB));
    let folder = go.store.path();
    fs::write(folder.join("id"), &data).unwrap();
    let mut daemon = example("daemon", folder, &format!("http://{} --download id --out out --upload out", go.address));
    assert!(run(daemon.env("CODER_PROVISIONER_DAEMON_KEY", "wrong")).await.unwrap_err().contains("401"));
    run(daemon.env("CODER_PROVISIONER_DAEMON_KEY", "test-key")).await.unwrap();
    assert!(fs::read(folder.join(sha256(&data).to_string())).unwrap() == data);
}
