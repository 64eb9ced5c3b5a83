//! Events and gates, each a [`Signal`] that streams can wait for.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use gpu_stream::{Error, Event, EventKind, Result, TimingProblem, backend::poll_until};

use crate::context::{Context, Signal};

pub struct ThreadEvent {
    pub context: Arc<Context>,
    kind: EventKind,
    /// Each record brings a new signal, so earlier waits keep theirs.
    pub record: Mutex<Option<Signal>>,
}

impl ThreadEvent {
    pub fn new(context: &Arc<Context>, kind: EventKind) -> Self {
        Self { context: context.clone(), kind, record: Mutex::default() }
    }

    pub fn signal(&self) -> Option<Signal> {
        self.record.lock().unwrap().clone()
    }

    fn time(&self) -> Result<Instant, TimingProblem> {
        if self.kind != EventKind::Timing {
            return Err(TimingProblem::Untimed);
        }
        self.signal().ok_or(TimingProblem::Unrecorded)?.get().copied().ok_or(TimingProblem::Pending)
    }
}

impl Event for ThreadEvent {
    fn is_done(&self) -> Result<bool> {
        self.context.has_finished(self.signal().as_slice())
    }

    fn synchronize(&self) -> Result<()> {
        let signal = self.signal();
        poll_until(|| self.context.has_finished(signal.as_slice()))
    }

    fn elapsed_since(&self, start: &Self) -> Result<Duration> {
        if !Arc::ptr_eq(&self.context, &start.context) {
            return Err(Error::WrongDevice { what: "event" });
        }
        self.context.check()?;
        let (start, end) = (start.time().map_err(Error::NoElapsedTime)?, self.time().map_err(Error::NoElapsedTime)?);
        end.checked_duration_since(start).ok_or(Error::NoElapsedTime(TimingProblem::Reversed))
    }
}

#[derive(Default)]
pub struct ThreadGate(pub Signal);

impl ThreadGate {
    pub fn open(&self) {
        self.0.get_or_init(Instant::now);
    }
}

impl Drop for ThreadGate {
    fn drop(&mut self) {
        self.open();
    }
}
