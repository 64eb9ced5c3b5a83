//! Which of a device's memory has never been written, so that a kernel's read of it can be reported.
//!
//! Only allocations that may have such bytes are listed. A program with no `uninit` pays one load for each write, and
//! one that runs no PTX keeps a few ranges and no bit for each byte.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use gpu_stream_core::{
    Access,
    backend::{Extent, MemoryAccess, RangeSet},
};
use gpu_stream_ptx::WrittenBytes;

use crate::lock;

/// An allocation keeps no more ranges than this, so that scattered writes do not add up.
const MOST_PENDING: usize = 1024;
const SCANNED_AT_ONCE: usize = 16 << 10;

/// An allocation that may have unwritten bytes.
struct Listed {
    allocation: Range<usize>,
    written: Arc<WrittenBytes>,
    /// Writes that `written` has yet to learn of. It is empty while a kernel or a copy has `written`.
    pending: RangeSet,
    /// All before this address is written.
    written_up_to: usize,
}

impl Listed {
    fn new(allocation: Range<usize>) -> Self {
        let written = WrittenBytes::new(allocation.start as u64, allocation.len() as u64).into();
        Self { written_up_to: allocation.start, allocation, written, pending: RangeSet::default() }
    }

    fn all_written(allocation: Range<usize>) -> Self {
        let mut listed = Self::new(allocation.clone());
        listed.pending.insert(allocation);
        listed
    }

    fn up_to_date(&mut self) -> &Arc<WrittenBytes> {
        let pending = std::mem::take(&mut self.pending);
        pending.iter().for_each(|range| self.written.mark(range.start as u64, range.len() as u64));
        &self.written
    }

    /// It goes on from where the last call found a gap.
    fn is_complete(&mut self) -> bool {
        while self.written_up_to < self.allocation.end {
            let step = self.written_up_to..self.allocation.end.min(self.written_up_to + SCANNED_AT_ONCE);
            if !self.has_all(&step.clone().into()) {
                return false;
            }
            self.written_up_to = step.end;
        }
        true
    }

    fn has_all(&mut self, extent: &Extent) -> bool {
        extent
            .rows()
            .all(|row| self.pending.contains(&row) || self.up_to_date().has_all(row.start as u64, row.len() as u64))
    }
}

/// By their starts.
#[derive(Default)]
struct Allocations(BTreeMap<usize, Listed>);

impl Allocations {
    fn around(&mut self, extent: &Extent) -> Option<&mut Listed> {
        let start = extent.hull().start;
        let (_, listed) = self.0.range_mut(..=start).next_back()?;
        listed.allocation.contains(&start).then_some(listed)
    }

    fn mark(&mut self, extent: &Extent) {
        let Some(listed) = self.around(extent) else { return };
        extent.rows().for_each(|row| listed.pending.insert(row));
        let (start, is_complete) = (listed.allocation.start, listed.pending.contains(&listed.allocation));
        // A kernel that runs now may share these bytes, and read them as soon as they are written.
        if Arc::strong_count(&listed.written) > 1 || listed.pending.count() > MOST_PENDING {
            listed.up_to_date();
        }
        if is_complete {
            self.0.remove(&start);
        }
    }
}

/// The allocations of one device that may have unwritten bytes.
#[derive(Default)]
pub(crate) struct Unwritten {
    allocations: Mutex<Allocations>,
    /// Relaxed is enough: work that needs to see an allocation here is ordered after whatever listed it.
    has_any: AtomicBool,
    /// Work on a stream lists allocations too, so that one may be listed by the time that other work runs.
    is_listed_by_work: AtomicBool,
}

impl Unwritten {
    fn edit<R>(&self, edit: impl FnOnce(&mut Allocations) -> R) -> R {
        let mut allocations = lock(&self.allocations);
        let result = edit(&mut allocations);
        self.has_any.store(!allocations.0.is_empty(), Relaxed);
        result
    }

    #[inline]
    fn has_any(&self) -> bool {
        self.has_any.load(Relaxed)
    }

    /// Work that lists an allocation is about to be submitted.
    pub(crate) fn expect_more(&self) {
        self.is_listed_by_work.store(true, Relaxed);
    }

    /// Whether there may be unwritten bytes when work that is submitted now runs.
    pub(crate) fn may_have_any_later(&self) -> bool {
        self.has_any() || self.is_listed_by_work.load(Relaxed)
    }

    #[inline]
    fn edit_if_any<R>(&self, edit: impl FnOnce(&mut Allocations) -> R) -> Option<R> {
        self.has_any().then(|| self.edit(edit))
    }

    /// Lists a new allocation, of which nothing is written.
    pub(crate) fn add(&self, allocation: Range<usize>) {
        self.edit(|allocations| allocations.0.insert(allocation.start, Listed::new(allocation)));
    }

    /// The allocation at `start` is about to be freed.
    #[inline]
    pub(crate) fn remove(&self, start: usize) {
        self.edit_if_any(|allocations| allocations.0.remove(&start));
    }

    /// What is written of the allocation that has `extent`; `None` if all of it is.
    pub(crate) fn written_around(&self, extent: &Extent) -> Option<Arc<WrittenBytes>> {
        self.edit_if_any(|allocations| Some(allocations.around(extent)?.up_to_date().clone()))?
    }

    #[inline]
    pub(crate) fn mark(&self, extent: &Extent) {
        self.edit_if_any(|allocations| allocations.mark(extent));
    }

    /// Counts all but the reads among `accesses` as written.
    #[inline]
    pub(crate) fn mark_writes(&self, accesses: impl Iterator<Item = MemoryAccess>) {
        let writes = accesses.filter(|access| access.access != Access::Read && !access.extent.is_empty());
        self.edit_if_any(|allocations| writes.for_each(|write| allocations.mark(&write.extent)));
    }

    /// Unlists the allocation that `extent` begins, if kernels have written it all. Later ones then run faster.
    pub(crate) fn remove_if_written(&self, extent: &Extent) {
        let is_complete = |listed: &mut Listed| extent.hull().start == listed.allocation.start && listed.is_complete();
        self.edit_if_any(|allocations| {
            if allocations.around(extent).is_some_and(is_complete) {
                allocations.0.remove(&extent.hull().start);
            }
        });
    }

    /// Gives the rows of `to` the state of the rows of `from` in `source`.
    ///
    /// `allocation` gives the device allocation that has `to`. Other memory always counts as written.
    #[inline]
    pub(crate) fn copy(
        &self,
        to: &Extent,
        (source, from): (&Self, &Extent),
        allocation: impl FnOnce() -> Option<Range<usize>>,
    ) {
        let with_gaps = |listed: &mut Listed| (!listed.has_all(from)).then(|| listed.up_to_date().clone());
        match source.edit_if_any(|allocations| allocations.around(from).and_then(with_gaps)).flatten() {
            None => self.mark(to),
            Some(read) => {
                allocation().into_iter().for_each(|allocation| self.copy_rows((allocation, to), (&read, from)))
            }
        }
    }

    #[cold]
    fn copy_rows(&self, (allocation, to): (Range<usize>, &Extent), (read, from): (&WrittenBytes, &Extent)) {
        let written = self.edit(|allocations| {
            let listed = allocations.0.entry(allocation.start).or_insert_with(|| Listed::all_written(allocation));
            listed.written_up_to = listed.written_up_to.min(to.hull().start);
            listed.up_to_date().clone()
        });
        // A side with no gaps is a single row, however many the other has.
        let width = to.shape().0.min(from.shape().0);
        let starts = |extent: &Extent| extent.rows().flat_map(move |row| row.step_by(width));
        for (to, from) in starts(to).zip(starts(from)) {
            written.copy(to as u64, read, from as u64, width as u64);
        }
    }
}
