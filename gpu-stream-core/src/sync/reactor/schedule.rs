//! All that core does differently under the emulator's seeded schedules.
//!
//! A GPU advances on its own. Under a seeded schedule nothing does: device work, host steps and callbacks run only on
//! host threads that wait or poll, in an order that the seed picks. The rest of core tells this file when the program
//! polled in vain ([`poll_missed`](ReactorCore::poll_missed)) and when a wait ended
//! ([`wait_ended`](ReactorCore::wait_ended)), and asks it before starting a helper thread
//! ([`allows_threads`](ReactorCore::allows_threads)). With any other backend the first two do nothing.

use std::{
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use super::{Drive, ReactorCore, WaitTimer, list::has_passed, worker::Worker};
use crate::{
    backend::{Backend, Stepper},
    base::{Awaited, Error, Result, UserCode},
};

/// How long the host must stay out of the library before a worker's thread runs the schedule for it.
const HOST_IS_AWAY: Duration = Duration::from_secs(1);

/// How a device's work advances: on its own, or through the backend's [`Stepper`].
#[derive(Clone, Default)]
pub(super) struct ScheduleHooks(Option<Arc<dyn Stepper>>);

impl ScheduleHooks {
    pub(super) fn of(backend: &impl Backend) -> Self {
        Self(backend.stepper())
    }

    /// Whether work runs only while the host waits or polls.
    fn is_host_driven(&self) -> bool {
        self.0.is_some()
    }

    /// Finishes `worker`'s entries if the host blocks elsewhere, as on a channel that a callback sends to.
    ///
    /// Says `false` if there is no schedule, and the worker's thread must poll as usual.
    pub(super) fn takes_workers_turn(&self, worker: &Worker, waited: Duration) -> bool {
        if let Some(stepper) = self.0.as_ref().filter(|stepper| stepper.quiet_for().min(waited) >= HOST_IS_AWAY) {
            while worker.has_work() && (worker.poll_lists(None) || stepper.step()) {}
        }
        self.is_host_driven()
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
        while self.check().is_err() && self.background.poll_lists(None) {}
        while self.options.drive == Drive::Worker && self.callbacks.poll_lists(None) {}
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
            self.detect_deadlock(call, on, timer.waited().unwrap_or_default())
        })
    }

    /// Runs one host step or one piece of device work, if there is a schedule. Says whether anything ran.
    pub(super) fn advance_schedule(&self) -> bool {
        let is_stalling_a_stream = !matches!(UserCode::running(), None | Some(UserCode::Callback));
        let stepper = self.schedule.0.as_ref().filter(|_| !is_stalling_a_stream);
        stepper.is_some_and(|stepper| self.background.poll_lists(None) || stepper.step())
    }

    /// Whether a waiting thread should now run callbacks in the worker's place; `None` without a schedule.
    pub(super) fn chooses_callbacks(&self, has_stepped: bool) -> Option<bool> {
        let stepper = self.schedule.0.as_ref()?;
        // Choices are drawn only after a step, so that time spent stalled does not use up the seed's numbers.
        if has_stepped {
            self.callbacks.choose_first_list(|count| stepper.choose(count));
        }
        Some(!has_stepped || stepper.choose(2) == 0)
    }

    /// For a thread that has `waited` this long with nothing to run. Work outside the library may yet end the wait.
    pub(super) fn detect_deadlock(&self, call: &'static str, on: Awaited, waited: Duration) -> Result<()> {
        let is_external = match on {
            Awaited::Device => false,
            Awaited::Host => self.watched_external.load(Ordering::Acquire) > 0,
            Awaited::External => true,
        };
        match self.schedule.0.as_ref().filter(|_| !is_external).and_then(|stepper| stepper.deadlock(waited)) {
            Some(streams) => {
                Err(Error::Deadlock { report: format!("the host is {call}, and nothing can run\n{streams}") })
            }
            None => Ok(()),
        }
    }
}
