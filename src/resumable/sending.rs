//! One attempt, on the sender's side.

use futures::{StreamExt, TryStreamExt, future::FusedFuture, stream::BoxStream};

use super::{
    FrameSink, FrameStream, Outcome, Session, Tally, compression,
    decide::{self, Answer, Heard, Streaming},
};
use crate::{
    protocol::{Control, Frame, Hasher, Offer, TransferId},
    transfer::{Error, Progress, Upload, blocking},
};

const PIECES_COMPRESSED_AT_ONCE: usize = 3;

pub(crate) async fn offer(
    session: &mut Session<'_, impl FrameSink, impl FrameStream, impl FusedFuture>,
    upload: &Upload,
    id: TransferId,
    compress: bool,
    tally: &mut Tally<impl FnMut(Progress)>,
) -> Result<Outcome, Error> {
    let header = upload.header();
    let offer = Offer { header, piece_size: upload.layout.piece_size, id, zstd: compress && compression::AVAILABLE };
    session.queue(Control::Offer(offer));
    session.progress();
    let accept = loop {
        match decide::answer(&offer, session.next_frame().await?)? {
            Answer::Present => return Ok(tally.outcome(header, None)),
            Answer::Accepted(accept) => break accept,
            Answer::NotYet => session.no_progress()?,
        }
    };
    session.start_streaming();
    session.progress();

    let own = session.busy_with(upload.hasher_at(accept.offset)).await?;
    let mut state = Streaming::new(offer, &accept, own.state());
    let start = state.start();
    tracing::debug!(accepted = accept.offset, start, window = accept.window, zstd = accept.zstd, "offer accepted");
    session.queue(Control::Start { offset: start });
    tally.reached(start, header);

    let mut frames = frames(upload, if start == own.offset() { own } else { Hasher::default() }, accept.zstd);
    loop {
        let wants_piece = state.may_send() && session.is_drained();
        tokio::select! {
            biased;
            frame = session.next(wants_piece) => match frame?.map(|frame| state.handle(frame)).transpose()? {
                Some(Heard::Stored) => return Ok(tally.outcome(header, Some(start))),
                Some(Heard::Progress(consumed)) => {
                    session.progress();
                    tally.reached(consumed, header);
                }
                Some(Heard::Nothing) => session.no_progress()?,
                None => {}
            },
            frame = frames.try_next(), if wants_piece => {
                session.queue(frame?.ok_or(Error::SourceChanged)?);
                session.progress();
                tally.moved(state.piece_sent());
            }
        }
    }
}

fn frames(upload: &Upload, from: Hasher, compress: bool) -> BoxStream<'static, Result<Frame, Error>> {
    let pieces = upload.pieces(from);
    if !compress {
        return pieces.map_ok(Frame::Piece).boxed();
    }
    pieces.map_ok(|piece| blocking(|| Ok(compression::compress(piece)))).try_buffered(PIECES_COMPRESSED_AT_ONCE).boxed()
}
