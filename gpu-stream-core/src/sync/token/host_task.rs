//! Host code as a token's work.

use std::{sync::Arc, time::Duration};

use super::work::CALL;
use crate::base::{
    Awaited, Error, Result, TimingProblem, UserCode, contain_and_warn,
    locks::{Condvar, Mutex},
};

/// Host code that reports its own end, so it needs no polling.
pub(crate) struct HostTask {
    /// What the code itself may wait for.
    pub(super) awaited: Awaited,
    state: Mutex<HostTaskState>,
    ended: Condvar,
}

type Watcher = Box<dyn FnOnce(Result<()>) + Send>;

#[derive(Default)]
struct HostTaskState {
    outcome: Option<(Result<()>, Duration)>,
    watchers: Vec<Watcher>,
}

impl HostTask {
    pub(crate) fn new(awaited: Awaited) -> Arc<Self> {
        Arc::new(Self { awaited, state: Mutex::default(), ended: Condvar::default() })
    }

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

    pub(super) fn peek(&self) -> Result<bool> {
        self.state.lock().outcome.as_ref().map_or(Ok(false), |(result, _)| result.clone().map(|()| true))
    }

    /// As [`Work::watch`](super::Work::watch).
    pub(super) fn watch(&self, then: impl FnOnce(Result<()>) + Send + 'static) -> bool {
        let mut state = self.state.lock();
        let is_running = state.outcome.is_none();
        if is_running {
            state.watchers.push(Box::new(then));
        }
        is_running
    }

    pub(super) fn block(&self) -> Result<Result<()>> {
        let mut state = self.state.lock();
        loop {
            if let Some((result, _)) = &state.outcome {
                return Ok(result.clone());
            }
            UserCode::permit(CALL, self.awaited)?;
            state = self.ended.wait(state);
        }
    }
}
