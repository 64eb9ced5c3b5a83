//! The implicit order of CUDA's legacy default stream.

use super::{QueueCore, QueueState};
use crate::{
    backend::Backend,
    base::{
        Result, StreamKind,
        locks::{SharedGuard, SharedLock, SpinLock},
    },
    engine::batch::Call,
    order::Clock,
};

#[derive(Default)]
struct LegacyClocks {
    /// The clock of the default stream's latest operation.
    default: Clock,
    /// The clock of all operations on the default stream and on blocking streams.
    all: Clock,
}

/// The order that the driver adds between the legacy default stream and blocking streams.
pub(crate) struct LegacyOrder {
    /// Makes the order of submissions the same here as in the driver. Blocking queues share it, as they are not ordered.
    submitting: SharedLock,
    clocks: SpinLock<LegacyClocks>,
}

impl StreamKind {
    /// Whether the driver orders the work of two streams of these kinds.
    pub(super) fn is_ordered_with(self, other: Self) -> bool {
        matches!((self, other), (Self::LegacyDefault, Self::Blocking) | (Self::Blocking, Self::LegacyDefault))
    }
}

impl<B: Backend> QueueCore<B> {
    /// Begins an operation, if the queue has this order. All that it follows by that is submitted first.
    #[inline]
    pub(super) fn enter_legacy_order(
        &self,
        state: &mut QueueState<B>,
        call: impl Fn() -> Call,
    ) -> Result<Option<SharedGuard<'_>>> {
        while self.has_legacy_order() {
            let guard = self.device.legacy.lock(self.timeline.kind);
            let deferring = self.device.batches.deferring(|other| other.kind.is_ordered_with(self.timeline.kind));
            if deferring.is_empty() {
                self.device.legacy.join(self.timeline.kind, &mut state.clock);
                return Ok(Some(guard));
            }
            // Whoever has such a queue's lock may be waiting for this one.
            drop(guard);
            deferring.iter().try_for_each(|other| other.submit_deferred(call()))?;
        }
        Ok(None)
    }
}

impl LegacyOrder {
    pub(crate) fn new() -> Self {
        Self { submitting: SharedLock::default(), clocks: SpinLock::new(LegacyClocks::default()) }
    }

    /// Keep the guard until `note`, or until the operation counts as deferred.
    fn lock(&self, kind: StreamKind) -> SharedGuard<'_> {
        if kind == StreamKind::LegacyDefault { self.submitting.exclusive() } else { self.submitting.shared() }
    }

    /// `clock` joins all that an operation on a stream of this kind follows.
    fn join(&self, kind: StreamKind, clock: &mut Clock) {
        let (is_default, clocks) = (kind == StreamKind::LegacyDefault, self.clocks.lock());
        clock.join(if is_default { &clocks.all } else { &clocks.default });
    }

    /// Adds an operation that has been published.
    pub(super) fn note(&self, kind: StreamKind, operation: &Clock) {
        let mut clocks = self.clocks.lock();
        clocks.all.join(operation);
        if kind == StreamKind::LegacyDefault {
            clocks.default.copy_from(operation);
        }
    }

    /// All that a synchronize of the default stream covers. It waits for no submission.
    pub(super) fn all(&self) -> Clock {
        self.clocks.lock().all.clone()
    }
}
