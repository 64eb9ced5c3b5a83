//! The entry point: a device, and what it makes.

mod counters;
mod gate;
mod options;

use std::{
    fmt,
    panic::Location,
    sync::{Arc, atomic::Ordering},
};

use bytemuck::Pod;
pub use counters::Counters;
pub use gate::Gate;
pub use options::DeviceOptions;

use super::{Kernel, KernelDef, Pinned, Queue, QueueEvent, Recorder, Signature};
use crate::{
    backend::{Backend, DeviceInfo},
    base::{Access, Awaited, Error, Place, Result, StreamKind, StreamOptions, UserCode},
    engine::{Allocation, BatchOptions, Caps, DeviceCore, GateCore, QueueCore, RecorderCore, Trace, layout_of},
    order::Waits,
    sync::{FixedPool, Reactor},
    traits::{EventKind, Stream},
};

/// One GPU, or one emulated device. Clones are the same device, and so is what its queues and buffers keep.
///
/// Dropping it does not wait for its work. When the last of it is gone, its pinned memory and kernels go
/// back to the driver, which on CUDA waits for all other work on that GPU.
///
/// ```
/// # use gpu_stream::{cpu::Cpu, prelude::*};
/// let device = Device::new(Cpu::open(0)?, Waits::Strict);
/// let ones = device.queue("copy")?.upload(&[1_u8; 64])?;
/// device.synchronize()?;
/// assert_eq!(device.queue("other")?.download(&ones)?.synchronize()?, [1; 64]);
/// # gpu_stream::Result::<()>::Ok(())
/// ```
pub struct Device<B: Backend>(pub(crate) Arc<DeviceCore<B>>);

impl<B: Backend> Device<B> {
    /// Opens the device with this ordinal, with the default options.
    pub fn open(ordinal: usize) -> Result<Self> {
        Ok(Self::new(B::open(ordinal)?, DeviceOptions::default()))
    }

    /// A device on a backend that is open already, as in `Device::new(B::open(0)?, Waits::Strict)`.
    pub fn new(backend: B, options: impl Into<DeviceOptions>) -> Self {
        let DeviceOptions {
            waits,
            reactor,
            trace,
            dropped_bytes,
            pinned_cache_bytes,
            spare_events,
            staging_threads,
            batch_graphs,
            batch_bytes,
            check_foreign_keys,
        } = options.into();
        let batches =
            BatchOptions { graphs: batch_graphs, bytes: batch_bytes, checks_foreign_keys: check_foreign_keys };
        let caps = Caps { dropped_bytes, pinned_cache_bytes, spare_events, staging_threads, batches };
        Self(DeviceCore::new(backend, waits, reactor, trace, caps))
    }

    /// The device's name, ordinal, memory, priorities, compute capability and size.
    pub fn info(&self) -> &DeviceInfo {
        self.0.backend.info()
    }

    /// The bytes of device memory that new buffers could have now, those kept for reuse included. Others may take it first.
    pub fn free_memory(&self) -> Result<usize> {
        self.0.reactor_core().process.check()?;
        let Counters { device_bytes, device_bytes_cached, batch_bytes_cached, .. } = self.counters();
        Ok(match self.0.backend.free_memory()? {
            Some(free) => free + device_bytes_cached + batch_bytes_cached,
            None => self.info().memory.saturating_sub(device_bytes),
        })
    }

    /// What happens here to a conflicting access that nothing orders.
    pub fn waits(&self) -> Waits {
        self.0.waits
    }

    /// The backend, for raw streams and for what only it offers.
    pub fn backend(&self) -> &B {
        &self.0.backend
    }

    /// What drives this device's callbacks and tokens.
    pub fn reactor(&self) -> &Reactor {
        &self.0.reactor
    }

    /// A new queue, from a name or from [`StreamOptions`].
    pub fn queue(&self, options: impl Into<StreamOptions>) -> Result<Queue<B>> {
        let options = options.into();
        if options.kind == StreamKind::LegacyDefault {
            return self.default_queue_with(&options);
        }
        Ok(Queue::new(QueueCore::open(&self.0, self.0.new_stream(&options)?, options)))
    }

    /// The queue on the legacy default stream. Its work follows earlier work on all blocking queues, and the reverse.
    pub fn default_queue(&self) -> Result<Queue<B>> {
        self.0.default_queue().map(Queue::new)
    }

    fn default_queue_with(&self, options: &StreamOptions) -> Result<Queue<B>> {
        match options.copy_budget {
            Some(_) => Err(Error::BadOptions { reason: "the default queue is shared, so it can have no copy budget" }),
            None => self.default_queue(),
        }
    }

    /// A queue on a stream that exists already. Kind and priority are the stream's own.
    ///
    /// # Safety
    /// - `stream` is of this device.
    /// - Its [`kind`](Stream::kind) is true, and [`Backend::check_not_capturing`] tells when it is being captured.
    pub unsafe fn queue_on(&self, stream: B::Stream, options: impl Into<StreamOptions>) -> Result<Queue<B>> {
        if stream.kind() == StreamKind::LegacyDefault {
            return self.default_queue_with(&options.into());
        }
        let core = QueueCore::open(&self.0, stream, options.into());
        core.expose();
        Ok(Queue::new(core))
    }

    /// A new event for this device's queues.
    pub fn event(&self, kind: EventKind) -> Result<QueueEvent<B>> {
        QueueEvent::new(&self.0, kind)
    }

    /// A new gate, shut.
    pub fn gate(&self) -> Result<Gate<B>> {
        GateCore::new(&self.0).map(Gate)
    }

    /// `len` zeros in pinned memory, ready for the host and for every queue.
    #[track_caller]
    pub fn pinned<T: Pod>(&self, len: usize) -> Result<Pinned<B, T>> {
        let layout = layout_of::<T>(len)?;
        let bytes = layout.0.size * len;
        let block = self.0.pinned_block(bytes)?;
        let access = block.host_access(0, bytes, Access::Write)?;
        // SAFETY: the block is pinned, at least this large, and nobody else's.
        unsafe { access.address.as_ptr::<u8>().write_bytes(0, bytes) };
        Ok(Pinned::whole(Allocation::new(&self.0, block, layout, Location::caller())))
    }

    /// Loads a kernel. On CUDA this waits for all work on the GPU, so load kernels before work begins.
    ///
    /// Live kernels with equal [`GpuCode`](crate::GpuCode) share one module: it is compiled once, and they have its
    /// globals in common. A signature that the GPU body does not have is [`Error::BadKernel`].
    pub fn load<S: Signature>(&self, definition: &KernelDef<S>) -> Result<Kernel<B, S>> {
        UserCode::permit("loading a kernel", Awaited::Device)?;
        Kernel::load(&self.0, definition)
    }

    /// Starts to record a [`Graph`](crate::Graph).
    pub fn record_graph(&self) -> Recorder<B> {
        Recorder(RecorderCore::new(&self.0))
    }

    /// A pool of `count` new queues, named after `options` with a number.
    pub fn queue_pool(&self, count: usize, options: impl Into<StreamOptions>) -> Result<FixedPool<Queue<B>>> {
        let options = options.into();
        if options.kind == StreamKind::LegacyDefault {
            return Err(Error::BadOptions { reason: "the default queue is shared, so it cannot be leased" });
        }
        let numbered = |index| StreamOptions { name: format!("{} {index}", options.name), ..options.clone() };
        let queues: Result<Vec<_>> = (0..count).map(|index| self.queue(numbered(index))).collect();
        Ok(FixedPool::of_streams(queues?, self.reactor()))
    }

    /// A pool of `count` new events.
    pub fn event_pool(&self, count: usize, kind: EventKind) -> Result<FixedPool<QueueEvent<B>>> {
        let events: Result<Vec<_>> = (0..count).map(|_| self.event(kind)).collect();
        Ok(FixedPool::new(events?, self.reactor()))
    }

    /// A pool of `count` pinned buffers of `len` elements. A lease sees what the one before it left there.
    #[track_caller]
    pub fn pinned_pool<T: Pod>(&self, count: usize, len: usize) -> Result<FixedPool<Pinned<B, T>>> {
        let mut buffers = Vec::new();
        for _ in 0..count {
            buffers.push(self.pinned(len)?);
        }
        Ok(FixedPool::new(buffers, self.reactor()))
    }

    /// Blocks until all that was submitted so far to this device's queues, dropped ones too, has finished.
    pub fn synchronize(&self) -> Result<()> {
        self.0.synchronize()
    }

    /// Synchronizes the device, then gives cached memory, batches' graphs, spare events and dropped kernels back to the
    /// driver, and ends its staging threads.
    pub fn trim(&self) -> Result<()> {
        self.0.trim()
    }

    /// The counters now, after memory whose work has finished is released. Reading them orders nothing.
    pub fn counters(&self) -> Counters {
        let DeviceCore { timelines, heap, backend, batches, .. } = &*self.0;
        timelines.sweep_all();
        let (waits_added, waits_skipped) = timelines.waits();
        let allocated = heap.in_use(Place::Device);
        Counters {
            waits_added,
            waits_skipped,
            queues: timelines.len(),
            live_events: self.0.events.live(),
            spare_events: self.0.events.spare(),
            held_events: self.0.held_events.load(Ordering::Relaxed),
            held_leases: self.0.reactor_core().leases.load(Ordering::Relaxed),
            device_bytes: self.0.device_bytes(),
            device_bytes_cached: backend.reserved().map_or(0, |reserved| reserved.saturating_sub(allocated)),
            device_bytes_dropped: heap.dropped(Place::Device),
            pinned_bytes_dropped: heap.dropped(Place::Pinned),
            pinned_bytes: heap.in_use(Place::Pinned),
            pinned_bytes_cached: heap.cached_pinned(),
            borrowed_bytes: heap.loans.bytes(),
            staging_threads: self.0.staging_threads.count(),
            batch_hits: batches.counts.hits.load(Ordering::Relaxed),
            batch_misses: batches.counts.misses.load(Ordering::Relaxed),
            batch_rebuilds: batches.counts.rebuilds.load(Ordering::Relaxed),
            batch_patches: batches.counts.patches.load(Ordering::Relaxed),
            batch_graphs: batches.graph_count(),
            batch_bytes_cached: batches.idle_bytes(),
            foreign_captures: batches.counts.captures.load(Ordering::Relaxed),
        }
    }

    /// Blocks until the traced operations have finished, and takes them. It orders nothing.
    ///
    /// The trace is empty unless [`DeviceOptions::trace`] turned tracing on.
    pub fn take_trace(&self) -> Result<Trace> {
        self.0.batches.submit("taking the trace", |_| self.0.tracer.is_some())?;
        let empty = Trace::new(self.info().to_string());
        self.0.tracer.as_ref().map_or(Ok(empty.clone()), |tracer| tracer.take(empty, self.0.reactor_core()))
    }
}

impl<B: Backend> Clone for Device<B> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<B: Backend> fmt::Debug for Device<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Device").field("info", self.info()).field("waits", &self.waits()).finish_non_exhaustive()
    }
}
