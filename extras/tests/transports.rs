//! The examples' glue, over real gRPC, WebSocket and NATS on loopback.

#[allow(dead_code)]
#[path = "../examples/grpc/main.rs"]
mod grpc;
#[allow(dead_code)]
#[path = "../examples/nats.rs"]
mod nats;
#[path = "../../tests/two_way/scene.rs"]
mod scene;
#[path = "../../tests/support/mod.rs"]
mod support;
#[allow(dead_code)]
#[path = "../examples/websocket.rs"]
mod websocket;

use std::{process::Stdio, time::Duration};

use futures::{
    SinkExt, StreamExt, TryStreamExt,
    channel::mpsc,
    future::{join_all, try_join_all},
    stream,
};
use hashfirst::{
    Error, Split, Upload, UploadOptions,
    resumable::{Receiver, Sender},
    store::{Server, Store},
    transport::{Channels, Role, multiplex},
};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::{TcpListener, TcpStream},
};
use tokio_tungstenite::tungstenite::{Message, protocol::WebSocketConfig};

use crate::{scene::Scene, support::*};

async fn scene(len: usize, cap: usize) -> Scene {
    let mut scene = Scene::new(noise(1, len)).await;
    scene.upload = UploadOptions::new().max_message_size(cap).bytes(scene.data.clone()).await.unwrap();
    scene
}

#[tokio::test(flavor = "multi_thread")]
async fn grpc_carries_both_modes_with_logs_and_heartbeats_between_the_pieces() {
    use grpc::generated::{Envelope, Kind, call, listen};

    let scene = scene(13 * MIB, 4 * MIB).await;
    let chatty = |frame: Envelope| stream::iter([Kind::Log("next".into()).into(), frame, Kind::Heartbeat(()).into()]);
    let (sessions, mut accepted) = mpsc::unbounded();
    let address = listen(move |inbound| {
        let (replies, outbound) = mpsc::channel(1);
        sessions.unbounded_send((replies, inbound)).unwrap();
        outbound.map(Ok)
    });

    let _replies = call(address, scene.upload.frames().map(grpc::wrap).flat_map(chatty)).await.unwrap();
    let (mut others, (_keep_open, inbound)) = (0, accepted.next().await.unwrap());
    let payload = hashfirst::receive(grpc::frames(inbound, |_| others += 1)).await.unwrap();
    assert!(payload.to_bytes() == scene.data && others == 9, "{others}");

    let (requests, outbound) = mpsc::channel(1);
    let answers = call(address, outbound.flat_map(chatty)).await.unwrap();
    let (mut others, (replies, inbound)) = (0, accepted.next().await.unwrap());
    let sending = Sender::new().send(grpc::sink(requests), grpc::frames(answers, drop), &scene.upload);
    let receiving =
        Receiver::new().receive_file(grpc::sink(replies), grpc::frames(inbound, |_| others += 1), &scene.out);
    tokio::try_join!(sending, receiving).unwrap();
    assert!(others >= 11);
    scene.assert_arrived();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_websocket_carries_both_modes_also_under_a_limit_of_32_kib() {
    for (cap, limit) in [(4 * MIB, None), (32 * KIB, Some(32 * KIB)), (64 * KIB, Some(32 * KIB))] {
        let scene = scene(9 * MIB, cap).await;
        let config = limit.map(|_| WebSocketConfig::default().max_message_size(limit).max_frame_size(limit));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let far = listener.accept().await.unwrap().0;
        let client = tokio_tungstenite::client_async_with_config("ws://127.0.0.1/", near, config);
        let ((mut near, _), far) =
            tokio::try_join!(client, tokio_tungstenite::accept_async_with_config(far, config)).unwrap();
        near.send(Message::Ping("no frame".into())).await.unwrap();
        let (mut near, mut far) = (websocket::frames(near), websocket::frames(far));

        let one_way = tokio::try_join!(hashfirst::send(&mut near.0, &scene.upload), hashfirst::receive(&mut far.1));
        if limit.is_some_and(|limit| cap > limit) {
            assert!(matches!(one_way, Err(Error::Transport(_))), "the limit is not in force");
            continue;
        }
        assert_eq!(one_way.unwrap().1.to_bytes(), scene.data);
        let receiving = Receiver::new().receive_file(far.0, far.1, &scene.out);
        tokio::try_join!(Sender::new().send(near.0, near.1, &scene.upload), receiving).unwrap();
        scene.assert_arrived();
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nats-server"]
async fn nats_loses_nothing_to_a_slow_receiver() {
    let mut command = tokio::process::Command::new("nats-server");
    let mut server =
        command.args(["-a", "127.0.0.1", "-p", "-1"]).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut log = BufReader::new(server.stderr.take().unwrap()).lines();
    let address = loop {
        if let Some((_, address)) = log.next_line().await.unwrap().unwrap().split_once("client connections on ") {
            break address.to_owned();
        }
    };
    // Beyond six unread messages, the client drops them.
    let client = async_nats::ConnectOptions::new().subscription_capacity(6).connect(address).await.unwrap();
    assert_eq!(client.server_info().max_payload, MIB);
    let mut requests = client.subscribe(nats::SUBJECT).await.unwrap();
    let mut open = async || {
        let accepting = async { nats::accept(&client, requests.next().await.unwrap()).await };
        tokio::try_join!(nats::connect(&client), accepting).unwrap()
    };

    let (scene, (near, far)) = (scene(30 * MIB, MIB).await, open().await);
    let slow = far.1.and_then(|frame| async { (tokio::time::sleep(Duration::from_millis(15)).await, Ok(frame)).1 });
    let receiving = Receiver::new().window(4 * MIB as u64).receive_file(far.0, slow, &scene.out);
    let (outcome, _) = tokio::try_join!(Sender::new().send(near.0, near.1, &scene.upload), receiving).unwrap();
    assert_eq!(outcome.bytes_transferred(), 30 * MIB as u64);
    scene.assert_arrived();

    // One-way has no window, so it is safe only while the whole payload fits the subscription.
    let small = Upload::from_bytes(noise(2, 2 * MIB))
        .await
        .unwrap()
        .with_split(Split::default().max_message_size(MIB))
        .unwrap();
    let (near, far) = open().await;
    let (_, payload) = tokio::try_join!(hashfirst::send(near.0, &small), hashfirst::receive(far.1)).unwrap();
    assert_eq!(payload.digest(), small.digest());
}

/// Ten jobs want three payloads of a server, through a cache, on the one session.
async fn fetch_through_channels(client: Channels, serve: impl AsyncFnOnce(&Store) -> Result<(), Error>) {
    let folder = tempfile::tempdir().unwrap();
    let (store, cache) = (
        Store::open(folder.path().join("store")).await.unwrap(),
        Store::open(folder.path().join("cache")).await.unwrap(),
    );
    let payloads = [noise(1, 5 * MIB), noise(2, KIB), noise(3, 3 * MIB)];
    let jobs = async {
        let client = client;
        let pushes = payloads.iter().map(async |data| {
            Sender::new().send_with_retry(|| client.open(), &Upload::from_bytes(data.clone()).await?).await
        });
        try_join_all(pushes).await.unwrap();
        let fetches = payloads.iter().cycle().take(10).map(async |data| {
            assert!(cache.fetch(sha256(data), || client.open()).await.unwrap().to_bytes().await.unwrap() == *data);
        });
        join_all(fetches).await;
    };
    tokio::select! {
        () = jobs => {}
        served = serve(&store) => panic!("{served:?}"),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_grpc_session_carries_many_transfers_in_channels() {
    let (sessions, mut accepted) = mpsc::unbounded();
    let address = grpc::generated::listen(move |inbound| {
        let (replies, outbound) = mpsc::channel(1);
        sessions.unbounded_send((replies, inbound)).unwrap();
        outbound.map(Ok)
    });
    let (requests, outbound) = mpsc::channel(1);
    let answers = grpc::generated::call(address, outbound).await.unwrap();
    let client = multiplex(grpc::sink(requests), grpc::frames(answers, drop), Role::Client);
    let (replies, inbound) = accepted.next().await.unwrap();
    let serve = async |store: &Store| {
        Server::new().serve(grpc::sink(replies), grpc::frames(inbound, drop), store, |_| async { true }).await
    };
    fetch_through_channels(client, serve).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn one_websocket_carries_many_transfers_in_channels() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let far = listener.accept().await.unwrap().0;
    let ((near, _), far) = tokio::try_join!(
        tokio_tungstenite::client_async("ws://127.0.0.1/", near),
        tokio_tungstenite::accept_async(far)
    )
    .unwrap();
    let (near, far) = (websocket::frames(near), websocket::frames(far));
    let serve = async |store: &Store| Server::new().serve(far.0, far.1, store, |_| async { true }).await;
    fetch_through_channels(multiplex(near.0, near.1, Role::Client), serve).await;
}
