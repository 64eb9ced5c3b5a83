//! The stream under a queue.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering},
};

use super::{backlog::Backlog, upload_thread::UploadThread};
use crate::{
    backend::Backend,
    base::{Awaited, Result, StreamKind, StreamOptions, UserCode, locks::Mutex},
    engine::{DeviceCore, QueuePosition, batch::StreamBatches},
    sync::{Callbacks, CompletionList, CopyBudget, Reactor},
    traits::Stream,
};

/// The most pinned memory that one queue's uploads have in flight.
const STAGING_BYTES: usize = 64 << 20;

/// A raw stream with its callbacks and budgets. Under Strict each lease of a pooled queue is a new queue on one of these.
pub(crate) struct StreamCore<B: Backend> {
    pub(crate) raw: B::Stream,
    pub(super) name: Arc<str>,
    pub(crate) callbacks: Callbacks,
    /// Locked while a step is submitted: two leases' queues share the stream, and steps must enter in its order.
    pub(super) host_steps: Mutex<Arc<CompletionList>>,
    pub(crate) copy_budget: Option<CopyBudget<QueuePosition<B>>>,
    pub(super) staging: CopyBudget<QueuePosition<B>>,
    pub(crate) upload_thread: UploadThread,
    pub(super) backlog: Backlog<B>,
    /// Made by its first batch.
    pub(super) batches: OnceLock<Arc<StreamBatches<B>>>,
    /// A lease's queue was still alive when the next lease began.
    pub(super) has_several_queues: AtomicBool,
    /// Others have the raw handle, so the last operation's event may not cover all its work.
    exposed: AtomicBool,
}

impl<B: Backend> StreamCore<B> {
    pub(crate) fn new(reactor: &Reactor, raw: B::Stream, options: StreamOptions) -> Arc<Self> {
        Arc::new(Self {
            name: if options.name.is_empty() { raw.id().to_string() } else { options.name }.into(),
            callbacks: Callbacks::new(reactor),
            host_steps: Mutex::new(reactor.core().new_background_list()),
            copy_budget: options.copy_budget.map(CopyBudget::new),
            staging: CopyBudget::new(STAGING_BYTES),
            upload_thread: UploadThread::default(),
            backlog: Backlog::new(),
            batches: OnceLock::new(),
            has_several_queues: AtomicBool::new(false),
            // Anyone can submit to the default stream. The device keeps it apart from the other exposed ones.
            exposed: AtomicBool::new(raw.kind() == StreamKind::LegacyDefault),
            raw,
        })
    }

    /// Notes that the program has the raw handle.
    pub(super) fn expose(self: &Arc<Self>, device: &DeviceCore<B>) {
        if !self.exposed.swap(true, Ordering::AcqRel) {
            let mut exposed = device.exposed.lock();
            exposed.retain(|stream| stream.strong_count() > 0);
            exposed.push(Arc::downgrade(self));
        }
    }

    #[inline]
    pub(super) fn is_exposed(&self) -> bool {
        self.exposed.load(Ordering::Acquire)
    }
}

/// Waits for work that no timeline knows of.
pub(crate) fn synchronize_raw(stream: &impl Stream) -> Result<()> {
    if stream.peek()? {
        return Ok(());
    }
    UserCode::permit("synchronizing a queue", Awaited::Device)?;
    stream.synchronize()
}
