//! One end of a session with channels, used in any way, against a peer that says anything. Nothing
//! panics, no channel holds more than its window, and the driver ends with its last user.
#![no_main]

use std::time::Duration;

use arbitrary::Arbitrary;
use futures::{FutureExt, SinkExt, StreamExt, channel::mpsc};
use hashfirst::{
    Error, Frame,
    transport::{ChannelOptions, Role},
};
use prost::encoding::{bytes, uint32, uint64};

#[derive(Arbitrary, Debug)]
struct Input {
    max_channels: u8,
    window: u16,
    steps: Vec<Step>,
}

#[derive(Arbitrary, Debug)]
enum Step {
    Hello { is_server: bool, max_channels: u8, window: u16, max_message_size: u16 },
    Signal { channel: u8, kind: u8, consumed: u8 },
    Data { channel: u8, len: u8 },
    Raw(Vec<u8>),
    Open,
    Accept,
    Send(u8, u16),
    ReadAll(u8),
    Close(u8),
    DropSink(u8),
    DropStream(u8),
    PeerReads,
    Wait,
}

fn message(member: u32, numbers: &[u64], channel: u8) -> Vec<u8> {
    let (mut body, mut message) = (Vec::new(), Vec::new());
    (1..).zip(numbers).for_each(|(tag, number)| uint64::encode(tag, number, &mut body));
    bytes::encode(member, &body, &mut message);
    uint32::encode(1100, &(channel % 8).into(), &mut message);
    message
}

fn pick<T>(list: &mut [T], index: u8) -> Option<&mut T> {
    let index = usize::from(index).checked_rem(list.len())?;
    list.get_mut(index)
}

async fn run(input: Input) {
    let ((sink, mut written), (peer, stream)) = (mpsc::channel::<Frame>(1), mpsc::unbounded::<Result<Frame, Error>>());
    let options = ChannelOptions::new().max_channels((input.max_channels % 4).into()).window(input.window.into());
    let (channels, mut sinks, mut streams) = (options.multiplex(sink, stream, Role::Server), Vec::new(), Vec::new());
    let say = |message: Vec<u8>| drop(peer.unbounded_send(Frame::decode(message).map_err(Error::from)));
    for step in input.steps {
        let mut opened = None;
        match step {
            Step::Hello { is_server, max_channels, window, max_message_size } => {
                say(message(1010, &[is_server.into(), max_channels.into(), window.into(), max_message_size.into()], 0))
            }
            Step::Signal { channel, kind, consumed } => {
                say(message(1011, &[(1 + kind % 4).into(), consumed.into()], channel))
            }
            Step::Data { channel, len } => (0..len % 16).for_each(|_| say(message(1008, &[], channel))),
            Step::Raw(message) => say(message),
            Step::Open => opened = channels.open().now_or_never().and_then(Result::ok),
            Step::Accept => opened = channels.accept().now_or_never().flatten(),
            Step::Send(index, len) => {
                drop(pick(&mut sinks, index).map(|sink: &mut hashfirst::transport::ChannelSink| {
                    sink.send(Frame::Failed("x".repeat(len.into()))).now_or_never()
                }))
            }
            Step::ReadAll(index) => {
                if let Some(stream) = pick::<hashfirst::transport::ChannelStream>(&mut streams, index) {
                    let held = std::iter::from_fn(|| stream.next().now_or_never()??.ok()).count();
                    assert!(held <= 1 + usize::from(input.window) / 256);
                }
            }
            Step::Close(index) => drop(pick(&mut sinks, index).map(|sink| sink.close().now_or_never())),
            Step::DropSink(index) => drop(usize::from(index).checked_rem(sinks.len()).map(|index| sinks.remove(index))),
            Step::DropStream(index) => {
                drop(usize::from(index).checked_rem(streams.len()).map(|index| streams.remove(index)))
            }
            Step::PeerReads => while let Some(Some(_)) = written.next().now_or_never() {},
            Step::Wait => tokio::time::sleep(Duration::from_millis(1)).await,
        }
        opened.into_iter().for_each(|(sink, stream)| (sinks.push(sink), streams.push(stream)).0);
    }
    drop((channels, sinks, streams));
    tokio::time::sleep(Duration::from_secs(100)).await;
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap()
        .block_on(run(input));
});
