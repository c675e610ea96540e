//! The core and one-way transfer, through the public API.

mod bad_input;
mod inner_checkpoints;
mod options;
mod properties;
mod sources;
#[path = "../support/mod.rs"]
mod support;
mod transports;
mod vectors;

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use hashfirst::{ChunkPiece, DataUpload, Error, Frame, Payload, ProtocolError, Split, Splitter, UploadType};

/// The frames of `data` in pieces of `piece_size`, a multiple of 64.
fn frames(data: &Bytes, piece_size: usize) -> Vec<Frame> {
    let split = Split::default().max_message_size(piece_size + 128);
    let splitter = Splitter::with_split(UploadType::MODULE_FILES, data.clone(), split).unwrap();
    [Frame::Header(splitter.header())].into_iter().chain(splitter.pieces().map(Frame::Piece)).collect()
}

fn header(digest: hashfirst::Digest, size: i64, pieces: i32) -> Frame {
    Frame::Header(DataUpload::new(UploadType::MODULE_FILES, digest.as_bytes(), size, pieces).unwrap())
}

fn piece(frame: &Frame) -> &ChunkPiece {
    let Frame::Piece(piece) = frame else { panic!("{frame:?} is no piece") };
    piece
}

fn with_checkpoint(frame: &Frame, checkpoint: &[u8]) -> Frame {
    Frame::Piece(piece(frame).clone().with_checkpoint(checkpoint).unwrap())
}

fn flipped(frame: &Frame) -> Frame {
    let mut encoded = frame.encode().to_vec();
    encoded[8] ^= 1;
    Frame::decode(encoded).unwrap()
}

fn stream_of(frames: Vec<Frame>) -> impl Stream<Item = Result<Frame, Error>> + Unpin {
    stream::iter(frames).map(Ok)
}

async fn receive(frames: Vec<Frame>) -> Result<Payload, Error> {
    hashfirst::receive(stream_of(frames)).await
}

fn protocol_error<T: std::fmt::Debug>(result: Result<T, Error>) -> ProtocolError {
    match result {
        Err(Error::Protocol(error)) => error,
        other => panic!("expected a protocol error, got {other:?}"),
    }
}
