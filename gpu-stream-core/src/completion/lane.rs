//! Entries that finish in order.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use super::worker::Worker;
use crate::{
    Event, Result,
    sync::Mutex,
    user_code::{UserCode, contain},
};

/// After this many entries a lane lets the others have a turn.
const TURN: usize = 64;

struct Entry {
    event: Arc<dyn Event>,
    action: Box<dyn FnOnce(Result<()>) + Send>,
}

#[derive(Default)]
struct State {
    /// By rank, then by arrival.
    entries: BTreeMap<(u64, u64), Entry>,
    arrivals: u64,
    listed: bool,
    draining: bool,
}

pub(crate) struct Lane {
    worker: Arc<Worker>,
    state: Mutex<State>,
}

impl Lane {
    pub(super) fn new(worker: &Arc<Worker>) -> Arc<Self> {
        Arc::new(Self { worker: worker.clone(), state: Mutex::default() })
    }

    /// Runs `action` once `event` is done or has failed, after all earlier entries.
    pub(crate) fn push(self: &Arc<Self>, event: Arc<dyn Event>, action: impl FnOnce(Result<()>) + Send + 'static) {
        self.insert(0, event, action);
    }

    /// Like `push`, but ahead of entries with a higher `rank`.
    pub(crate) fn insert(
        self: &Arc<Self>,
        rank: u64,
        event: Arc<dyn Event>,
        action: impl FnOnce(Result<()>) + Send + 'static,
    ) {
        let entry = Entry { event, action: Box::new(action) };
        let is_only = self.worker.count_entry();
        let mut state = self.state.lock();
        state.arrivals += 1;
        let key = (rank, state.arrivals);
        state.entries.insert(key, entry);
        let was_listed = std::mem::replace(&mut state.listed, true);
        drop(state);
        if is_only || !was_listed {
            self.worker.announce((!was_listed).then(|| self.clone()));
        }
    }

    pub(crate) fn has_work(&self) -> bool {
        let state = self.state.lock();
        state.draining || !state.entries.is_empty()
    }

    /// Finishes ready entries for one turn, and at least one even if `deadline` has passed. Says whether any was.
    pub(super) fn drain(&self, deadline: Option<Instant>) -> bool {
        if std::mem::replace(&mut self.state.lock().draining, true) {
            return false;
        }
        let mut finished = 0;
        while finished < TURN && self.finish_first() {
            finished += 1;
            if has_passed(deadline) {
                break;
            }
        }
        self.state.lock().draining = false;
        finished > 0
    }

    /// `drain` for a thread that has not taken the lane from the worker's list.
    pub(super) fn drain_in_place(self: &Arc<Self>, deadline: Option<Instant>) -> bool {
        let progressed = self.drain(deadline);
        if progressed && !self.has_work() {
            self.worker.delist(self);
        }
        progressed
    }

    /// Called by whoever took the lane from the worker's list: whether it must go back there.
    pub(super) fn stays_listed(&self) -> bool {
        let mut state = self.state.lock();
        state.listed = !state.entries.is_empty();
        state.listed
    }

    fn finish_first(&self) -> bool {
        let first = self.state.lock().entries.first_key_value().map(|(key, entry)| (*key, entry.event.clone()));
        let Some((key, event)) = first else { return false };
        let outcome = match contain(|| event.peek()).and_then(|polled| polled) {
            Ok(false) => return false,
            polled => polled.map(drop),
        };
        drop(event);
        let entry = self.state.lock().entries.remove(&key).expect("only the draining thread removes entries");
        let ran = contain(|| {
            UserCode::Callback.run(|| {
                drop(entry.event);
                (entry.action)(outcome);
            })
        });
        self.worker.finish_entry(ran);
        true
    }
}

pub(super) fn has_passed(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| Instant::now() >= deadline)
}
