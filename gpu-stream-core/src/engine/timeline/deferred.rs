//! Asking a queue for the operation that a batch has claimed and not yet submitted.

use std::sync::{Arc, OnceLock, Weak};

use super::Timeline;
use crate::{
    backend::Backend,
    base::{
        Awaited, Backoff, Idle, Result, UserCode,
        locks::atomic::{AtomicU64, Ordering},
    },
    engine::{QueueCore, batch::Call},
};

/// A timeline's pending stretch.
pub(super) struct DeferredStretch<B: Backend> {
    /// Zero if there is none. It is set from before the stretch's first claim until after its publication.
    seq: AtomicU64,
    /// Set by the queue's first batch.
    queue: OnceLock<Weak<QueueCore<B>>>,
}

impl<B: Backend> Default for DeferredStretch<B> {
    fn default() -> Self {
        Self { seq: AtomicU64::new(0), queue: OnceLock::new() }
    }
}

impl<B: Backend> Timeline<B> {
    pub(crate) fn set_queue(&self, queue: &Arc<QueueCore<B>>) {
        self.deferred.queue.get_or_init(|| Arc::downgrade(queue));
    }

    /// The sequence number of the pending stretch.
    #[inline]
    pub(crate) fn deferred(&self) -> Option<u64> {
        self.deferred.queue.get()?;
        Some(self.deferred.seq.load(Ordering::Acquire)).filter(|seq| *seq > 0)
    }

    /// The queue is locked.
    pub(crate) fn set_deferred(&self, seq: Option<u64>) {
        self.deferred.seq.store(seq.unwrap_or(0), Ordering::Release);
    }

    /// Submits the stretch `seq` if it is pending and its queue is not locked, and says whether both held.
    pub(crate) fn try_submit_deferred(&self, seq: u64, call: &Call) -> bool {
        let queue = self.deferred.queue.get().filter(|_| self.deferred() == Some(seq)).and_then(Weak::upgrade);
        queue.is_some_and(|queue| queue.try_submit_deferred(seq, call))
    }

    /// Returns once the stretch that is pending now has been submitted. Its errors go to its own queue.
    pub(crate) fn submit_deferred(&self, call: Call) -> Result<()> {
        let Some(seq) = self.deferred() else { return Ok(()) };
        self.tokens.reactor.process.check()?;
        UserCode::permit("submitting a batch", Awaited::Device)?;
        let backoff = Backoff::new(Idle::Sleep);
        while self.deferred() == Some(seq) && !self.try_submit_deferred(seq, &call) {
            backoff.pause();
        }
        Ok(())
    }
}
