//! A raw stream for the models that need no device.

use std::sync::Arc;

use gpu_stream_core::{Event, EventKind, Result, Stream, StreamId, StreamKind};
use loom::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// A stream whose events are done when the closure says so. It serves as its own event.
#[derive(Clone)]
pub struct Fake(StreamId, Arc<dyn Fn() -> bool + Send + Sync>);

impl Fake {
    pub fn done_when(is_done: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self(StreamId::unique(), Arc::new(is_done))
    }

    pub fn done() -> Self {
        Self::done_when(|| true)
    }

    /// For a token, whose first polls are its own: the worker then finds the work done, and need not nap.
    pub fn done_after_polls(count: usize) -> Self {
        let polls = AtomicUsize::new(0);
        Self::done_when(move || polls.fetch_add(1, SeqCst) >= count)
    }
}

impl Event for Fake {
    fn is_done(&self) -> Result<bool> {
        Ok(self.1())
    }

    fn synchronize(&self) -> Result<()> {
        unreachable!("no model blocks on the device")
    }
}

impl Stream for Fake {
    type Event = Self;

    fn id(&self) -> StreamId {
        self.0
    }

    fn ordinal(&self) -> usize {
        0
    }

    fn kind(&self) -> StreamKind {
        StreamKind::NonBlocking
    }

    fn priority(&self) -> i32 {
        0
    }

    fn sibling(&self) -> Result<Self> {
        Ok(Self(StreamId::unique(), self.1.clone()))
    }

    fn event(&self, _: EventKind) -> Result<Self> {
        Ok(self.clone())
    }

    fn record(&self, _: &Self) -> Result<()> {
        Ok(())
    }

    fn wait(&self, _: &Self) -> Result<()> {
        Ok(())
    }

    fn is_done(&self) -> Result<bool> {
        Event::is_done(self)
    }

    fn synchronize(&self) -> Result<()> {
        Event::synchronize(self)
    }
}
