//! One attempt, on the sender's side.

use futures::{StreamExt, TryStreamExt, future::FusedFuture};

use super::{
    Conversation, Outcome, Tally, compression, decide,
    decide::{Heard, Streaming, Verdict},
    metered::{self, Meter, Metered},
};
use crate::{
    error::Error,
    protocol::{ChunkPiece, Control, Frame, Hasher, Offer, TransferId},
    runtime::blocking,
    transport::{FrameSink, FrameStream},
    upload::{Progress, Upload},
};

const PIECES_COMPRESSED_AT_ONCE: usize = 3;

pub(crate) async fn offer(
    conversation: &mut Conversation<'_, impl FrameSink, impl FrameStream, impl FusedFuture>,
    upload: &Upload,
    id: TransferId,
    compress: bool,
    meter: Option<Meter>,
    tally: &mut Tally<impl FnMut(Progress)>,
) -> Result<Outcome, Error> {
    let header = upload.header();
    let offer = Offer { zstd: compress && compression::AVAILABLE, ..Offer::new(&upload.layout, id) };
    conversation.queue(Control::Offer(offer));
    conversation.progress();
    let accept = loop {
        match decide::answer(&offer, conversation.next_frame().await?)? {
            Verdict::Present => return Ok(tally.outcome(header, None)),
            Verdict::Accepted(accept) => break accept,
            Verdict::NotYet => conversation.no_progress()?,
        }
    };
    conversation.start_streaming();
    conversation.progress();

    let own = conversation.busy_with(upload.hasher_at(accept.offset)).await?;
    let mut state = Streaming::new(offer, &accept, own.state());
    let start = state.start();
    tracing::debug!(accepted = accept.offset, start, window = accept.window, zstd = accept.zstd, "offer accepted");
    conversation.queue(Control::Start { offset: start });
    tally.started(start, &offer);

    let mut upload = upload.clone();
    if !accept.inner_checkpoints {
        upload.layout.drop_inner_checkpoints();
    }
    let at_once = if meter.is_some() { 1 } else { PIECES_COMPRESSED_AT_ONCE };
    let from = if start == own.offset() { own } else { Hasher::default() };
    let mut frames = frames(metered::pieces(upload, from, meter), accept.zstd, at_once);
    let mut leaving = None;
    loop {
        leaving.take_if(|_| conversation.is_drained());
        let wants_piece = state.may_send() && conversation.is_drained();
        tokio::select! {
            biased;
            frame = conversation.next(wants_piece) => match frame?.map(|frame| state.handle(frame)).transpose()? {
                Some(Heard::Stored) => return Ok(tally.outcome(header, Some(start))),
                Some(Heard::Progress(consumed)) => {
                    conversation.progress();
                    tally.reached(consumed, header);
                }
                Some(Heard::Nothing) => conversation.no_progress()?,
                None => {}
            },
            frame = frames.try_next(), if wants_piece => {
                let (frame, memory) = frame?.ok_or(Error::SourceChanged)?;
                leaving = memory;
                conversation.queue(frame);
                conversation.progress();
                tally.moved(state.piece_sent());
            }
        }
    }
}

fn frames(pieces: Metered<ChunkPiece>, compress: bool, at_once: usize) -> Metered<Frame> {
    if !compress {
        return pieces.map_ok(|(piece, memory)| (Frame::Piece(piece), memory)).boxed();
    }
    pieces
        .map_ok(|(piece, memory)| blocking(|| Ok((compression::compress(piece), memory))))
        .try_buffered(at_once)
        .boxed()
}

pub(crate) fn new_transfer_id() -> Result<TransferId, Error> {
    crate::disk::random_id().map_err(Error::Source)
}
