//! A token's progress, shared by its handle and whoever watches its work.
//!
//! The works are passed in order, then the holds are released, and only then is there an outcome. The
//! waker is stored and the phase is read under one lock, so a wake-up cannot fall between the two.

use std::{sync::Arc, task::Waker};

use super::{Work, holds::Holds};
use crate::{Result, sync::Mutex, user_code::UserCode};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Working,
    /// One thread is dropping the holds.
    Releasing,
    Settled,
}

/// Where a token stands.
pub(super) enum Progress {
    /// The work with this index has no outcome yet.
    Waiting(usize),
    Releasing,
    Settled(Result<()>),
}

pub(super) struct State {
    pub(super) works: Vec<Work>,
    inner: Mutex<Inner>,
}

struct Inner {
    /// How many works have an outcome.
    passed: usize,
    /// The first failure among them.
    outcome: Result<()>,
    phase: Phase,
    holds: Holds,
    watched: bool,
    waker: Option<Waker>,
}

/// What is left of a token that becomes part of another.
pub(super) struct Parts {
    pub(super) works: Vec<Work>,
    pub(super) holds: Holds,
    pub(super) outcome: Result<()>,
}

impl State {
    pub(super) fn new(Parts { works, holds, outcome }: Parts) -> Arc<Self> {
        let inner = Inner { passed: 0, outcome, phase: Phase::Working, holds, watched: false, waker: None };
        Arc::new(Self { works, inner: Mutex::new(inner) })
    }

    /// Leaves a token that holds nothing, so an entry that still watches it does no harm.
    pub(super) fn take_parts(self: &mut Arc<Self>) -> Parts {
        let mut inner = self.inner.lock();
        // The new token must not settle while another thread still drops what this one held.
        while inner.phase == Phase::Releasing && UserCode::running().is_none() {
            drop(inner);
            crate::sync::thread::yield_now();
            inner = self.inner.lock();
        }
        let (holds, outcome) = (std::mem::take(&mut inner.holds), inner.outcome.clone());
        drop(inner);
        let works = match Arc::get_mut(self) {
            Some(state) => std::mem::take(&mut state.works),
            None => self.works.clone(),
        };
        Parts { works, holds, outcome }
    }

    /// Lets `add` put something with the holds; if they were released already, so is that.
    pub(super) fn hold(&self, add: impl FnOnce(&mut Holds)) {
        let mut inner = self.inner.lock();
        if inner.phase == Phase::Working {
            return add(&mut inner.holds);
        }
        let succeeded = inner.outcome.is_ok();
        drop(inner);
        let mut late = Holds::default();
        add(&mut late);
        self.release(late, succeeded);
    }

    fn release(&self, holds: Holds, succeeded: bool) {
        holds.release(if succeeded { &self.works } else { &[] });
    }

    pub(super) fn held(&self) -> usize {
        self.inner.lock().holds.len()
    }

    pub(super) fn pass(&self, index: usize, outcome: Result<()>) {
        let mut inner = self.inner.lock();
        if inner.passed == index {
            inner.passed += 1;
            if inner.outcome.is_ok() {
                inner.outcome = outcome;
            }
        }
    }

    /// Polls the works. `None` once all have an outcome, else the index of the first without one.
    pub(super) fn first_unfinished(&self) -> Option<usize> {
        loop {
            let index = self.inner.lock().passed;
            match self.works.get(index)?.peek() {
                Ok(false) => return Some(index),
                polled => self.pass(index, polled.map(drop)),
            }
        }
    }

    /// The first failure among the works that were passed.
    pub(super) fn outcome_so_far(&self) -> Result<()> {
        self.inner.lock().outcome.clone()
    }

    /// Goes as far as it can without blocking.
    pub(super) fn advance(&self) -> Progress {
        if let Some(index) = self.first_unfinished() {
            return Progress::Waiting(index);
        }
        let mut inner = self.inner.lock();
        let outcome = inner.outcome.clone();
        match inner.phase {
            Phase::Releasing => return Progress::Releasing,
            Phase::Working if inner.holds.len() > 0 => {
                inner.phase = Phase::Releasing;
                let holds = std::mem::take(&mut inner.holds);
                drop(inner);
                self.release(holds, outcome.is_ok());
                inner = self.inner.lock();
            }
            Phase::Working | Phase::Settled => {}
        }
        inner.phase = Phase::Settled;
        let waker = inner.waker.take();
        drop(inner);
        waker.into_iter().for_each(Waker::wake);
        Progress::Settled(outcome)
    }

    /// Replaces the waker. Says `false` if the token has settled, so that no wake-up will come.
    pub(super) fn set_waker(&self, waker: Option<Waker>) -> bool {
        let mut inner = self.inner.lock();
        if inner.phase == Phase::Settled {
            return false;
        }
        let old = std::mem::replace(&mut inner.waker, waker);
        drop((inner, old));
        true
    }

    /// Makes the token settle when its work is done, even if nobody asks again.
    pub(super) fn watch(self: &Arc<Self>) {
        if !std::mem::replace(&mut self.inner.lock().watched, true) {
            self.watch_next();
        }
    }

    fn watch_next(self: &Arc<Self>) {
        while let Progress::Waiting(index) = self.advance() {
            let state = self.clone();
            let then = move |outcome| {
                state.pass(index, outcome);
                state.watch_next();
            };
            if self.works[index].watch(then) {
                // No thread may ever come by, so a future that slept through a host task must poll again.
                let waker = self.works[index].needs_polls().then(|| self.inner.lock().waker.take());
                return waker.into_iter().flatten().for_each(Waker::wake);
            }
        }
    }
}
