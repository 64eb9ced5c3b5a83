//! A piece of work that spans several submissions or streams.

use std::{fmt, sync::Arc, time::Instant};

use super::ReactorCore;
use crate::base::{Result, UserCode, contain, contain_and_warn, limit_nesting, locks::Mutex};

/// Stays open until all its handles are dropped and every stream has passed its fences.
///
/// See [`Completions::fence`](crate::Completions::fence) and [`Completions::mark_start`](crate::Completions::mark_start).
///
/// ```
/// # use gpu_stream::{cpu::Cpu, prelude::*, Job};
/// # let device = Device::<Cpu>::open(0)?;
/// let (sender, receiver) = std::sync::mpsc::channel();
/// let job = Job::new(move |times| sender.send(times).unwrap());
/// for queue in [device.queue("left")?, device.queue("right")?] {
///     queue.mark_start(&job);
///     let _buffer = queue.zeros::<f32>(1024)?;
///     queue.fence(&job);
/// }
/// drop(job);
/// assert!(receiver.recv().unwrap()?.started.is_some());
/// # gpu_stream::Result::<()>::Ok(())
/// ```
#[derive(Clone)]
pub struct Job(Arc<JobCore>);

/// When the host learned that a [`Job`] began and ended. For device times, use a timed token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct JobTimes {
    /// When the first start marker was reached, if there was one.
    pub started: Option<Instant>,
    /// When the job closed.
    pub finished: Instant,
}

type OnClose = Box<dyn FnOnce(Result<JobTimes>) + Send>;

/// What the handles of a job share. Its drop closes the job.
struct JobCore(Mutex<JobState>);

struct JobState {
    started: Option<Instant>,
    outcome: Result<()>,
    on_close: Option<OnClose>,
    /// Where a panic of `on_close` is reported.
    reactor: Option<Arc<ReactorCore>>,
}

impl Job {
    /// A job that calls `on_close` exactly once, with the first failure of a fence or marker if there was one.
    pub fn new(on_close: impl FnOnce(Result<JobTimes>) + Send + 'static) -> Self {
        let state = JobState { started: None, outcome: Ok(()), on_close: Some(Box::new(on_close)), reactor: None };
        Self(Arc::new(JobCore(Mutex::new(state))))
    }

    /// When the first start marker was reached, if one has been.
    pub fn started(&self) -> Option<Instant> {
        self.0.0.lock().started
    }

    /// A handle for an entry on one of `reactor`'s lists.
    pub(super) fn handle_on(&self, reactor: &Arc<ReactorCore>) -> Self {
        self.0.0.lock().reactor.get_or_insert_with(|| reactor.clone());
        self.clone()
    }

    pub(super) fn start(&self, outcome: Result<()>) {
        if outcome.is_ok() {
            self.0.0.lock().started.get_or_insert_with(Instant::now);
        }
        self.note_outcome(outcome);
    }

    pub(super) fn note_outcome(&self, outcome: Result<()>) {
        let mut state = self.0.0.lock();
        if state.outcome.is_ok() {
            state.outcome = outcome;
        }
    }
}

impl Drop for JobCore {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        let times = JobTimes { started: state.started, finished: Instant::now() };
        let (outcome, on_close, reactor) =
            (state.outcome.clone().map(|()| times), state.on_close.take(), state.reactor.take());
        drop(state);
        // The callback may own another job, and so on.
        limit_nesting(move || {
            let close = || on_close.into_iter().for_each(|on_close| on_close(outcome.clone()));
            match reactor {
                Some(reactor) => contain(close).unwrap_or_else(|error| reactor.panics.report(error)),
                // In a callback the panic is the reactor's to report, unless that would be a second one.
                None if UserCode::running() == Some(UserCode::Callback) && !std::thread::panicking() => close(),
                None => contain_and_warn("a job's callback", close),
            }
        });
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("started", &self.started()).finish_non_exhaustive()
    }
}
