//! A thread that drives a schedule has a worker's thread run the ready entries, and stands still meanwhile.

use std::{
    thread::{self, ThreadId},
    time::{Duration, Instant},
};

use crate::base::{
    UserCode,
    locks::{Condvar, Mutex},
    yield_briefly_until,
};

/// How long one thread waits for another that should act, before it acts itself.
pub(super) const TAKE_OVER_AFTER: Duration = Duration::from_secs(1);
/// A stalled wait looks again every millisecond, so one that has not for this long is over.
const STALL_IS_OVER_AFTER: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Idle,
    Asked,
    Running(ThreadId),
}

#[derive(Default)]
struct TurnState {
    phase: Phase,
    /// How many turns have ended.
    ended: u64,
    /// The last of them finished an entry.
    has_progressed: bool,
    /// When the turn was asked for, or last finished an entry.
    progressed_at: Option<Instant>,
    /// When its entry was last in a wait of its own, with nothing to run.
    stalled_at: Option<Instant>,
}

/// The right to run one worker's entries. One thread has it at a time, as on a GPU.
#[derive(Default)]
pub(super) struct Turn {
    state: Mutex<TurnState>,
    ended: Condvar,
}

/// Stands for the turn that was asked for.
pub(super) struct Ticket(u64);

impl Turn {
    pub(super) fn is_idle(&self) -> bool {
        self.state.lock().phase == Phase::Idle
    }

    pub(super) fn is_asked(&self) -> bool {
        self.state.lock().phase == Phase::Asked
    }

    /// `None` if another turn has yet to end.
    pub(super) fn ask(&self) -> Option<Ticket> {
        let mut state = self.state.lock();
        (state.phase == Phase::Idle).then(|| {
            (state.phase, state.progressed_at) = (Phase::Asked, Some(Instant::now()));
            Ticket(state.ended)
        })
    }

    /// Says whether the turn finished an entry. Gives up on one that takes long, as it may want a lock of this thread's.
    pub(super) fn wait_for(&self, Ticket(number): Ticket) -> bool {
        yield_briefly_until(|| (self.state.lock().ended > number).then_some(()));
        let mut state = self.state.lock();
        while state.ended == number {
            let Some(left) = state.progressed_at.and_then(|at| TAKE_OVER_AFTER.checked_sub(at.elapsed())) else {
                return false;
            };
            state = self.ended.wait_timeout(state, left);
        }
        state.has_progressed
    }

    /// Calls `finish_entries`, unless another thread has the turn. Both say whether an entry finished.
    pub(super) fn take(&self, finish_entries: impl FnOnce() -> bool) -> bool {
        let mut state = self.state.lock();
        if matches!(state.phase, Phase::Running(_)) {
            return false;
        }
        state.phase = Phase::Running(thread::current().id());
        drop(state);
        let has_progressed = finish_entries();
        let mut state = self.state.lock();
        *state = TurnState { ended: state.ended + 1, has_progressed, ..TurnState::default() };
        drop(state);
        self.ended.notify_all();
        has_progressed
    }

    pub(super) fn note_progress(&self) {
        let mut state = self.state.lock();
        (state.progressed_at, state.stalled_at) = (Some(Instant::now()), None);
    }

    pub(super) fn note_stall_of_this_thread(&self) {
        let mut state = self.state.lock();
        if state.phase == Phase::Running(thread::current().id()) {
            state.stalled_at = Some(Instant::now());
        }
    }

    /// Whether its entry may yet do what this thread waits for.
    ///
    /// Stalled callbacks do not count on each other, or none would get a report. The host lets them get theirs first.
    pub(super) fn may_end_a_wait(&self) -> bool {
        let state = self.state.lock();
        let is_stalled = state.stalled_at.is_some_and(|at| at.elapsed() < STALL_IS_OVER_AFTER);
        state.phase != Phase::Idle && !(is_stalled && UserCode::running().is_some())
    }
}
