//! A token's progress, shared by its handle and whoever watches its work.
//!
//! The works finish in order, then what the token holds is released, and only then is there an outcome. The
//! waker is stored and the phase is read under one lock, so a wake-up cannot fall between the two.

use std::{collections::VecDeque, mem::take, sync::Arc, task::Waker, time::Duration};

use super::{
    HostTask, Work,
    finished::{Finished, SharedWorks},
    held::{HeldResources, concat},
};
use crate::base::{Awaited, Result, bookkeeping, contain_and_warn, limit_nesting, locks::Mutex};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Working,
    /// One thread is dropping what the token held.
    Releasing,
    Done,
}

/// Where a token stands.
pub(super) enum Progress {
    /// This work has no outcome yet.
    Waiting(Work),
    Releasing,
    Done(Result<()>),
}

/// What a token's handle shares with the completion entries that watch it.
pub(super) struct TokenCore(Mutex<TokenState>);

/// What a token's lock guards.
struct TokenState {
    /// The works that have no outcome yet.
    pending: VecDeque<Work>,
    /// The works that have one, until the program has observed them.
    finished: Finished,
    /// The first failure among those.
    outcome: Result<()>,
    /// The work whose failure that is.
    failed_work: Option<Work>,
    phase: Phase,
    held: HeldResources,
    /// It is to finish unasked.
    is_watched: bool,
    /// The work for which the latest entry was made.
    watched_work: Option<Work>,
    waker: Option<Waker>,
    /// It was merged during its release. This tells the merged token of the end of that.
    release_task: Option<Arc<HostTask>>,
}

impl TokenState {
    fn new(works: VecDeque<Work>, held: HeldResources, outcome: Result<()>) -> Self {
        Self {
            pending: works,
            finished: Finished::default(),
            outcome,
            failed_work: None,
            phase: Phase::Working,
            held,
            is_watched: false,
            watched_work: None,
            waker: None,
            release_task: None,
        }
    }

    /// The work that a lease which goes back now vouches for.
    fn vouched_work(&mut self, held: &HeldResources) -> Option<Arc<SharedWorks>> {
        (self.outcome.is_ok() && !held.leases.is_empty()).then(|| self.finished.share())
    }
}

impl TokenCore {
    pub(super) fn new(works: VecDeque<Work>, held: HeldResources, outcome: Result<()>) -> Arc<Self> {
        Arc::new(Self(Mutex::new(TokenState::new(works, held, outcome))))
    }

    /// A token with all that `parent` and `child` had.
    pub(super) fn merge(parent: &Self, child: &Self) -> Arc<Self> {
        let [parent, child] = [parent, child].map(Self::take_for_merge);
        let (outcome, failed_work) = match parent.outcome {
            Ok(()) => (child.outcome, child.failed_work),
            failure => (failure, parent.failed_work),
        };
        let held = parent.held.followed_by(child.held);
        let has_lease = !held.leases.is_empty();
        let merged = Arc::new(Self(Mutex::new(TokenState {
            finished: parent.finished.followed_by(child.finished),
            failed_work,
            ..TokenState::new(concat(parent.pending, child.pending), held, outcome)
        })));
        if has_lease {
            merged.watch();
        }
        merged
    }

    /// Leaves the token empty, so that entries which still watch it do no harm.
    fn take_for_merge(&self) -> TokenState {
        let mut state = self.0.lock();
        let empty = TokenState { phase: Phase::Done, ..TokenState::new(VecDeque::new(), Default::default(), Ok(())) };
        let mut taken = std::mem::replace(&mut *state, empty);
        // That drop may want a lock which the caller holds, so the merged token waits for it, and the caller does not.
        if taken.phase == Phase::Releasing {
            let task = state.release_task.insert(HostTask::new(Awaited::Host)).clone();
            let reactor = taken.watched_work.as_ref().and_then(Work::reactor).cloned();
            taken.pending.push_back(Work::Release { task, reactor });
        }
        taken
    }

    /// Lets `add` add to what the token holds. If that was released already, so is the addition.
    pub(super) fn hold(&self, add: impl FnOnce(&mut HeldResources)) {
        let mut state = self.0.lock();
        if state.phase == Phase::Working {
            return add(&mut state.held);
        }
        let mut late = HeldResources::default();
        add(&mut late);
        let finished = state.vouched_work(&late);
        drop(state);
        late.release(finished);
    }

    pub(super) fn held_count(&self) -> usize {
        self.0.lock().held.len()
    }

    /// Notes the outcome of the first pending work, unless another thread has.
    pub(super) fn note_outcome(&self, work: &Work, outcome: Result<()>) {
        let mut state = self.0.lock();
        if state.pending.front().is_some_and(|first| first.is(work)) {
            state.pending.pop_front().into_iter().for_each(|first| state.finished.push(first));
            if state.outcome.is_ok() && outcome.is_err() {
                (state.outcome, state.failed_work) = (outcome, Some(work.clone()));
            }
        }
    }

    /// Polls the works, and gives the first that has no outcome.
    pub(super) fn first_unfinished(&self, peek: fn(&Work) -> Result<bool>) -> Option<Work> {
        loop {
            let work = self.0.lock().pending.front().cloned()?;
            match bookkeeping(|| peek(&work)) {
                Ok(false) => return Some(work),
                polled => self.note_outcome(&work, polled.map(drop)),
            }
        }
    }

    /// The first failure among the works that have finished.
    pub(super) fn outcome_so_far(&self) -> Result<()> {
        self.0.lock().outcome.clone()
    }

    pub(super) fn failed_work(&self) -> Option<Work> {
        self.0.lock().failed_work.clone()
    }

    /// The work that finished last, if any has failed.
    pub(super) fn last_before_failure(&self) -> Option<Work> {
        let state = self.0.lock();
        state.finished.last().filter(|_| state.outcome.is_err()).cloned()
    }

    /// Tells the streams that the program knows the work to be finished. Call it only when the token is done.
    pub(super) fn observe(&self) {
        // They stay until they are observed, so that another thread which learns the outcome does not skip that.
        let finished = self.0.lock().finished.clone();
        finished.observe();
        self.0.lock().finished = Finished::default();
    }

    /// Goes as far as it can without blocking.
    pub(super) fn advance(&self) -> Progress {
        self.first_unfinished(Work::peek).map_or_else(|| self.release(), Progress::Waiting)
    }

    /// Call it only when no work is pending.
    fn release(&self) -> Progress {
        let mut state = self.0.lock();
        let outcome = state.outcome.clone();
        let mut release_task = None;
        match state.phase {
            Phase::Releasing => return Progress::Releasing,
            Phase::Working if state.held.len() > 0 => {
                state.phase = Phase::Releasing;
                let held = take(&mut state.held);
                let finished = state.vouched_work(&held);
                drop(state);
                held.release(finished);
                state = self.0.lock();
                release_task = state.release_task.take();
            }
            Phase::Working | Phase::Done => {}
        }
        state.phase = Phase::Done;
        let (waker, watched) = (state.waker.take(), state.watched_work.take());
        drop((state, watched));
        if let Some(task) = release_task {
            // The merged token may release now, be merged meanwhile, and so on.
            limit_nesting(move || task.finish(Ok(()), Duration::ZERO));
        }
        waker.into_iter().for_each(Waker::wake);
        Progress::Done(outcome)
    }

    /// Replaces the waker. Says `false` if the token is done, so that no wake-up will come.
    pub(super) fn set_waker(&self, waker: Option<Waker>) -> bool {
        let mut state = self.0.lock();
        if state.phase == Phase::Done {
            return false;
        }
        let old = std::mem::replace(&mut state.waker, waker);
        drop((state, old));
        true
    }

    fn wake(&self) {
        let waker = self.0.lock().waker.take();
        waker.into_iter().for_each(Waker::wake);
    }

    /// Makes the token finish when its work is done, even if nobody asks again.
    pub(super) fn watch(self: &Arc<Self>) {
        self.0.lock().is_watched = true;
        if !self.watch_first_unfinished() {
            self.release();
        }
    }

    /// Sees to it that the end of the first unfinished work calls `work_ended`. Says `false` if there is none.
    fn watch_first_unfinished(self: &Arc<Self>) -> bool {
        while let Some(work) = self.first_unfinished(Work::peek_unless_external) {
            let before = self.0.lock().watched_work.replace(work.clone());
            let (core, watched) = (self.clone(), work.clone());
            if before.is_some_and(|before| before.is(&work))
                || work.watch(move |outcome| core.work_ended(&watched, outcome))
            {
                // With no worker thread, a future that slept during a host task must go back to polling.
                if work.needs_polls() {
                    self.wake();
                }
                return true;
            }
        }
        false
    }

    fn work_ended(self: Arc<Self>, work: &Work, outcome: Result<()>) {
        self.note_outcome(work, outcome);
        if !self.0.lock().is_watched || self.watch_first_unfinished() {
            return;
        }
        let has_user_values = self.0.lock().held.has_user_values();
        match work.reactor().filter(|_| has_user_values) {
            // A future that is woken need not wait for the thread for releases: whoever comes first releases.
            Some(reactor) => {
                let core = self.clone();
                reactor.run_release(move || drop(core.release()));
                self.wake();
            }
            None => drop(self.release()),
        }
    }

    /// The handle is gone. What it holds may be another token, and so on.
    pub(super) fn watch_after_drop(self: &Arc<Self>) {
        let core = self.clone();
        limit_nesting(move || contain_and_warn("a token's event", || core.watch()));
    }
}
