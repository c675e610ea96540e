//! Pings and go-aways, against Go's yamux library.

use std::time::Duration;

use hashfirst::provisioner::{
    Config, Init, Session,
    yamux::{Connection, Options},
};
use rustix::process::{Pid, Signal, kill_process};
use tokio::net::UnixStream;

use crate::{
    common::*,
    live::GoServer,
    support::{MIB, noise},
};

async fn connect(go: &GoServer, options: Options) -> (Connection, Session) {
    let link = options.client(UnixStream::connect(go.store.path().join("socket")).await.unwrap());
    let session = Session::connect(link.open().await.unwrap(), Config::new());
    (link, session)
}

#[tokio::test]
#[ignore = "needs Go"]
async fn pings_pass_between_frames_and_notice_a_peer_that_has_stopped() {
    let go = GoServer::start("yamux").await;
    let (link, mut session) =
        connect(&go, Options::new().ping_interval(Duration::from_millis(1)).ping_timeout(Duration::from_secs(3))).await;
    let data = noise(1, 20 * MIB);
    let done = session.init(Init::new("").modules(upload(&data).await), drop, never()).await.unwrap();
    assert!(bytes_of(done.modules()) == data);

    let mut waiting = Session::connect(link.open().await.unwrap(), Config::new());
    let stop = |_| kill_process(Pid::from_raw(go.child.id().unwrap() as i32).unwrap(), Signal::STOP).unwrap();
    waiting.init(Init::new("wait"), stop, never()).await.unwrap_err();
    assert!(format!("{:?}", link.close().await).contains("has not answered a ping"));
}

#[tokio::test]
#[ignore = "needs Go"]
async fn after_a_go_away_the_open_stream_finishes_and_a_new_one_is_refused() {
    let go = GoServer::start_with("yamux", &["-go-away"]).await;
    let ((link, mut session), data) = (connect(&go, Options::new()).await, noise(1, 5 * MIB));
    let done = session.init(Init::new("").modules(upload(&data).await), drop, never()).await.unwrap();
    assert!(bytes_of(done.modules()) == data);
    assert!(format!("{:?}", link.open().await).contains("going away"));
    session.close().await.and(link.close().await).unwrap();
}
