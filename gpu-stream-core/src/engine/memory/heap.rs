//! Blocks of memory: where they come from, and where they go.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
};

use crate::{
    backend::{Address, Attempt, Backend, Region},
    base::{Access, Error, Place, Result, locks::Mutex},
};

const SMALLEST_PINNED: usize = 4096;

/// One device's memory. The backend pools device memory; pinned memory is cached here, as freeing it blocks.
pub(crate) struct Heap<B: Backend> {
    pub(crate) backend: Arc<B>,
    /// Spare pinned blocks, by size.
    cache: Mutex<BTreeMap<usize, Vec<Address>>>,
    device_bytes: AtomicUsize,
    pinned_bytes: AtomicUsize,
}

impl<B: Backend> Heap<B> {
    pub(crate) fn new(backend: Arc<B>) -> Arc<Self> {
        Arc::new(Self {
            backend,
            cache: Mutex::default(),
            device_bytes: AtomicUsize::new(0),
            pinned_bytes: AtomicUsize::new(0),
        })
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
        Ok(self.adopt(Place::Device, address, bytes))
    }

    /// It may hold an earlier buffer's contents.
    pub(crate) fn cached_pinned_block(self: &Arc<Self>, bytes: usize) -> Option<Block<B>> {
        let size = Self::pinned_size(bytes);
        let address = if size == 0 { Address::EMPTY } else { self.cache.lock().get_mut(&size)?.pop()? };
        Some(self.adopt(Place::Pinned, address, size))
    }

    pub(crate) fn new_pinned_block(self: &Arc<Self>, bytes: usize, attempt: Attempt) -> Result<Block<B>> {
        let size = Self::pinned_size(bytes);
        match self.backend.alloc_pinned(size, attempt) {
            Ok(address) => Ok(self.adopt(Place::Pinned, address, size)),
            Err(Error::OutOfMemory { place, .. }) => Err(Error::OutOfMemory { place, bytes }),
            Err(error) => Err(error),
        }
    }

    /// Takes charge of memory that the backend can free.
    pub(crate) fn adopt(self: &Arc<Self>, place: Place, address: Address, bytes: usize) -> Block<B> {
        self.count(place).fetch_add(bytes, Ordering::Relaxed);
        Block { heap: self.clone(), place, address, bytes, crosses_devices: AtomicBool::new(false) }
    }

    fn count(&self, place: Place) -> &AtomicUsize {
        match place {
            Place::Device => &self.device_bytes,
            Place::Pinned => &self.pinned_bytes,
        }
    }

    pub(crate) fn in_use(&self, place: Place) -> usize {
        self.count(place).load(Ordering::Relaxed)
    }

    pub(crate) fn cached_pinned(&self) -> usize {
        self.cache.lock().iter().map(|(size, blocks)| size * blocks.len()).sum()
    }

    /// It may block until the device is idle.
    pub(crate) fn free_cached_pinned(&self) {
        let cache = std::mem::take(&mut *self.cache.lock());
        for (size, blocks) in cache {
            // SAFETY: a block enters the cache, with its size, only when every access to it has finished.
            blocks.into_iter().for_each(|address| unsafe { self.backend.free_pinned(address, size) });
        }
    }
}

impl<B: Backend> Drop for Heap<B> {
    fn drop(&mut self) {
        self.free_cached_pinned();
    }
}

/// Owned memory. Whoever gives it to the device must keep it until that work has finished.
pub(crate) struct Block<B: Backend> {
    heap: Arc<Heap<B>>,
    pub(crate) place: Place,
    pub(crate) address: Address,
    bytes: usize,
    crosses_devices: AtomicBool,
}

impl<B: Backend> Block<B> {
    pub(crate) fn region(&self, offset: usize) -> Region<'_, B> {
        Region { owner: &self.heap.backend, place: self.place, address: self.address.offset(offset) }
    }

    pub(crate) fn host_access(&self, offset: usize, bytes: usize, access: Access) -> Result<HostAccess<B>> {
        let address = self.address.offset(offset);
        if bytes > 0 {
            self.heap.backend.begin_host_access(address, bytes, access)?;
        }
        Ok(HostAccess { backend: self.heap.backend.clone(), address, bytes, access })
    }

    /// Notes that a queue of another device uses it.
    pub(crate) fn note_other_device(&self) {
        self.crosses_devices.store(true, Ordering::Relaxed);
    }

    pub(crate) fn crosses_devices(&self) -> bool {
        self.crosses_devices.load(Ordering::Relaxed)
    }

    pub(crate) fn can_be_freed_on_a_queue(&self) -> bool {
        self.place == Place::Device && !self.crosses_devices()
    }

    /// Frees the memory in `stream`'s order, and leaves an empty block.
    ///
    /// # Safety
    /// - It is device memory of `stream`'s device, and `stream` follows every access to it.
    pub(crate) unsafe fn free_on(&mut self, stream: &B::Stream) {
        let bytes = self.disown();
        if bytes > 0 {
            // SAFETY: the block owned this allocation, and the caller vouches for the order.
            unsafe { self.heap.backend.free(Some(stream), self.address, bytes) };
        }
    }

    /// Stops owning the memory, and gives its size.
    pub(crate) fn disown(&mut self) -> usize {
        self.heap.count(self.place).fetch_sub(self.bytes, Ordering::Relaxed);
        std::mem::take(&mut self.bytes)
    }
}

impl<B: Backend> Drop for Block<B> {
    fn drop(&mut self) {
        match (self.place, self.disown()) {
            (_, 0) => {}
            // SAFETY: the block owned this allocation, and its owner kept it until all work on it had finished.
            (Place::Device, bytes) => unsafe { self.heap.backend.free(None, self.address, bytes) },
            (Place::Pinned, bytes) => self.heap.cache.lock().entry(bytes).or_default().push(self.address),
        }
    }
}

/// Tells the backend, for as long as it lives, that the host touches a pinned range.
pub(crate) struct HostAccess<B: Backend> {
    backend: Arc<B>,
    pub(crate) address: Address,
    bytes: usize,
    access: Access,
}

impl<B: Backend> Drop for HostAccess<B> {
    fn drop(&mut self) {
        if self.bytes > 0 {
            self.backend.end_host_access(self.address, self.bytes, self.access);
        }
    }
}
