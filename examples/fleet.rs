//! One server, and runners that each keep a cache and one session for all of their jobs.
//!
//! ```text
//! cargo run --release --example fleet
//! ```
//!
//! The first runner's link is cut halfway through its first download.

use std::{
    fs,
    future::ready,
    net::SocketAddr,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use futures::{StreamExt, future::try_join_all};
use hashfirst::{
    BoxError, Digest, Limits,
    archive::{self, Unpacker},
    store::{Server, Store, StoreOptions},
    transport::{self, Channels, Reconnecting, Role},
};
use tokio::net::{TcpListener, TcpStream};

const RUNNERS: usize = 3;
const JOBS: usize = 12;
const TEMPLATES: u64 = 3;
const MODULE_SIZE: usize = 4 << 20;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let folder = tempfile::tempdir()?;
    let store = Store::open(folder.path().join("server")).await?;
    let digests = try_join_all((0..TEMPLATES).map(|seed| publish(&store, folder.path(), seed))).await?;
    let address = listen(store).await?;

    let moved = Arc::new(AtomicU64::new(0));
    let runners = (0..RUNNERS).map(async |number| {
        let mut cut_after = (number == 0).then_some(MODULE_SIZE as u64 / 2);
        let session = Reconnecting::new(|| connect(address, moved.clone(), cut_after.take()));
        let home = folder.path().join(format!("runner-{number}"));
        let cache = StoreOptions::new().quota(10 << 30).evict(true).open(home.join("cache")).await?;
        let jobs = digests.iter().cycle().take(JOBS).enumerate().map(async |(job, &digest)| {
            let modules = cache.fetch(digest, || session.open()).await?;
            Unpacker::new().upload(&modules, home.join(format!("job-{job}"))).await?;
            Ok::<_, BoxError>(modules.size())
        });
        Ok::<u64, BoxError>(try_join_all(jobs).await?.iter().sum())
    });
    let used: u64 = try_join_all(runners).await?.iter().sum();
    println!("{} jobs on {RUNNERS} runners used {used} bytes of modules", RUNNERS * JOBS);
    println!("{} bytes moved", moved.load(Relaxed));
    Ok(())
}

/// A runner's one session, which counts what arrives and is cut after that many bytes.
async fn connect(address: SocketAddr, moved: Arc<AtomicU64>, cut_after: Option<u64>) -> Result<Channels, BoxError> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    let (sink, stream) = transport::byte_stream(socket, &Limits::default());
    let mut left = cut_after.unwrap_or(u64::MAX);
    let stream = stream.take_while(move |frame| {
        let len = frame.as_ref().map_or(0, |frame| frame.encoded_len() as u64);
        moved.fetch_add(len, Relaxed);
        left = left.saturating_sub(len);
        if left == 0 {
            println!("a link is cut");
        }
        ready(left > 0)
    });
    Ok(transport::multiplex(sink, stream, Role::Client))
}

async fn listen(store: Store) -> Result<SocketAddr, BoxError> {
    let (listener, server) = (TcpListener::bind("127.0.0.1:0").await?, Server::new());
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (server, store, _) = (server.clone(), store.clone(), socket.set_nodelay(true));
            let (sink, stream) = transport::byte_stream(socket, &Limits::default());
            tokio::spawn(async move { server.serve(sink, stream, &store, |_| ready(true)).await });
        }
    });
    Ok(address)
}

/// Makes up a working directory in which Terraform has downloaded one module, and stores its archive.
async fn publish(store: &Store, folder: &Path, seed: u64) -> Result<Digest, BoxError> {
    let workdir = folder.join(format!("template-{seed}"));
    let (modules, mut random) = (workdir.join(".terraform/modules"), fastrand::Rng::with_seed(seed));
    fs::create_dir_all(modules.join("app"))?;
    fs::write(modules.join("modules.json"), r#"{"Modules":[{"Key":"app","Dir":".terraform/modules/app"}]}"#)?;
    fs::write(modules.join("app/data.txt"), (0..MODULE_SIZE).map(|_| random.alphanumeric()).collect::<String>())?;
    let packed = archive::pack(workdir).await?;
    Ok(store.put(packed.upload().ok_or("nothing was packed")?).await?.header().digest())
}
