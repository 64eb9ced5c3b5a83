//! One piece of work that a token covers.

use std::{sync::Arc, task::Waker, time::Duration};

use crate::{
    Error, Event, Result, TimingProblem,
    completion::{Forecast, Hub, Lane, Next, Patience},
    sync::{Condvar, Mutex},
    user_code::{Awaited, UserCode, contain_and_warn},
};

const CALL: &str = "waiting for a token";

/// Where one stream's tokens wait for the worker.
pub(crate) struct Watchlist {
    pub(crate) hub: Arc<Hub>,
    lane: Arc<Lane>,
    forecast: Forecast,
}

impl Watchlist {
    pub(crate) fn new(hub: &Arc<Hub>) -> Arc<Self> {
        Arc::new(Self { hub: hub.clone(), lane: hub.lane(), forecast: Forecast::default() })
    }

    /// The work up to `event`. A higher `rank` must not finish sooner than a lower one.
    pub(crate) fn work(self: &Arc<Self>, rank: u64, event: Arc<dyn Event>) -> Work {
        Work::Stream { event, rank, list: self.clone() }
    }
}

#[derive(Clone)]
pub(crate) enum Work {
    Stream { event: Arc<dyn Event>, rank: u64, list: Arc<Watchlist> },
    Host(Arc<Task>),
}

impl Work {
    pub(super) fn peek(&self) -> Result<bool> {
        match self {
            Self::Stream { event, .. } => event.peek(),
            Self::Host(task) => {
                task.state.lock().outcome.as_ref().map_or(Ok(false), |(result, _)| result.clone().map(|()| true))
            }
        }
    }

    /// Tells the stream that the program now knows this work to be finished.
    pub(crate) fn observe(&self) {
        if let Self::Stream { event, list, .. } = self {
            // The token has its outcome already, and keeps it.
            let _ = event.is_done();
            list.hub.catch_up();
        }
    }

    /// Lets a seeded schedule fail the host steps behind work that has failed.
    pub(super) fn catch_up(&self) {
        if let Self::Stream { list, .. } = self {
            list.hub.catch_up();
        }
    }

    pub(super) fn needs_polls(&self) -> bool {
        matches!(self, Self::Stream { list, .. } if !list.hub.has_worker())
    }

    pub(super) fn nudge(&self) {
        if let Self::Stream { list, .. } = self {
            list.hub.nudge();
        }
    }

    /// Blocks until the work has an outcome, and gives it. The outer error is the wait's own.
    pub(super) fn block(&self) -> Result<Result<()>> {
        match self {
            Self::Stream { event, list, .. } => {
                let mut polled = Ok(false);
                list.hub.block(CALL, Awaited::Device, || {
                    polled = event.peek();
                    Ok(!matches!(polled, Ok(false)))
                })?;
                Ok(polled.map(drop))
            }
            Self::Host(task) => task.block(),
        }
    }

    pub(super) fn note_wait(&self, waited: Duration) {
        if let Self::Stream { list, .. } = self {
            list.forecast.note(waited);
        }
    }

    pub(super) fn pending(&self, waker: &Waker, patience: &mut Patience) -> Result<Next> {
        match self {
            Self::Stream { list, .. } => list.hub.pending(CALL, Some((&list.forecast, waker)), patience),
            Self::Host(_) => UserCode::permit(CALL, Awaited::Host).map(|()| Next::Sleep),
        }
    }

    /// Has `then` called with the outcome. Says `false`, and drops `then`, if there is an outcome already.
    pub(super) fn watch(&self, then: impl FnOnce(Result<()>) + Send + 'static) -> bool {
        match self {
            Self::Stream { event, rank, list } => list.lane.insert(*rank, event.clone(), then),
            Self::Host(task) => {
                let mut state = task.state.lock();
                if state.outcome.is_some() {
                    return false;
                }
                state.watchers.push(Box::new(then));
            }
        }
        true
    }
}

/// Host code that reports its own end.
#[derive(Default)]
pub(crate) struct Task {
    state: Mutex<TaskState>,
    ended: Condvar,
}

type Watcher = Box<dyn FnOnce(Result<()>) + Send>;

#[derive(Default)]
struct TaskState {
    outcome: Option<(Result<()>, Duration)>,
    watchers: Vec<Watcher>,
}

impl Task {
    pub(crate) fn finish(&self, result: Result<()>, took: Duration) {
        let mut state = self.state.lock();
        state.outcome = Some((result.clone(), took));
        let watchers = std::mem::take(&mut state.watchers);
        drop(state);
        self.ended.notify_all();
        for watcher in watchers {
            contain_and_warn("a waker", || watcher(result.clone()));
        }
    }

    pub(crate) fn took(&self) -> Result<Duration> {
        self.state.lock().outcome.as_ref().map(|(_, took)| *took).ok_or(Error::NoElapsedTime(TimingProblem::Pending))
    }

    fn block(&self) -> Result<Result<()>> {
        let mut state = self.state.lock();
        loop {
            if let Some((result, _)) = &state.outcome {
                return Ok(result.clone());
            }
            UserCode::permit(CALL, Awaited::Host)?;
            state = self.ended.wait(state);
        }
    }
}
