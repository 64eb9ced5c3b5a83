//! The streams and events of the broken backend.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use gpu_stream::{
    Backend, Event, EventKind, Result, Stream, StreamId, StreamKind,
    cpu::{CpuEvent, CpuStream},
};

use crate::backend::{Broken, Defect};

type Submission = Box<dyn FnOnce(&CpuStream) -> Result<()> + Send>;

pub struct BrokenStream {
    pub inner: CpuStream,
    kind: StreamKind,
    put_off: Mutex<Option<Submission>>,
    backend: Broken,
}

impl BrokenStream {
    pub fn new(backend: &Broken, inner: CpuStream, kind: StreamKind) -> Self {
        Self { inner, kind, put_off: Mutex::default(), backend: backend.clone() }
    }

    /// The emulator's stream, once it has what was put off.
    pub fn flushed(&self) -> Result<&CpuStream> {
        let put_off = self.put_off.lock().unwrap().take();
        put_off.map_or(Ok(()), |submit| submit(&self.inner)).map(|()| &self.inner)
    }

    /// Submits now, or with `defect`, at the stream's next call.
    pub fn submit_or_put_off(
        &self,
        defect: Defect,
        submit: impl FnOnce(&CpuStream) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let inner = self.flushed()?;
        if !self.backend.has(defect) {
            return submit(inner);
        }
        *self.put_off.lock().unwrap() = Some(Box::new(submit));
        Ok(())
    }
}

impl Stream for BrokenStream {
    type Event = BrokenEvent;

    fn id(&self) -> StreamId {
        self.inner.id()
    }

    fn ordinal(&self) -> usize {
        self.inner.ordinal()
    }

    fn kind(&self) -> StreamKind {
        self.kind
    }

    fn priority(&self) -> i32 {
        self.inner.priority()
    }

    fn sibling(&self) -> Result<Self> {
        Ok(Self::new(&self.backend, self.inner.sibling()?, StreamKind::NonBlocking))
    }

    fn event(&self, kind: EventKind) -> Result<BrokenEvent> {
        BrokenEvent::new(&self.backend, kind)
    }

    fn record(&self, event: &BrokenEvent) -> Result<()> {
        self.flushed()?.record(&event.inner)
    }

    fn wait(&self, event: &BrokenEvent) -> Result<()> {
        if self.backend.has(Defect::WaitDoesNothing) {
            return Ok(());
        }
        let event = event.inner.clone();
        self.submit_or_put_off(Defect::WaitBindsLate, move |inner| inner.wait(&event))
    }

    fn is_done(&self) -> Result<bool> {
        self.backend.report(self.flushed()?.is_done(), true)
    }

    fn synchronize(&self) -> Result<()> {
        self.backend.report(self.flushed()?.synchronize(), ())
    }

    fn peek(&self) -> Result<bool> {
        self.backend.report(self.flushed()?.peek(), true)
    }
}

pub struct BrokenEvent {
    inner: Arc<CpuEvent>,
    backend: Broken,
}

impl BrokenEvent {
    pub fn new(backend: &Broken, kind: EventKind) -> Result<Self> {
        Ok(Self { inner: Arc::new(backend.cpu.event(kind)?), backend: backend.clone() })
    }

    fn answer(&self, truth: Result<bool>) -> Result<bool> {
        Ok(self.backend.report(truth, true)? || self.backend.has(Defect::EventDoneEarly))
    }
}

impl Event for BrokenEvent {
    fn is_done(&self) -> Result<bool> {
        self.answer(self.inner.is_done())
    }

    fn synchronize(&self) -> Result<()> {
        self.backend.report(self.inner.synchronize(), ())
    }

    fn elapsed_since(&self, start: &Self) -> Result<Duration> {
        self.inner.elapsed_since(&start.inner)
    }

    fn peek(&self) -> Result<bool> {
        self.answer(self.inner.peek())
    }
}
