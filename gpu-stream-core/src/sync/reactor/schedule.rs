//! All that core does differently under the emulator's seeded schedules.
//!
//! A GPU advances on its own. Under a seeded schedule nothing does: device work, host steps and callbacks run only while
//! a host thread waits or polls, in an order that the seed picks. The rest of core reports here what the program does,
//! as in [`poll_missed`](ReactorCore::poll_missed) and [`wait_ended`](ReactorCore::wait_ended), and asks before it starts
//! a helper thread. With any other backend the reports do nothing.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
        mpsc,
    },
    time::{Duration, Instant},
};

use super::{Drive, ReactorCore, WaitTimer, list::has_passed, worker::Worker};
use crate::{
    backend::{Backend, DeviceAudit, Stepper},
    base::{Awaited, Error, Result, UserCode, bookkeeping, locks},
};

/// How long one thread waits for another that should act, before it acts itself.
const TAKE_OVER_AFTER: Duration = Duration::from_secs(1);

thread_local! {
    /// How many of the host tasks that this thread has spawned are running.
    static RUNNING_TASKS: Arc<AtomicUsize> = Arc::default();
}

/// A host task that may yet return a lease, so that its spawner's wait for one is no deadlock.
pub(crate) struct RunningTask(Arc<AtomicUsize>);

impl RunningTask {
    pub(crate) fn spawned_here() -> Self {
        let count = RUNNING_TASKS.try_with(Arc::clone).unwrap_or_default();
        count.fetch_add(1, Ordering::AcqRel);
        Self(count)
    }
}

impl Drop for RunningTask {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::AcqRel);
    }
}

/// How a device's work advances: on its own, or through the backend's [`Stepper`].
#[derive(Default)]
pub(super) struct ScheduleHooks {
    stepper: Option<Arc<dyn Stepper>>,
    /// For a worker: some thread is running its actions. One does at a time, as on a GPU.
    is_in_turn: AtomicBool,
}

impl ScheduleHooks {
    pub(super) fn of(backend: &impl Backend) -> Self {
        Self { stepper: backend.stepper(), is_in_turn: false.into() }
    }

    pub(super) fn for_worker(&self) -> Self {
        Self { stepper: self.stepper.clone(), is_in_turn: false.into() }
    }

    /// Whether workers may run side by side. A schedule runs one thing at a time.
    pub(super) fn allows_overlap(&self) -> bool {
        !self.is_host_driven()
    }

    /// Whether work runs only while the host waits or polls.
    fn is_host_driven(&self) -> bool {
        self.stepper.is_some()
    }

    /// Finishes `worker`'s entries if the host blocks elsewhere, as on a channel that a callback sends to.
    ///
    /// Says `false` if there is no schedule, and the worker's thread must poll as usual.
    pub(super) fn takes_workers_turn(&self, worker: &Worker, waited: Duration) -> bool {
        if let Some(stepper) = self.stepper.as_ref().filter(|it| it.quiet_for().min(waited) >= TAKE_OVER_AFTER) {
            while worker.has_work() && (worker.take_turn() || stepper.step()) {}
        }
        self.is_host_driven()
    }
}

impl Worker {
    fn is_in_turn(&self) -> bool {
        self.schedule.is_in_turn.load(Ordering::Acquire)
    }

    /// `poll_lists`, unless another thread is at it.
    fn take_turn(&self) -> bool {
        if self.schedule.is_in_turn.swap(true, Ordering::AcqRel) {
            return false;
        }
        let has_progressed = self.poll_lists(None);
        self.schedule.is_in_turn.store(false, Ordering::Release);
        has_progressed
    }

    /// Runs the user's ready code on another thread, as a real worker would, and waits for that.
    ///
    /// The code may want a lock that this thread holds, so after a while this thread goes on without it.
    fn give_turn(self: &Arc<Self>) -> bool {
        if self.is_in_turn() || !self.has_ready_entry() {
            return false;
        }
        let (worker, (sender, ended)) = (self.clone(), mpsc::channel());
        match locks::spawn("gpu-stream-turn", move || _ = sender.send(worker.take_turn())) {
            Ok(()) => ended.recv_timeout(TAKE_OVER_AFTER).unwrap_or(false),
            Err(_) => self.take_turn(),
        }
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
        while self.options.drive == Drive::Worker && (self.tokens.poll_lists(None) | self.callbacks.give_turn()) {}
    }

    /// An error that the library had kept goes to the program now. A schedule notes that, if it is the device's fault.
    #[cold]
    pub(crate) fn error_returned(&self) {
        if self.schedule.is_host_driven() {
            let _ = self.check();
        }
    }

    /// Offers a new device to whoever runs tests under the schedule.
    pub(crate) fn device_opened(&self, audit: impl FnOnce() -> Box<dyn DeviceAudit>) {
        self.schedule.stepper.iter().zip([audit]).for_each(|(stepper, audit)| stepper.device_opened(audit()));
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
        stepper.is_some_and(|stepper| self.background.give_turn() || stepper.step())
    }

    /// Does the workers' job if the schedule so chooses, and says whether an entry finished. `None` without a schedule.
    pub(super) fn finish_as_scheduled(&self, has_stepped: bool) -> Option<bool> {
        let stepper = self.schedule.stepper.as_ref()?;
        // Choices are drawn only after a step, so that time spent stalled does not use up the seed's numbers.
        let has_turn = |worker: &Worker| {
            !has_stepped || {
                worker.choose_first_list(|count| stepper.choose(count));
                worker.has_work() && stepper.choose(worker.steps_per_turn()) == 0
            }
        };
        let has_finished_token = has_turn(&self.tokens) && self.tokens.poll_lists(None);
        Some((has_turn(&self.callbacks) && self.callbacks.give_turn()) || has_finished_token)
    }

    /// For a thread that has `waited` this long with nothing to run. Host code that still runs may yet end the wait.
    pub(super) fn detect_deadlock(&self, call: &'static str, on: Awaited, waited: Duration) -> Result<()> {
        let is_running = |count: &AtomicUsize| count.load(Ordering::Acquire) > 0;
        let may_end = self.background.is_in_turn()
            || (self.callbacks.is_in_turn() && UserCode::running().is_none())
            || match on {
                Awaited::Device => false,
                Awaited::Host => {
                    is_running(&self.watched_external) || RUNNING_TASKS.try_with(|tasks| is_running(tasks)) == Ok(true)
                }
                Awaited::External => true,
            };
        match self.schedule.stepper.as_ref().filter(|_| !may_end).and_then(|stepper| stepper.deadlock(waited)) {
            Some(streams) => {
                Err(Error::Deadlock { report: format!("the host is {call}, and nothing can run\n{streams}") })
            }
            None => Ok(()),
        }
    }
}
