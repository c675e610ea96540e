//! Any bytes as a frame, as a stream of frames, as a digest and as a size.
#![no_main]

#[path = "../../src/bin/hashfirst/size.rs"]
mod size;

use futures::{SinkExt, StreamExt, executor::block_on};
use hashfirst::{
    Digest, Frame, Limits,
    transport::{FrameReader, FrameWriter},
};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let limits = Limits::default();
    let mut frames: Vec<Frame> =
        block_on(FrameReader::new(data, &limits).collect::<Vec<_>>()).into_iter().flatten().collect();
    frames.extend(Frame::decode(data.to_vec()));
    for frame in frames {
        let encoded = frame.encode();
        assert_eq!(encoded.len(), frame.encoded_len());
        let again = Frame::decode(encoded.clone()).unwrap();
        assert_eq!(again.encode(), encoded);
        // A refusal's text is cut when it is encoded.
        assert!(again == frame || matches!(frame, Frame::TwoWay(_)));
        let mut written = Vec::new();
        block_on(FrameWriter::new(&mut written, &limits).send(frame)).unwrap();
        assert!(written.ends_with(&encoded));
        assert_eq!(block_on(FrameReader::new(&written[..], &limits).next()).unwrap().unwrap(), again);
    }
    let text = String::from_utf8_lossy(data);
    if let Ok(size) = size::parse_usize(&text) {
        assert_eq!(size::parse(&size.to_string()), Ok(size as u64));
    }
    if let Ok(digest) = text.parse::<Digest>() {
        assert!(text.to_lowercase().ends_with(&digest.to_string()));
    }
});
