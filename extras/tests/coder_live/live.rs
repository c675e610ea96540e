//! Both of our sides against the Go peer, over each transport that Coder uses.

use std::{fs, path::Path, process::Stdio, sync::LazyLock};

use bytes::Bytes;
use hashfirst::{
    Upload,
    provisioner::{Config, Error, Files, Init, Server, Session, drpc, yamux},
};
use tempfile::{TempDir, tempdir};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader},
    net::{TcpListener, UnixListener, UnixStream},
    process::{Child, Command},
};
use tokio_tungstenite::{accept_async_with_config, connect_async_with_config, tungstenite::client::IntoClientRequest};

use crate::{
    common::*,
    go,
    support::{MIB, noise, sha256},
    websocket,
};

const TRANSPORTS: [&str; 3] = ["unix", "yamux", "websocket"];
const SIZES: [usize; 5] = [0, INLINE, INLINE + 1, 20 * MIB, 100 * MIB];

static DATA: LazyLock<Bytes> = LazyLock::new(|| noise(1, 100 * MIB));

trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// The Go peer as a server, until this is dropped.
pub struct GoServer {
    over: &'static str,
    pub address: String,
    pub store: TempDir,
    pub child: Child,
}

impl GoServer {
    pub async fn start(over: &'static str) -> Self {
        Self::start_with(over, &[]).await
    }

    pub async fn start_with(over: &'static str, flags: &[&str]) -> Self {
        let (store, mut command, mut address) = (tempdir().unwrap(), Command::from(go::peer()), String::new());
        command.args(["serve", "-over", over, "-address", "socket", "-store", "."]).args(flags).current_dir(&store);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut address).await.unwrap();
        Self { over, address: address.trim().to_owned(), store, child }
    }

    async fn connect(&self) -> Box<dyn Io> {
        let io: Box<dyn Io> = if self.over == "websocket" {
            let path = "api/v2/organizations/default/provisionerdaemons/serve?version=1.18&provisioner=terraform";
            let mut request = format!("ws://{}/{path}", self.address).into_client_request().unwrap();
            request.headers_mut().insert("Coder-Provisioner-Daemon-Key", "test-key".try_into().unwrap());
            let (socket, _) = connect_async_with_config(request, websocket::config(), true).await.unwrap();
            Box::new(Box::pin(websocket::byte_stream(socket)))
        } else {
            Box::new(UnixStream::connect(self.store.path().join("socket")).await.unwrap())
        };
        if self.over == "unix" { io } else { Box::new(yamux::Connection::client(io).open().await.unwrap()) }
    }
}

/// Runs the Go peer as a client in `folder`, against `serve`. Returns what it printed.
async fn go_client(
    over: &str,
    folder: &Path,
    arguments: &str,
    serve: impl AsyncFnOnce(Box<dyn Io>) -> Result<(), Error>,
) -> (String, Result<(), Error>) {
    let _ = fs::remove_file(folder.join("socket"));
    let (unix, tcp) =
        (UnixListener::bind(folder.join("socket")).unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let address = if over == "websocket" { tcp.local_addr().unwrap().to_string() } else { "socket".to_owned() };
    let mut command = Command::from(go::peer());
    command.args(arguments.split(' ')).args(["-over", over, "-address", &address]).current_dir(folder);
    let serving = async {
        let io: Box<dyn Io> = if over == "websocket" {
            let socket = tcp.accept().await.unwrap().0;
            socket.set_nodelay(true).unwrap();
            Box::new(Box::pin(websocket::byte_stream(
                accept_async_with_config(socket, websocket::config()).await.unwrap(),
            )))
        } else {
            Box::new(unix.accept().await.unwrap().0)
        };
        serve(if over == "unix" { io } else { Box::new(yamux::Connection::server(io).accept().await.unwrap()) }).await
    };
    let (output, served) = tokio::join!(command.kill_on_drop(true).output(), serving);
    (String::from_utf8(output.unwrap().stdout).unwrap(), served)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Go"]
async fn rust_runner_with_go_provisioner() {
    for over in TRANSPORTS {
        let go = GoServer::start(over).await;
        for size in SIZES {
            let (data, mut session) = (DATA.slice(..size), Session::connect(go.connect().await, Config::new()));
            let (logs, done) = run_init(&mut session, Init::new("").modules(upload(&data).await)).await;
            let done = done.unwrap();
            assert_eq!(logs, [&format!("received {size}"), "done"]);
            assert!(bytes_of(done.modules()) == data, "{over}, {size}");
            assert_eq!(done.response().len() < size, size > INLINE);
            assert_eq!(session.request(PLAN, drop, never()).await.unwrap(), PLAN);
            session.close().await.unwrap();
        }
        let (mut session, modules) =
            (Session::connect(go.connect().await, Config::new()), upload(&DATA.slice(..5 * MIB)).await);
        let init = |template| Init::new(template).modules(modules.clone());
        for (template, error) in [("fail", "no such module"), ("wait", "init canceled")] {
            assert_eq!(run_init(&mut session, init(template)).await.1.unwrap().error(), Some(error));
        }
        // Go would end the RPC if this cancel came before the last piece.
        let done = session.init(init("wait"), drop, std::future::ready(())).await.unwrap();
        assert_eq!(done.error(), Some("init canceled"));
        assert_fails(run_init(&mut session, init("abort")).await.1, "the peer ended the RPC: giving up");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Go"]
async fn go_runner_with_rust_provisioner() {
    let folder = tempdir().unwrap();
    let (folder, server) = (folder.path(), Server::new());
    let serve = async |io| server.serve_connection(io, Echo::default).await;
    for (size, over) in SIZES.into_iter().flat_map(|size| TRANSPORTS.map(|over| (size, over))) {
        fs::write(folder.join("in"), &DATA[..size]).unwrap();
        let (printed, served) = go_client(over, folder, "init -file in -out out", serve).await;
        let init = format!("init: error=\"\" chunked={}", size > INLINE);
        assert_eq!(printed, format!("log: received {size}\nlog: done\n{init}\nplan: completed=true\n"), "{over}");
        assert!(fs::read(folder.join("out")).unwrap() == DATA[..size], "{over}, {size}");
        served.unwrap();
    }
    fs::write(folder.join("in"), &DATA[..20 * MIB]).unwrap();
    for over in TRANSPORTS {
        for (option, error) in
            [("-template=fail", "no such module"), ("-template=wait", "init canceled"), ("-omit", "")]
        {
            let (printed, served) = go_client(over, folder, &format!("init -file in {option}"), serve).await;
            assert!(printed.ends_with(&format!("init: error={error:?} chunked=false\n")), "{over}: {printed}");
            served.unwrap();
        }
        // We refuse while Go is still writing.
        let nowhere = Echo { path: Some(folder.join("missing/modules")) };
        let serve = async |io| server.serve_connection(io, || nowhere.clone()).await;
        let (printed, served) = go_client(over, folder, "init -file in", serve).await;
        assert!(printed.starts_with("failed: "), "{over}: {printed}");
        assert_fails(served, "cannot write the destination");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Go"]
async fn rust_daemon_with_go_coderd() {
    for over in TRANSPORTS {
        let (go, files) = (GoServer::start(over).await, Files::new());
        let connect = async || drpc::Connection::new(go.connect().await);
        for size in SIZES {
            let (data, out) = (DATA.slice(..size), go.store.path().join("out"));
            let id =
                files.upload(&mut connect().await, &upload(&data).await).await.unwrap().header().digest().to_string();
            let file = files.download_file(&mut connect().await, &id, &out).await.unwrap();
            assert!(fs::read(out).unwrap() == data, "{over}, {size}");
            if size == 20 * MIB {
                let init = Init::new("").modules(Upload::from(file)).omit_module_files(true);
                let (logs, _) = run_init(&mut Session::connect(go.connect().await, Config::new()), init).await;
                assert_eq!(logs, [&format!("received {size}"), "done"]);
            }
        }
        assert_fails(files.download(&mut connect().await, "missing").await, "the sender failed: no such file");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Go"]
async fn go_daemon_with_rust_coderd() {
    let folder = tempdir().unwrap();
    let folder = folder.path();
    let serve = async |io| {
        let mut connection = drpc::Connection::new(io);
        let result = serve_files(connection.accept().await?.unwrap(), folder).await;
        assert!(connection.accept().await?.is_none());
        result
    };
    for size in SIZES {
        fs::write(folder.join("in"), &DATA[..size]).unwrap();
        let id = sha256(&DATA[..size]).to_string();
        for over in TRANSPORTS {
            for arguments in ["upload -file in", &format!("download -id {id} -out out")] {
                let (printed, served) = go_client(over, folder, arguments, serve).await;
                assert!(printed.is_empty() && served.is_ok(), "{over}, {size}, {arguments}: {printed} {served:?}");
            }
            assert!(fs::read(folder.join("out")).unwrap() == DATA[..size], "{over}, {size}");
            ["out", &id].into_iter().for_each(|name| fs::remove_file(folder.join(name)).unwrap());
        }
    }
    for over in TRANSPORTS {
        let (printed, served) = go_client(over, folder, "download -id missing", serve).await;
        assert!(printed.starts_with("failed: sender_failed") && printed.contains("no such file"), "{printed}");
        assert_fails(served, "no such file");
    }
}
