//! The implicit order of CUDA's legacy default stream.

use crate::{
    base::{
        StreamKind,
        locks::{SharedGuard, SharedLock, SpinLock},
    },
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

impl LegacyOrder {
    pub(crate) fn new() -> Self {
        Self { submitting: SharedLock::default(), clocks: SpinLock::new(LegacyClocks::default()) }
    }

    /// Begins an operation on a stream of this kind: `clock` joins all that it follows. Keep the guard until `note`.
    pub(super) fn begin(&self, kind: StreamKind, clock: &mut Clock) -> SharedGuard<'_> {
        let is_default = kind == StreamKind::LegacyDefault;
        let guard = if is_default { self.submitting.exclusive() } else { self.submitting.shared() };
        let clocks = self.clocks.lock();
        clock.join(if is_default { &clocks.all } else { &clocks.default });
        guard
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
