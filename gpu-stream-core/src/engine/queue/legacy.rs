//! The implicit order of CUDA's legacy default stream.

use crate::{base::StreamKind, order::Clock};

/// The order that the driver adds between the legacy default stream and blocking streams.
#[derive(Default)]
pub(crate) struct LegacyOrder {
    /// The clock of the default stream's latest operation.
    default: Clock,
    /// The clock of all operations on the default stream and on blocking streams.
    all: Clock,
}

impl LegacyOrder {
    /// What the next operation of a stream of this kind follows.
    pub(super) fn before(&self, kind: StreamKind) -> &Clock {
        if kind == StreamKind::LegacyDefault { &self.all } else { &self.default }
    }

    pub(super) fn note(&mut self, kind: StreamKind, operation: &Clock) {
        self.all.join(operation);
        if kind == StreamKind::LegacyDefault {
            self.default.copy_from(operation);
        }
    }
}
