//! Undoes gzip and zstd, and names the formats that are not read.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::GzDecoder;

use super::{UnpackError, input::BUFFER_SIZE};

/// Some programs fill their last block with zeros, and a block has at most 4 MiB.
const MAX_PADDING: usize = 4 << 20;

/// Bytes of which none is read yet, and the rest.
type Source<'a> = Box<dyn BufRead + 'a>;

/// The tar in `source`.
pub(super) fn decoded<'a>(mut source: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut start = Vec::new();
    source.by_ref().take(10).read_to_end(&mut start)?;
    let unsupported = |format| Err(io::Error::other(UnpackError::UnsupportedFormat { format }));
    let open: Open<'a> = match start[..] {
        [0x1f, 0x8b, ..] => |source| Ok(Member::Gzip(GzDecoder::new(source).into())),
        #[cfg(feature = "zstd")]
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            |source| Ok(Member::Zstd(zstd::Decoder::with_buffer(source)?.single_frame()))
        }
        #[cfg(not(feature = "zstd"))]
        [0x28, 0xb5, 0x2f, 0xfd, ..] => return unsupported("zstd"),
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => return unsupported("xz"),
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', b'&', b'S', b'Y'] => return unsupported("bzip2"),
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => return unsupported("zip"),
        [0x04, 0x22, 0x4d, 0x18, ..] => return unsupported("lz4"),
        [b'7', b'z', 0xbc, 0xaf, ..] => return unsupported("7z"),
        _ => return Ok(Box::new(io::Cursor::new(start).chain(source))),
    };
    let whole = BufReader::with_capacity(BUFFER_SIZE, io::Cursor::new(start).chain(source));
    Ok(Box::new(Members { current: Some(open(Box::new(whole))?), open }))
}

type Open<'a> = fn(Source<'a>) -> io::Result<Member<'a>>;

enum Member<'a> {
    Gzip(Box<GzDecoder<Source<'a>>>),
    #[cfg(feature = "zstd")]
    Zstd(zstd::Decoder<'static, Source<'a>>),
}

impl<'a> Member<'a> {
    fn reader(&mut self) -> &mut dyn Read {
        match self {
            Self::Gzip(decoder) => decoder,
            #[cfg(feature = "zstd")]
            Self::Zstd(decoder) => decoder,
        }
    }

    fn into_rest(self) -> Source<'a> {
        match self {
            Self::Gzip(decoder) => decoder.into_inner(),
            #[cfg(feature = "zstd")]
            Self::Zstd(decoder) => decoder.finish(),
        }
    }
}

/// Compressed streams, one after another, and perhaps zeros after them.
struct Members<'a> {
    current: Option<Member<'a>>,
    open: Open<'a>,
}

impl Read for Members<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(mut member) = self.current.take() {
            let count = member.reader().read(buffer)?;
            if count > 0 || buffer.is_empty() {
                self.current = Some(member);
                return Ok(count);
            }
            let mut rest = member.into_rest();
            if has_more(&mut rest)? {
                self.current = Some((self.open)(rest)?);
            }
        }
        Ok(0)
    }
}

fn has_more(rest: &mut impl BufRead) -> io::Result<bool> {
    let mut padding = 0;
    while padding <= MAX_PADDING {
        let buffered = rest.fill_buf()?;
        match buffered.iter().take_while(|&&byte| byte == 0).count() {
            0 => return Ok(!buffered.is_empty()),
            zeros => {
                rest.consume(zeros);
                padding += zeros;
            }
        }
    }
    Err(io::Error::other(format!("more than {MAX_PADDING} zeros follow the compressed data")))
}
