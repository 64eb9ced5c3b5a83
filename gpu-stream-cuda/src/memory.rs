//! Device memory from a private stream-ordered pool, and pinned memory.

use std::{
    collections::HashMap,
    ptr::null_mut,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
};

use cudarc::driver::sys::{self, CUmemPool_attribute, CUresult};
use gpu_stream_core::{
    Error, Event, EventKind, Place, Result, Stream, StreamId,
    backend::{Address, Attempt},
};

use crate::{
    CudaEvent, CudaStream,
    context::Context,
    driver::{call, warn_on_error},
};

/// A driver memory pool that only this device's buffers use.
pub(crate) struct MemoryPool {
    handle: sys::CUmemoryPool,
    /// Takes the frees of memory whose work has finished. Nothing else runs on it.
    housekeeping: CudaStream,
    /// There are frees that the driver has not been made to look at.
    has_new_frees: AtomicBool,
    /// For each stream with such frees, an event that follows the latest.
    after_frees: Mutex<HashMap<StreamId, CudaEvent>>,
}

// SAFETY: the driver's pool calls are thread-safe, and each makes the context current first.
unsafe impl Send for MemoryPool {}
// SAFETY: as for `Send`.
unsafe impl Sync for MemoryPool {}

impl MemoryPool {
    pub(crate) fn new(housekeeping: CudaStream) -> Result<Self> {
        let (context, mut handle) = (housekeeping.context().clone(), null_mut());
        let location = [sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as i32, context.cudarc.cu_device()];
        // SAFETY: all zeros are valid properties. A location is a type and an id in all bindings, though the
        // id's field has different names. The pointers are valid.
        unsafe {
            let mut properties: sys::CUmemPoolProps = std::mem::zeroed();
            properties.allocType = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
            properties.location = std::mem::transmute::<[i32; 2], sys::CUmemLocation>(location);
            call!(context.enter_relaxed(), cuMemPoolCreate(&mut handle, &properties))?;
        }
        let pool = Self { handle, housekeeping, has_new_frees: AtomicBool::new(false), after_frees: Mutex::default() };
        // SAFETY: each value has the type that the driver documents for its attribute.
        unsafe {
            // Otherwise each synchronize gives the memory back, and the next allocation costs thirty times as much.
            pool.set(CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, u64::MAX)?;
            // Otherwise the driver may stall one stream behind another to reuse memory.
            pool.set(CUmemPool_attribute::CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, 0_i32)?;
        }
        Ok(pool)
    }

    fn context(&self) -> &Context {
        self.housekeeping.context()
    }

    /// # Safety
    /// - `T` is the attribute's type.
    unsafe fn set<T>(&self, attribute: CUmemPool_attribute, mut value: T) -> Result<()> {
        // SAFETY: the pool is alive, and the caller vouches for the type.
        unsafe {
            call!(
                self.context().enter_relaxed(),
                cuMemPoolSetAttribute(self.handle, attribute, (&raw mut value).cast())
            )
        }
    }

    pub(crate) fn alloc(&self, stream: &CudaStream, bytes: usize, attempt: Attempt) -> Result<Address> {
        self.context().owns(stream.context(), "stream")?;
        if attempt == Attempt::Retry {
            self.trim()?;
        }
        let mut address = 0;
        // SAFETY: pool and stream are alive, and the pointer is valid.
        unsafe {
            call!(
                self.context().enter_relaxed(),
                cuMemAllocFromPoolAsync(&mut address, bytes, self.handle, stream.cu_stream())
            )
        }
        .map_err(|error| name_shortage(error, Place::Device, bytes))?;
        Ok(Address(address))
    }

    /// # Safety
    /// - As for [`Backend::free`](gpu_stream_core::Backend::free).
    pub(crate) unsafe fn free(&self, stream: Option<&CudaStream>, address: Address) {
        let handle = stream.unwrap_or(&self.housekeeping).cu_stream();
        // SAFETY: the caller's duty.
        warn_on_error(unsafe { call!(self.context().enter_relaxed(), cuMemFreeAsync(address.0, handle)) });
        warn_on_error(stream.map_or(Ok(()), |stream| self.record_after_free(stream)));
        self.has_new_frees.store(true, Ordering::Release);
    }

    fn record_after_free(&self, stream: &CudaStream) -> Result<()> {
        // Taken out, so that no lock is held across a record, which may block.
        let known = self.after_frees().remove(&stream.id());
        let event = known.map_or_else(|| stream.event(EventKind::Plain), Ok)?;
        stream.record(&event)?;
        let mut events = self.after_frees();
        if events.len() == events.capacity() {
            forget_finished(&mut events);
            // Room for as many again, so that this costs a constant for each stream.
            let len = events.len();
            events.reserve(len);
        }
        events.insert(stream.id(), event);
        Ok(())
    }

    fn after_frees(&self) -> MutexGuard<'_, HashMap<StreamId, CudaEvent>> {
        self.after_frees.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The pool gives up only memory that it has seen to be free. It sees a free only when the driver's own synchronize
    /// waits for it; a query is not enough.
    pub(crate) fn notice_frees(&self) -> Result<()> {
        if self.has_new_frees.swap(false, Ordering::AcqRel) { self.synchronize_in_driver() } else { Ok(()) }
    }

    fn synchronize_in_driver(&self) -> Result<()> {
        let mut events = self.after_frees();
        forget_finished(&mut events);
        self.has_new_frees.fetch_or(!events.is_empty(), Ordering::AcqRel);
        drop(events);
        // SAFETY: the stream is alive.
        unsafe { call!(self.context().enter_relaxed(), cuStreamSynchronize(self.housekeeping.cu_stream())) }
    }

    pub(crate) fn trim(&self) -> Result<()> {
        self.synchronize_in_driver()?;
        // SAFETY: the pool is alive.
        unsafe { call!(self.context().enter_relaxed(), cuMemPoolTrimTo(self.handle, 0)) }
    }

    pub(crate) fn reserved(&self) -> Result<usize> {
        let (attribute, mut bytes) = (CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, 0_u64);
        // SAFETY: the pool is alive, and this attribute is a `u64`.
        unsafe {
            call!(
                self.context().enter_relaxed(),
                cuMemPoolGetAttribute(self.handle, attribute, (&raw mut bytes).cast())
            )
        }?;
        Ok(bytes as usize)
    }
}

impl Drop for MemoryPool {
    fn drop(&mut self) {
        // SAFETY: the pool is ours. The driver keeps it until its last allocation is freed.
        warn_on_error(unsafe { call!(self.context().enter_relaxed(), cuMemPoolDestroy(self.handle)) });
    }
}

/// Shows the pool the frees that have happened, without blocking. After a fault it drops all events.
fn forget_finished(events: &mut HashMap<StreamId, CudaEvent>) {
    events.retain(|_, event| {
        let is_done = event.is_done();
        if matches!(is_done, Ok(true)) {
            warn_on_error(event.synchronize_in_driver());
        }
        matches!(is_done, Ok(false))
    });
}

/// Not write-combined, which is slow for the host to read.
pub(crate) fn alloc_pinned(context: &Context, bytes: usize) -> Result<Address> {
    let (mut pointer, flags) = (null_mut(), sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP);
    // SAFETY: the pointer is valid.
    unsafe { call!(context.enter_relaxed(), cuMemHostAlloc(&mut pointer, bytes, flags)) }
        .map_err(|error| name_shortage(error, Place::Pinned, bytes))?;
    Ok(Address::of(pointer))
}

/// It waits for all the context's work.
///
/// # Safety
/// - `address` is from [`alloc_pinned`], and the host does not use it again.
pub(crate) unsafe fn free_pinned(context: &Context, address: Address) {
    // SAFETY: the caller's duty.
    warn_on_error(unsafe { call!(context.enter_relaxed(), cuMemFreeHost(address.as_ptr())) });
}

/// The driver calls an absurd size an invalid value, and the size is the only value that a caller picks.
fn name_shortage(error: Error, place: Place, bytes: usize) -> Error {
    let shortages = [CUresult::CUDA_ERROR_OUT_OF_MEMORY as i32, CUresult::CUDA_ERROR_INVALID_VALUE as i32];
    match error {
        Error::Driver { code, .. } if shortages.contains(&code) => Error::OutOfMemory { place, bytes },
        error => error,
    }
}
