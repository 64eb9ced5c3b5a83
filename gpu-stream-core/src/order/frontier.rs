//! How far each queue has come.

use std::sync::Arc;

use super::Waits;
use crate::base::{
    StreamId,
    locks::atomic::{AtomicBool, AtomicU64, Ordering},
};

/// A queue's identity, and two watermarks on its sequence numbers.
///
/// The `observed` watermarks of all queues together are the host's vector clock.
#[derive(Debug)]
pub struct Frontier {
    /// The queue's.
    pub id: StreamId,
    pub(crate) name: Arc<str>,
    waits: Waits,
    /// The latest operation that any thread has seen to be finished. It decides when memory is reused.
    completed: AtomicU64,
    /// The latest operation that the program has been told is finished. It decides Strict's verdict.
    observed: AtomicU64,
    /// The first operation that stalls the queue until the host acts: a hold at a shut gate, or a host step.
    first_stall: AtomicU64,
    /// Its stream may be held at a gate that no operation of this queue stands for.
    has_unknown_stalls: AtomicBool,
}

impl Frontier {
    /// For a new queue, with an id of its own.
    pub fn new(name: Arc<str>, waits: Waits) -> Arc<Self> {
        Arc::new(Self {
            id: StreamId::unique(),
            name,
            waits,
            completed: AtomicU64::new(0),
            observed: AtomicU64::new(0),
            first_stall: AtomicU64::new(u64::MAX),
            has_unknown_stalls: AtomicBool::new(false),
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

    /// Whether a clock that covers `seq` has been [observed](super::Clock::observe).
    #[inline]
    pub fn was_observed(&self, seq: u64) -> bool {
        seq <= self.observed.load(Ordering::Acquire)
    }

    /// Whether `seq` may be waiting for the host, on this queue itself.
    pub(crate) fn may_be_stalled(&self, seq: u64, is_any_gate_shut: bool) -> bool {
        let is_unknown = is_any_gate_shut && self.has_unknown_stalls.load(Ordering::Acquire);
        !self.has_completed(seq) && (is_unknown || seq >= self.first_stall.load(Ordering::Acquire))
    }

    pub(crate) fn set_first_stall(&self, seq: Option<u64>) {
        self.first_stall.store(seq.unwrap_or(u64::MAX), Ordering::Release);
    }

    pub(crate) fn note_unknown_stalls(&self) {
        self.has_unknown_stalls.store(true, Ordering::Release);
    }

    #[inline]
    pub(crate) fn completed(&self) -> u64 {
        self.completed.load(Ordering::Acquire)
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
