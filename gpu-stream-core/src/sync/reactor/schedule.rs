//! All that core does differently under the emulator's seeded schedules.
//!
//! A GPU advances on its own. Under a seeded schedule nothing does: device work, host steps and callbacks run only while
//! a host thread waits or polls, in an order that the seed picks. The rest of core reports here what the program does,
//! as in [`poll_missed`](ReactorCore::poll_missed) and [`wait_ended`](ReactorCore::wait_ended), and asks before it starts
//! a helper thread. With any other backend the reports do nothing. `turn`, `peers` and `tasks` hold the state for this.

use std::{
    any::Any,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use super::{
    Drive, ReactorCore, WaitTimer,
    list::has_passed,
    peers::Peers,
    tasks::TaskCount,
    turn::{TAKE_OVER_AFTER, Turn},
    worker::Worker,
};
use crate::{
    backend::{Backend, DeviceAudit, HostSide, Stepper},
    base::{Awaited, Error, Result, UserCode, bookkeeping, yield_briefly_until},
};

/// A callback that always adds another must not keep a wait from returning.
const MOST_TURNS_AFTER_WAIT: usize = 256;

/// How a device's work advances: on its own, or through the backend's [`Stepper`].
#[derive(Default)]
pub(super) struct ScheduleHooks {
    stepper: Option<Arc<dyn Stepper>>,
    /// Empty without a stepper.
    peers: Arc<Peers>,
    /// For a worker.
    pub(super) turn: Turn,
}

impl ScheduleHooks {
    pub(super) fn of(backend: &impl Backend) -> Self {
        let stepper = backend.stepper();
        let shared =
            stepper.as_ref().map(|it| it.share_host_side(Arc::<Peers>::default()) as Arc<dyn Any + Send + Sync>);
        let peers = shared.and_then(|shared| shared.downcast().ok()).unwrap_or_default();
        Self { stepper, peers, turn: Turn::default() }
    }

    pub(super) fn for_worker(&self) -> Self {
        Self { stepper: self.stepper.clone(), peers: self.peers.clone(), turn: Turn::default() }
    }

    /// Whether workers may run side by side. A schedule runs one thing at a time.
    pub(super) fn allows_overlap(&self) -> bool {
        !self.is_host_driven()
    }

    /// Whether work runs only while the host waits or polls.
    fn is_host_driven(&self) -> bool {
        self.stepper.is_some()
    }

    /// A worker's turn is asked for, or has finished an entry. Each timeout of a schedule starts anew.
    pub(super) fn note_progress(&self) {
        if let Some(stepper) = &self.stepper {
            self.turn.note_progress();
            stepper.note_activity();
        }
    }

    /// Takes the turns that `worker` is given. Finishes its entries unasked if the host blocks elsewhere, as on a channel
    /// that a callback sends to.
    ///
    /// Says `false` if there is no schedule, and the worker's thread must poll as usual.
    pub(super) fn takes_workers_turn(&self, worker: &Worker, waited: Duration) -> bool {
        let Some(stepper) = &self.stepper else { return false };
        if self.turn.is_asked() {
            while yield_briefly_until(|| self.turn.is_asked().then(|| worker.take_turn())).is_some() {}
        } else if stepper.quiet_for().min(waited) >= TAKE_OVER_AFTER {
            while worker.has_work() && (worker.take_turn() || stepper.step()) {}
        }
        true
    }
}

impl Worker {
    /// `poll_lists`, unless another thread is at it.
    fn take_turn(&self) -> bool {
        self.schedule.turn.take(|| self.schedule.peers.tasks.count_spawns(|| self.poll_lists(None)))
    }

    /// Has the worker's thread run the user's ready code, as on a GPU, and waits for that.
    pub(super) fn give_turn(self: &Arc<Self>) -> bool {
        let turn = &self.schedule.turn;
        let is_due = self.has_work() && turn.is_idle() && self.has_ready_entry();
        let Some(ticket) = is_due.then(|| turn.ask()).flatten() else { return false };
        self.schedule.note_progress();
        self.announce(None);
        if self.has_thread() { turn.wait_for(ticket) } else { self.take_turn() }
    }
}

impl ReactorCore {
    /// The program polled, and the answer was no. A schedule advances, so that a loop of polls ends.
    pub(crate) fn poll_missed(&self) {
        if self.schedule.is_host_driven() {
            self.make_progress(Awaited::Device);
        }
    }

    /// The program's wait or poll is over. A schedule runs the callbacks that a worker would now run unasked.
    pub(crate) fn wait_ended(&self) {
        if !self.schedule.is_host_driven() || UserCode::running().is_some() {
            return;
        }
        // After a fault no stream reaches its host steps, so no wait would drive them.
        while bookkeeping(|| self.check()).is_err() && self.background.give_turn() {}
        for _ in 0..MOST_TURNS_AFTER_WAIT {
            if self.options.drive != Drive::Worker || !(self.tokens.poll_lists(None) | self.callbacks.give_turn()) {
                break;
            }
        }
    }

    /// An error that the library had kept goes to the program now. A schedule notes that, if it is the device's fault.
    #[cold]
    pub(crate) fn error_returned(&self) {
        if self.schedule.is_host_driven() {
            let _ = self.check();
        }
    }

    /// Makes a new device a part of the schedule, and offers it to whoever runs tests under that.
    pub(crate) fn device_opened(self: &Arc<Self>, audit: impl FnOnce() -> Box<dyn DeviceAudit>) {
        if let Some(stepper) = &self.schedule.stepper {
            self.schedule.peers.add(self);
            stepper.device_opened(audit());
        }
    }

    /// Does `wait`, which the driver would do within a call, if there is a schedule that can report its deadlock.
    pub(crate) fn emulate_driver_wait(&self, wait: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.schedule.is_host_driven() { wait() } else { Ok(()) }
    }

    /// Blocks until `ready` says yes. A schedule runs what it can and then gives up, as a gate may open later.
    pub(crate) fn hold_back(&self, call: &'static str, ready: impl FnMut() -> Result<bool>) -> Result<()> {
        self.block_until(call, Awaited::Device, self.schedule.is_host_driven().then(Instant::now), ready).map(drop)
    }

    /// Before work is left to a helper thread: a schedule runs what it can now, while the moment is still its choice.
    pub(crate) fn before_helper_waits(&self, mut is_done: impl FnMut() -> bool) {
        while self.schedule.is_host_driven() && !is_done() && self.advance_schedule() {}
    }

    /// For that helper, which must not drive a schedule beside the host: blocks until the host has left it.
    pub(crate) fn wait_for_helpers_turn(&self) {
        while let Some(left) = self.schedule.stepper.as_ref().and_then(|it| TAKE_OVER_AFTER.checked_sub(it.quiet_for()))
        {
            std::thread::sleep(left);
        }
    }

    /// Whether the library may spread its own work over threads. One seed must give one execution.
    pub(crate) fn allows_threads(&self) -> bool {
        !self.schedule.is_host_driven()
    }

    /// Whether a thread finishes entries without being asked.
    pub(crate) fn has_worker(&self) -> bool {
        self.options.drive == Drive::Worker && !self.schedule.is_host_driven()
    }

    /// Whether a wait is over at `deadline`. Under a schedule what can run, runs, however slow this machine is.
    pub(super) fn is_past(&self, deadline: Option<Instant>, has_progressed: bool) -> bool {
        !(has_progressed && self.schedule.is_host_driven()) && has_passed(deadline)
    }

    /// Advances a schedule for a pending future, which must then wake itself. `None` without one.
    pub(super) fn advance_for_future(
        &self,
        call: &'static str,
        on: Awaited,
        timer: &mut WaitTimer,
    ) -> Option<Result<()>> {
        self.schedule.is_host_driven().then(|| {
            if self.make_progress(on) {
                *timer = WaitTimer::default();
                return Ok(());
            }
            std::thread::yield_now();
            let verdict = self.detect_deadlock(call, on, timer.waited().unwrap_or_default());
            // Host code may have ended since the future was polled, so it is polled once more.
            if std::mem::replace(&mut timer.seemed_deadlocked, verdict.is_err()) { verdict } else { Ok(()) }
        })
    }

    /// Runs one host step or one piece of device work, if there is a schedule. Says whether anything ran.
    pub(super) fn advance_schedule(&self) -> bool {
        let is_stalling_a_stream = !matches!(UserCode::running(), None | Some(UserCode::Callback));
        let stepper = self.schedule.stepper.as_ref().filter(|_| !is_stalling_a_stream);
        stepper.is_some_and(|stepper| self.schedule.peers.run_host_step() || stepper.step())
    }

    /// Does the job of each device's workers if the schedule so chooses, and says whether an entry finished.
    ///
    /// `None` without a schedule.
    pub(super) fn finish_as_scheduled(&self, has_stepped: bool) -> Option<bool> {
        let stepper = self.schedule.stepper.as_ref()?;
        // Choices are drawn only after a step, so that time spent stalled does not use up the seed's numbers.
        let has_turn = |worker: &Worker| {
            !has_stepped || {
                worker.choose_first_list(|count| stepper.choose(count));
                worker.has_work() && stepper.choose(worker.steps_per_turn()) == 0
            }
        };
        let mut has_finished = false;
        for reactor in self.schedule.peers.reactors().iter().filter(|it| it.options.drive == Drive::Worker) {
            has_finished |= has_turn(&reactor.tokens) && reactor.tokens.poll_lists(None);
            has_finished |= has_turn(&reactor.callbacks) && reactor.callbacks.give_turn();
        }
        Some(has_finished)
    }

    /// For a thread that has `waited` this long with nothing to run. Host code that still runs may yet end the wait.
    pub(super) fn detect_deadlock(&self, call: &'static str, on: Awaited, waited: Duration) -> Result<()> {
        let Some(stepper) = &self.schedule.stepper else { return Ok(()) };
        let peers = &self.schedule.peers;
        // Turns come first, as one may spawn a task and then end.
        let may_end = peers.is_running()
            || match on {
                Awaited::Device => false,
                Awaited::Host => {
                    peers.reactors().iter().any(|reactor| reactor.watched_external.load(Ordering::Acquire) > 0)
                        || peers.tasks.is_any_running()
                        || TaskCount::of_this_thread().is_any_running()
                }
                Awaited::External => true,
            };
        match (!may_end).then(|| stepper.deadlock(waited)).flatten() {
            Some(streams) => {
                Err(Error::Deadlock { report: format!("the host is {call}, and nothing can run\n{streams}") })
            }
            None => Ok(()),
        }
    }
}
