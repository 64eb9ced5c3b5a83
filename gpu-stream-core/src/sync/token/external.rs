//! A token of the user's own, as an event that a completion list can poll.

use std::thread::ThreadId;

use crate::{
    base::{
        Result, UserCode, Withheld, contain, contain_and_warn,
        locks::{Mutex, thread},
        poll_until, withhold,
    },
    traits::{Event, SyncToken},
};

enum ExternalState {
    Pending(Box<dyn SyncToken>),
    /// This thread has taken the token out, to call it under no lock.
    Polling(ThreadId),
    /// A thread is synchronizing and dropping the token, which may take long.
    Releasing,
    /// The token has been synchronized and dropped.
    Done(Result<()>, Withheld),
}

/// One thread at a time calls the user's token, as an MPI request demands.
pub(super) struct ExternalToken(Mutex<ExternalState>);

impl ExternalToken {
    pub(super) fn new(token: impl SyncToken + 'static) -> Self {
        Self(Mutex::new(ExternalState::Pending(Box::new(token))))
    }

    fn poll(&self, token: Box<dyn SyncToken>) -> Result<bool> {
        let ask = || match token.is_done() {
            Ok(false) => Ok(false),
            polled => {
                *self.0.lock() = ExternalState::Releasing;
                // Only a synchronize promises that the token has released what it holds.
                polled.and(token.synchronize()).map(|()| true)
            }
        };
        let (polled, faults) = withhold(|| contain(ask).and_then(|polled| polled));
        let next = if matches!(polled, Ok(false)) {
            ExternalState::Pending(token)
        } else {
            contain_and_warn("the drop of a wrapped token", || drop(token));
            faults.hand_over();
            ExternalState::Done(polled.clone().map(drop), faults)
        };
        *self.0.lock() = next;
        polled
    }
}

impl Event for ExternalToken {
    fn is_done(&self) -> Result<bool> {
        let this_thread = std::thread::current().id();
        loop {
            let mut state = self.0.lock();
            match &*state {
                ExternalState::Done(outcome, faults) => {
                    faults.hand_over();
                    return outcome.clone().map(|()| true);
                }
                ExternalState::Polling(thread) if *thread == this_thread => return Ok(false),
                ExternalState::Releasing => return Ok(false),
                // The other thread's poll does not block, but its answer may be older than this call.
                ExternalState::Polling(_) => drop(state),
                ExternalState::Pending(_) => {
                    let taken = std::mem::replace(&mut *state, ExternalState::Polling(this_thread));
                    drop(state);
                    let ExternalState::Pending(token) = taken else { unreachable!("it was matched just now") };
                    return UserCode::Callback.run(|| self.poll(token));
                }
            }
            thread::yield_now();
        }
    }

    fn synchronize(&self) -> Result<()> {
        poll_until(|| self.is_done())
    }
}
