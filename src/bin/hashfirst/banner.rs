//! Notices text where a server's first frame should be. It would be taken for the length of a frame that never ends.

use std::io::Cursor;

use futures_util::{Stream, TryFutureExt};
use hashfirst::{Error, Frame, Limits, ProtocolError, transport::FrameReader};
use tokio::io::{AsyncRead, AsyncReadExt};

pub fn checked_frames(mut reader: impl AsyncRead + Unpin, limits: Limits) -> impl Stream<Item = Result<Frame, Error>> {
    let checked = async move {
        let mut start = Vec::with_capacity(512);
        while start.len() < 3 && reader.read_buf(&mut start).await.map_err(|error| Error::Transport(error.into()))? > 0
        {
        }
        // A two-way frame's short length is followed by a tag that UTF-8 cannot have there.
        match start.utf8_chunks().next().map(|chunk| chunk.valid()).filter(|text| text.len() > 1) {
            Some(text) => Err(ProtocolError::Text(
                text.lines().find(|line| !line.trim().is_empty()).unwrap_or(text).trim().into(),
            )
            .into()),
            None => Ok(FrameReader::new(Cursor::new(start).chain(reader), &limits)),
        }
    };
    checked.try_flatten_stream()
}
