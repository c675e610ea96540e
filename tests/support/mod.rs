//! What several test suites share.
#![allow(dead_code, reason = "each suite uses its own part")]

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use bytes::Bytes;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex, split};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// Incompressible bytes, the same for the same seed.
pub fn noise(seed: u64, len: usize) -> Bytes {
    let mut state = seed;
    let mut data = Vec::with_capacity(len + 8);
    while data.len() < len {
        state = state.wrapping_add(0x9e3779b97f4a7c15);
        let mixed = (state ^ (state >> 30)).wrapping_mul(0xbf58476d1ce4e5b9);
        data.extend_from_slice(&(mixed ^ (mixed >> 27)).to_le_bytes());
    }
    data.truncate(len);
    data.into()
}

/// The digest by the `sha2` crate's own hasher, which shares no padding code with ours.
pub fn sha256(data: &[u8]) -> hashfirst::Digest {
    <[u8; 32]>::from(<sha2::Sha256 as sha2::Digest>::digest(data)).into()
}

/// The bytes that `{"seed", "offset", "len"}` stands for in the vectors.
pub fn formula(seed: u64, offset: u64, len: u64) -> Bytes {
    let mut data = vec![0; len as usize];
    let ramp: Vec<u8> = (0..512).map(|i| i as u8).collect();
    let (mut i, end) = (offset, offset + len);
    while i < end {
        let run = (251 - i % 251).min(65521 - i % 65521).min(end - i) as usize;
        let first = (i + i / 251 + i / 65521 + seed) as u8 as usize;
        data[(i - offset) as usize..][..run].copy_from_slice(&ramp[first..][..run]);
        i += run as u64;
    }
    data.into()
}

pub fn vector_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/vectors").join(name)
}

pub fn vector_json(name: &str) -> serde_json::Value {
    serde_json::from_slice(&fs::read(vector_path(name)).unwrap()).unwrap()
}

/// The names in a folder, sorted.
pub fn names(folder: impl AsRef<Path>) -> Vec<String> {
    let mut names: Vec<_> =
        fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// Two ends of a byte stream that carries 1 KiB a second each way, behind a send buffer of `buffer` bytes.
pub fn trickling(buffer: usize) -> (DuplexStream, DuplexStream) {
    let ((near, near_inner), (far, far_inner)) = (duplex(buffer), duplex(buffer));
    let ((from_near, to_near), (from_far, to_far)) = (split(near_inner), split(far_inner));
    for (mut from, mut to) in [(from_near, to_far), (from_far, to_near)] {
        tokio::spawn(async move {
            let mut block = [0; KIB];
            while let len @ 1.. = from.read(&mut block).await? {
                tokio::time::sleep(Duration::from_secs(1)).await;
                to.write_all(&block[..len]).await?;
            }
            to.shutdown().await
        });
    }
    (near, far)
}

pub fn set_modified(path: &Path, time: std::time::SystemTime) {
    let mut options = fs::File::options();
    // FILE_WRITE_ATTRIBUTES, which a transfer that holds the file does not deny.
    #[cfg(windows)]
    std::os::windows::fs::OpenOptionsExt::access_mode(&mut options, 0x100);
    options.read(true).open(path).unwrap().set_modified(time).unwrap();
}

/// A piece as it travels, so that a test can see and change its inner checkpoints.
#[derive(Clone, PartialEq, prost::Message)]
pub struct RawPiece {
    #[prost(bytes = "vec", tag = "1")]
    pub data: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub hash: Vec<u8>,
    #[prost(int32, tag = "3")]
    pub index: i32,
    #[prost(bytes = "vec", tag = "1001")]
    pub checkpoint: Vec<u8>,
    #[prost(bytes = "vec", tag = "1002")]
    pub inner: Vec<u8>,
    #[prost(uint32, tag = "1003")]
    pub spacing: u32,
}

#[derive(prost::Message)]
struct RawFrame {
    #[prost(message, optional, tag = "2")]
    piece: Option<RawPiece>,
}

impl RawPiece {
    pub fn of(frame: &hashfirst::Frame) -> Option<Self> {
        <RawFrame as prost::Message>::decode(frame.encode()).unwrap().piece
    }

    pub fn into_frame(self) -> Result<hashfirst::Frame, hashfirst::ProtocolError> {
        hashfirst::Frame::decode(prost::Message::encode_to_vec(&RawFrame { piece: Some(self) }))
    }
}
