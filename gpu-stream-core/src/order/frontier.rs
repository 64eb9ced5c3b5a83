use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use crate::StreamId;

/// What the library does about a conflicting access that nothing orders.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Waits {
    /// It adds the fewest waits that give the result of running the operations one at a time.
    #[default]
    Auto,
    /// It adds no wait, and refuses the operation with [`Error::Race`](crate::Error::Race).
    Strict,
}

/// How far one queue has come. All frontiers' `observed` together are the host's clock.
#[derive(Debug)]
pub(crate) struct Frontier {
    pub(crate) id: StreamId,
    pub(crate) name: Arc<str>,
    waits: Waits,
    /// What is known to have finished. It decides memory reuse.
    completed: AtomicU64,
    /// What the program has learned to be finished. It decides Strict's verdict.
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

    /// Whether all that is submitted from now on counts as following `seq`.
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

/// What a history names as the maker of an access.
pub(crate) trait Author {
    fn frontier(&self) -> &Frontier;
}

impl Author for Frontier {
    fn frontier(&self) -> &Frontier {
        self
    }
}
