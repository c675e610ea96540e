//! A lane that checks links, and takes together those that have queued up.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
};

use crate::{
    error::{Error, Task},
    protocol::{Checked, Hasher, Link, ProtocolError},
    runtime::{Lane, lock},
};

/// No kernel runs more chains at once, so a larger batch would only delay its first result.
const FULL_WIDTH: usize = 16;

pub(super) struct Checker {
    waiting: Arc<Mutex<VecDeque<Link>>>,
    lane: Lane<(Hasher, VecDeque<Result<Checked, ProtocolError>>)>,
}

impl Checker {
    pub(super) fn new() -> Self {
        Self { waiting: Arc::default(), lane: Lane::new(Default::default()) }
    }

    /// Each link has a job of its own, which finds its result ready if an earlier one took the link along.
    pub(super) fn check(&self, link: Link, cheap: bool) -> Task<Checked> {
        lock(&self.waiting).push_back(link);
        let waiting = self.waiting.clone();
        self.lane.run(cheap, move |(hasher, results)| {
            if results.is_empty() {
                let batch = next_batch(&mut lock(&waiting));
                results.extend(Link::check_together(&batch, hasher));
            }
            Ok(results.pop_front().ok_or(Error::Canceled)??)
        })
    }
}

/// Only its first link may depend on the one before, since others would gain nothing.
fn next_batch(waiting: &mut VecDeque<Link>) -> Vec<Link> {
    let mut width = 0;
    let fits = |link: &&Link| {
        let fits = width == 0 || (width < FULL_WIDTH && link.is_independent());
        width += link.width();
        fits
    };
    let count = waiting.iter().take_while(fits).count();
    waiting.drain(..count).collect()
}
