//! Transfers between ordinary slices and the device, through pinned slots.
//!
//! The driver's own copies of pageable memory block behind their stream, and use one thread. Here each
//! slot is an operation of its own, and several threads fill or empty slots while the device copies others.

use std::{collections::VecDeque, num::NonZeroUsize, sync::Arc};

use bytemuck::Pod;
use smallvec::SmallVec;

use super::{Live, Operation, Queue, WhenFull};
use crate::{
    Access, Backend, Buffer, Error, Event, Result, View, ViewMut,
    memory::{Block, Heap, Span},
    order::{OpName, Site},
    sync::Mutex,
    timeline::{Mark, Remains},
};

/// Large enough to hide the cost of a submission, and small enough to stay in a core's cache meanwhile.
const SLOT: usize = 2 << 20;
/// More threads than this no longer add to what the bus carries.
const MOST_THREADS: usize = 12;
/// Starting a thread pays only if it has this many slots to copy.
const SLOTS_A_THREAD: usize = 2;

/// How many of the span's elements go in one slot.
pub(super) fn slot_len<B: Backend>(span: Span<'_, B>) -> usize {
    (SLOT / span.allocation.element).max(1)
}

/// A slot that the device is copying into.
pub(super) struct Landing<B: Backend> {
    block: Option<Block<B>>,
    pub(super) mark: Mark<B>,
    pub(super) bytes: usize,
}

impl<B: Backend> Landing<B> {
    /// Blocks until the bytes have arrived, and copies them to `target`, which is as long.
    pub(super) fn collect(&self, target: &mut [u8]) -> Result<()> {
        self.mark.synchronize()?;
        let access =
            self.block.as_ref().expect("only drop takes the block").host_access(0, self.bytes, Access::Read)?;
        // SAFETY: the finished copy wrote these bytes, and nothing else refers to the block.
        target.copy_from_slice(unsafe { std::slice::from_raw_parts(access.address.as_ptr(), self.bytes) });
        Ok(())
    }
}

impl<B: Backend> Drop for Landing<B> {
    fn drop(&mut self) {
        self.block.take().into_iter().for_each(|block| self.mark.timeline.keep(self.mark.seq, Remains::Own(block)));
    }
}

impl<B: Backend> Live<B> {
    /// Orders, or refuses, a transfer of several slots as a whole, before any of it is submitted.
    pub(super) fn claim_whole(&self, site: Site<'_>, span: Span<'_, B>, access: Access) -> Result<()> {
        self.submit(Operation { site, uses: &[span.used(access)] }, |_| Ok(())).map(drop)
    }

    fn upload(&self, site: Site<'_>, bytes: &[u8], target: Span<'_, B>) -> Result<()> {
        let len = slot_len(target);
        if target.len <= len {
            return self.upload_slot(site, bytes, target);
        }
        self.claim_whole(site, target, Access::Write)?;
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
            return self.claim_whole(site, target, Access::Write);
        }
        let room = self.admit(&self.channel.staging, Heap::<B>::pinned_size(bytes.len()))?;
        let block = self.device().pinned_block(bytes.len())?;
        let access = block.host_access(0, bytes.len(), Access::Write)?;
        // SAFETY: the block is pinned, at least this large, and nobody else's.
        unsafe { access.address.as_ptr::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        drop(access);
        let submitted = self.within_budget(bytes.len(), WhenFull::Block, || {
            let operation = Operation { site, uses: &[target.used(Access::Write)] };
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
        self.timeline.keep(seq.unwrap_or(0), Remains::Own(block));
    }

    /// Submits the download of each slot, or of none: all that can be refused comes first.
    pub(super) fn download_slots(&self, site: Site<'_>, source: Span<'_, B>) -> Result<VecDeque<Landing<B>>> {
        let mut slots: SmallVec<[_; 1]> = source.chunks(slot_len(source)).collect();
        if slots.is_empty() {
            slots.push(source);
        }
        let blocks: SmallVec<[_; 1]> =
            slots.iter().map(|slot| self.device().pinned_block(slot.bytes())).collect::<Result<_>>()?;
        self.within_budget(source.bytes(), WhenFull::Block, || {
            if slots.len() > 1 {
                self.claim_whole(site, source, Access::Read)?;
            }
            let landings = slots.into_iter().zip(blocks).map(|(slot, block)| self.download_slot(site, slot, block));
            let landings: VecDeque<_> = landings.collect::<Result<_>>()?;
            let last = landings.back().map_or(0, |landing| landing.mark.seq);
            Ok((landings, last))
        })
    }

    fn download_slot(&self, site: Site<'_>, source: Span<'_, B>, block: Block<B>) -> Result<Landing<B>> {
        let bytes = source.bytes();
        let copy = |raw: &_| match bytes {
            0 => Ok(()),
            // SAFETY: the source is this device's; `submit` orders it, and the landing keeps the block.
            _ => unsafe { self.device().backend.copy(raw, source.region(), block.region(0), bytes) },
        };
        match self.submit_marked(Operation { site, uses: &[source.used(Access::Read)] }, copy) {
            Ok(mark) => Ok(Landing { block: Some(block), mark, bytes }),
            Err(error) => {
                self.keep_slot(None, block);
                Err(error)
            }
        }
    }

    pub(super) fn download_into(&self, site: Site<'_>, source: Span<'_, B>, bytes: &mut [u8]) -> Result<()> {
        let len = slot_len(source);
        if source.len <= len {
            return self.download_slots(site, source)?[0].collect(bytes);
        }
        self.claim_whole(site, source, Access::Read)?;
        let slots = bytes.chunks_mut(len * source.allocation.element).zip(source.chunks(len));
        self.on_several_threads(slots, |slots| {
            // Each thread has its next slot on the way while it empties the last.
            let mut arriving = None;
            for next in slots.map(Some).chain([None]) {
                let next =
                    next.map(|(bytes, source)| self.download_slots(site, source).map(|landings| (landings, bytes)));
                if let Some((landings, bytes)) = std::mem::replace(&mut arriving, next.transpose()?) {
                    landings[0].collect(bytes)?;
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
        let threads = match (slots.len() / SLOTS_A_THREAD).min(MOST_THREADS) {
            // One seed must give one execution.
            wanted if wanted <= 1 || self.device().hub().is_seeded() => 1,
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

impl<B: Backend> Queue<B> {
    /// A new buffer with `values`, which the caller may change as soon as this returns.
    ///
    /// It blocks only while 64 MiB of this queue's uploads are in flight, or its copy budget is full.
    #[track_caller]
    pub fn upload<T: Pod>(&self, values: &[T]) -> Result<Buffer<B, T>> {
        let (live, site) = (self.as_live("an upload")?, self.site(&OpName::Builtin("upload")));
        // SAFETY: the upload writes all of it.
        unsafe { live.alloc_with(site, values.len(), |span| live.upload(site, bytemuck::cast_slice(values), span)) }
    }

    /// [`upload`](Self::upload) into a range that is as long as `values`.
    ///
    /// If pinned memory runs out in the middle of a large upload, part of the target has been written.
    #[track_caller]
    pub fn upload_into<'a, T: Pod>(&self, values: &[T], target: impl Into<ViewMut<'a, B, T>>) -> Result<()> {
        let target = target.into().span;
        let live = self.for_transfer("an upload", target, (values.len(), target.len))?;
        live.upload(self.site(&OpName::Builtin("upload")), bytemuck::cast_slice(values), target)
    }

    /// Copies `source` into a slice that is as long, and blocks until that is done.
    ///
    /// If pinned memory runs out in the middle of a large download, part of it has been done, and it counts as a read.
    #[track_caller]
    pub fn download_into<'a, T: Pod>(&self, source: impl Into<View<'a, B, T>>, values: &mut [T]) -> Result<()> {
        let source = source.into().span;
        let live = self.for_transfer("a download", source, (source.len, values.len()))?;
        live.download_into(self.site(&OpName::Builtin("download")), source, bytemuck::cast_slice_mut(values))
    }

    pub(super) fn for_transfer(
        &self,
        what: &'static str,
        span: Span<'_, B>,
        (from, to): (usize, usize),
    ) -> Result<&Arc<Live<B>>> {
        let live = self.as_live(what)?;
        live.device().owns(&span.allocation.device, "buffer")?;
        if from == to { Ok(live) } else { Err(Error::LengthMismatch { from, to }) }
    }
}
