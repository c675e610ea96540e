use std::{marker::PhantomPinned, rc::Rc};

use bytes::{Buf, Bytes};
use futures::{SinkExt, StreamExt, TryStreamExt, channel::mpsc, future::ready, sink, stream};
use hashfirst::{
    BoxError, Error, Frame, Limits, ProtocolError, Receiver, Upload, UploadOptions,
    transport::{FrameReader, FrameWriter, MessageSink, MessageStream, byte_stream, pair},
};
use tokio::net::{TcpListener, TcpStream};

use crate::{frames, protocol_error, receive, stream_of, support::*};

async fn written(frames: Vec<Frame>) -> Vec<u8> {
    let mut bytes = Vec::new();
    let limits = Limits::default().max_message_size(usize::MAX);
    stream_of(frames).forward(FrameWriter::new(&mut bytes, &limits)).await.unwrap();
    bytes
}

#[tokio::test]
async fn every_message_fits_its_cap_with_room_for_an_envelope() {
    let data = noise(1, 9 * MIB);
    for (cap, len) in [(192, 2 * MIB), (KIB, MIB), (32 * KIB, 5 * MIB), (MIB, 9 * MIB), (4 * MIB, 9 * MIB)] {
        let upload = UploadOptions::new().max_message_size(cap).bytes(data.slice(..len)).await.unwrap();
        let frames: Vec<_> = upload.frames().collect().await;
        let longest = frames.iter().map(Frame::encoded_len).max().unwrap();
        assert!((cap - 64..=cap - 40).contains(&longest), "{longest} under a cap of {cap}");
        assert_eq!(receive(frames).await.unwrap().to_bytes(), data[..len]);
    }
    let too_small = UploadOptions::new().max_message_size(100).reader(tokio::io::repeat(0)).await;
    assert!(matches!(protocol_error(too_small), ProtocolError::MessageSizeTooSmall { size: 100, min: 192, .. }));
}

#[tokio::test]
async fn every_adapter_obeys_a_low_and_a_high_limit_in_both_directions() {
    let frames = frames(&noise(1, 5 * MIB), 5 * MIB);
    let (large, bytes) = (frames[1].clone(), written(frames[1..].to_vec()).await);
    let len = large.encoded_len();
    for max in [1000, len - 1, len] {
        let limits = &Limits::default().max_message_size(max);
        let ((mut memory, _), _far) = pair(limits);
        let results = [
            FrameWriter::new(Vec::new(), limits).send(large.clone()).await,
            FrameReader::new(&bytes[..], limits).try_next().await.map(drop),
            MessageSink::new(Vec::<Bytes>::new(), limits).send(large.clone()).await,
            MessageStream::new(stream::iter([Ok::<_, Error>(large.encode())]), limits).try_next().await.map(drop),
            memory.send(large.clone()).await,
            Receiver::new().limits(limits.clone()).receive(stream_of(frames.clone())).await.map(drop),
        ];
        let expected =
            (max < len).then(|| format!("message size {len} is over the limit of {max} (Limits::max_message_size)"));
        results.into_iter().for_each(|result| assert_eq!(result.err().map(|error| error.to_string()), expected));
    }
}

#[tokio::test]
async fn a_byte_stream_holds_each_frame_behind_a_varint_and_is_not_read_past_the_last() {
    let (first, second) = (frames(&noise(1, 20_000), 8192), frames(&noise(2, 100), 64));
    let bytes = written([first.clone(), second].concat()).await;
    let mut rest = &bytes[..];
    for frame in first {
        let len = prost::decode_length_delimiter(&mut rest).unwrap();
        assert_eq!(rest.copy_to_bytes(len), frame.encode());
    }
    let mut reader = &bytes[..];
    for expected in [noise(1, 20_000), noise(2, 100)] {
        assert_eq!(
            hashfirst::receive(FrameReader::new(&mut reader, &Limits::default())).await.unwrap().to_bytes(),
            expected
        );
    }
}

#[tokio::test]
async fn a_byte_stream_cut_anywhere_is_a_retryable_error() {
    let bytes = written(frames(&noise(1, 200), 128)).await;
    for len in 0..bytes.len() {
        let error = protocol_error(hashfirst::receive(FrameReader::new(&bytes[..len], &Limits::default())).await);
        assert!(error.is_retryable(), "{len}: {error}");
    }
    let endless = hashfirst::receive(FrameReader::new(tokio::io::repeat(0x80), &Limits::default())).await;
    assert!(matches!(protocol_error(endless), ProtocolError::Malformed { .. }));
}

#[tokio::test]
async fn a_payload_crosses_tcp_and_a_pipe_of_seven_bytes() {
    let limits = &Limits::default();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (sink, _) = byte_stream(TcpStream::connect(listener.local_addr().unwrap()).await.unwrap(), limits);
    let (_, stream) = byte_stream(listener.accept().await.unwrap().0, limits);
    let upload = Upload::from_bytes(noise(1, 5 * MIB)).await.unwrap();
    let (_, payload) = tokio::try_join!(hashfirst::send(sink, &upload), hashfirst::receive(stream)).unwrap();
    assert_eq!(payload.to_bytes(), noise(1, 5 * MIB));

    let (near, far) = tokio::io::duplex(7);
    let upload = Upload::from_bytes(noise(2, 9000)).await.unwrap();
    let (sink, stream) = (FrameWriter::new(near, limits), FrameReader::new(far, limits));
    let (_, payload) = tokio::try_join!(hashfirst::send(sink, &upload), hashfirst::receive(stream)).unwrap();
    assert_eq!(payload.to_bytes(), noise(2, 9000));
}

#[tokio::test]
async fn a_channel_copies_no_payload_byte() {
    let data = noise(1, 3 * MIB);
    let ((sink, _), (_, stream)) = pair(&Limits::default());
    let upload = Upload::from_bytes(data.clone()).await.unwrap();
    let (_, payload) = tokio::try_join!(hashfirst::send(sink, &upload), hashfirst::receive(stream)).unwrap();
    let mut buf = payload.buf();
    for offset in [0, MIB, 2 * MIB] {
        assert_eq!(buf.chunk().as_ptr(), data[offset..].as_ptr());
        buf.advance(MIB);
    }
}

#[test]
fn a_small_payload_needs_no_other_thread() {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let threads = std::sync::Arc::new(std::sync::atomic::AtomicUsize::new(0));
    let counter = threads.clone();
    builder.enable_time().on_thread_start(move || _ = counter.fetch_add(1, std::sync::atomic::Ordering::SeqCst));
    let runtime = builder.build().unwrap();
    for (len, uses_threads) in [(128 * KIB, false), (MIB, true)] {
        runtime.block_on(async {
            receive(Upload::from_bytes(noise(1, len)).await.unwrap().frames().collect().await).await.unwrap()
        });
        assert_eq!(threads.load(std::sync::atomic::Ordering::SeqCst) > 0, uses_threads);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_users_own_enum_with_logs_between_the_pieces_works_inside_spawn() {
    enum Message {
        Log(String),
        Upload(Bytes),
    }
    let folder = tempfile::tempdir().unwrap();
    let (input, out) = (folder.path().join("in"), folder.path().join("out"));
    std::fs::write(&input, noise(1, 3 * MIB)).unwrap();
    let (sink, stream) = mpsc::channel(0);
    let sender = tokio::spawn(async move {
        let wrap = |frame: Frame| stream::iter([Message::Log("next".into()), Message::Upload(frame.encode())]).map(Ok);
        hashfirst::send(sink.with_flat_map(wrap), &Upload::from_file(input).await?).await
    });
    let receiver = tokio::spawn(async move {
        let mut logs = Vec::new();
        let frames = stream.map(Ok).try_filter_map(|message| {
            ready(match message {
                Message::Upload(bytes) => Frame::decode(bytes).map(Some),
                Message::Log(line) => {
                    logs.push(line);
                    Ok(None)
                }
            })
        });
        let file = Receiver::new().on_header(|_| Ok(())).on_progress(|_| ()).receive_file(frames, out).await;
        (file.unwrap().digest(), logs.len())
    });
    assert_eq!(receiver.await.unwrap(), (sender.await.unwrap().unwrap().header().digest(), 4));
}

#[tokio::test]
async fn transports_and_callbacks_may_be_neither_send_nor_unpin() {
    let (near, far) = mpsc::unbounded();
    let sink = sink::unfold((Rc::new(near), PhantomPinned), |state, frame: Frame| async move {
        state.0.unbounded_send(frame)?;
        Ok::<_, BoxError>(state)
    });
    let stream = stream::unfold((far, Rc::new(()), PhantomPinned), |mut state| async move {
        Some((Ok::<_, String>(state.0.next().await?), state))
    });
    let (upload, calls) = (Upload::from_bytes("modules").await.unwrap(), Rc::new(std::cell::Cell::new(0)));
    let receiver = Receiver::new().on_progress(|_| calls.set(calls.get() + 1));
    let (_, payload) = tokio::try_join!(hashfirst::send(sink, &upload), receiver.receive(stream)).unwrap();
    assert_eq!((payload.to_bytes(), calls.get()), ("modules".into(), 2));
}
