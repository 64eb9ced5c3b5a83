//! What a device's handles, queues and buffers share, and its teardown.

mod allocate;
mod audit;
mod borrow;
mod staging_threads;

use std::sync::{Arc, OnceLock, Weak, atomic::AtomicUsize};

use staging_threads::StagingThreads;
pub(crate) use staging_threads::{HostCopy, RunningCopy};

use super::{
    BatchOptions, FunctionCore, LoadedKernel,
    batch::DeviceBatches,
    memory::Heap,
    module::SharedModules,
    queue::{LegacyOrder, QueueCore, StreamCore, synchronize_raw},
    timeline::Registry,
    trace::Tracer,
};
use crate::{
    backend::{Backend, KernelCode},
    base::{
        Awaited, Error, Place, Result, StreamKind, StreamOptions, UserCode,
        locks::{self, Mutex},
    },
    order::Waits,
    sync::{CachedEvent, EventCache, MOST_SPARE_EVENTS, Reactor, ReactorCore, ReactorOptions},
    traits::EventKind,
};

/// One open device: its backend, memory, timelines and reactor. It is to a `Device` what a context is to CUDA.
///
/// Every queue, buffer and event keeps it alive. Work in flight does not: see its `Drop`.
pub(crate) struct DeviceCore<B: Backend> {
    pub(crate) backend: Arc<B>,
    pub(crate) waits: Waits,
    pub(crate) heap: Arc<Heap<B>>,
    pub(crate) events: Arc<EventCache<B::Event>>,
    pub(crate) timelines: Arc<Registry<B>>,
    pub(crate) reactor: Reactor,
    pub(super) legacy: LegacyOrder,
    pub(crate) batches: DeviceBatches<B>,
    default_queue: Mutex<Weak<QueueCore<B>>>,
    /// It outlives its queues, so that they share their callbacks, and a synchronize of the device covers it.
    default_stream: OnceLock<Arc<StreamCore<B>>>,
    /// Other streams that may have work which no timeline knows of.
    pub(super) exposed: Mutex<Vec<Weak<StreamCore<B>>>>,
    /// Functions and modules. Unloading blocks, so they stay until `trim` or teardown.
    kernels: Mutex<Vec<Arc<dyn Send + Sync>>>,
    pub(super) shared_modules: SharedModules<B>,
    pub(crate) staging_threads: StagingThreads,
    pub(crate) tracer: Option<Tracer<B>>,
    pub(crate) held_events: AtomicUsize,
    dropped_bytes_cap: Option<usize>,
    /// [`Backend::stream_depth`].
    pub(super) stream_depth: u64,
}

/// The caps that a device was given; `None` is the default.
#[derive(Clone, Copy)]
pub(crate) struct Caps {
    pub(crate) dropped_bytes: Option<usize>,
    pub(crate) pinned_cache_bytes: Option<usize>,
    pub(crate) spare_events: Option<usize>,
    pub(crate) staging_threads: Option<usize>,
    pub(crate) batches: BatchOptions,
}

impl<B: Backend> DeviceCore<B> {
    pub(crate) fn new(
        backend: B,
        waits: Waits,
        reactor: ReactorOptions,
        traced_operations: usize,
        caps: Caps,
    ) -> Arc<Self> {
        let backend = Arc::new(backend);
        let reactor = Reactor::of_device(reactor, &backend);
        let staging_threads = if reactor.core().allows_threads() { caps.staging_threads } else { Some(0) };
        let device = Arc::new(Self {
            waits,
            heap: Heap::new(backend.clone(), caps.pinned_cache_bytes),
            events: EventCache::new(caps.spare_events.unwrap_or(MOST_SPARE_EVENTS)),
            timelines: Registry::new(),
            reactor,
            legacy: LegacyOrder::new(),
            batches: DeviceBatches::new(caps.batches),
            default_queue: Mutex::default(),
            default_stream: OnceLock::new(),
            exposed: Mutex::default(),
            kernels: Mutex::default(),
            shared_modules: Mutex::default(),
            staging_threads: StagingThreads::new(staging_threads),
            tracer: (traced_operations > 0).then(|| Tracer::new(traced_operations)),
            held_events: AtomicUsize::new(0),
            dropped_bytes_cap: caps.dropped_bytes,
            stream_depth: backend.stream_depth().max(1) as u64,
            backend,
        });
        device.reactor_core().device_opened(|| Box::new(audit::Audit::of(&device)));
        device
    }

    pub(crate) fn reactor_core(&self) -> &Arc<ReactorCore> {
        self.reactor.core()
    }

    #[inline]
    pub(crate) fn owns(&self, owner: &Self, what: &'static str) -> Result<()> {
        if std::ptr::eq(self, owner) { Ok(()) } else { Err(Error::WrongDevice { what }) }
    }

    /// Otherwise they are spread over lanes. A trace needs that, to time each operation.
    #[inline]
    pub(crate) fn runs_batches_as_graphs(&self) -> bool {
        self.tracer.is_none() && self.backend.has_patchable_graphs()
    }

    /// The device memory of buffers, and of dropped ones whose work may still run.
    pub(crate) fn device_bytes(&self) -> usize {
        self.heap.in_use(Place::Device).saturating_sub(self.batches.idle_bytes())
    }

    pub(crate) fn cached_event(&self) -> Result<CachedEvent<B::Event>> {
        self.events.take(|| self.backend.event(EventKind::Plain))
    }

    /// A stream for a queue, or for a graph's private use.
    pub(crate) fn new_stream(&self, options: &StreamOptions) -> Result<B::Stream> {
        self.reactor_core().process.check()?;
        self.backend.stream(&options.throttled_by_core())
    }

    /// Loads a kernel whose GPU body, if it has one, the backend does not run.
    pub(crate) fn load(&self, code: &KernelCode) -> Result<FunctionCore<B>> {
        self.reactor_core().process.check()?;
        if code.gpu.is_some() {
            self.prepare_to_load()?;
        }
        let (function, limits) = self.backend.load(code)?;
        Ok(FunctionCore { loaded: self.keep_function(function), limits, parameter_sizes: None })
    }

    /// The driver may wait for all work when it loads code, or a part of it.
    pub(super) fn prepare_to_load(&self) -> Result<()> {
        const CALL: &str = "loading a kernel";
        self.reactor_core().process.check()?;
        UserCode::permit(CALL, Awaited::Device)?;
        self.batches.submit(CALL, |_| true)?;
        self.reactor_core()
            .emulate_driver_wait(|| self.timelines.newest_ops(|_| true).0.iter().try_for_each(|op| op.block(CALL)))
    }

    pub(super) fn keep_function(&self, function: B::Function) -> LoadedKernel<B> {
        let function = Arc::new(function);
        self.keep_loaded(function.clone());
        LoadedKernel(function)
    }

    pub(super) fn keep_loaded(&self, code: Arc<dyn Send + Sync>) {
        self.kernels.lock().push(code);
    }

    /// The queue on the legacy default stream. It is made anew if all its handles were dropped, on the same stream.
    pub(crate) fn default_queue(self: &Arc<Self>) -> Result<Arc<QueueCore<B>>> {
        let mut known = self.default_queue.lock();
        if let Some(queue) = known.upgrade() {
            return Ok(queue);
        }
        let options = StreamOptions::new("default").kind(StreamKind::LegacyDefault);
        // Also where there is one already, as this is what refuses after a fault.
        let raw = self.new_stream(&options)?;
        let queue = QueueCore::on(
            self,
            self.default_stream.get_or_init(|| StreamCore::new(&self.reactor, raw, options)).clone(),
        );
        *known = Arc::downgrade(&queue);
        Ok(queue)
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        self.reactor_core().process.check()?;
        self.batches.submit("a synchronize of the device", |_| true)?;
        let (last_ops, ended) = self.timelines.newest_ops(|_| true);
        last_ops.iter().try_for_each(|op| op.block("synchronizing the device"))?;
        let exposed: Vec<_> = self.exposed.lock().iter().filter_map(Weak::upgrade).collect();
        exposed.iter().chain(self.default_stream.get()).try_for_each(|stream| synchronize_raw(&stream.raw))?;
        self.backend.check()?;
        last_ops.into_iter().for_each(|op| op.clock.observe());
        ended.observe();
        self.timelines.sweep_all();
        self.limit_pinned_cache();
        self.heap.return_loans(Place::Device);
        self.return_pinned_loans();
        self.backend.after_synchronize()
    }

    pub(crate) fn trim(&self) -> Result<()> {
        self.reactor_core().process.check()?;
        self.batches.submit("a trim", |_| true)?;
        self.batches.forget_shapes();
        self.batches.release_memory();
        // Picked first: nobody can launch these any more, so the synchronize covers all their launches.
        let unused: Vec<_> = self.kernels.lock().extract_if(.., |kernel| Arc::get_mut(kernel).is_some()).collect();
        if let Err(error) = self.synchronize() {
            self.kernels.lock().extend(unused);
            return Err(error);
        }
        drop(unused);
        self.heap.trim();
        self.timelines.release_spare_ops();
        self.events.clear();
        drop(self.staging_threads.take());
        self.backend.trim()
    }
}

/// Every queue is gone by now, but their work may not be. It then gets a thread that waits for it.
impl<B: Backend> Drop for DeviceCore<B> {
    fn drop(&mut self) {
        if self.reactor_core().process.check().is_err() {
            // The work and the memory are the parent's.
            return std::mem::forget((
                self.timelines.clone(),
                std::mem::take(&mut *self.kernels.lock()),
                self.heap.clone(),
                self.staging_threads.take(),
            ));
        }
        let has_ended = || {
            self.timelines.sweep_all();
            self.timelines.len() == 0
        };
        self.reactor_core().before_helper_waits(has_ended);
        if has_ended() {
            return;
        }
        let kernels = std::mem::take(&mut *self.kernels.lock());
        // If there is no thread, or the work never ends, this must leak rather than drop.
        let in_use = std::mem::ManuallyDrop::new((self.timelines.clone(), kernels, self.heap.clone()));
        let reactor = self.reactor_core().clone();
        let release_when_idle = move || {
            reactor.wait_for_helpers_turn();
            let ended = reactor.block("dropping the device", Awaited::Device, || {
                in_use.0.sweep_all();
                Ok(in_use.0.len() == 0)
            });
            match ended {
                Ok(()) => drop(std::mem::ManuallyDrop::into_inner(in_use)),
                Err(error) => tracing::warn!(%error, "a dropped device's work never ends, so its memory is leaked"),
            }
        };
        if let Err(error) = locks::spawn("gpu-stream-drop", release_when_idle) {
            tracing::warn!(%error, "no thread can wait for a dropped device's work, so its memory is leaked");
        }
    }
}
