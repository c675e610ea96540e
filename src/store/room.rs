//! Keeps a store within its quota, across processes.

use super::{Error, Store, ledger::Ledger, turns::HeldTurn};
use crate::{
    disk::Partial,
    protocol::Offer,
    runtime::{blocking, lock},
};

/// What the partials take, apart from those that an offer will take over or make useless.
#[derive(Default)]
struct Taken {
    by_idle: u64,
    /// A transfer under way counts with its whole size.
    by_live: u64,
    /// Other transfers of the same payload.
    by_rivals: u64,
    /// The oldest first.
    idle: Vec<Partial>,
}

impl Store {
    /// The ledger, up to date, for a caller who has the turn for admission. One that is not put back is made anew.
    pub(super) async fn take_ledger(&self) -> Result<Ledger, Error> {
        let ledger = std::mem::take(&mut *lock(&self.0.ledger));
        Ok(self.0.backend.survey(ledger).await?)
    }

    /// Gives back the turn for admission if `offer` fits now, if need be after evicting. If not, other
    /// transfers are in its way which will end, so the caller should ask again.
    pub(super) async fn make_room(
        &self,
        offer: Offer,
        partials: Vec<Partial>,
        turn: HeldTurn,
    ) -> Result<Option<HeldTurn>, Error> {
        let Some(quota) = self.0.options.quota else { return Ok(Some(turn)) };
        // After the partials were listed, so that a payload that was committed meanwhile shows in one or the other.
        let (Store(shared), mut ledger) = (self.clone(), self.take_ledger().await?);
        blocking(move || {
            let taken = Taken::by(partials, &offer, &ledger);
            let verdict =
                match shared.backend.as_folder().filter(|_| shared.options.evict && offer.header.size() <= quota) {
                    Some(folder) => evict_for(&offer, quota, taken, &mut ledger, |ledger, size| {
                        folder.evict(ledger, size, None).map(drop)
                    }),
                    None => judge(&offer, quota, &taken, &ledger),
                };
            *lock(&shared.ledger) = ledger;
            Ok(verdict?.then_some(turn))
        })
        .await
    }
}

impl Taken {
    fn by(mut partials: Vec<Partial>, offer: &Offer, ledger: &Ledger) -> Self {
        let mut taken = Self::default();
        partials.sort_by_key(|partial| partial.modified);
        for partial in partials {
            let is_same_payload = (partial.digest, partial.size) == (offer.header.digest(), offer.header.size());
            if ledger.get(partial.digest).is_some() && partial.is_whole_or_gone() {
                continue;
            }
            match (partial.is_live(), is_same_payload) {
                (true, true) if partial.id != offer.id => {
                    taken.by_rivals = taken.by_rivals.saturating_add(partial.size)
                }
                (true, false) => taken.by_live = taken.by_live.saturating_add(partial.size),
                (false, false) => {
                    taken.by_idle += partial.len;
                    taken.idle.push(partial);
                }
                (_, true) => {}
            }
        }
        taken
    }
}

fn judge(offer: &Offer, quota: u64, taken: &Taken, ledger: &Ledger) -> Result<bool, Error> {
    // A stored copy of this digest is about to be replaced.
    let stored = ledger.total() - ledger.get(offer.header.digest()).map_or(0, |entry| entry.size);
    let (size, used) = (offer.header.size(), (stored + taken.by_idle).saturating_add(taken.by_live));
    if used.saturating_add(size) > quota {
        return Err(Error::QuotaExceeded { size, used, quota });
    }
    Ok((used + size).saturating_add(taken.by_rivals) <= quota)
}

/// `evict` removes payloads until the rest take at most the size that it is given.
fn evict_for(
    offer: &Offer,
    quota: u64,
    mut taken: Taken,
    ledger: &mut Ledger,
    evict: impl FnOnce(&mut Ledger, u64) -> std::io::Result<()>,
) -> Result<bool, Error> {
    let Some(spare) = (quota - offer.header.size()).checked_sub(taken.by_live.saturating_add(taken.by_rivals)) else {
        return Ok(false);
    };
    // An abandoned partial is worth less than any payload.
    for partial in taken.idle {
        if ledger.total() + taken.by_idle > spare && partial.remove_if_idle() {
            taken.by_idle -= partial.len;
        }
    }
    let Some(spare) = spare.checked_sub(taken.by_idle) else { return Ok(false) };
    evict(ledger, spare).map_err(Error::writing)?;
    Ok(true)
}
