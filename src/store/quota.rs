//! Keeps a store within its quota. The files are the record, so a restart loses nothing.

use std::{collections::HashMap, path::Path, time::Duration};

use tokio::{
    sync::{Mutex, MutexGuard},
    time::Instant,
};

use super::{Error, backend::Backend};
use crate::{
    disk::Partial,
    protocol::{DataUpload, Digest, Offer},
    runtime::blocking,
};

/// How long a listing is believed, as long as it leaves room.
const LISTING_AGE: Duration = Duration::from_secs(60);

pub(super) struct Quota {
    max: u64,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
pub(super) struct Ledger {
    stored: HashMap<Digest, u64>,
    listed_at: Option<Instant>,
    /// On their way from partial to payload, so a scan could miss them in both places.
    committing: Vec<DataUpload>,
}

impl Quota {
    pub(super) fn new(max: u64) -> Self {
        Self { max, ledger: Mutex::default() }
    }

    /// Admits `offer`, and nothing else until the guard is dropped.
    ///
    /// `None` if only other transfers of the same payload are in its way. They will store it or
    /// give way, so the caller should ask again.
    pub(super) async fn admit(
        &self,
        offer: &Offer,
        backend: &dyn Backend,
        partials: &Path,
    ) -> Result<Option<MutexGuard<'_, Ledger>>, Error> {
        let mut ledger = self.ledger.lock().await;
        let (folder, own, digest, size) = (partials.to_owned(), *offer, offer.header.digest(), offer.header.size());
        let partials = blocking(move || other_partials(&folder, &own).map_err(crate::Error::Destination)).await?;
        let fits = |used: u64| used.saturating_add(size) <= self.max;
        let is_recent = ledger.listed_at.is_some_and(|listed_at| listed_at.elapsed() < LISTING_AGE);
        if !is_recent || !fits(ledger.used(&partials, digest).0) {
            ledger.stored = backend.list().await?.into_iter().map(|entry| (entry.digest, entry.size)).collect();
            ledger.listed_at = Some(Instant::now());
        }
        let (used, rivals) = ledger.used(&partials, digest);
        if !fits(used) {
            return Err(Error::QuotaExceeded { size, used, quota: self.max });
        }
        Ok(fits(used.saturating_add(rivals)).then_some(ledger))
    }

    /// Runs `commit`, which must not be dropped, and keeps its payload counted meanwhile.
    pub(super) async fn count(
        &self,
        header: DataUpload,
        commit: impl Future<Output = Result<(), crate::Error>>,
    ) -> Result<(), crate::Error> {
        self.ledger.lock().await.committing.push(header);
        let result = commit.await;
        let mut ledger = self.ledger.lock().await;
        if let Some(position) = ledger.committing.iter().position(|&other| other == header) {
            ledger.committing.swap_remove(position);
        }
        // Even a failed commit may have left the payload; a refusal lists again before it is final.
        ledger.stored.insert(header.digest(), header.size());
        result
    }
}

impl Ledger {
    /// The room that other payloads take, and that which other transfers of `own` take. A stored
    /// copy of `own` does not count, since it is about to be replaced.
    fn used(&self, partials: &[(Digest, u64)], own: Digest) -> (u64, u64) {
        let committing: HashMap<Digest, u64> =
            self.committing.iter().map(|header| (header.digest(), header.size())).collect();
        let stored = self.stored.iter().filter(|&(digest, _)| *digest != own && !committing.contains_key(digest));
        let partials = partials.iter().filter(|(digest, _)| !committing.contains_key(digest)).copied();
        let all = stored.chain(&committing).map(|(&digest, &size)| (digest, size)).chain(partials);
        all.fold((0, 0), |(others, rivals), (digest, size)| {
            if digest == own { (others, size.saturating_add(rivals)) } else { (size.saturating_add(others), rivals) }
        })
    }
}

/// The room that each partial takes, less those that `offer` will take over or make useless.
fn other_partials(folder: &Path, offer: &Offer) -> std::io::Result<Vec<(Digest, u64)>> {
    let mut room = Vec::new();
    for partial in Partial::list(folder)? {
        let is_live = partial.is_live();
        let is_same_payload = (partial.digest, partial.size) == (offer.header.digest(), offer.header.size());
        if !is_same_payload || (is_live && partial.id != offer.id) {
            room.push((partial.digest, if is_live { partial.size } else { partial.len }));
        }
    }
    Ok(room)
}
