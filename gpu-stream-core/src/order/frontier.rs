//! How far each queue has come.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use super::Waits;
use crate::base::StreamId;

/// A queue's identity, and two watermarks on its sequence numbers.
///
/// The `observed` watermarks of all queues together are the host's vector clock.
#[derive(Debug)]
pub(crate) struct Frontier {
    pub(crate) id: StreamId,
    pub(crate) name: Arc<str>,
    waits: Waits,
    /// The latest operation that any thread has seen to be finished. It decides when memory is reused.
    completed: AtomicU64,
    /// The latest operation that the program has been told is finished. It decides Strict's verdict.
    observed: AtomicU64,
}

impl Frontier {
    pub(crate) fn new(name: Arc<str>, waits: Waits) -> Arc<Self> {
        Arc::new(Self {
            id: StreamId::unique(),
            name,
            waits,
            completed: AtomicU64::new(0),
            observed: AtomicU64::new(0),
        })
    }

    #[inline]
    pub(crate) fn has_completed(&self, seq: u64) -> bool {
        seq <= self.completed.load(Ordering::Acquire)
    }

    /// Whether `seq` can no longer be a hazard: it has completed, or under Strict, been observed.
    #[inline]
    pub(crate) fn has_settled(&self, seq: u64) -> bool {
        match self.waits {
            Waits::Auto => self.has_completed(seq),
            Waits::Strict => self.was_observed(seq),
        }
    }

    #[inline]
    pub(crate) fn was_observed(&self, seq: u64) -> bool {
        seq <= self.observed.load(Ordering::Acquire)
    }

    pub(super) fn complete(&self, seq: u64) {
        self.completed.fetch_max(seq, Ordering::AcqRel);
    }

    pub(super) fn observe(&self, seq: u64) {
        self.complete(seq);
        self.observed.fetch_max(seq, Ordering::AcqRel);
    }
}

/// A queue, as histories and positions refer to it: a timeline, or the bare frontier of a queue that records a graph.
pub(crate) trait HasFrontier {
    fn frontier(&self) -> &Frontier;
}

impl HasFrontier for Frontier {
    fn frontier(&self) -> &Frontier {
        self
    }
}
