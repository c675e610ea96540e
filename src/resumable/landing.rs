//! Where an offered payload can go, and how much of it is there already.

use std::{fs::File, path::Path, sync::Arc};

use crate::{
    disk,
    disk::{AtPath, Claim, Partial, Staged, Target},
    error::Error,
    protocol::{Indexer, Offer, Payload, Verified},
    receive::{Destination, FileDestination, MemoryDestination, VerifiedFile},
    runtime::{blocking, offload},
    upload::{FileSource, index},
};

pub(crate) enum Landing<T> {
    /// The payload is there, verified and durable.
    Present(T),
    Absent {
        destination: Box<dyn Destination<Output = T>>,
        /// What an earlier attempt left in it, up to a piece boundary. Nothing vouches for it.
        held: Option<FileSource>,
    },
}

impl<T: Send + 'static> Landing<T> {
    /// Into a partial, which `commit` takes once it is whole and verified.
    pub(crate) async fn partial<F>(
        claim: Claim,
        offer: &Offer,
        commit: impl FnOnce(Staged, Verified) -> F + Send + Sync + 'static,
    ) -> Result<Self, Error>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let staged = blocking(|| claim.into_staged().map_err(Error::Destination)).await?;
        let offset = offer.resume_offset(staged.len());
        let held = (offset > 0).then(|| FileSource::unwatched(staged.file().clone(), offset));
        Ok(Self::Absent { destination: Box::new(FileDestination::new(staged, commit)), held })
    }
}

impl Landing<Payload> {
    pub(super) async fn memory() -> Result<Self, Error> {
        Ok(Self::Absent { destination: Box::<MemoryDestination>::default(), held: None })
    }
}

impl Landing<VerifiedFile> {
    /// Into a plain file, with the partial beside it.
    pub(super) async fn file(path: &Path, offer: Offer) -> Result<Self, Error> {
        let path = path.to_owned();
        let target = blocking(move || Target::resolve(&path).map_err(Error::Destination)).await?;
        if let Some(file) = already_there(&target, offer).await? {
            return Ok(Self::Present(file));
        }
        let beside = target.clone();
        let claim = blocking(move || {
            beside.access().and_then(|access| Claim::new(beside.folder(), &offer, access)).map_err(Error::Destination)
        });
        let publish = move |staged: Staged, verified: Verified| {
            blocking(move || {
                let file = VerifiedFile::publish(staged, verified, &target)?;
                Partial::remove_idle_of(target.folder(), file.digest());
                Ok(file)
            })
        };
        Self::partial(claim.await?, &offer, publish).await
    }
}

/// The file at `target`, if it hashes to the offered digest. One that cannot be read is replaced.
async fn already_there(target: &Target, offer: Offer) -> Result<Option<VerifiedFile>, Error> {
    let path = target.path().to_owned();
    let open = move || {
        let file = Arc::new(File::open(path).ok()?);
        let source = FileSource::watched(file.clone()).ok()?;
        (source.size() == offer.header.size()).then_some((file, source))
    };
    let Some((file, source)) = offload(open).await? else { return Ok(None) };
    let indexed = index(source.read_to_hash(), Indexer::new(offer.piece_size)).await;
    let Some(indexer) = indexed.ok().filter(|indexer| indexer.hasher.finish() == offer.header.digest()) else {
        return Ok(None);
    };
    let target = target.clone();
    blocking(move || {
        // A receipt means durable, and whoever put the file there may not have synced it.
        disk::system::sync_file(&file, target.path())
            .at(target.path())
            .and_then(|()| disk::sync_folder(target.folder()))
            .map_err(Error::Destination)?;
        Partial::remove_idle_of(target.folder(), offer.header.digest());
        Ok(Some(VerifiedFile::new(&target, offer.header, indexer.checkpoints, source)))
    })
    .await
}
