//! How a payload gets into a store: through a partial, verified before the back end sees it.

use std::time::Duration;

use futures::TryStreamExt;

use super::{Error, Store};
use crate::{
    disk::{Claim, Partial, Staged},
    protocol::{Assembly, DataUpload, Frame, Hasher, Limit, Limits, Offer, Verified},
    receive::Intake,
    resumable::{Landing, Outcome, Tally},
    runtime::{Halt, blocking, lock, offload},
    upload::Upload,
};

/// A rival may be in another process, so there is nothing to be woken by.
const RIVAL_POLL: Duration = Duration::from_millis(250);

impl Store {
    pub(super) async fn store(&self, upload: &Upload) -> Result<Outcome, Error> {
        let (header, mut tally) = (upload.header(), Tally::new(drop));
        let limits = Limits::default().max_file_size(u64::MAX).max_pieces(u32::MAX);
        let assembly = Assembly::new(header, &limits, Limit::FileSize).map_err(crate::Error::from)?;
        let offer = Offer::new(&upload.layout, crate::resumable::new_transfer_id()?);
        let Landing::Absent { mut destination, .. } = self.landing(offer).await? else {
            return Ok(tally.outcome(header, None));
        };
        destination.truncate(0).await?;
        Intake::opened(assembly, destination).drain(upload.pieces(Hasher::default()).map_ok(Frame::Piece)).await?;
        tally.moved(header.size());
        Ok(tally.outcome(header, Some(0)))
    }

    pub(super) async fn landing(&self, offer: Offer) -> Result<Landing<()>, Error> {
        let admitted = loop {
            if self.holds(offer.header).await? {
                return Ok(Landing::Present(()));
            }
            self.expire_partials().await?;
            let Some(quota) = &self.0.quota else { break None };
            match quota.admit(&offer, &*self.0.backend, &self.0.partials).await? {
                None => tokio::time::sleep(RIVAL_POLL).await,
                admitted => break admitted,
            }
        };
        let folder = self.0.partials.clone();
        let claim = blocking(move || Claim::new(&folder, &offer, None).map_err(crate::Error::Destination)).await?;
        // From here on the partial itself holds the room.
        drop(admitted);
        let store = self.clone();
        // A task, so that a dropped future leaves no multipart upload open and no quota taken.
        let commit = move |staged: Staged, verified: Verified| async move {
            tokio::spawn(store.commit(staged, verified.header())).await.map_err(Halt::from)?
        };
        Ok(Landing::partial(claim, &offer, commit).await?)
    }

    async fn holds(&self, header: DataUpload) -> Result<bool, crate::Error> {
        if lock(&self.0.doubted).contains(&header.digest()) {
            return Ok(false);
        }
        // With another size, either the copy or the offer is wrong. Verifying the offer tells which.
        match self.0.backend.open(header.digest()).await?.filter(|object| object.size() == header.size()) {
            Some(object) => object.make_durable().await.map(|()| true),
            None => Ok(false),
        }
    }

    async fn commit(self, staged: Staged, header: DataUpload) -> Result<(), crate::Error> {
        let digest = header.digest();
        let committing = async { self.0.backend.commit(digest, staged).await };
        match &self.0.quota {
            Some(quota) => quota.count(header, committing).await?,
            None => committing.await?,
        }
        lock(&self.0.doubted).remove(&digest);
        Ok(offload(move || Partial::remove_idle_of(&self.0.partials, digest)).await?)
    }
}
