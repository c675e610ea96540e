//! One attempt, on the sender's side.

use futures::{StreamExt, TryStreamExt, future::FusedFuture, stream::BoxStream};

use super::{
    Conversation, FrameSink, FrameStream, Outcome, Tally, compression, decide,
    decide::{Heard, Streaming, Verdict},
};
use crate::{
    error::Error,
    protocol::{Control, Frame, Hasher, Offer, TransferId},
    runtime::blocking,
    upload::{Progress, Upload},
};

const PIECES_COMPRESSED_AT_ONCE: usize = 3;

pub(crate) async fn offer(
    conversation: &mut Conversation<'_, impl FrameSink, impl FrameStream, impl FusedFuture>,
    upload: &Upload,
    id: TransferId,
    compress: bool,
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
    let mut frames = frames(&upload, if start == own.offset() { own } else { Hasher::default() }, accept.zstd);
    loop {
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
                conversation.queue(frame?.ok_or(Error::SourceChanged)?);
                conversation.progress();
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

pub(crate) fn new_transfer_id() -> Result<TransferId, Error> {
    crate::disk::random_id().map_err(Error::Source)
}
