//! A block with the record of who uses it. All parts and views of a buffer share one.

use std::{
    mem::ManuallyDrop,
    ops::{Bound, Range, RangeBounds},
    panic::Location,
    sync::Arc,
};

use smallvec::SmallVec;

use super::{Block, HostAccess};
use crate::{
    Access, Backend, Error, Race, Result,
    backend::Region,
    device::Shared,
    order::{History, overlap},
    sync::BriefLock,
    timeline::{Found, Position, Remains, Timeline},
};

pub(crate) struct Allocation<B: Backend> {
    /// Taken by `drop`, which knows when it may go.
    pub(crate) block: ManuallyDrop<Block<B>>,
    pub(crate) element: usize,
    pub(crate) len: usize,
    pub(crate) ledger: BriefLock<Ledger<B>>,
    pub(crate) device: Arc<Shared<B>>,
}

pub(crate) struct Ledger<B: Backend> {
    pub(crate) history: History<Timeline<B>>,
    pub(super) guards: Vec<GuardEntry>,
    pub(super) name: Option<String>,
    allocated_at: &'static Location<'static>,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct GuardEntry {
    pub(super) range: Range<usize>,
    pub(super) access: Access,
    pub(super) taken_at: &'static Location<'static>,
}

impl<B: Backend> Ledger<B> {
    pub(crate) fn identity(&self) -> (Option<String>, &'static Location<'static>) {
        (self.name.clone(), self.allocated_at)
    }

    pub(crate) fn describe(&self) -> String {
        Race::describe_buffer(self.name.as_deref(), self.allocated_at)
    }

    /// Whether only `timeline` has touched the buffer, on just this range, and the host has no guard on it.
    #[inline]
    pub(crate) fn is_private(&self, range: &Range<usize>, timeline: &Arc<Timeline<B>>) -> bool {
        self.guards.is_empty() && self.history.is_private(range, timeline)
    }

    #[inline]
    pub(crate) fn check_guards(&self, range: &Range<usize>, access: Access) -> Result<()> {
        match self.guards.iter().find(|guard| guard.access.conflicts_with(access) && overlap(&guard.range, range)) {
            Some(guard) => Err(Error::Guarded { buffer: self.describe(), taken_at: guard.taken_at }),
            None => Ok(()),
        }
    }
}

impl<B: Backend> Allocation<B> {
    pub(crate) fn new<T>(
        device: &Arc<Shared<B>>,
        block: Block<B>,
        len: usize,
        allocated_at: &'static Location<'static>,
    ) -> Arc<Self> {
        let ledger = Ledger { history: History::default(), guards: Vec::new(), name: None, allocated_at };
        let (block, element) = (ManuallyDrop::new(block), size_of::<T>());
        Arc::new(Self { block, element, len, ledger: BriefLock::new(ledger), device: device.clone() })
    }
}

/// The history's records follow all earlier accesses, so the block need only outlive them. That is why
/// an operation takes no reference to its buffers.
impl<B: Backend> Drop for Allocation<B> {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let block = unsafe { ManuallyDrop::take(&mut self.block) };
        let mut running = SmallVec::<[Position<B>; 4]>::new();
        for record in self.ledger.lock().history.records() {
            if !record.author.frontier.has_completed(record.seq) {
                Position::add_to(&mut running, &record.author, record.seq);
            }
        }
        if running.is_empty() {
            return;
        }
        if let Some(last) = follower_of_all(&running) {
            return last.timeline.keep(last.seq, Remains::Own(block));
        }
        let block = Arc::new(block);
        running.iter().for_each(|position| position.timeline.keep(position.seq, Remains::Shared(block.clone())));
    }
}

fn follower_of_all<B: Backend>(positions: &[Position<B>]) -> Option<&Position<B>> {
    if let [only] = positions {
        return Some(only);
    }
    positions.iter().find(|candidate| match candidate.timeline.find(candidate.seq) {
        Ok(Found::InFlight(op)) => positions.iter().all(|other| op.clock.covers(other.timeline.frontier.id, other.seq)),
        _ => false,
    })
}

/// A range of an allocation's elements.
pub(crate) struct Span<'a, B: Backend> {
    pub(crate) allocation: &'a Arc<Allocation<B>>,
    pub(crate) start: usize,
    pub(crate) len: usize,
}

impl<B: Backend> Clone for Span<'_, B> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<B: Backend> Copy for Span<'_, B> {}

impl<'a, B: Backend> Span<'a, B> {
    #[inline]
    pub(crate) fn range(&self) -> Range<usize> {
        self.start..self.start + self.len
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.len * self.allocation.element
    }

    #[inline]
    pub(crate) fn region(&self) -> Region<'a, B> {
        self.allocation.block.region(self.start * self.allocation.element)
    }

    pub(crate) fn host_access(&self, access: Access) -> Result<HostAccess<B>> {
        self.allocation.block.host_access(self.start * self.allocation.element, self.bytes(), access)
    }

    #[inline]
    pub(crate) fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len,
        };
        if start > end || end > self.len {
            return Err(Error::BadRange { start, end, len: self.len });
        }
        Ok(Self { start: self.start + start, len: end - start, ..self })
    }

    /// Consecutive pieces of `len` elements, which is not zero; the last may be shorter.
    pub(crate) fn chunks(self, len: usize) -> impl ExactSizeIterator<Item = Self> + Send {
        (0..self.len).step_by(len).map(move |at| Self { start: self.start + at, len: len.min(self.len - at), ..self })
    }

    #[inline]
    pub(crate) fn used(self, access: Access) -> Use<'a, B> {
        Use { span: self, access }
    }
}

/// One of an operation's accesses.
pub(crate) struct Use<'a, B: Backend> {
    pub(crate) span: Span<'a, B>,
    pub(crate) access: Access,
}
