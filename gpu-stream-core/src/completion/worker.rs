//! The lanes that have entries, and the thread that serves them.

use std::{
    collections::VecDeque,
    sync::Arc,
    task::Waker,
    time::{Duration, Instant},
};

use super::{
    Drive,
    lane::{Lane, has_passed},
};
use crate::{
    Error, Idle, Result,
    backend::{Backoff, Stepper},
    sync::{
        self, Condvar, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    user_code::contain_and_warn,
};

/// An idle thread stays this long, asleep, as starting one costs more than a short kernel takes.
const LINGER: Duration = Duration::from_millis(20);
/// Under a seeded schedule, how long the host must be silent before the thread steps in.
const HOST_IS_AWAY: Duration = Duration::from_secs(1);
/// A thread that polls without a break slows the submitters down, as they share the driver's locks.
const BREAK: Duration = Duration::from_micros(if cfg!(gpu_stream_loom) { 0 } else { 12 });
const MOST_PANICS_KEPT: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Thread {
    Absent,
    Awake,
    Asleep,
}

struct State {
    lanes: VecDeque<Arc<Lane>>,
    drive: Drive,
    thread: Thread,
    /// A lane was listed since the thread last looked.
    rung: bool,
    /// A future to wake before its work is done: see `forecast`. It is only a hint, so one is enough.
    alarm: Option<(Instant, Waker)>,
    panics: Vec<Error>,
}

pub(super) struct Worker {
    name: &'static str,
    idle: Idle,
    stepper: Option<Arc<dyn Stepper>>,
    /// Entries whose action has not returned.
    pending: AtomicUsize,
    state: Mutex<State>,
    bell: Condvar,
}

impl Worker {
    pub(super) fn new(name: &'static str, drive: Drive, idle: Idle, stepper: Option<Arc<dyn Stepper>>) -> Arc<Self> {
        let state = State {
            lanes: VecDeque::new(),
            drive,
            thread: Thread::Absent,
            rung: false,
            alarm: None,
            panics: Vec::new(),
        };
        Arc::new(Self {
            name,
            idle,
            stepper,
            pending: AtomicUsize::new(0),
            state: Mutex::new(state),
            bell: Condvar::default(),
        })
    }

    pub(super) fn has_work(&self) -> bool {
        self.pending.load(Ordering::Acquire) > 0
    }

    pub(super) fn has_thread(&self) -> bool {
        self.state.lock().thread != Thread::Absent
    }

    /// Says whether it is the only one.
    pub(super) fn count_entry(&self) -> bool {
        self.pending.fetch_add(1, Ordering::AcqRel) == 0
    }

    pub(super) fn finish_entry(&self, ran: Result<()>) {
        ran.unwrap_or_else(|error| self.report_panic(error));
        self.pending.fetch_sub(1, Ordering::AcqRel);
    }

    pub(super) fn report_panic(&self, error: Error) {
        tracing::warn!(%error, "a callback or a host step panicked");
        let mut state = self.state.lock();
        if state.panics.len() < MOST_PANICS_KEPT {
            state.panics.push(error);
        }
    }

    pub(super) fn take_panics(&self) -> Vec<Error> {
        std::mem::take(&mut self.state.lock().panics)
    }

    /// Tells the thread of a new entry, and of its lane if that is not listed yet.
    pub(super) fn announce(self: &Arc<Self>, unlisted: Option<Arc<Lane>>) {
        let mut state = self.state.lock();
        state.lanes.extend(unlisted);
        self.ring(state);
    }

    /// Takes an emptied lane off the list, where nobody may come by if the program reaps lane by lane.
    pub(super) fn delist(&self, lane: &Arc<Lane>) {
        let mut state = self.state.lock();
        let index = state.lanes.iter().position(|listed| Arc::ptr_eq(listed, lane));
        let taken = index.and_then(|index| state.lanes.remove(index));
        drop(state);
        taken.into_iter().for_each(|lane| self.hand_back(lane));
    }

    fn hand_back(&self, lane: Arc<Lane>) {
        if lane.stays_listed() {
            self.state.lock().lanes.push_back(lane);
        }
    }

    pub(super) fn set_alarm(&self, time: Instant, waker: Waker) {
        let mut state = self.state.lock();
        let old = state.alarm.replace((time, waker));
        drop((state, old));
    }

    /// Nobody is left to reap, so a thread finishes what remains.
    pub(super) fn take_over(self: &Arc<Self>) {
        let mut state = self.state.lock();
        state.drive = Drive::Worker;
        if self.has_work() {
            self.ring(state);
        }
    }

    fn ring(self: &Arc<Self>, mut state: sync::MutexGuard<'_, State>) {
        state.rung = true;
        match state.thread {
            Thread::Absent if state.drive == Drive::Worker => {
                state.thread = Thread::Awake;
                drop(state);
                let worker = self.clone();
                if let Err(error) = sync::spawn(self.name, move || worker.serve()) {
                    tracing::warn!(%error, "no worker thread: callbacks wait for a blocking call or `reap`");
                    self.state.lock().thread = Thread::Absent;
                }
            }
            Thread::Asleep => {
                state.thread = Thread::Awake;
                drop(state);
                self.bell.notify_all();
            }
            Thread::Absent | Thread::Awake => {}
        }
    }

    /// Gives each listed lane a turn, until `deadline`. Says whether any entry finished.
    pub(super) fn pass(&self, deadline: Option<Instant>) -> bool {
        let mut progressed = false;
        let listed = self.state.lock().lanes.len();
        for _ in 0..listed {
            let Some(lane) = self.state.lock().lanes.pop_front() else { break };
            progressed |= lane.drain(deadline);
            self.hand_back(lane);
            if progressed && has_passed(deadline) {
                break;
            }
        }
        progressed
    }

    /// Lets the schedule pick the lane that goes first.
    pub(super) fn shuffle(&self, stepper: &dyn Stepper) {
        let lanes = &mut self.state.lock().lanes;
        if lanes.len() > 1 {
            lanes.rotate_left(stepper.choose(lanes.len()) % lanes.len());
        }
    }

    fn serve(&self) {
        let mut backoff = Backoff::new(self.idle);
        loop {
            let nap = match &self.stepper {
                Some(stepper) => {
                    if stepper.quiet_for().min(backoff.waited()) >= HOST_IS_AWAY {
                        while self.has_work() && (self.pass(None) || stepper.step()) {}
                    }
                    Some(LINGER)
                }
                None if self.pass(None) => {
                    backoff.restart();
                    None
                }
                None if self.idle == Idle::Spin && !self.has_work() => Some(LINGER),
                None => backoff.nap().map(|nap| self.heed_alarm(nap, backoff.waited())),
            };
            match nap.map(|nap| self.rest(nap)) {
                None => self.take_break(),
                Some(Rest::Rung) => backoff.restart(),
                Some(Rest::Over) => {}
                Some(Rest::Exit) => return,
            }
        }
    }

    fn take_break(&self) {
        let since = Instant::now();
        while self.idle == Idle::Sleep && since.elapsed() < BREAK {
            std::hint::spin_loop();
        }
    }

    /// Rings the alarm if it is due, and gives the nap to take.
    fn heed_alarm(&self, nap: Duration, waited: Duration) -> Duration {
        let (mut state, pending) = (self.state.lock(), self.pending.load(Ordering::Acquire));
        let Some((time, _)) = &state.alarm else { return nap };
        match time.checked_duration_since(Instant::now()) {
            // The one entry is not expected sooner. If it comes anyway, it is at most half its wait late.
            Some(left) if pending == 1 => nap.max(waited / 2).min(left),
            Some(left) if pending > 1 => nap.min(left),
            _ => {
                let alarm = state.alarm.take();
                drop(state);
                contain_and_warn("a waker", || {
                    alarm.filter(|_| pending > 0).into_iter().for_each(|(_, waker)| waker.wake())
                });
                nap
            }
        }
    }

    fn rest(&self, nap: Duration) -> Rest {
        let mut state = self.state.lock();
        let was_idle = !self.has_work();
        // Loom's timed waits never time out, so there the thread leaves at once.
        if !(state.rung || was_idle && cfg!(gpu_stream_loom)) {
            state.thread = Thread::Asleep;
            state = self.bell.wait_timeout(state, if was_idle { LINGER } else { nap });
            state.thread = Thread::Awake;
        }
        if std::mem::take(&mut state.rung) {
            Rest::Rung
        } else if was_idle && !self.has_work() {
            state.thread = Thread::Absent;
            Rest::Exit
        } else {
            Rest::Over
        }
    }
}

enum Rest {
    Rung,
    Over,
    Exit,
}
