//! The upload that one would write by hand on tonic: chunks of 1 MiB, wide HTTP/2 windows, and on
//! each side a blocking thread for the file and its SHA-256, overlapped with the network.

use std::{
    fs::{self, File},
    io::{Read, Write},
    path::{Path, PathBuf},
};

use futures::{StreamExt, stream};
use sha2::{Digest, Sha256};
use tokio::{sync::mpsc, task::spawn_blocking};

use crate::{
    generated::{Envelope, Kind, call, listen},
    support::{
        MIB, Sample,
        data::text,
        process::{Role, measure},
    },
};

pub fn upload(file: &Path, to: &Path, order: &str) -> Sample {
    let server = Role::spawn("grpc-server", &[text(to)]);
    Role::run([Role::spawn("grpc-client", &[text(file), &server.greeting, order]), server])
}

fn each_chunk(path: &str, mut take: impl FnMut(Vec<u8>)) {
    let mut file = File::open(path).unwrap();
    loop {
        let mut chunk = Vec::with_capacity(MIB as usize);
        if (&mut file).take(MIB).read_to_end(&mut chunk).unwrap() == 0 {
            return;
        }
        take(chunk);
    }
}

pub async fn client(arguments: &[String]) {
    let [file, address, order]: [String; 3] = arguments.to_vec().try_into().unwrap();
    let uploading = async {
        let (chunks, mut outbound) = mpsc::channel::<Envelope>(4);
        spawn_blocking(move || {
            let send = |kind: Kind| chunks.blocking_send(kind.into()).unwrap();
            let mut hasher = Sha256::new();
            if order == "first" {
                each_chunk(&file, |chunk| hasher.update(chunk));
                send(Kind::Log(hex::encode(hasher.finalize())));
                each_chunk(&file, |chunk| send(Kind::Frame(chunk.into())));
            } else {
                each_chunk(&file, |chunk| {
                    hasher.update(&chunk);
                    send(Kind::Frame(chunk.into()));
                });
                send(Kind::Log(hex::encode(hasher.finalize())));
            }
        });
        let outbound = stream::poll_fn(move |cx| outbound.poll_recv(cx));
        call(address.parse().unwrap(), outbound).await.unwrap().message().await.unwrap().unwrap()
    };
    measure("", uploading).await;
}

pub async fn server(arguments: &[String]) {
    let folder = PathBuf::from(&arguments[0]);
    let (done, mut is_done) = mpsc::channel(1);
    let address = listen(move |mut inbound| {
        let (folder, done) = (folder.clone(), done.clone());
        stream::once(async move {
            let (messages, queue) = mpsc::channel(4);
            let writer = spawn_blocking(move || store(&folder, queue));
            while let Some(envelope) = inbound.next().await {
                messages.send(envelope?).await.unwrap();
            }
            drop(messages);
            writer.await.unwrap();
            done.send(()).await.unwrap();
            Ok(Envelope::default())
        })
    });
    measure(&address.to_string(), is_done.recv()).await;
    // The answer is still on its way out.
    spawn_blocking(|| std::io::stdin().read_line(&mut String::new())).await.unwrap().unwrap();
}

fn store(folder: &Path, mut queue: mpsc::Receiver<Envelope>) {
    let (mut file, mut hasher, mut digest) = (File::create(folder.join("tmp")).unwrap(), Sha256::new(), String::new());
    while let Some(envelope) = queue.blocking_recv() {
        match envelope.kind.unwrap() {
            Kind::Frame(chunk) => {
                hasher.update(&chunk);
                file.write_all(&chunk).unwrap();
            }
            Kind::Log(announced) => digest = announced,
            Kind::Heartbeat(()) => {}
        }
    }
    assert_eq!(hex::encode(hasher.finalize()), digest);
    file.sync_all().unwrap();
    fs::rename(folder.join("tmp"), folder.join(digest)).unwrap();
    File::open(folder).unwrap().sync_all().unwrap();
}
