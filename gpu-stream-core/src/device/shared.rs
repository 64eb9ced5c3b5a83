//! What a device's handles, queues and buffers share, and its teardown.

use std::{
    sync::{Arc, OnceLock, Weak, atomic::AtomicUsize},
    time::{Duration, Instant},
};

use super::{DeviceOptions, Gate, gate::RawGate};
use crate::{
    Backend, Error, EventKind, Place, Reactor, Result, Waits,
    backend::Attempt,
    completion::Hub,
    event_cache::{CachedEvent, EventCache},
    kernel::Module,
    memory::{Block, Heap},
    queue::{Channel, LegacyOrder, Live},
    sync::{self, Mutex},
    timeline::Registry,
    trace::Tracer,
    user_code::{Awaited, UserCode},
};

/// How long an allocation that failed waits for the work of dropped buffers to free any memory.
const RECLAIM_PATIENCE: Duration = Duration::from_secs(1);

pub(crate) struct Shared<B: Backend> {
    pub(crate) backend: Arc<B>,
    pub(crate) waits: Waits,
    pub(crate) heap: Arc<Heap<B>>,
    pub(crate) events: Arc<EventCache<B::Event>>,
    pub(crate) timelines: Arc<Registry<B>>,
    pub(crate) reactor: Reactor,
    pub(crate) legacy: Mutex<LegacyOrder>,
    pub(crate) default_queue: Mutex<Weak<Live<B>>>,
    /// Once it has had a queue, a synchronize of the device covers the default stream.
    pub(crate) default_stream: OnceLock<B::Stream>,
    /// Streams that may have work which no timeline knows of.
    pub(crate) exposed: Mutex<Vec<Weak<Channel<B>>>>,
    /// Unloading blocks, so kernels stay until `trim` or teardown.
    pub(crate) modules: Mutex<Vec<Arc<Module<B>>>>,
    pub(crate) tracer: Option<Tracer<B>>,
    pub(crate) held_events: AtomicUsize,
}

impl<B: Backend> Shared<B> {
    pub(super) fn new(backend: B, options: DeviceOptions) -> Arc<Self> {
        let backend = Arc::new(backend);
        Arc::new(Self {
            waits: options.waits,
            heap: Heap::new(backend.clone()),
            events: EventCache::new(),
            timelines: Registry::new(),
            reactor: Reactor::of_device(options.reactor, &backend),
            legacy: Mutex::default(),
            default_queue: Mutex::default(),
            default_stream: OnceLock::new(),
            exposed: Mutex::default(),
            modules: Mutex::default(),
            tracer: (options.trace > 0).then(|| Tracer::new(options.trace)),
            held_events: AtomicUsize::new(0),
            backend,
        })
    }

    pub(crate) fn hub(&self) -> &Arc<Hub> {
        self.reactor.hub()
    }

    #[inline]
    pub(crate) fn owns(&self, owner: &Self, what: &'static str) -> Result<()> {
        if std::ptr::eq(self, owner) { Ok(()) } else { Err(Error::WrongDevice { what }) }
    }

    pub(crate) fn cached_event(&self) -> Result<CachedEvent<B::Event>> {
        self.events.take(|| self.backend.event(EventKind::Plain))
    }

    pub(crate) fn gate(&self) -> Result<Gate<B>> {
        Ok(Gate(Arc::new(RawGate { raw: self.backend.gate()?, backend: self.backend.clone() })))
    }

    /// It may hold an earlier buffer's contents.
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
                // It waits for the device, which may be waiting for this thread.
                if UserCode::permit("freeing pinned memory", Awaited::Device).is_ok() {
                    self.heap.free_cached_pinned();
                }
            }
            self.heap.new_pinned_block(bytes, attempt)
        })
    }

    /// Out of memory: reclaims, retries, and only then fails.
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
            let is_hopeless = bytes > self.backend.info().memory.max(1 << 40);
            if is_hopeless || (attempt == Attempt::Retry && !self.wait_for_freed(place)) {
                return Err(error);
            }
            self.timelines.sweep_all();
            attempt = Attempt::Retry;
        }
    }

    /// Says whether memory of dropped buffers came free, which is not for long worth waiting for: its work may be at a gate.
    fn wait_for_freed(&self, place: Place) -> bool {
        let before = self.heap.in_use(place);
        let is_freed = || self.heap.in_use(place) < before;
        let deadline = Instant::now() + RECLAIM_PATIENCE;
        let waited = self.hub().block_until("waiting for memory", Awaited::Device, Some(deadline), || {
            self.timelines.sweep_all();
            Ok(is_freed() || !self.timelines.keeps_memory())
        });
        waited.is_ok() && is_freed()
    }
}

/// Every queue is gone by now, but their work may not be. It then gets a thread that waits for it.
impl<B: Backend> Drop for Shared<B> {
    fn drop(&mut self) {
        self.timelines.sweep_all();
        if self.timelines.len() == 0 {
            return;
        }
        let modules = std::mem::take(&mut *self.modules.lock());
        // If there is no thread, or the work never ends, this must leak rather than drop.
        let in_use = std::mem::ManuallyDrop::new((self.timelines.clone(), modules, self.heap.clone()));
        let hub = self.hub().clone();
        let janitor = move || {
            let ended = hub.block("dropping the device", Awaited::Device, || {
                in_use.0.sweep_all();
                Ok(in_use.0.len() == 0)
            });
            match ended {
                Ok(()) => drop(std::mem::ManuallyDrop::into_inner(in_use)),
                Err(error) => tracing::warn!(%error, "a dropped device's work never ends, so its memory is leaked"),
            }
        };
        if let Err(error) = sync::spawn("gpu-stream-drop", janitor) {
            tracing::warn!(%error, "no thread can wait for a dropped device's work, so its memory is leaked");
        }
    }
}
