//! Any bytes as a dRPC client's. How they are cut makes no difference to what the server reads.
#![no_main]

use bytes::Bytes;
use futures::StreamExt;
use hashfirst::provisioner::{MAX_MESSAGE_SIZE, drpc::Connection};
use tokio::io::AsyncWriteExt;

async fn read(wire: &[u8], step: usize) -> Vec<Result<Bytes, String>> {
    let (mut near, far) = tokio::io::duplex(step);
    let writing = async move { near.write_all(wire).await };
    let reading = async move {
        let (mut server, mut seen) = (Connection::new(tokio::io::join(far, tokio::io::sink())), Vec::new());
        while let Ok(Some(mut call)) = server.accept().await {
            seen.push(Err(call.rpc().to_owned()));
            while let Some(message) = call.halves().1.next().await {
                assert!(message.as_ref().map_or(0, Bytes::len) <= MAX_MESSAGE_SIZE.min(wire.len()));
                seen.push(message.map_err(|error| error.to_string()));
            }
            let _ = call.finish().await;
        }
        seen
    };
    tokio::join!(writing, reading).1
}

libfuzzer_sys::fuzz_target!(|input: (u8, &[u8])| {
    let (step, wire) = (1 + usize::from(input.0 % 16), input.1);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async { assert_eq!(read(wire, step).await, read(wire, wire.len() + 1).await) });
});
