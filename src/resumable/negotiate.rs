//! What a receiver settles before the first piece: where to go on from, the window, and the codec.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, future::FusedFuture};
use tokio::time::Instant;

use super::{
    Budget, Conversation,
    budget::{Lease, Memory},
    codec::{self, Decoder},
    decide::{ExpectPieces, ExpectStart},
};
use crate::{
    error::Error,
    protocol::{Accept, Control, Frame, Indexer, KIB, Offer, Part, State, TwoWay, delta::Signing},
    transport::{FrameSink, FrameStream},
    upload::{Base, FileSource, READ_SIZE, index},
};

/// The blocks that are being read or hashed at one time, when a partial or a base is read through.
const READING_MEMORY: u64 = 6 * READ_SIZE as u64;
const SIGNATURES_AT_ONCE: usize = 32 * KIB;

pub(super) struct Agreement {
    pub(super) state: ExpectPieces,
    pub(super) lease: Lease,
    pub(super) decoder: Decoder,
    pub(super) uses_base: bool,
    pub(super) repeat_interval: Duration,
    pub(super) _codec_memory: [Option<Memory>; 2],
}

/// `offer` has been cut down to what this side allows. Also returns the hash of the prefix that is
/// kept, if any. What is `held` is hashed again: no stored state is trusted.
pub(super) async fn negotiate(
    conversation: &mut Conversation<'_, impl FrameSink, impl FrameStream, impl FusedFuture>,
    offer: Offer,
    budget: &Budget,
    held: Option<FileSource>,
    base: Option<Base>,
) -> Result<(Agreement, Option<Indexer>), Error> {
    let (size, piece_size) = (offer.header.size(), offer.piece_len(0).max(1));
    let needed = if held.is_some() || base.is_some() { piece_size.max(READING_MEMORY.min(size)) } else { piece_size };
    let leasing = budget.lease(if budget.is_negligible(size) { 0 } else { needed }, size.next_multiple_of(piece_size));
    let mut lease = conversation.busy_with(leasing).await?;
    let mut prefix = Indexer::new(offer.piece_size);
    if let Some(held) = held {
        // A partial that cannot be read is as good as none.
        prefix = conversation.busy_with(index(held.read_to_hash(), prefix.clone()).map(Ok)).await?.unwrap_or(prefix);
    }

    let window_log = offer.stream_window_log.filter(|log| codec::WINDOW_LOGS.contains(log));
    let stream_memory = window_log.and_then(|log| budget.for_coding(codec::stream_memory(&offer, log)));
    let (mut signed, mut base_memory) = (None, None);
    if let Some(base) = base.filter(|base| offer.delta && stream_memory.is_some() && base.size > 0) {
        let (signing, len) = Signing::plan(base.size, size, crate::disk::random_id().map_err(Error::Destination)?);
        base_memory = budget.for_coding(signing.memory());
        if base_memory.is_some() {
            signed = conversation.busy_with(codec::sign(base, signing, len).map(Ok)).await?;
        }
    }
    let accept = Accept {
        offset: prefix.hasher.offset(),
        state: prefix.hasher.state().unwrap_or(State::INITIAL),
        window: lease.window(piece_size, 0),
        zstd: offer.zstd,
        inner_checkpoints: offer.inner_checkpoints_size > 0,
        stream: stream_memory.is_some(),
        signing: signed.as_ref().map(|(signing, ..)| *signing),
    };
    conversation.queue(Control::Accept(accept));
    let base = signed.map(|(signing, signatures, base)| {
        parts(&signing, signatures, piece_size as usize).for_each(|part| conversation.queue(Control::Signatures(part)));
        base
    });
    let decoder =
        window_log.filter(|_| accept.stream).map(|log| Decoder::for_stream(log, base)).transpose()?.unwrap_or_default();
    conversation.start_streaming();

    let accepted_at = Instant::now();
    let frame = loop {
        match conversation.next_frame().await? {
            Frame::TwoWay(TwoWay(Control::Offer(repeated))) if repeated.header == offer.header => {
                conversation.no_progress()?
            }
            frame => break frame,
        }
    };
    let state = ExpectStart { offer, accept }.handle(frame)?;
    let uses_base = accept.signing.is_some();
    tracing::debug!(
        accepted = accept.offset,
        start = state.received(),
        accept.zstd,
        accept.stream,
        uses_base,
        "transfer starts"
    );
    conversation.progress();
    let (prefix, repeat_interval) =
        ((state.received() == accept.offset).then_some(prefix), conversation.repeat_interval(accepted_at.elapsed()));
    Ok((
        Agreement { state, lease, decoder, uses_base, repeat_interval, _codec_memory: [stream_memory, base_memory] },
        prefix,
    ))
}

/// None is longer than a piece, which is all that is known to fit the transport.
fn parts(signing: &Signing, signatures: Bytes, piece_size: usize) -> impl Iterator<Item = Part> + use<> {
    let size = signing.signature_size;
    let step = piece_size.clamp(64, SIGNATURES_AT_ONCE) / size * size;
    (0..signatures.len()).step_by(step).map(move |start| Part {
        index: (start / size) as u32,
        data: signatures.slice(start..signatures.len().min(start + step)),
    })
}
