//! Memory that waits for operations of one timeline.

use std::{collections::VecDeque, sync::Arc};

use crate::{
    backend::Backend,
    base::Place,
    engine::memory::{Block, DroppedBytes},
};

/// An allocation looks for its size among this many dropped blocks.
const RECENT: usize = 16;

/// Memory whose buffer is gone, kept until an operation has finished.
pub(crate) enum DeferredFree<B: Backend> {
    /// This queue follows every access to it.
    OneQueue(Block<B>),
    /// Other queues keep it too, and the last to finish frees it.
    SeveralQueues(Arc<Block<B>>),
    /// It has been freed in this queue's order. Until the stream gets there, only this queue can reuse it.
    Freed(DroppedBytes<B>),
}

impl<B: Backend> DeferredFree<B> {
    pub(super) fn block(&self) -> Option<&Block<B>> {
        match self {
            Self::OneQueue(block) => Some(block),
            Self::SeveralQueues(block) => Some(block),
            Self::Freed(_) => None,
        }
    }
}

/// Sorted by the sequence number of the operation that each waits for; `reused` is nearly so.
type List<B> = VecDeque<(u64, DeferredFree<B>)>;

pub(super) struct DeferredFrees<B: Backend> {
    /// Device memory that can also be freed early, in this queue's order.
    stream_ordered: List<B>,
    /// What has been.
    freed: List<B>,
    /// What a later allocation has probably taken up. If it has not, the memory comes free only when these are due.
    reused: List<B>,
    other_device: List<B>,
    pinned: List<B>,
}

impl<B: Backend> Default for DeferredFrees<B> {
    fn default() -> Self {
        let [stream_ordered, freed, reused, other_device, pinned] = Default::default();
        Self { stream_ordered, freed, reused, other_device, pinned }
    }
}

impl<B: Backend> DeferredFrees<B> {
    pub(super) fn insert(&mut self, seq: u64, memory: DeferredFree<B>) {
        let list = match &memory {
            DeferredFree::Freed(_) => &mut self.freed,
            DeferredFree::OneQueue(block) if block.can_be_freed_on_a_queue() => &mut self.stream_ordered,
            _ if memory.block().is_some_and(|block| block.place == Place::Pinned) => &mut self.pinned,
            _ => &mut self.other_device,
        };
        list.insert(list.partition_point(|(other, _)| *other <= seq), (seq, memory));
    }

    /// The first operation that memory of this kind waits for.
    pub(super) fn first(&self, place: Place) -> Option<u64> {
        let lists = match place {
            Place::Device => &[&self.stream_ordered, &self.freed, &self.reused, &self.other_device][..],
            Place::Pinned => &[&self.pinned],
        };
        lists.iter().filter_map(|list| Some(list.front()?.0)).min()
    }

    pub(super) fn first_of_any(&self) -> Option<u64> {
        [Place::Device, Place::Pinned].into_iter().filter_map(|place| self.first(place)).min()
    }

    /// Takes out a piece that waits for an operation up to `seq`.
    #[inline]
    pub(super) fn pop_due(&mut self, seq: u64) -> Option<DeferredFree<B>> {
        let lists =
            [&mut self.stream_ordered, &mut self.freed, &mut self.reused, &mut self.other_device, &mut self.pinned];
        let due = lists.into_iter().find(|list| list.front().is_some_and(|(first, _)| *first <= seq))?;
        Some(due.pop_front()?.1)
    }

    /// Only the work up to `published` is on the stream. A batch may have deferred more.
    pub(super) fn pop_stream_ordered(&mut self, published: u64) -> Option<(u64, DeferredFree<B>)> {
        self.stream_ordered.front().filter(|(seq, _)| *seq <= published)?;
        self.stream_ordered.pop_front()
    }

    /// Takes out a block of exactly `bytes`, from among the last that this queue could free in its order.
    pub(super) fn take_recent(&mut self, bytes: usize, published: u64) -> Option<Block<B>> {
        let fits = |(seq, memory): &(u64, DeferredFree<B>)| {
            *seq <= published && memory.block().is_some_and(|block| block.bytes() == bytes)
        };
        let age = self.stream_ordered.iter().rev().take(RECENT).position(fits)?;
        match self.stream_ordered.remove(self.stream_ordered.len() - 1 - age)? {
            (_, DeferredFree::OneQueue(block)) => Some(block),
            _ => unreachable!("`insert` puts no other kind on that list"),
        }
    }

    /// An allocation of `bytes` on this queue takes up that much of what was freed on it.
    pub(super) fn note_reuse(&mut self, mut bytes: usize) {
        while let Some((_, DeferredFree::Freed(freed))) = self.freed.front_mut() {
            bytes -= freed.reduce(bytes);
            if !freed.is_empty() {
                return;
            }
            self.reused.extend(self.freed.pop_front());
        }
    }
}
