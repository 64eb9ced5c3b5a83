//! One piece of memory, and where it goes.

use std::sync::{
    Arc, Mutex, PoisonError,
    atomic::{AtomicBool, Ordering},
};

use super::{Heap, Loan};
use crate::{
    backend::{Address, Backend, Region},
    base::{Access, Place, Result},
};

/// A share of a heap's count of dropped memory. Its drop takes the share out.
pub(crate) struct DroppedBytes<B: Backend> {
    heap: Arc<Heap<B>>,
    place: Place,
    bytes: usize,
}

impl<B: Backend> DroppedBytes<B> {
    /// Takes up to `bytes` out of the count, and gives how many that were.
    pub(crate) fn reduce(&mut self, bytes: usize) -> usize {
        let bytes = bytes.min(self.bytes);
        self.bytes -= bytes;
        self.heap.usage(self.place).dropped.fetch_sub(bytes, Ordering::Relaxed);
        bytes
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.bytes == 0
    }
}

impl<B: Backend> Drop for DroppedBytes<B> {
    fn drop(&mut self) {
        // At least one, so that an allocation which waits for a release tries again.
        let bytes = self.reduce(usize::MAX).max(1);
        self.heap.usage(self.place).released.fetch_add(bytes, Ordering::Relaxed);
    }
}

/// Memory, owned or on loan. Whoever gives it to the device must keep it until that work has finished.
pub(crate) struct Block<B: Backend> {
    heap: Arc<Heap<B>>,
    pub(crate) place: Place,
    pub(crate) address: Address,
    /// Where kernels find it. It can differ from `address` only for registered host memory.
    pub(crate) device_address: Address,
    /// The bytes that it owns, which are none on a loan.
    bytes: usize,
    /// The mutex is never locked. It lets threads share an owner that is only `Send`.
    loan: Option<Box<Mutex<Loan>>>,
    crosses_devices: AtomicBool,
    /// Work may still use it, so it is neither freed nor reused.
    is_lost: AtomicBool,
    /// Set once its buffer is gone.
    dropped: Option<DroppedBytes<B>>,
}

impl<B: Backend> Block<B> {
    /// Takes charge of memory that the backend can free.
    pub(crate) fn adopt(heap: &Arc<Heap<B>>, place: Place, address: Address, bytes: usize) -> Self {
        heap.usage(place).in_use.fetch_add(bytes, Ordering::Relaxed);
        Self {
            heap: heap.clone(),
            place,
            address,
            device_address: address,
            bytes,
            loan: None,
            crosses_devices: false.into(),
            is_lost: false.into(),
            dropped: None,
        }
    }

    /// Memory that `loan` keeps valid, with its address for copies and that for kernels.
    pub(crate) fn on_loan(
        heap: &Arc<Heap<B>>,
        place: Place,
        [address, device_address]: [Address; 2],
        loan: Loan,
    ) -> Self {
        heap.loans.begin(&loan);
        let mut block = Self::adopt(heap, place, address, 0);
        (block.device_address, block.loan) = (device_address, Some(Box::new(Mutex::new(loan))));
        block
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn is_on_loan(&self) -> bool {
        self.loan.is_some()
    }

    /// Counts it as memory that nobody wants, and that only waits for work.
    pub(crate) fn count_as_dropped(&mut self) {
        self.heap.usage(self.place).dropped.fetch_add(self.bytes, Ordering::Relaxed);
        self.dropped = Some(DroppedBytes { heap: self.heap.clone(), place: self.place, bytes: self.bytes });
    }

    /// Undoes [`count_as_dropped`](Self::count_as_dropped).
    pub(crate) fn count_as_wanted(&mut self) {
        self.dropped = None;
    }

    /// Its device has faulted. That is the end of the block, but maybe not of the work on it.
    pub(crate) fn note_fault(&self) {
        self.is_lost.fetch_or(!self.heap.backend.fault_stops_work(), Ordering::Relaxed);
    }

    /// Keeps the memory valid for good, and its device with it. The drop then only takes it off the counters.
    pub(crate) fn leak(&self) {
        self.is_lost.store(true, Ordering::Relaxed);
        std::mem::forget(self.heap.clone());
    }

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
        self.place == Place::Device && !self.crosses_devices() && !self.is_on_loan()
    }

    /// Frees the memory in `stream`'s order, and leaves an empty block. It counts as dropped while the result lives.
    ///
    /// # Safety
    /// - It is device memory of `stream`'s device, and `stream` follows every access to it.
    pub(crate) unsafe fn free_on(&mut self, stream: &B::Stream) -> Option<DroppedBytes<B>> {
        let bytes = self.disown();
        if bytes > 0 {
            // SAFETY: the block owned this allocation, and the caller vouches for the order.
            unsafe { self.heap.backend.free(Some(stream), self.address, bytes) };
        }
        self.dropped.take()
    }

    /// Stops owning the memory, and gives its size.
    pub(crate) fn disown(&mut self) -> usize {
        self.heap.usage(self.place).in_use.fetch_sub(self.bytes, Ordering::Relaxed);
        std::mem::take(&mut self.bytes)
    }
}

impl<B: Backend> Drop for Block<B> {
    fn drop(&mut self) {
        match self.loan.take() {
            Some(loan) if *self.is_lost.get_mut() => std::mem::forget(loan),
            Some(loan) => self.heap.loans.end(self.place, loan.into_inner().unwrap_or_else(PoisonError::into_inner)),
            None => {}
        }
        let size = self.disown();
        match (self.place, size) {
            (_, 0) => return,
            _ if *self.is_lost.get_mut() => return,
            // SAFETY: the block owned this allocation, and its owner kept it until all work on it had finished.
            (Place::Device, bytes) => unsafe { self.heap.backend.free(None, self.address, bytes) },
            (Place::Pinned, bytes) => self.heap.cache.lock().put(self.address, bytes),
        }
        if self.dropped.is_none() {
            self.heap.usage(self.place).released.fetch_add(size, Ordering::Relaxed);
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
