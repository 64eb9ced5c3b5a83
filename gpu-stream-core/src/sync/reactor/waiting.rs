//! How the host waits. Every blocking call and every future comes through here, so each makes its own progress.

use std::{
    sync::{Arc, atomic::AtomicUsize},
    task::Waker,
    time::{Duration, Instant},
};

use super::{
    CompletionList, Drive, Forecast, ReactorOptions, ScheduleHooks, forecast::Advice, list::has_passed, worker::Worker,
};
use crate::base::{Awaited, Backoff, Error, Idle, Result, UserCode};

type FaultCheck = Box<dyn Fn() -> Result<()> + Send + Sync>;

/// What a reactor's handles, tokens and pools share: its two workers, and the ways to wait.
pub(crate) struct ReactorCore {
    pub(super) options: ReactorOptions,
    /// Runs callbacks, and finishes tokens.
    pub(super) callbacks: Arc<Worker>,
    /// Runs host steps, and watches for a fault while a lease is awaited.
    pub(super) background: Arc<Worker>,
    pub(super) schedule: ScheduleHooks,
    /// `None` if the reactor belongs to no device.
    fault_check: Option<FaultCheck>,
    /// Leases that are out, from pools on this reactor.
    pub(crate) leases: AtomicUsize,
    /// Tokens of the user's own that a worker is polling.
    pub(in crate::sync) watched_external: AtomicUsize,
}

/// How long a future has been pending.
#[derive(Debug, Default)]
pub(crate) struct WaitTimer(Option<Instant>);

impl WaitTimer {
    pub(crate) fn waited(&self) -> Option<Duration> {
        self.0.map(|since| since.elapsed())
    }
}

/// When a pending future is polled again.
pub(crate) enum NextPoll {
    /// It wakes itself.
    Now,
    /// It leaves its waker with whoever ends the wait.
    WhenWoken,
}

impl ReactorCore {
    pub(super) fn new(options: ReactorOptions, schedule: ScheduleHooks, fault_check: Option<FaultCheck>) -> Arc<Self> {
        Arc::new(Self {
            callbacks: Worker::new("gpu-stream", options.drive, options.idle, schedule.clone()),
            // A stream is stalled until its host step has run, so that cannot be left to the program's loop.
            background: Worker::new("gpu-stream-step", Drive::Worker, options.idle, schedule.clone()),
            schedule,
            fault_check,
            options,
            leases: AtomicUsize::new(0),
            watched_external: AtomicUsize::new(0),
        })
    }

    pub(crate) fn new_list(&self) -> Arc<CompletionList> {
        CompletionList::new(&self.callbacks)
    }

    /// A list that is served whatever the drive, and whose entries do not count as the reactor's work.
    pub(crate) fn new_background_list(&self) -> Arc<CompletionList> {
        CompletionList::new(&self.background)
    }

    /// The device's fault, if it has one.
    pub(crate) fn check(&self) -> Result<()> {
        self.fault_check.as_ref().map_or(Ok(()), |check| check())
    }

    pub(crate) fn has_device(&self) -> bool {
        self.fault_check.is_some()
    }

    pub(crate) fn report_panic(&self, error: Error) {
        self.callbacks.report_panic(error);
    }

    /// Blocks until `ready` says yes or fails.
    pub(crate) fn block(&self, call: &'static str, on: Awaited, ready: impl FnMut() -> Result<bool>) -> Result<()> {
        self.block_until(call, on, None, ready).map(drop)
    }

    /// Like `block`, but gives `false` at `deadline`.
    pub(crate) fn block_until(
        &self,
        call: &'static str,
        on: Awaited,
        deadline: Option<Instant>,
        mut ready: impl FnMut() -> Result<bool>,
    ) -> Result<bool> {
        let mut backoff = None;
        let outcome = loop {
            match ready() {
                Ok(false) => UserCode::permit(call, on)?,
                outcome => break outcome,
            }
            let backoff = backoff.get_or_insert_with(|| Backoff::new(self.options.idle));
            let has_progressed = self.make_progress(on);
            if has_progressed {
                backoff.restart();
            } else if deadline.is_none() {
                self.detect_deadlock(call, on, backoff.waited())?;
            }
            if self.is_past(deadline, has_progressed) {
                break ready();
            }
            backoff.pause();
        };
        self.wait_ended();
        outcome
    }

    /// Asks `ready` once, on the program's behalf.
    pub(crate) fn poll(&self, mut ready: impl FnMut() -> Result<bool>) -> Result<bool> {
        let outcome = ready();
        match outcome {
            Ok(false) => self.poll_missed(),
            _ => self.wait_ended(),
        }
        outcome
    }

    /// Decides when a future that is not ready is polled again. One that waits for a token comes with a forecast.
    pub(crate) fn next_poll(
        &self,
        call: &'static str,
        on: Awaited,
        forecast: Option<(&Forecast, &Waker)>,
        timer: &mut WaitTimer,
    ) -> Result<NextPoll> {
        UserCode::permit(call, on)?;
        let now = Instant::now();
        let waited = now - *timer.0.get_or_insert(now);
        if let Some(advanced) = self.advance_for_future(call, on, timer) {
            return advanced.map(|()| NextPoll::Now);
        }
        if UserCode::running().is_some() {
            // The worker may be this very thread, under an executor that the user's code started.
            return Ok(NextPoll::Now);
        }
        if self.options.drive == Drive::Manual {
            self.make_progress(on);
            return Ok(NextPoll::Now);
        }
        let Some((forecast, waker)) = forecast else { return Ok(NextPoll::WhenWoken) };
        Ok(match forecast.advise(waited) {
            Advice::Poll => NextPoll::Now,
            Advice::SleepAtMost(time) if self.options.idle == Idle::Sleep => {
                self.callbacks.set_alarm(now + time, waker.clone());
                NextPoll::WhenWoken
            }
            Advice::Sleep | Advice::SleepAtMost(_) => NextPoll::WhenWoken,
        })
    }

    /// Repeats `finish_ready` while it finishes entries, until `deadline`.
    pub(in crate::sync) fn reap(&self, deadline: Instant, finish_ready: impl Fn(Option<Instant>) -> bool) {
        self.advance_schedule();
        while finish_ready(Some(deadline)) && !has_passed(Some(deadline)) {}
    }

    /// Does a piece of the work that no other thread will do. Says whether anything happened.
    pub(super) fn make_progress(&self, on: Awaited) -> bool {
        let has_stepped = self.advance_schedule();
        let needs_callbacks = on != Awaited::Device;
        let runs_callbacks = match self.options.drive {
            _ if UserCode::running().is_some() => false,
            Drive::Worker => {
                self.chooses_callbacks(has_stepped).unwrap_or_else(|| needs_callbacks && !self.callbacks.has_thread())
            }
            Drive::Manual => needs_callbacks,
        };
        (runs_callbacks && self.callbacks.poll_lists(None)) || has_stepped
    }
}
