//! Where blocks of memory come from, and how much there is of each kind.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use super::{Block, loan::Loans, pinned_cache::PinnedCache};
use crate::{
    backend::{Address, Attempt, Backend},
    base::{Error, Place, Result, locks::Mutex},
};

const SMALLEST_PINNED: usize = 4096;
/// What the pinned cache may keep by default, beyond twice the peak in use.
const PINNED_CACHE_SLACK: usize = 256 << 20;

/// The byte counts of one kind of memory.
#[derive(Default)]
pub(super) struct Usage {
    /// In blocks that exist.
    pub(super) in_use: AtomicUsize,
    /// Of dropped buffers whose work has not been seen to finish.
    pub(super) dropped: AtomicUsize,
    /// How much of that was behind a gate or a host step, when an allocation last found it over the cap.
    stalled: AtomicUsize,
    /// All that has ever come free. It wraps.
    pub(super) released: AtomicUsize,
}

/// One device's memory. The backend pools device memory; pinned memory is cached here, as freeing it blocks.
pub(crate) struct Heap<B: Backend> {
    pub(crate) backend: Arc<B>,
    pub(super) cache: Mutex<PinnedCache>,
    pub(crate) loans: Loans,
    /// `None` for the default, which follows `peak_pinned`.
    cache_limit: Option<usize>,
    peak_pinned: AtomicUsize,
    pub(super) unpin_count: AtomicUsize,
    device: Usage,
    pinned: Usage,
}

impl<B: Backend> Heap<B> {
    pub(crate) fn new(backend: Arc<B>, cache_limit: Option<usize>) -> Arc<Self> {
        let (cache, loans, peak_pinned, unpin_count, device, pinned) = Default::default();
        Arc::new(Self { backend, cache, loans, cache_limit, peak_pinned, unpin_count, device, pinned })
    }

    /// The size of the pinned block that serves `bytes`: one of four sizes for each doubling.
    pub(crate) fn pinned_size(bytes: usize) -> usize {
        let step = SMALLEST_PINNED.max(1 << bytes.max(1).ilog2().saturating_sub(2));
        bytes.next_multiple_of(step)
    }

    pub(crate) fn device_block(
        self: &Arc<Self>,
        stream: &B::Stream,
        bytes: usize,
        attempt: Attempt,
    ) -> Result<Block<B>> {
        let address = if bytes == 0 { Address::EMPTY } else { self.backend.alloc(stream, bytes, attempt)? };
        Ok(Block::adopt(self, Place::Device, address, bytes))
    }

    /// It may hold an earlier buffer's contents.
    pub(crate) fn cached_pinned_block(self: &Arc<Self>, bytes: usize) -> Option<Block<B>> {
        let size = Self::pinned_size(bytes);
        let address = if size == 0 { Address::EMPTY } else { self.cache.lock().take(size)? };
        Some(self.adopt_pinned(address, size))
    }

    pub(crate) fn new_pinned_block(self: &Arc<Self>, bytes: usize, attempt: Attempt) -> Result<Block<B>> {
        let size = Self::pinned_size(bytes);
        match self.backend.alloc_pinned(size, attempt) {
            Ok(address) => Ok(self.adopt_pinned(address, size)),
            Err(Error::OutOfMemory { place, .. }) => Err(Error::OutOfMemory { place, bytes }),
            Err(error) => Err(error),
        }
    }

    fn adopt_pinned(self: &Arc<Self>, address: Address, size: usize) -> Block<B> {
        let block = Block::adopt(self, Place::Pinned, address, size);
        self.peak_pinned.fetch_max(self.in_use(Place::Pinned), Relaxed);
        block
    }

    pub(super) fn usage(&self, place: Place) -> &Usage {
        match place {
            Place::Device => &self.device,
            Place::Pinned => &self.pinned,
        }
    }

    pub(crate) fn in_use(&self, place: Place) -> usize {
        self.usage(place).in_use.load(Relaxed)
    }

    pub(crate) fn dropped(&self, place: Place) -> usize {
        self.usage(place).dropped.load(Relaxed)
    }

    pub(crate) fn stalled(&self, place: Place) -> &AtomicUsize {
        &self.usage(place).stalled
    }

    pub(crate) fn released(&self, place: Place) -> usize {
        self.usage(place).released.load(Relaxed)
    }

    /// How many pieces of pinned memory have been freed or unregistered.
    ///
    /// A graph's node is bound to the piece and not to its address, so it must be set again once this has changed.
    pub(crate) fn unpin_count(&self) -> usize {
        self.unpin_count.load(Relaxed)
    }

    pub(crate) fn cached_pinned(&self) -> usize {
        self.cache.lock().bytes()
    }

    /// How far the cache should shrink, if it is over its limit.
    pub(crate) fn cache_target(&self) -> Option<usize> {
        // What is in use will come to the cache, at a moment when nothing may be freed. So there must be room for it.
        let room =
            || (2 * self.peak_pinned.load(Relaxed) + PINNED_CACHE_SLACK).saturating_sub(self.in_use(Place::Pinned));
        // Each shrinking waits for the device, so the default frees enough to last a while.
        let (limit, target) = self.cache_limit.map_or_else(|| (room(), room() / 2), |limit| (limit, limit));
        (self.cached_pinned() > limit).then_some(target)
    }

    /// Frees cached blocks until at most `bytes` are left. It may block until the device is idle.
    pub(crate) fn shrink_cache(&self, bytes: usize) {
        let evicted = self.cache.lock().evict_down_to(bytes);
        self.unpin_count.fetch_add(evicted.len(), Relaxed);
        // SAFETY: a block enters the cache, with its size, only when every access to it has finished.
        evicted.into_iter().for_each(|(address, size)| unsafe { self.backend.free_pinned(address, size) });
    }

    /// Empties the cache, gives back what was lent, and forgets the peak.
    pub(crate) fn trim(&self) {
        self.shrink_cache(0);
        self.return_loans(Place::Device);
        self.return_loans(Place::Pinned);
        self.peak_pinned.store(self.in_use(Place::Pinned), Relaxed);
    }
}

impl<B: Backend> Drop for Heap<B> {
    fn drop(&mut self) {
        self.trim();
    }
}
