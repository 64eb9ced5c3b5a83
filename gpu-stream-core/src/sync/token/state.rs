//! A token's progress, shared by its handle and whoever watches its work.
//!
//! The works finish in order, then what the token holds is released, and only then is there an outcome. The
//! waker is stored and the phase is read under one lock, so a wake-up cannot fall between the two.

use std::{sync::Arc, task::Waker};

use super::{Work, held::HeldResources};
use crate::base::{
    Result, UserCode,
    locks::{Mutex, thread},
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Working,
    /// One thread is dropping what the token held.
    Releasing,
    Done,
}

/// Where a token stands.
pub(super) enum Progress {
    /// The work with this index has no outcome yet.
    Waiting(usize),
    Releasing,
    Done(Result<()>),
}

/// What a token's handle shares with the completion entry that watches it.
pub(super) struct TokenCore {
    pub(super) works: Vec<Work>,
    state: Mutex<TokenState>,
}

/// What a token's lock guards.
struct TokenState {
    /// How many works have an outcome.
    finished_works: usize,
    /// The first failure among them.
    outcome: Result<()>,
    phase: Phase,
    held: HeldResources,
    watched: bool,
    waker: Option<Waker>,
}

/// What is left of a token that becomes part of another.
pub(super) struct TokenParts {
    pub(super) works: Vec<Work>,
    pub(super) held: HeldResources,
    pub(super) outcome: Result<()>,
}

impl TokenCore {
    pub(super) fn new(TokenParts { works, held, outcome }: TokenParts) -> Arc<Self> {
        let state = TokenState { finished_works: 0, outcome, phase: Phase::Working, held, watched: false, waker: None };
        Arc::new(Self { works, state: Mutex::new(state) })
    }

    /// Leaves a token that holds nothing, so an entry that still watches it does no harm.
    pub(super) fn take_parts(self: &mut Arc<Self>) -> TokenParts {
        let mut state = self.state.lock();
        // The new token must not be done while another thread still drops what this one held.
        while state.phase == Phase::Releasing && UserCode::running().is_none() {
            drop(state);
            thread::yield_now();
            state = self.state.lock();
        }
        let (held, outcome) = (std::mem::take(&mut state.held), state.outcome.clone());
        drop(state);
        let works = match Arc::get_mut(self) {
            Some(core) => std::mem::take(&mut core.works),
            None => self.works.clone(),
        };
        TokenParts { works, held, outcome }
    }

    /// Lets `add` add to what the token holds. If that was released already, so is the addition.
    pub(super) fn hold(&self, add: impl FnOnce(&mut HeldResources)) {
        let mut state = self.state.lock();
        if state.phase == Phase::Working {
            return add(&mut state.held);
        }
        let succeeded = state.outcome.is_ok();
        drop(state);
        let mut late = HeldResources::default();
        add(&mut late);
        self.release(late, succeeded);
    }

    fn release(&self, held: HeldResources, succeeded: bool) {
        held.release(if succeeded { &self.works } else { &[] });
    }

    pub(super) fn held_count(&self) -> usize {
        self.state.lock().held.len()
    }

    /// Notes the outcome of the work at `index`, unless another thread has.
    pub(super) fn note_outcome(&self, index: usize, outcome: Result<()>) {
        let mut state = self.state.lock();
        if state.finished_works == index {
            state.finished_works += 1;
            if state.outcome.is_ok() {
                state.outcome = outcome;
            }
        }
    }

    /// Polls the works. `None` once all have an outcome, else the index of the first without one.
    pub(super) fn first_unfinished(&self, peek: fn(&Work) -> Result<bool>) -> Option<usize> {
        loop {
            let index = self.state.lock().finished_works;
            match peek(self.works.get(index)?) {
                Ok(false) => return Some(index),
                polled => self.note_outcome(index, polled.map(drop)),
            }
        }
    }

    /// The first failure among the works that have finished.
    pub(super) fn outcome_so_far(&self) -> Result<()> {
        self.state.lock().outcome.clone()
    }

    /// Goes as far as it can without blocking.
    pub(super) fn advance(&self, peek: fn(&Work) -> Result<bool>) -> Progress {
        if let Some(index) = self.first_unfinished(peek) {
            return Progress::Waiting(index);
        }
        let mut state = self.state.lock();
        let outcome = state.outcome.clone();
        match state.phase {
            Phase::Releasing => return Progress::Releasing,
            Phase::Working if state.held.len() > 0 => {
                state.phase = Phase::Releasing;
                let held = std::mem::take(&mut state.held);
                drop(state);
                self.release(held, outcome.is_ok());
                state = self.state.lock();
            }
            Phase::Working | Phase::Done => {}
        }
        state.phase = Phase::Done;
        let waker = state.waker.take();
        drop(state);
        waker.into_iter().for_each(Waker::wake);
        Progress::Done(outcome)
    }

    /// Replaces the waker. Says `false` if the token is done, so that no wake-up will come.
    pub(super) fn set_waker(&self, waker: Option<Waker>) -> bool {
        let mut state = self.state.lock();
        if state.phase == Phase::Done {
            return false;
        }
        let old = std::mem::replace(&mut state.waker, waker);
        drop((state, old));
        true
    }

    /// Makes the token finish when its work is done, even if nobody asks again.
    pub(super) fn watch(self: &Arc<Self>) {
        if !std::mem::replace(&mut self.state.lock().watched, true) {
            self.watch_next();
        }
    }

    fn watch_next(self: &Arc<Self>) {
        while let Progress::Waiting(index) = self.advance(Work::peek_unless_external) {
            let core = self.clone();
            let then = move |outcome| {
                core.note_outcome(index, outcome);
                core.watch_next();
            };
            if self.works[index].watch(then) {
                // With no worker thread, a future that slept during a host task must go back to polling.
                let waker = self.works[index].needs_polls().then(|| self.state.lock().waker.take());
                return waker.into_iter().flatten().for_each(Waker::wake);
            }
        }
    }
}
