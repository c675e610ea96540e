//! One attempt, on the receiver's side.

use std::time::Duration;

use futures::{StreamExt, future::FusedFuture, stream::FuturesOrdered};
use tokio::time::{Instant, sleep_until};

use super::{
    Budget, Conversation, Landing, Outcome, Tally,
    budget::Lease,
    compression, decide,
    decide::{Arrival, ExpectPieces, ExpectStart},
};
use crate::{
    error::{Error, Task},
    protocol::{Accept, Assembly, ChunkPiece, Control, Frame, Indexer, Limit, Offer, State, TwoWay},
    receive::{Destination, Intake, Terms},
    runtime::blocking,
    transport::{FrameSink, FrameStream},
    upload::{FileSource, Progress, READ_SIZE, index},
};

/// The blocks that are being read or hashed at one time, when a partial is hashed again.
const REHASH_MEMORY: u64 = 6 * READ_SIZE as u64;

/// What a receiver holds an offer to.
#[derive(Debug, Clone)]
pub(crate) struct Policy {
    pub(crate) terms: Terms,
    pub(crate) allows_compression: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self { terms: Terms::default(), allows_compression: true }
    }
}

/// What has been settled by the time that the first piece comes.
struct Agreement {
    state: ExpectPieces,
    lease: Lease,
    repeat_interval: Duration,
}

/// Answers `offer` and takes the payload. `landing` is polled only if the offer passes the limits.
pub(crate) async fn accept<T>(
    conversation: &mut Conversation<'_, impl FrameSink, impl FrameStream, impl FusedFuture>,
    mut offer: Offer,
    (policy, size_limit, budget): (&Policy, Limit, &Budget),
    landing: impl Future<Output = Result<Landing<T>, Error>>,
    tally: &mut Tally<impl FnMut(Progress)>,
) -> Result<(T, Outcome), Error> {
    let assembly = policy.terms.open(offer.header, size_limit)?;
    decide::check_offer(&offer, &policy.terms.limits)?;
    offer.zstd &= policy.allows_compression;
    if !decide::has_room_for_inner_checkpoints(&offer, &policy.terms.limits) {
        offer.inner_checkpoints_size = 0;
    }
    conversation.progress();
    let (output, start) = match conversation.busy_with(landing).await? {
        Landing::Present(output) => (output, None),
        Landing::Absent { mut destination, held } => {
            let (agreement, assembly) =
                match negotiate(conversation, offer, assembly, budget, held, &mut *destination).await {
                    Ok(agreed) => agreed,
                    Err(error) => {
                        let _ = destination.close().await;
                        return Err(error);
                    }
                };
            let start = agreement.state.received();
            let mut intake = Intake::opened(assembly, destination);
            let taken = take_pieces(conversation, offer, agreement, &mut intake, tally).await;
            conversation.pause_reading(false);
            if let Err(error) = taken {
                return Err(intake.abandon(error).await);
            }
            (conversation.busy_to_the_end(intake.finish()).await?, Some(start))
        }
    };
    conversation.send_last(Control::Receipt { digest: offer.header.digest(), already_present: start.is_none() }).await;
    Ok((output, tally.outcome(offer.header, start)))
}

/// Agrees on the offset to go on from. What is held is hashed again: no stored state is trusted.
async fn negotiate<T>(
    conversation: &mut Conversation<'_, impl FrameSink, impl FrameStream, impl FusedFuture>,
    offer: Offer,
    mut assembly: Assembly,
    budget: &Budget,
    held: Option<FileSource>,
    destination: &mut dyn Destination<Output = T>,
) -> Result<(Agreement, Assembly), Error> {
    let piece_size = offer.piece_len(0).max(1);
    let needed = if held.is_some() { piece_size.max(REHASH_MEMORY) } else { piece_size };
    let needed = if budget.is_negligible(offer.header.size()) { 0 } else { needed.min(offer.header.size()) };
    let mut lease = conversation.busy_with(budget.lease(needed)).await?;
    let mut prefix = Indexer::new(offer.piece_size);
    if let Some(held) = held {
        let rehashed = async { Ok(index(held.read_to_hash(), prefix.clone()).await) };
        // A partial that cannot be read is as good as none.
        prefix = conversation.busy_with(rehashed).await?.unwrap_or(prefix);
    }
    let accept = Accept {
        offset: prefix.hasher.offset(),
        state: prefix.hasher.state().unwrap_or(State::INITIAL),
        window: lease.window(piece_size, 0),
        zstd: offer.zstd && compression::AVAILABLE,
        inner_checkpoints: offer.inner_checkpoints_size > 0,
    };
    conversation.queue(Control::Accept(accept));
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
    tracing::debug!(accepted = accept.offset, start = state.received(), zstd = accept.zstd, "transfer starts");
    if state.received() == accept.offset {
        assembly.resume(prefix, state.next_index());
    }
    // Writes wait behind this, and fail if it has failed.
    destination.truncate(state.received());
    conversation.progress();
    Ok((Agreement { state, lease, repeat_interval: conversation.repeat_interval(accepted_at.elapsed()) }, assembly))
}

/// Returns when every piece has been checked and written. The window bounds what is in flight.
async fn take_pieces<T>(
    conversation: &mut Conversation<'_, impl FrameSink, impl FrameStream, impl FusedFuture>,
    offer: Offer,
    Agreement { mut state, mut lease, repeat_interval }: Agreement,
    intake: &mut Intake<T>,
    tally: &mut Tally<impl FnMut(Progress)>,
) -> Result<(), Error> {
    let mut expanding: FuturesOrdered<Task<ChunkPiece>> = FuturesOrdered::new();
    tally.started(state.received(), &offer);
    let mut repeat_at = Instant::now() + repeat_interval;
    let error = loop {
        let working = !intake.is_idle() || !expanding.is_empty();
        if intake.has_all_pieces() && !working {
            return Ok(());
        }
        // What the window allows beyond that can wait in the transport, and not in our memory.
        conversation.pause_reading(!intake.has_room());
        let may_repeat = !working && state.may_be_blocked() && conversation.is_drained();
        tokio::select! {
            biased;
            settled = intake.settle() => {
                settled?;
                conversation.progress();
                tally.reached(intake.settled_bytes(), offer.header);
            }
            Some(piece) = expanding.next() => intake.admit(piece?)?,
            arrival = next_arrival(conversation, &mut state, working) => match arrival {
                Ok(Some(Arrival { piece, len, compressed })) => {
                    tally.moved(len as u64);
                    expanding.push_back(match compressed {
                        true => blocking(move || Ok(compression::expand(piece, len)?)),
                        false => Task::ready(Ok(piece)),
                    });
                }
                Ok(None) => {}
                Err(error) => break error,
            },
            () = sleep_until(repeat_at), if may_repeat => {
                conversation.queue(state.repeated_grant());
                repeat_at = Instant::now() + repeat_interval;
            }
        }
        let consumed = intake.settled_bytes();
        if conversation.is_drained() {
            let window = lease.window(offer.piece_len(0), state.promised(consumed));
            if let Some(grant) = state.grant(consumed, window) {
                conversation.queue(grant);
                repeat_at = Instant::now() + repeat_interval;
            }
        }
    };
    // What did arrive is worth keeping for the next attempt.
    while let Some(piece) = expanding.next().await {
        intake.admit(piece?)?;
    }
    Err(error)
}

/// Cancel safe.
async fn next_arrival(
    conversation: &mut Conversation<'_, impl FrameSink, impl FrameStream, impl FusedFuture>,
    state: &mut ExpectPieces,
    working: bool,
) -> Result<Option<Arrival>, Error> {
    let Some(frame) = conversation.next(working).await? else { return Ok(None) };
    let arrival = state.handle(frame)?;
    match arrival {
        Some(_) => conversation.progress(),
        None => conversation.no_progress()?,
    }
    Ok(arrival)
}
