//! The calls into zstd. Every one blocks.

use std::io;

use zstd::stream::raw::{self, CParameter, DParameter, InBuffer, Operation, OutBuffer};

/// One independent frame.
pub(super) fn compress(data: &[u8]) -> Option<Vec<u8>> {
    zstd::bulk::compress(data, 1).ok()
}

/// It allocates `len` bytes, whatever the frame claims.
pub(super) fn expand(frame: &[u8], len: usize) -> Option<Vec<u8>> {
    zstd::zstd_safe::find_frame_compressed_size(frame).ok().filter(|&size| size == frame.len())?;
    let mut data = Vec::with_capacity(len);
    (zstd::bulk::Decompressor::new().ok()?.decompress_to_buffer(frame, &mut data).ok()? == len).then_some(data)
}

pub(super) struct StreamEncoder(raw::Encoder<'static>);

impl StreamEncoder {
    pub(super) fn new(level: i32, window_log: u32) -> io::Result<Self> {
        let mut encoder = raw::Encoder::new(level)?;
        encoder.set_parameter(CParameter::WindowLog(window_log))?;
        Ok(Self(encoder))
    }

    /// The next bytes of the stream, flushed so that they decode to all of `data`.
    pub(super) fn encode(&mut self, data: &[u8]) -> io::Result<Vec<u8>> {
        let mut coded = Vec::with_capacity(zstd::zstd_safe::compress_bound(data.len()) + 64);
        let (mut input, mut output) = (InBuffer::around(data), OutBuffer::around(&mut coded));
        while input.pos() < data.len() && output.pos() < output.capacity() {
            self.0.run(&mut input, &mut output)?;
        }
        if self.0.flush(&mut output)? > 0 || input.pos() < data.len() {
            return Err(io::Error::other("zstd has passed its own bound"));
        }
        coded.shrink_to_fit();
        Ok(coded)
    }

    pub(super) fn restart(&mut self) -> io::Result<()> {
        self.0.reinit()
    }
}

pub(super) struct StreamDecoder(raw::Decoder<'static>);

impl StreamDecoder {
    pub(super) fn new(window_log: u32) -> io::Result<Self> {
        let mut decoder = raw::Decoder::new()?;
        decoder.set_parameter(DParameter::WindowLogMax(window_log))?;
        Ok(Self(decoder))
    }

    /// What the next `parts` of the stream decode to, if that is at most `most` bytes.
    pub(super) fn decode(&mut self, parts: [&[u8]; 2], most: usize) -> Result<Vec<u8>, &'static str> {
        let mut data = Vec::with_capacity(most + 1);
        let mut output = OutBuffer::around(&mut data);
        for part in parts.into_iter().filter(|part| !part.is_empty()) {
            let mut input = InBuffer::around(part);
            while input.pos() < part.len() && output.pos() <= most {
                self.0
                    .run(&mut input, &mut output)
                    .map_err(|_| "it is no zstd, or its window is above the agreed one")?;
            }
        }
        if output.pos() > most { Err("it expands past its end") } else { Ok(data) }
    }

    pub(super) fn restart(&mut self) -> io::Result<()> {
        self.0.reinit()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_compressed_piece_must_be_one_frame_of_exactly_its_length() {
        let frame = |len| zstd::bulk::compress(&vec![7; len], 1).unwrap();
        let unsized_frame = |len| zstd::stream::encode_all(&vec![7; len][..], 1).unwrap();
        let expand = |data: Vec<u8>| super::expand(&data, 4096);
        for good in [frame(4096), unsized_frame(4096)] {
            assert_eq!(expand(good).unwrap(), [7; 4096]);
        }
        let skippable = [0x50, 0x2a, 0x4d, 0x18, 0, 0, 0, 0];
        for bad in [
            frame(4095),
            frame(4097),
            unsized_frame(16 << 20),
            [frame(4096), vec![0]].concat(),
            [frame(4096), skippable.into()].concat(),
            [frame(2048), frame(2048)].concat(),
            Vec::new(),
        ] {
            assert_eq!(expand(bad), None);
        }
    }

    #[test]
    fn a_stream_may_neither_widen_its_window_nor_expand_past_the_piece() {
        let decode = |window_log, len| {
            let coded = StreamEncoder::new(3, window_log).unwrap().encode(&vec![7; len]).unwrap();
            StreamDecoder::new(20).unwrap().decode([&coded[..3], &coded[3..]], 4096).map(|data| data.len())
        };
        assert_eq!(
            [decode(20, 4096), decode(20, 4097), decode(20, 16 << 20)],
            [Ok(4096), Err("it expands past its end"), Err("it expands past its end")]
        );
        assert!(decode(21, 4096).unwrap_err().contains("window"));
    }
}
