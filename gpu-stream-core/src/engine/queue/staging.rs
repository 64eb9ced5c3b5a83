//! What uploads and downloads share: pinned slots.
//!
//! The driver's own copies of pageable memory block behind their stream, and use one thread. Here several threads work on
//! some slots while the device copies others.

use super::{Operation, QueueCore};
use crate::{
    backend::{Address, Backend},
    base::{Access, Piece, Result, Rows, Site},
    engine::{
        DeviceCore, HostCopy,
        memory::{Block, Span2d},
        timeline::DeferredFree,
    },
};

/// Large enough to hide the cost of a submission, and small enough to let the device start early.
pub(super) const SLOT: usize = 2 << 20;
/// The staging threads work on up to this many slots of a transfer, so that none waits for the slowest at a slot's end.
pub(super) const MOST_AT_ONCE: usize = 8;

/// Rows of an ordinary slice. The transfer that has them also has the slice's borrow.
#[derive(Clone, Copy)]
pub(super) struct HostRows(Address, Rows);

impl HostRows {
    /// Rows as wide and as high as `like`, `pitch` apart. They lie within `bytes`.
    pub(super) fn new(bytes: *const [u8], pitch: usize, like: Rows) -> Self {
        let rows = Rows { pitch, ..like };
        assert!(rows.width <= pitch && rows.reach() <= bytes.len(), "the rows lie outside their slice");
        Self(Address::of(bytes.cast::<u8>().cast_mut()), rows)
    }

    /// The copy of `piece` into a slot, where its rows have no gaps.
    pub(super) fn copy_to_slot(self, piece: Piece, slot: Address) -> HostCopy {
        let (offset, rows) = self.1.locate(piece);
        HostCopy { from: (self.0.offset(offset), rows), to: (slot, rows.packed()) }
    }

    pub(super) fn copy_from_slot(self, piece: Piece, slot: Address) -> HostCopy {
        let HostCopy { from, to } = self.copy_to_slot(piece, slot);
        HostCopy { from: to, to: from }
    }
}

impl<B: Backend> QueueCore<B> {
    /// Orders, or refuses, an access with an operation that does nothing.
    pub(crate) fn submit_empty(&self, site: Site<'_>, span: Span2d<'_, B>, access: Access) -> Result<()> {
        self.submit(Operation { site, accesses: &[span.with_access(access)] }, |_| Ok(())).map(drop)
    }

    /// A failed submission copies nothing, unless it failed the timeline, which then decides about the block.
    pub(super) fn keep_slot(&self, seq: Option<u64>, mut block: Block<B>) {
        block.count_as_dropped();
        self.timeline.free_after(seq.unwrap_or(0), DeferredFree::OneQueue(block));
    }
}

pub(super) fn slots_at_once<B: Backend>(device: &DeviceCore<B>) -> usize {
    device.staging_threads.cap.saturating_add(1).min(MOST_AT_ONCE)
}
