//! Transfers between ordinary slices and the device, through pinned slots.
//!
//! The driver's own copies of pageable memory block behind their stream, and use one thread. Here each
//! slot is an operation of its own, and several threads fill or empty slots while the device copies others.

use std::{collections::VecDeque, num::NonZeroUsize};

use smallvec::SmallVec;

use super::{Operation, QueueCore, WhenFull};
use crate::{
    backend::Backend,
    base::{Access, Result, Site, locks::Mutex},
    engine::{
        memory::{Block, Heap, Span},
        timeline::{DeferredFree, OpHandle},
    },
    traits::Event,
};

/// Large enough to hide the cost of a submission, and small enough to stay in a core's cache meanwhile.
const SLOT: usize = 2 << 20;
/// More threads than this no longer add to what the bus carries.
const MOST_THREADS: usize = 12;
/// Starting a thread pays only if it has this many slots to copy.
const SLOTS_PER_THREAD: usize = 2;

/// How many of the span's elements go in one slot.
pub(crate) fn slot_len<B: Backend>(span: Span<'_, B>) -> usize {
    (SLOT / span.allocation.element).max(1)
}

/// A slot that the device is copying into.
pub(crate) struct DownloadSlot<B: Backend> {
    block: Option<Block<B>>,
    op: OpHandle<B>,
    pub(crate) bytes: usize,
}

impl<B: Backend> DownloadSlot<B> {
    /// Blocks until the bytes have arrived, and copies them to `target`, which is as long.
    pub(crate) fn collect(&self, target: &mut [u8]) -> Result<()> {
        self.op.synchronize()?;
        let access =
            self.block.as_ref().expect("only drop takes the block").host_access(0, self.bytes, Access::Read)?;
        // SAFETY: the finished copy wrote these bytes, and nothing else refers to the block.
        target.copy_from_slice(unsafe { std::slice::from_raw_parts(access.address.as_ptr(), self.bytes) });
        Ok(())
    }
}

impl<B: Backend> Drop for DownloadSlot<B> {
    fn drop(&mut self) {
        self.block
            .take()
            .into_iter()
            .for_each(|block| self.op.timeline.free_after(self.op.seq, DeferredFree::OneQueue(block)));
    }
}

impl<B: Backend> QueueCore<B> {
    /// Orders, or refuses, a transfer of several slots as a whole, before any of it is submitted.
    fn submit_empty(&self, site: Site<'_>, span: Span<'_, B>, access: Access) -> Result<()> {
        self.submit(Operation { site, accesses: &[span.with_access(access)] }, |_| Ok(())).map(drop)
    }

    pub(crate) fn upload(&self, site: Site<'_>, bytes: &[u8], target: Span<'_, B>) -> Result<()> {
        let len = slot_len(target);
        if target.len <= len {
            return self.upload_slot(site, bytes, target);
        }
        self.submit_empty(site, target, Access::Write)?;
        let slots = bytes.chunks(len * target.allocation.element).zip(target.chunks(len));
        self.on_several_threads(slots, |slots| {
            for (bytes, target) in slots {
                self.upload_slot(site, bytes, target)?;
            }
            Ok(())
        })
    }

    fn upload_slot(&self, site: Site<'_>, bytes: &[u8], target: Span<'_, B>) -> Result<()> {
        if bytes.is_empty() {
            return self.submit_empty(site, target, Access::Write);
        }
        let room = self.admit(&self.stream.staging, Heap::<B>::pinned_size(bytes.len()))?;
        let block = self.device().pinned_block(bytes.len())?;
        let access = block.host_access(0, bytes.len(), Access::Write)?;
        // SAFETY: the block is pinned, at least this large, and nobody else's.
        unsafe { access.address.as_ptr::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        drop(access);
        let submitted = self.within_budget(bytes.len(), WhenFull::Block, || {
            let operation = Operation { site, accesses: &[target.with_access(Access::Write)] };
            // SAFETY: the target is this device's and as long; `submit` orders it, and the block is kept below.
            let copy =
                |raw: &_| unsafe { self.device().backend.copy(raw, block.region(0), target.region(), bytes.len()) };
            self.submit(operation, copy).map(|seq| (seq, seq))
        });
        self.keep_slot(submitted.as_ref().ok().copied(), block);
        room.until(self.position(submitted?));
        Ok(())
    }

    /// A failed submission copies nothing, unless it failed the timeline, which then decides about the block.
    fn keep_slot(&self, seq: Option<u64>, block: Block<B>) {
        self.timeline.free_after(seq.unwrap_or(0), DeferredFree::OneQueue(block));
    }

    /// Submits the download of each slot, or of none: all that can be refused comes first.
    pub(crate) fn download_slots(&self, site: Site<'_>, source: Span<'_, B>) -> Result<VecDeque<DownloadSlot<B>>> {
        let mut slots: SmallVec<[_; 1]> = source.chunks(slot_len(source)).collect();
        if slots.is_empty() {
            slots.push(source);
        }
        let blocks: SmallVec<[_; 1]> =
            slots.iter().map(|slot| self.device().pinned_block(slot.bytes())).collect::<Result<_>>()?;
        self.within_budget(source.bytes(), WhenFull::Block, || {
            if slots.len() > 1 {
                self.submit_empty(site, source, Access::Read)?;
            }
            let started = slots.into_iter().zip(blocks).map(|(slot, block)| self.download_slot(site, slot, block));
            let started: VecDeque<_> = started.collect::<Result<_>>()?;
            let last = started.back().map_or(0, |slot| slot.op.seq);
            Ok((started, last))
        })
    }

    fn download_slot(&self, site: Site<'_>, source: Span<'_, B>, block: Block<B>) -> Result<DownloadSlot<B>> {
        let bytes = source.bytes();
        let copy = |raw: &_| match bytes {
            0 => Ok(()),
            // SAFETY: the source is this device's; `submit` orders it, and the slot keeps the block.
            _ => unsafe { self.device().backend.copy(raw, source.region(), block.region(0), bytes) },
        };
        match self.submit_with_handle(Operation { site, accesses: &[source.with_access(Access::Read)] }, copy) {
            Ok(op) => Ok(DownloadSlot { block: Some(block), op, bytes }),
            Err(error) => {
                self.keep_slot(None, block);
                Err(error)
            }
        }
    }

    pub(crate) fn download_into(&self, site: Site<'_>, source: Span<'_, B>, bytes: &mut [u8]) -> Result<()> {
        let len = slot_len(source);
        if source.len <= len {
            return self.download_slots(site, source)?[0].collect(bytes);
        }
        self.submit_empty(site, source, Access::Read)?;
        let slots = bytes.chunks_mut(len * source.allocation.element).zip(source.chunks(len));
        self.on_several_threads(slots, |slots| {
            // Each thread has its next slot on the way while it empties the last.
            let mut arriving = None;
            for next in slots.map(Some).chain([None]) {
                let next =
                    next.map(|(bytes, source)| self.download_slots(site, source).map(|started| (started, bytes)));
                if let Some((started, bytes)) = std::mem::replace(&mut arriving, next.transpose()?) {
                    started[0].collect(bytes)?;
                }
            }
            Ok(())
        })
    }

    /// Each thread's `transfer` draws from `slots`, until they end or any has failed.
    fn on_several_threads<I>(
        &self,
        slots: I,
        transfer: impl Fn(&mut dyn Iterator<Item = I::Item>) -> Result<()> + Sync,
    ) -> Result<()>
    where
        I: ExactSizeIterator + Send,
    {
        let threads = match (slots.len() / SLOTS_PER_THREAD).min(MOST_THREADS) {
            wanted if wanted <= 1 || !self.device().reactor_core().allows_threads() => 1,
            wanted => wanted.min(std::thread::available_parallelism().map_or(1, NonZeroUsize::get)),
        };
        let state = Mutex::new((slots, Ok(())));
        let next = || {
            let (slots, outcome) = &mut *state.lock();
            outcome.is_ok().then(|| slots.next()).flatten()
        };
        let work = || {
            if let Err(error) = transfer(&mut std::iter::from_fn(next)) {
                state.lock().1 = Err(error);
            }
        };
        if threads == 1 {
            work();
        } else {
            std::thread::scope(|scope| {
                for _ in 1..threads {
                    // Without this thread the others do its share.
                    let _ = std::thread::Builder::new().name("gpu-stream-copy".into()).spawn_scoped(scope, work);
                }
                work();
            });
        }
        state.lock().1.clone()
    }
}
