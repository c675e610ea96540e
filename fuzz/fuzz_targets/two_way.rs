//! Both ends of a two-way transfer, with arbitrary messages put between them. Neither hangs, and
//! neither claims more than happened.
#![no_main]

use std::{cell::Cell, future::ready, time::Duration};

use arbitrary::Arbitrary;
use futures::{StreamExt, channel::mpsc::unbounded, stream};
use hashfirst::{
    Digest, Error, Frame, UploadOptions,
    resumable::{Receiver, Sender},
    store::{Server, Store},
};

#[derive(Arbitrary, Debug)]
struct Input {
    len: u8,
    window: u8,
    compress: bool,
    /// How much of the payload a base shares, if there is one.
    shared: Option<u8>,
    /// One value in sixteen takes a store, which is slow.
    destination: u8,
    /// What happens to each message in turn.
    steps: Vec<Step>,
}

#[derive(Arbitrary, Debug)]
enum Step {
    Pass,
    Drop,
    Repeat,
    Reflect,
    Change { at: u8, value: u8 },
    Inject { backwards: bool, member: u8, fields: Vec<(u8, Field)> },
}

#[derive(Arbitrary, Debug)]
enum Field {
    Small(u8),
    Offset(u8),
    Number(u64),
    Digest,
    Bytes(Vec<u8>),
}

fn varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn put(out: &mut Vec<u8>, tag: u64, number: u64, bytes: Option<&[u8]>) {
    varint(tag << 3 | if bytes.is_some() { 2 } else { 0 }, out);
    varint(bytes.map_or(number, |bytes| bytes.len() as u64), out);
    out.extend(bytes.unwrap_or_default());
}

fn invent(member: u8, fields: &[(u8, Field)], digest: Digest) -> Vec<u8> {
    let (mut body, mut message) = (Vec::new(), Vec::new());
    for (tag, field) in fields {
        let (number, bytes): (u64, Option<&[u8]>) = match field {
            Field::Small(value) => (u64::from(value % 4), None),
            Field::Offset(blocks) => (u64::from(blocks % 32) * 64, None),
            Field::Number(value) => (*value, None),
            Field::Digest => (0, Some(digest.as_bytes())),
            Field::Bytes(bytes) => (0, Some(bytes)),
        };
        put(&mut body, u64::from(1 + tag % 9), number, bytes);
    }
    let member = u64::from(member % 17);
    put(&mut message, if member < 3 { 1 + member } else { 998 + member }, 0, Some(&body));
    message
}

async fn run(input: Input) {
    let data: Vec<u8> = (0..usize::from(input.len) * 3).map(|i| (i / 100) as u8).collect();
    let upload = UploadOptions::new().max_message_size(192).bytes(data.clone()).await.unwrap();
    let base = match input.shared {
        Some(shared) => Some(UploadOptions::new().bytes(data[data.len().min(shared.into())..].to_vec()).await.unwrap()),
        None => None,
    };
    let [(sender_sink, up), (receiver_sink, down)] = [(); 2].map(|()| unbounded::<Frame>());
    let [(to_receiver, receiver_stream), (to_sender, sender_stream)] =
        [(); 2].map(|()| unbounded::<Result<Frame, Error>>());
    let (tampered, forged_reply) = (Cell::new(false), Cell::new(false));

    let link = async {
        let (to_receiver, to_sender) = (to_receiver, to_sender);
        let tagged = |side: futures::channel::mpsc::UnboundedReceiver<Frame>, up: bool| {
            side.map(move |frame| Some((up, frame.encode().to_vec()))).chain(stream::iter([None]))
        };
        let (mut both, mut steps) = (stream::select(tagged(up, true), tagged(down, false)), input.steps.iter());
        while let Some(Some((up, mut message))) = both.next().await {
            let deliver = |up: bool, message: Vec<u8>| {
                let _ = if up { &to_receiver } else { &to_sender }
                    .unbounded_send(Frame::decode(message).map_err(Error::from));
            };
            let step = steps.next().unwrap_or(&Step::Pass);
            tampered.set(tampered.get() || !matches!(step, Step::Pass | Step::Repeat));
            match step {
                Step::Pass => {}
                Step::Drop => continue,
                Step::Repeat => deliver(up, message.clone()),
                Step::Reflect => deliver(!up, message.clone()),
                Step::Change { at, value } => {
                    let at = usize::from(*at) % message.len();
                    message[at] = *value;
                }
                Step::Inject { backwards, member, fields } => {
                    forged_reply.set(forged_reply.get() || up == *backwards);
                    deliver(up != *backwards, invent(*member, fields, upload.digest()));
                }
            }
            deliver(up, message);
        }
    };
    let receiving = async {
        if input.destination % 16 != 15 {
            let receiver = base.iter().fold(Receiver::new(), Receiver::base).window(u64::from(input.window) * 4);
            let (payload, _) = receiver.receive(receiver_sink, receiver_stream).await.ok()?;
            assert_eq!(Digest::of(&payload.to_bytes()), payload.digest());
            return Some(payload.digest());
        }
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).await.unwrap();
        let _ = Server::new().serve(receiver_sink, receiver_stream, &store, |_| ready(true)).await;
        assert!(store.check().await.unwrap().damaged().is_empty());
        store.contains(upload.digest()).await.unwrap().then(|| upload.digest())
    };
    let sending =
        Sender::new().compress(input.compress).delta(base.is_some()).send(sender_sink, sender_stream, &upload);
    let (sent, received, ()) = tokio::join!(sending, receiving, link);
    assert!(sent.is_err() || forged_reply.get() || received == Some(upload.digest()));
    assert!(sent.is_ok() || tampered.get(), "{sent:?}");
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime
        .block_on(async { tokio::time::timeout(Duration::from_secs(1_000_000), run(input)).await.expect("it hangs") });
});
