//! How the host waits. Every blocking call and every future comes through here, so each makes its own progress.

use std::{
    sync::{Arc, atomic::AtomicUsize},
    task::Waker,
    time::{Duration, Instant},
};

use super::{Drive, Forecast, Lane, ReactorOptions, forecast::Advice, lane::has_passed, worker::Worker};
use crate::{
    Error, Idle, Result,
    backend::{Backoff, Stepper},
    user_code::{Awaited, UserCode},
};

type HealthCheck = Box<dyn Fn() -> Result<()> + Send + Sync>;

/// What a reactor's handles, lanes and tokens share.
pub(crate) struct Hub {
    options: ReactorOptions,
    pub(super) callbacks: Arc<Worker>,
    host_steps: Arc<Worker>,
    stepper: Option<Arc<dyn Stepper>>,
    check: Option<HealthCheck>,
    /// Leases that are out, from pools on this reactor.
    pub(crate) leases: AtomicUsize,
}

/// How long a future has been pending.
#[derive(Debug, Default)]
pub(crate) struct Patience(Option<Instant>);

impl Patience {
    pub(crate) fn waited(&self) -> Option<Duration> {
        self.0.map(|since| since.elapsed())
    }
}

/// What a pending future does next.
pub(crate) enum Next {
    /// Wake itself.
    PollAgain,
    /// Have the worker wake it.
    Sleep,
}

impl Hub {
    pub(super) fn new(
        options: ReactorOptions,
        stepper: Option<Arc<dyn Stepper>>,
        check: Option<HealthCheck>,
    ) -> Arc<Self> {
        Arc::new(Self {
            callbacks: Worker::new("gpu-stream", options.drive, options.idle, stepper.clone()),
            // A stream is stalled until its host step has run, so that cannot be left to the program's loop.
            host_steps: Worker::new("gpu-stream-step", Drive::Worker, options.idle, stepper.clone()),
            stepper,
            check,
            options,
            leases: AtomicUsize::new(0),
        })
    }

    pub(crate) fn lane(&self) -> Arc<Lane> {
        Lane::new(&self.callbacks)
    }

    /// A lane that is served whatever the drive, and whose entries do not count as the reactor's work.
    pub(crate) fn background_lane(&self) -> Arc<Lane> {
        Lane::new(&self.host_steps)
    }

    /// The device's fault, if it has one.
    pub(crate) fn check(&self) -> Result<()> {
        self.check.as_ref().map_or(Ok(()), |check| check())
    }

    pub(crate) fn has_device(&self) -> bool {
        self.check.is_some()
    }

    pub(crate) fn is_seeded(&self) -> bool {
        self.stepper.is_some()
    }

    /// Whether a thread finishes entries without being asked.
    pub(crate) fn has_worker(&self) -> bool {
        self.options.drive == Drive::Worker && !self.is_seeded()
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
            if self.help(on) {
                backoff.restart();
                // Under a seed a timeout must not depend on the machine's speed, so what can run, runs.
                if self.is_seeded() {
                    continue;
                }
            } else if deadline.is_none() {
                self.detect_deadlock(call, backoff.waited())?;
            }
            if has_passed(deadline) {
                break ready();
            }
            backoff.pause();
        };
        self.catch_up();
        outcome
    }

    /// Polls on the program's behalf: a seeded schedule advances, so a loop of polls ends.
    pub(crate) fn poll(&self, mut ready: impl FnMut() -> Result<bool>) -> Result<bool> {
        let outcome = ready();
        match outcome {
            Ok(false) => self.nudge(),
            _ => self.catch_up(),
        }
        outcome
    }

    pub(crate) fn nudge(&self) {
        if self.is_seeded() {
            self.help(Awaited::Device);
        }
    }

    /// Decides what a future that is not ready does next. One that waits for a stream comes with its forecast.
    pub(crate) fn pending(
        &self,
        call: &'static str,
        stream: Option<(&Forecast, &Waker)>,
        patience: &mut Patience,
    ) -> Result<Next> {
        let on = if stream.is_some() { Awaited::Device } else { Awaited::Host };
        UserCode::permit(call, on)?;
        let now = Instant::now();
        let waited = now - *patience.0.get_or_insert(now);
        if self.is_seeded() {
            if self.help(on) {
                patience.0 = None;
            } else {
                self.detect_deadlock(call, waited)?;
                std::thread::yield_now();
            }
            return Ok(Next::PollAgain);
        }
        if UserCode::running().is_some() {
            // The worker may be this very thread, under an executor that the user's code started.
            return Ok(Next::PollAgain);
        }
        if self.options.drive == Drive::Manual {
            self.help(on);
            return Ok(Next::PollAgain);
        }
        let Some((forecast, waker)) = stream else { return Ok(Next::Sleep) };
        Ok(match forecast.advise(waited) {
            Advice::Poll => Next::PollAgain,
            Advice::SleepAtMost(time) if self.options.idle == Idle::Sleep => {
                self.callbacks.set_alarm(now + time, waker.clone());
                Next::Sleep
            }
            Advice::Sleep | Advice::SleepAtMost(_) => Next::Sleep,
        })
    }

    /// Repeats `pass` while it finishes entries, until `deadline`.
    pub(super) fn reap(&self, deadline: Instant, pass: impl Fn(Option<Instant>) -> bool) {
        self.step();
        while pass(Some(deadline)) && !has_passed(Some(deadline)) {}
    }

    /// Does a piece of what no other thread will do. Says whether anything happened.
    fn help(&self, on: Awaited) -> bool {
        let stepped = self.step();
        let reaps = match (&self.stepper, self.options.drive) {
            _ if UserCode::running().is_some() => false,
            // Choices are drawn only after a step, so that time spent stalled does not use up the seed's numbers.
            (Some(stepper), Drive::Worker) if stepped => {
                self.callbacks.shuffle(stepper.as_ref());
                stepper.choose(2) == 0
            }
            (Some(_), Drive::Worker) => true,
            (None, Drive::Worker) => on == Awaited::Host && !self.callbacks.has_thread(),
            (_, Drive::Manual) => on == Awaited::Host,
        };
        (reaps && self.callbacks.pass(None)) || stepped
    }

    fn step(&self) -> bool {
        let is_stalling_a_stream = !matches!(UserCode::running(), None | Some(UserCode::Callback));
        self.stepper
            .as_ref()
            .is_some_and(|stepper| !is_stalling_a_stream && (self.host_steps.pass(None) || stepper.step()))
    }

    /// After a seeded wait, runs the callbacks that a real worker would now run without being asked.
    pub(crate) fn catch_up(&self) {
        if !self.is_seeded() || UserCode::running().is_some() {
            return;
        }
        // No stream will get to these steps any more, and so no wait for one will drive them.
        while self.check().is_err() && self.host_steps.pass(None) {}
        while self.options.drive == Drive::Worker && self.callbacks.pass(None) {}
    }

    fn detect_deadlock(&self, call: &'static str, waited: Duration) -> Result<()> {
        match self.stepper.as_ref().and_then(|stepper| stepper.deadlock(waited)) {
            Some(streams) => {
                Err(Error::Deadlock { report: format!("the host is {call}, and nothing can run\n{streams}") })
            }
            None => Ok(()),
        }
    }
}
