//! What a device's handles, queues and buffers share, and its teardown.

use std::{
    sync::{Arc, OnceLock, Weak, atomic::AtomicUsize},
    time::{Duration, Instant},
};

use super::{
    LoadedKernel,
    memory::{Block, Heap},
    queue::{LegacyOrder, QueueCore, StreamCore, synchronize_raw},
    timeline::Registry,
    trace::Tracer,
};
use crate::{
    backend::{Attempt, Backend, KernelCode, KernelLimits},
    base::{
        Awaited, Error, Place, Result, StreamKind, StreamOptions, UserCode,
        locks::{self, Mutex},
    },
    order::Waits,
    sync::{CachedEvent, EventCache, Reactor, ReactorCore, ReactorOptions},
    traits::EventKind,
};

/// How long an allocation that failed waits for the work of dropped buffers to free any memory.
const RECLAIM_TIMEOUT: Duration = Duration::from_secs(1);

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
    pub(super) legacy: Mutex<LegacyOrder>,
    default_queue: Mutex<Weak<QueueCore<B>>>,
    /// Once it has had a queue, a synchronize of the device covers the default stream.
    default_stream: OnceLock<B::Stream>,
    /// Other streams that may have work which no timeline knows of.
    pub(super) exposed: Mutex<Vec<Weak<StreamCore<B>>>>,
    /// Unloading blocks, so kernels stay until `trim` or teardown.
    kernels: Mutex<Vec<LoadedKernel<B>>>,
    pub(crate) tracer: Option<Tracer<B>>,
    pub(crate) held_events: AtomicUsize,
}

/// A backend's gate, with the backend that can open it.
pub(crate) struct GateCore<B: Backend> {
    pub(crate) raw: B::Gate,
    pub(crate) backend: Arc<B>,
}

impl<B: Backend> GateCore<B> {
    pub(crate) fn open(&self) {
        self.backend.open_gate(&self.raw);
    }
}

impl<B: Backend> DeviceCore<B> {
    pub(crate) fn new(backend: B, waits: Waits, reactor: ReactorOptions, traced_operations: usize) -> Arc<Self> {
        let backend = Arc::new(backend);
        Arc::new(Self {
            waits,
            heap: Heap::new(backend.clone()),
            events: EventCache::new(),
            timelines: Registry::new(),
            reactor: Reactor::of_device(reactor, &backend),
            legacy: Mutex::default(),
            default_queue: Mutex::default(),
            default_stream: OnceLock::new(),
            exposed: Mutex::default(),
            kernels: Mutex::default(),
            tracer: (traced_operations > 0).then(|| Tracer::new(traced_operations)),
            held_events: AtomicUsize::new(0),
            backend,
        })
    }

    pub(crate) fn reactor_core(&self) -> &Arc<ReactorCore> {
        self.reactor.core()
    }

    #[inline]
    pub(crate) fn owns(&self, owner: &Self, what: &'static str) -> Result<()> {
        if std::ptr::eq(self, owner) { Ok(()) } else { Err(Error::WrongDevice { what }) }
    }

    pub(crate) fn cached_event(&self) -> Result<CachedEvent<B::Event>> {
        self.events.take(|| self.backend.event(EventKind::Plain))
    }

    pub(crate) fn gate(&self) -> Result<GateCore<B>> {
        Ok(GateCore { raw: self.backend.gate()?, backend: self.backend.clone() })
    }

    pub(crate) fn load(&self, code: &KernelCode) -> Result<(LoadedKernel<B>, KernelLimits)> {
        let (function, limits) = self.backend.load(code)?;
        let kernel = LoadedKernel::new(function);
        self.kernels.lock().push(kernel.clone());
        Ok((kernel, limits))
    }

    /// The one queue on the legacy default stream, which is made anew if all its handles were dropped.
    pub(crate) fn default_queue(self: &Arc<Self>) -> Result<Arc<QueueCore<B>>> {
        let mut known = self.default_queue.lock();
        if let Some(queue) = known.upgrade() {
            return Ok(queue);
        }
        let options = StreamOptions::new("default").kind(StreamKind::LegacyDefault);
        if self.default_stream.get().is_none() {
            let stream = self.backend.stream(&options)?;
            self.default_stream.get_or_init(|| stream);
        }
        let queue = QueueCore::open(self, self.backend.stream(&options)?, options);
        *known = Arc::downgrade(&queue);
        Ok(queue)
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        let (last_ops, ended) = self.timelines.newest_ops(|_| true);
        last_ops.iter().try_for_each(|op| op.block("synchronizing the device"))?;
        let exposed: Vec<_> = self.exposed.lock().iter().filter_map(Weak::upgrade).collect();
        exposed.iter().map(|stream| &stream.raw).chain(self.default_stream.get()).try_for_each(synchronize_raw)?;
        self.backend.check()?;
        last_ops.into_iter().for_each(|op| op.clock.observe());
        ended.observe();
        self.timelines.sweep_all();
        Ok(())
    }

    pub(crate) fn trim(&self) -> Result<()> {
        // Picked first: nobody can launch these any more, so the synchronize covers all their launches.
        let unused: Vec<_> = self.kernels.lock().extract_if(.., LoadedKernel::is_last_handle).collect();
        if let Err(error) = self.synchronize() {
            self.kernels.lock().extend(unused);
            return Err(error);
        }
        drop(unused);
        self.heap.free_cached_pinned();
        self.events.clear();
        self.backend.trim()
    }

    /// At least `bytes` of pinned memory. It may hold an earlier buffer's contents.
    pub(crate) fn pinned_block(&self, bytes: usize) -> Result<Block<B>> {
        let swept = || {
            self.timelines.sweep_some();
            self.heap.cached_pinned_block(bytes)
        };
        if let Some(block) = self.heap.cached_pinned_block(bytes).or_else(swept) {
            return Ok(block);
        }
        self.allocate(Place::Pinned, bytes, |attempt| {
            if attempt == Attempt::Retry {
                if let Some(block) = self.heap.cached_pinned_block(bytes) {
                    return Ok(block);
                }
                // Freeing it waits for the device, which may be waiting for this thread.
                if UserCode::permit("freeing pinned memory", Awaited::Device).is_ok() {
                    self.heap.free_cached_pinned();
                }
            }
            self.heap.new_pinned_block(bytes, attempt)
        })
    }

    /// Calls `alloc`. If memory is short, it frees what it can and retries before it fails.
    pub(crate) fn allocate(
        &self,
        place: Place,
        bytes: usize,
        alloc: impl Fn(Attempt) -> Result<Block<B>>,
    ) -> Result<Block<B>> {
        let mut attempt = Attempt::First;
        loop {
            let error = match alloc(attempt) {
                Err(error @ Error::OutOfMemory { .. }) => error,
                outcome => return outcome,
            };
            // Freeing the pinned cache waits for the device, which is no use for a request that can never fit.
            let can_never_fit = bytes > self.backend.info().memory.max(1 << 40);
            if can_never_fit || (attempt == Attempt::Retry && !self.wait_for_freed(place)) {
                return Err(error);
            }
            self.timelines.sweep_all();
            attempt = Attempt::Retry;
        }
    }

    /// Waits for the memory of dropped buffers, and says whether any was freed. Their work may be at a gate, hence the timeout.
    fn wait_for_freed(&self, place: Place) -> bool {
        let before = self.heap.in_use(place);
        let is_freed = || self.heap.in_use(place) < before;
        let deadline = Instant::now() + RECLAIM_TIMEOUT;
        let waited = self.reactor_core().block_until("waiting for memory", Awaited::Device, Some(deadline), || {
            self.timelines.sweep_all();
            Ok(is_freed() || !self.timelines.keeps_memory())
        });
        waited.is_ok() && is_freed()
    }
}

/// Every queue is gone by now, but their work may not be. It then gets a thread that waits for it.
impl<B: Backend> Drop for DeviceCore<B> {
    fn drop(&mut self) {
        self.timelines.sweep_all();
        if self.timelines.len() == 0 {
            return;
        }
        let kernels = std::mem::take(&mut *self.kernels.lock());
        // If there is no thread, or the work never ends, this must leak rather than drop.
        let in_use = std::mem::ManuallyDrop::new((self.timelines.clone(), kernels, self.heap.clone()));
        let reactor = self.reactor_core().clone();
        let release_when_idle = move || {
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
