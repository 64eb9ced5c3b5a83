//! What batches keep between runs: graphs by shape, captures of foreign work, and the memory of temporaries.
//!
//! `queue/defer.rs` decides when a stretch begins and ends. Nothing here orders one queue after another.

mod cached;
mod captures;
mod foreign_key;
mod reuse;
mod shapes;
mod stretch;
mod temporaries;
mod warnings;

use std::sync::{
    Arc, Weak,
    atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
};

use captures::Captures;
pub(crate) use foreign_key::{ForeignCall, ForeignKey};
use shapes::ShapeCache;
pub(crate) use shapes::{Launched, Target};
pub(crate) use stretch::{MOST_OPERATIONS, Origin, Stretch, mix};
pub(crate) use temporaries::{Home, Temporaries};
use warnings::Warnings;
pub(crate) use warnings::{Call, Split};

use super::timeline::Timeline;
use crate::{
    backend::Backend,
    base::{Result, locks::Mutex},
};

const DEFAULT_GRAPHS: usize = 64;
/// The least default cap on each stream's memory for temporaries.
const DEFAULT_BYTES: usize = 1 << 30;

/// How a device's batches were set up; `None` is the default.
#[derive(Clone, Copy)]
pub(crate) struct BatchOptions {
    pub(crate) graphs: Option<usize>,
    pub(crate) bytes: Option<usize>,
    pub(crate) checks_foreign_keys: bool,
}

#[derive(Default)]
pub(crate) struct BatchCounts {
    pub(crate) hits: AtomicU64,
    pub(crate) misses: AtomicU64,
    pub(crate) rebuilds: AtomicU64,
    pub(crate) patches: AtomicU64,
    pub(crate) captures: AtomicU64,
}

/// All of one device's batches.
pub(crate) struct DeviceBatches<B: Backend> {
    options: BatchOptions,
    pub(crate) counts: BatchCounts,
    pub(crate) warnings: Warnings,
    /// The queue of each batch whose closure is running.
    open: Mutex<Vec<Arc<Timeline<B>>>>,
    /// The length of `open`. Whoever must see a deferred operation is ordered after the store that counted its batch.
    open_count: AtomicUsize,
    streams: Mutex<Vec<Weak<StreamBatches<B>>>>,
}

/// What one stream keeps. All leases of a pooled queue share it.
pub(crate) struct StreamBatches<B: Backend> {
    shapes: Mutex<ShapeCache<B>>,
    /// A copy of the number of shapes, for use without the lock.
    graph_count: AtomicUsize,
    pub(crate) captures: Captures<B>,
    pub(crate) temporaries: Arc<Temporaries<B>>,
}

impl<B: Backend> DeviceBatches<B> {
    pub(crate) fn new(options: BatchOptions) -> Self {
        let (counts, warnings, open, open_count, streams) = Default::default();
        Self { options, counts, warnings, open, open_count, streams }
    }

    pub(crate) fn for_new_stream(&self, backend: &B) -> Arc<StreamBatches<B>> {
        let bytes = self.options.bytes.unwrap_or_else(|| DEFAULT_BYTES.max(backend.info().memory / 8));
        let graphs = self.options.graphs.unwrap_or(DEFAULT_GRAPHS);
        let batches = Arc::new(StreamBatches {
            shapes: Mutex::new(ShapeCache::new(graphs)),
            graph_count: AtomicUsize::new(0),
            captures: Captures::new(self.options.checks_foreign_keys),
            temporaries: Temporaries::new(bytes),
        });
        let mut streams = self.streams.lock();
        streams.retain(|stream| stream.strong_count() > 0);
        streams.push(Arc::downgrade(&batches));
        batches
    }

    pub(crate) fn keeps_graphs(&self) -> bool {
        self.options.graphs != Some(0)
    }

    pub(crate) fn note_opened(&self, queue: &Arc<Timeline<B>>) {
        let mut open = self.open.lock();
        open.push(queue.clone());
        self.open_count.store(open.len(), Relaxed);
    }

    pub(crate) fn note_closed(&self, queue: &Arc<Timeline<B>>) {
        let mut open = self.open.lock();
        let index = open.iter().position(|other| Arc::ptr_eq(other, queue));
        index.map(|index| open.swap_remove(index));
        self.open_count.store(open.len(), Relaxed);
    }

    /// The chosen queues that have deferred operations now.
    #[inline]
    pub(crate) fn deferring(&self, is_chosen: impl Fn(&Timeline<B>) -> bool) -> Vec<Arc<Timeline<B>>> {
        if self.open_count.load(Relaxed) == 0 {
            return Vec::new();
        }
        self.open.lock().iter().filter(|queue| queue.deferred().is_some() && is_chosen(queue)).cloned().collect()
    }

    /// Submits what the chosen queues have deferred so far, as `call` needs it.
    pub(crate) fn submit(&self, call: &'static str, is_chosen: impl Fn(&Timeline<B>) -> bool) -> Result<()> {
        self.deferring(is_chosen).iter().try_for_each(|queue| queue.submit_deferred(call.into()))
    }

    fn streams(&self) -> Vec<Arc<StreamBatches<B>>> {
        self.streams.lock().iter().filter_map(Weak::upgrade).collect()
    }

    pub(crate) fn graph_count(&self) -> usize {
        self.streams().iter().map(|stream| stream.graph_count.load(Relaxed)).sum()
    }

    /// The device memory that is kept for temporaries, and that no buffer has.
    pub(crate) fn idle_bytes(&self) -> usize {
        self.streams().iter().map(|stream| stream.temporaries.idle_bytes()).sum()
    }

    /// Frees that memory, after the work that used it.
    pub(crate) fn release_memory(&self) {
        self.streams().iter().for_each(|stream| stream.temporaries.release());
    }

    /// Drops all graphs and captures, and with them their hold on kernels.
    pub(crate) fn forget_shapes(&self) {
        for stream in self.streams() {
            let mut shapes = stream.shapes.lock();
            shapes.clear();
            stream.graph_count.store(0, Relaxed);
            drop(shapes);
            stream.captures.clear();
        }
    }
}

impl<B: Backend> StreamBatches<B> {
    pub(crate) fn new_stretch(&self, origin: Origin) -> Box<Stretch<B>> {
        self.shapes.lock().empty_stretch(origin)
    }

    /// Launches the stretch so far, if it is the head of the shape that is expected.
    ///
    /// # Safety
    /// - As for [`launch`](Self::launch), whose errors it has too.
    pub(crate) unsafe fn launch_head(&self, stretch: &mut Stretch<B>, target: Target<'_, B>) -> Result<()> {
        let mut shapes = self.shapes.lock();
        // SAFETY: the caller's duty.
        let launched = unsafe { shapes.launch_head(stretch, target) };
        self.graph_count.store(shapes.len(), Relaxed);
        launched
    }

    /// Puts the stretch on the target's stream. An error means that the order of its operations is lost.
    ///
    /// # Safety
    /// - Its operations were validated and claimed, the stream follows their hazards, and their memory is allocated.
    pub(crate) unsafe fn launch(&self, stretch: Box<Stretch<B>>, target: Target<'_, B>) -> Result<Launched> {
        let mut shapes = self.shapes.lock();
        // SAFETY: the caller's duty.
        let launched = unsafe { shapes.launch(stretch, target, &self.temporaries) };
        self.graph_count.store(shapes.len(), Relaxed);
        launched
    }
}

/// Buffers that outlive the stream still refer to its temporaries.
impl<B: Backend> Drop for StreamBatches<B> {
    fn drop(&mut self) {
        self.temporaries.close();
    }
}
