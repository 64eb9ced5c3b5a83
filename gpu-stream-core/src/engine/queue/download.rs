//! Copying from the device to an ordinary slice.
//!
//! A download gives the values at one place in the order, so it reads its source in one operation. A small one copies
//! into pinned slots. A large one copies into a snapshot on the device, which it then moves slot by slot.

use std::{collections::VecDeque, sync::Arc};

use smallvec::SmallVec;

use super::{Operation, QueueCore, WhenFull, staging::slot_len};
use crate::{
    backend::Backend,
    base::{Access, Error, Result, Site},
    engine::{
        memory::{Allocation, Block, GuardRegistration, Span},
        timeline::{DeferredFree, OpHandle},
    },
    traits::Event,
};

/// Up to this many slots go straight to pinned memory. Only the host can empty a slot, and no stream may wait for that.
const MOST_SLOTS: usize = 8;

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
        if let Some(mut block) = self.block.take() {
            block.count_as_dropped();
            self.op.timeline.free_after(self.op.seq, DeferredFree::OneQueue(block));
        }
    }
}

fn is_large<B: Backend>(source: Span<'_, B>) -> bool {
    source.len > MOST_SLOTS * slot_len(source)
}

impl<B: Backend> QueueCore<B> {
    /// A copy of `source` on the device, if it is large and there is memory for one.
    pub(crate) fn snapshot(&self, site: Site<'_>, source: Span<'_, B>) -> Result<Option<Arc<Allocation<B>>>> {
        // SAFETY: the copy writes all of it.
        let copy =
            || unsafe { self.alloc_with(site, source.layout(), |span| self.copy(site, source, span, WhenFull::Block)) };
        match is_large(source).then(copy) {
            None | Some(Err(Error::OutOfMemory { .. })) => Ok(None),
            Some(snapshot) => snapshot.map(Some),
        }
    }

    /// Submits the download of all slots, as one operation.
    pub(crate) fn download_slots(&self, site: Site<'_>, source: Span<'_, B>) -> Result<VecDeque<DownloadSlot<B>>> {
        let mut parts: SmallVec<[_; 1]> = source.chunks(slot_len(source)).collect();
        if parts.is_empty() {
            parts.push(source);
        }
        // Pinned memory is taken after the wait for room, which may well bring some back.
        self.within_budget(source.bytes(), WhenFull::Block, || {
            let mut blocks: SmallVec<[_; 1]> =
                parts.iter().map(|part| self.device().pinned_block(part.bytes())).collect::<Result<_>>()?;
            let mut has_begun = false;
            let copy = |raw: &_| {
                has_begun = true;
                // SAFETY: the source is this device's; `submit` orders it, and the blocks are kept below.
                parts.iter().zip(&blocks).filter(|(part, _)| part.len > 0).try_for_each(|(part, block)| unsafe {
                    self.device().backend.copy(raw, part.region(), block.region(0), part.bytes())
                })
            };
            let operation = Operation { site, accesses: &[source.with_access(Access::Read)] };
            let op = self.submit_with_handle(operation, copy).inspect_err(|_| {
                // Some of the copies may be on the stream.
                let last = self.timeline.last().filter(|_| has_begun).map(|op| op.seq);
                blocks.drain(..).for_each(|block| self.keep_slot(last, block));
            })?;
            let slot = |(part, block): (&Span<'_, B>, _)| DownloadSlot {
                block: Some(block),
                op: op.clone(),
                bytes: part.bytes(),
            };
            Ok((parts.iter().zip(blocks).map(slot).collect(), op.seq))
        })
    }

    /// Blocks until `bytes`, which is as long as `source`, has its values.
    pub(crate) fn download_into(&self, site: Site<'_>, source: Span<'_, B>, bytes: &mut [u8]) -> Result<()> {
        if !is_large(source) {
            let slots = self.download_slots(site, source)?;
            if slots.len() == 1 {
                return slots[0].collect(bytes);
            }
            let targets = bytes.chunks_mut(slots[0].bytes).zip(&slots);
            return self.on_several_threads(targets, |mut targets| {
                (&mut targets).try_for_each(|(bytes, slot)| slot.collect(bytes))
            });
        }
        if let Some(snapshot) = self.snapshot(site, source)? {
            return self.download_unchanging(site, Span::whole(&snapshot), bytes);
        }
        // Another thread's shared access, or a replay, could come between two slots. It is refused instead.
        let _guard = GuardRegistration::new(&mut source.allocation.state.lock(), source, Access::Read, site.location);
        self.submit_empty(site, source, Access::Read)?;
        self.download_unchanging(site, source, bytes)
    }

    /// Downloads slot by slot, with an operation for each. Nothing may write `source` meanwhile.
    pub(crate) fn download_unchanging(&self, site: Site<'_>, source: Span<'_, B>, bytes: &mut [u8]) -> Result<()> {
        let len = slot_len(source);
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
}
