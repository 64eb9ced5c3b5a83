//! The device memory of buffers that are made in one stream's batches.
//!
//! It is kept between runs, and handed out in the same order each time, so a cached graph finds the same addresses. A
//! block can be reused at once: the stream orders one stretch after another, and edges order the steps within one.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Stretch,
    reuse::{DropPoint, DroppedBlocks, MANY_DROPPED, Source, Temporary, plan},
    stretch::mix,
};
use crate::{
    backend::Backend,
    base::{Recent, Result, StreamId, locks::Mutex},
    engine::{
        Block, QueuePosition,
        timeline::{DeferredFree, Timeline},
    },
    order::Dependencies,
};

const MOST_IDLE_BLOCKS: usize = 16_384;
/// A plan is forgotten if it is not used while this many others, or that many sources, are made.
const KEPT_PLANS: (usize, usize) = (256, 1 << 17);

/// A block that no buffer has.
struct IdleBlock<B: Backend> {
    block: Block<B>,
    serial: u64,
    /// It follows all work on the block that may still run.
    last_use: Option<QueuePosition<B>>,
    /// The number of its last temporary.
    used_at: u64,
}

impl<B: Backend> IdleBlock<B> {
    /// Another lease's work on it is ahead on the stream only once it has been submitted.
    fn is_usable_on(&self, queue: &Arc<Timeline<B>>) -> bool {
        self.last_use.as_ref().is_none_or(|last| {
            Arc::ptr_eq(&last.queue, queue) || (last.queue.deferred() != Some(last.seq) && !last.queue.has_failed())
        })
    }

    fn release(mut self) {
        if let Some(last) = self.last_use {
            self.block.count_as_dropped();
            last.queue.free_after(last.seq, DeferredFree::OneQueue(self.block));
        }
    }
}

/// Where a buffer's block came from, and goes back to.
pub(crate) struct Home<B: Backend> {
    temporaries: Arc<Temporaries<B>>,
    queue: StreamId,
    serial: u64,
    number: u64,
    /// That of the block's earlier buffer.
    last_use: Option<QueuePosition<B>>,
}

/// A block's size class, whether its last buffer outlived its stretch, and its serial number.
type IdleKey = (usize, bool, u64);

struct State<B: Backend> {
    /// Blocks that the present stretch has not used.
    idle: BTreeMap<IdleKey, IdleBlock<B>>,
    idle_bytes: usize,
    most_idle_bytes: usize,
    next_serial: u64,
    /// Temporaries are numbered through all stretches. This is the number of the present one's first.
    first_number: u64,
    made: Vec<Temporary>,
    drops: Vec<DropPoint>,
    dropped: DroppedBlocks<IdleBlock<B>>,
    /// Of blocks that were too small. The stretch may have used them, so they are not freed before its end.
    replaced_bytes: usize,
    sources: Recent<u64, Source>,
    plan_count: usize,
}

impl<B: Backend> State<B> {
    fn take_idle(&mut self, (size, has_outlived): (usize, bool), queue: &Arc<Timeline<B>>) -> Option<IdleBlock<B>> {
        let mut alike = self.idle.range((size, has_outlived, 0)..=(size, has_outlived, u64::MAX));
        let key = *alike.find(|(_, block)| block.is_usable_on(queue))?.0;
        self.remove_idle(&key)
    }

    fn remove_idle(&mut self, key: &IdleKey) -> Option<IdleBlock<B>> {
        self.idle.remove(key).inspect(|idle| self.idle_bytes -= idle.block.bytes())
    }

    fn put_idle(&mut self, block: IdleBlock<B>, has_outlived: bool) {
        self.idle_bytes += block.block.bytes();
        self.idle.insert((size_class(block.block.bytes()), has_outlived, block.serial), block);
    }

    fn take_dropped(&mut self, chosen: Option<(u32, IdleBlock<B>)>, queue: &Arc<Timeline<B>>) -> Option<IdleBlock<B>> {
        let (index, block) = chosen?;
        if block.is_usable_on(queue) {
            return Some(block);
        }
        self.dropped.push(index, size_class(block.block.bytes()), block);
        None
    }

    fn take(&mut self, size: usize, source: Option<Source>, queue: &Arc<Timeline<B>>) -> Option<IdleBlock<B>> {
        if source == Some(Source::Outliving) {
            return self.take_idle((size, true), queue);
        }
        let chosen = self.dropped.choose(size, |index| source.is_none_or(|source| source == Source::BlockOf(index)));
        (self.take_dropped(chosen, queue))
            .or_else(|| self.take_idle((size, false), queue))
            .or_else(|| self.take_idle((size, true), queue))
    }

    fn is_over_cap(&self) -> bool {
        self.idle_bytes > self.most_idle_bytes || self.idle.len() > MOST_IDLE_BLOCKS
    }

    /// Takes out the blocks that have been idle for longest, until the rest are within the cap.
    fn take_surplus(&mut self) -> Vec<IdleBlock<B>> {
        let mut surplus = Vec::new();
        if self.is_over_cap() {
            let mut keys: Vec<_> = self.idle.iter().map(|(key, block)| (block.used_at, *key)).collect();
            keys.sort_unstable_by(|a, b| b.cmp(a));
            while let Some((_, key)) = keys.pop().filter(|_| self.is_over_cap()) {
                surplus.extend(self.remove_idle(&key));
            }
        }
        surplus
    }
}

pub(crate) struct Temporaries<B: Backend>(Mutex<State<B>>);

/// One of eight sizes for each doubling.
fn size_class(bytes: usize) -> usize {
    bytes.next_multiple_of(1 << bytes.ilog2().saturating_sub(3))
}

impl<B: Backend> Temporaries<B> {
    pub(super) fn new(most_idle_bytes: usize) -> Arc<Self> {
        let (idle, idle_bytes, next_serial, first_number, made, drops, dropped, plan_count) = Default::default();
        Arc::new(Self(Mutex::new(State {
            idle,
            idle_bytes,
            most_idle_bytes,
            next_serial,
            first_number,
            made,
            drops,
            dropped,
            replaced_bytes: 0,
            sources: Recent::new(KEPT_PLANS.1),
            plan_count,
        })))
    }

    /// A block of at least `bytes`, which are not zero, for a buffer that `queue` makes after the steps that `hash` and
    /// `first_step` stand for. `allocate` gives a new block of a size. `None` if memory is short.
    ///
    /// A new block is exact, unless it replaces a smaller one of its class. So a buffer that grows a little on each run
    /// keeps its address, and others take no more memory than they would outside a batch.
    pub(crate) fn take(
        self: &Arc<Self>,
        queue: &Arc<Timeline<B>>,
        (hash, first_step): (u64, usize),
        bytes: usize,
        allocate: impl FnOnce(usize) -> Result<Option<Block<B>>>,
    ) -> Result<Option<(Block<B>, Home<B>)>> {
        let (size, mut state) = (size_class(bytes), self.0.lock());
        let key = mix(hash, state.made.len() as u64);
        let planned = state.sources.get(&key);
        let mut found = state.take(size, planned, queue);
        if found.as_ref().is_none_or(|idle| idle.block.bytes() < bytes) {
            state.next_serial += 1;
            let (serial, new_bytes) = found.as_ref().map_or((state.next_serial, bytes), |small| (small.serial, size));
            state.replaced_bytes += found.as_ref().map_or(0, |small| small.block.bytes());
            drop(state);
            found.into_iter().for_each(IdleBlock::release);
            let new = allocate(new_bytes)?.map(|block| IdleBlock { block, serial, last_use: None, used_at: 0 });
            state = self.0.lock();
            found = new.or_else(|| {
                let any = state.dropped.take(size, |_| true);
                state.take_dropped(any, queue)
            });
        }
        let Some(idle) = found else { return Ok(None) };
        if idle.block.bytes() < bytes {
            drop(state);
            idle.release();
            return Ok(None);
        }
        let (IdleBlock { block, serial, last_use, .. }, number) = (idle, state.first_number + state.made.len() as u64);
        state.made.push(Temporary { key, planned, address: block.address, bytes, size, first_step });
        Ok(Some((block, Home { temporaries: self.clone(), queue: queue.frontier.id, serial, number, last_use })))
    }

    /// Whether the stretch has dropped more than may be kept, and nothing has reused it. Only its end can free that.
    pub(crate) fn is_stretch_over_cap(&self) -> bool {
        let state = self.0.lock();
        state.dropped.bytes + state.replaced_bytes > state.most_idle_bytes.max(MANY_DROPPED.1)
    }

    /// Makes the stretch's blocks idle. It plans anew if its shape `has_changed`, or the last plan did not fit.
    pub(super) fn end_stretch(&self, stretch: &Stretch<B>, dependencies: &mut Dependencies, has_changed: bool) {
        let mut guard = self.0.lock();
        let state = &mut *guard;
        state.replaced_bytes = 0;
        if state.made.is_empty() {
            return;
        }
        let is_outliving = |temporary: &Temporary| temporary.planned == Some(Source::Outliving);
        let fits = state.made.iter().all(|temporary| temporary.planned.is_some())
            && state.drops.iter().all(|drop| !is_outliving(&state.made[drop.index as usize]))
            && state.made.iter().filter(|temporary| !is_outliving(temporary)).count() == state.drops.len();
        if has_changed || !fits {
            state.plan_count += 1;
            if state.plan_count.is_multiple_of(KEPT_PLANS.0) {
                state.sources.age();
            }
            let sources = plan(stretch, (&state.made, &state.drops), dependencies);
            state.made.iter().zip(sources).for_each(|(temporary, source)| state.sources.insert(temporary.key, source));
        }
        state.first_number += state.made.len() as u64;
        state.made.clear();
        state.drops.clear();
        let mut dropped = std::mem::take(&mut state.dropped);
        dropped.drain().for_each(|block| state.put_idle(block, false));
        state.dropped = dropped;
        let surplus = state.take_surplus();
        drop(guard);
        surplus.into_iter().for_each(IdleBlock::release);
    }

    pub(super) fn idle_bytes(&self) -> usize {
        let state = self.0.lock();
        state.idle_bytes + state.dropped.iter().map(|idle| idle.block.bytes()).sum::<usize>()
    }

    /// Frees the blocks that no buffer has, after the work that used them.
    pub(super) fn release(&self) {
        let mut state = self.0.lock();
        let mut blocks: Vec<_> = state.dropped.drain().collect();
        blocks.extend(std::mem::take(&mut state.idle).into_values());
        state.idle_bytes = 0;
        drop(state);
        blocks.into_iter().for_each(IdleBlock::release);
    }

    /// No batch will come any more, so no block is kept from now on.
    pub(super) fn close(&self) {
        let mut state = self.0.lock();
        (state.most_idle_bytes, state.first_number) = (0, u64::MAX);
        drop(state);
        self.release();
    }
}

impl<B: Backend> Home<B> {
    /// Takes back the block of a dropped buffer, whose work at `running` may not have finished.
    ///
    /// It refuses if that is another queue's, which the stream does not follow.
    pub(crate) fn take_back(self, block: Block<B>, running: &[QueuePosition<B>]) -> Option<Block<B>> {
        let is_own = |position: &QueuePosition<B>| position.queue.frontier.id == self.queue;
        if !running.iter().all(is_own) || !block.can_be_freed_on_a_queue() || block.bytes() == 0 {
            return Some(block);
        }
        let (size, last_use) = (block.bytes(), running.first().cloned().or(self.last_use));
        let block = IdleBlock { block, serial: self.serial, last_use, used_at: self.number };
        let mut state = self.temporaries.0.lock();
        if let Some(index) = self.number.checked_sub(state.first_number) {
            let point = DropPoint { index: index as u32, made: state.made.len() as u32 };
            state.drops.push(point);
            state.dropped.push(point.index, size_class(size), block);
        } else if state.idle_bytes + size <= state.most_idle_bytes && state.idle.len() < MOST_IDLE_BLOCKS {
            state.put_idle(block, true);
        } else {
            drop(state);
            block.release();
        }
        None
    }
}
