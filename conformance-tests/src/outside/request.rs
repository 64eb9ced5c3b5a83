//! A token that can only be polled, like an MPI request.

use std::{
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll},
};

use gpu_stream::{Event, EventKind, Result, Stream, SyncToken, backend::poll_until};

pub(crate) struct Request {
    test: Box<dyn Fn() -> Result<bool> + Send + Sync>,
    outcome: OnceLock<Result<()>>,
    synchronized: AtomicBool,
}

impl Request {
    /// A request that is done once `test` says yes or fails.
    pub(crate) fn new(test: impl Fn() -> Result<bool> + Send + Sync + 'static) -> Self {
        Self { test: Box::new(test), outcome: OnceLock::new(), synchronized: AtomicBool::new(false) }
    }

    /// A request that follows the work on `stream`, so that a law can stall it with a gate. It observes that work, as
    /// the laws go on to read its results.
    pub(crate) fn after(stream: &impl Stream) -> Result<Self> {
        let event = stream.event(EventKind::Plain)?;
        stream.record(&event)?;
        Ok(Self::new(move || event.is_done()))
    }
}

impl SyncToken for Request {
    fn is_done(&self) -> Result<bool> {
        let outcome = match self.outcome.get() {
            Some(outcome) => outcome,
            None => match (self.test)() {
                Ok(false) => return Ok(false),
                tested => self.outcome.get_or_init(|| tested.map(drop)),
            },
        };
        outcome.clone().map(|()| true)
    }

    fn synchronize(&self) -> Result<()> {
        let outcome = poll_until(|| self.is_done());
        self.synchronized.store(true, Ordering::Release);
        outcome
    }

    fn is_synchronized(&self) -> bool {
        self.synchronized.load(Ordering::Acquire)
    }

    fn poll_done(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        if matches!(self.is_done(), Ok(false)) {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(self.synchronize())
    }
}
