//! Entries that finish in order.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicU64},
    time::Instant,
};

use super::worker::Worker;
use crate::{
    base::{Result, UserCode, bookkeeping, contain, locks::Mutex},
    traits::Event,
};

/// After this many entries a list lets the others have a turn.
const TURN: usize = 64;

/// An action, and the event that it waits for.
struct Entry {
    event: Arc<dyn Event>,
    action: Box<dyn FnOnce(Result<()>) + Send>,
}

/// What a list's lock guards.
#[derive(Default)]
struct ListState {
    /// Ordered by rank, then by arrival.
    entries: BTreeMap<(u64, u64), Entry>,
    arrivals: u64,
    /// It is in the worker's queue of lists, or with the thread that took it from there.
    queued: bool,
    /// A thread is running its actions.
    draining: bool,
}

/// (event, action) entries whose actions run in order. Only the first entry's event is polled.
pub(crate) struct CompletionList {
    worker: Arc<Worker>,
    state: Mutex<ListState>,
    /// Its latest place in the worker's queue. The worker's lock guards it.
    pub(super) ticket: AtomicU64,
}

impl CompletionList {
    pub(super) fn new(worker: &Arc<Worker>) -> Arc<Self> {
        Arc::new(Self { worker: worker.clone(), state: Mutex::default(), ticket: AtomicU64::new(0) })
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
        let was_queued = std::mem::replace(&mut state.queued, true);
        drop(state);
        if is_only || !was_queued {
            self.worker.announce((!was_queued).then(|| self.clone()));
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

    /// `drain` for a thread that has not taken the list from the worker's queue.
    pub(in crate::sync) fn drain_in_place(&self, deadline: Option<Instant>) -> bool {
        let progressed = self.drain(deadline);
        if progressed && !self.has_work() {
            self.worker.dequeue(self);
        }
        progressed
    }

    /// Called by whoever took the list from the worker's queue: whether it must go back there.
    pub(super) fn stays_queued(&self) -> bool {
        let mut state = self.state.lock();
        state.queued = !state.entries.is_empty();
        state.queued
    }

    /// The first entry's key and outcome, if it has one.
    pub(super) fn first_ready(&self) -> Option<((u64, u64), Result<()>)> {
        let (key, event) =
            self.state.lock().entries.first_key_value().map(|(key, entry)| (*key, entry.event.clone()))?;
        match contain(|| bookkeeping(|| event.peek())).and_then(|polled| polled) {
            Ok(false) => None,
            polled => Some((key, polled.map(drop))),
        }
    }

    fn finish_first(&self) -> bool {
        let Some((key, outcome)) = self.first_ready() else { return false };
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
