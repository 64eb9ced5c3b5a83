//! A token of the user's own, as an event that a completion list can poll.

use std::sync::Arc;

use crate::{
    base::{Result, UserCode, contain, contain_and_warn, locks::Mutex, poll_until},
    traits::{Event, SyncToken},
};

#[derive(Clone)]
enum State {
    Pending(Arc<dyn SyncToken>),
    Done(Result<()>),
}

/// It keeps the first outcome, and drops the user's token then. The user's code runs under no lock.
pub(super) struct ExternalToken(Mutex<State>);

impl ExternalToken {
    pub(super) fn new(token: impl SyncToken + 'static) -> Self {
        Self(Mutex::new(State::Pending(Arc::new(token))))
    }

    /// Keeps `outcome` unless another thread was first, and gives the one that is kept.
    fn finish(&self, outcome: Result<()>) -> Result<()> {
        let mut state = self.0.lock();
        if let State::Done(first) = &*state {
            return first.clone();
        }
        // The caller has another reference, so this does not drop the user's token.
        *state = State::Done(outcome.clone());
        outcome
    }
}

impl Event for ExternalToken {
    fn is_done(&self) -> Result<bool> {
        let state = self.0.lock().clone();
        let token = match state {
            State::Pending(token) => token,
            State::Done(outcome) => return outcome.map(|()| true),
        };
        UserCode::Callback.run(|| {
            let poll = || match token.is_done() {
                Ok(false) => None,
                // Only a synchronize promises that the token has released what it holds.
                polled => Some(polled.and(token.synchronize())),
            };
            let outcome = contain(poll).unwrap_or_else(|panic| Some(Err(panic))).map(|outcome| self.finish(outcome));
            contain_and_warn("the drop of a wrapped token", || drop(token));
            outcome.map_or(Ok(false), |outcome| outcome.map(|()| true))
        })
    }

    fn synchronize(&self) -> Result<()> {
        poll_until(|| self.is_done())
    }
}
