//! What channels cost, and how they share a session.

use std::{cell::Cell, fs, future::ready, path::Path, time::Instant};

use futures::{StreamExt, future::join_all};
use hashfirst::{
    Limits, Upload,
    resumable::Sender,
    store::{Server, Store},
    transport::{Role as Side, byte_stream, multiplex},
};
use tokio::net::{TcpListener, TcpStream};

use crate::support::{
    Bench, Case, GIB, MIB,
    data::{on_tmpfs, tarball, text},
    process::{Role, measure, measure_own, serve},
    runtime,
};

pub fn run(bench: &Bench) {
    let against_server = |role: &str, input: &Path| {
        let folder = on_tmpfs();
        let (server, address) = serve(folder.path());
        let mut sample = Role::run([Role::spawn(role, &[text(input), &address])]);
        sample.memory.push(server.peak());
        sample
    };
    let input = &tarball(bench.size(GIB));
    let cases = vec![
        Case::new("without channels", "", || against_server("channels/plain", input)),
        Case::new("in a channel", "target 1.05 × first", || against_server("channels/one", input)),
        Case::new("a push of 1 KiB beside it, the mean", "target the time of one window, 1/128 of the first", || {
            against_server("channels/beside", input)
        }),
    ];
    bench.compare("1 GiB, already hashed, over TCP to a store on tmpfs", input, cases);
    let input = &tarball(MIB);
    let many = Case::new("client and server in one process", "checks that no task or descriptor stays", || {
        Role::run([Role::spawn("channels/many", &[text(input), ""])])
    });
    bench.compare("1,000 pushes of about 1 MiB on one session", input, vec![many]);
}

pub fn play(role: &str, arguments: &[String]) {
    runtime().block_on(async {
        if role == "many" {
            return many(fs::read(&arguments[0]).unwrap().into()).await;
        }
        let (upload, socket) =
            (Upload::from_file(&arguments[0]).await.unwrap(), TcpStream::connect(&arguments[1]).await.unwrap());
        socket.set_nodelay(true).unwrap();
        let (sink, stream) = byte_stream(socket, &Limits::default());
        if role == "plain" {
            let sending = async { tokio::spawn(async move { Sender::new().send(sink, stream, &upload).await }).await };
            return assert!(!measure("", sending).await.unwrap().unwrap().already_present());
        }
        let channels = multiplex(sink, stream, Side::Client);
        let push = async |upload: Upload| {
            let (sink, stream) = channels.open().await.unwrap();
            tokio::spawn(async move { Sender::new().send(sink, stream, &upload).await }).await.unwrap().unwrap();
        };
        if role == "one" {
            return measure("", push(upload)).await;
        }
        let (start, count) = (Cell::new(Instant::now()), Cell::new(0u32));
        let small_ones = futures::stream::iter(0u32..).for_each(async |number| {
            push(Upload::from_bytes(number.to_be_bytes().repeat(256)).await.unwrap()).await;
            count.set(number + 1);
        });
        let both = async {
            start.set(Instant::now());
            tokio::select! { () = push(upload) => {} () = small_ones => {} }
            ((), start.get().elapsed() / count.get().max(1))
        };
        measure_own("", both).await;
    });
}

async fn many(data: bytes::Bytes) {
    let uploads = join_all((0..1000).map(|skipped| Upload::from_bytes(data.slice(skipped..)))).await;
    let (folder, listener) = (on_tmpfs(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let store = Store::open(folder.path()).await.unwrap();
    let held = || {
        (tokio::runtime::Handle::current().metrics().num_alive_tasks(), fs::read_dir("/proc/self/fd").unwrap().count())
    };
    let before = held();
    let (near, (far, _)) =
        tokio::try_join!(TcpStream::connect(listener.local_addr().unwrap()), listener.accept()).unwrap();
    let [near, far] =
        [near, far].map(|socket| socket.set_nodelay(true).map(|()| byte_stream(socket, &Limits::default())).unwrap());
    let server = tokio::spawn(async move { Server::new().serve(far.0, far.1, &store, |_| ready(true)).await });
    let channels = multiplex(near.0, near.1, Side::Client);
    let pushes =
        uploads.iter().flatten().map(|upload| Sender::new().retries(0).send_with_retry(|| channels.open(), upload));
    assert_eq!(measure("", join_all(pushes)).await.iter().flatten().count(), 1000);
    drop(channels);
    server.await.unwrap().unwrap();
    tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    assert_eq!(held(), before);
}
