//! How the host waits. Every blocking call and every future comes through here, so each makes its own progress.

use std::{
    sync::{Arc, atomic},
    time::{Duration, Instant},
};

use super::{
    CompletionList, Drive, Panics, ReactorOptions, ScheduleHooks,
    list::has_passed,
    worker::{WhenEmpty, Worker},
};
use crate::{
    base::{
        Awaited, Backoff, Idle, Process, Result, SPIN, UserCode,
        locks::atomic::{AtomicUsize, Ordering},
    },
    traits::FinishedEvent,
};

type FaultCheck = Box<dyn Fn() -> Result<()> + Send + Sync>;

/// What a reactor's handles, tokens and pools share: its workers, and the ways to wait.
pub(crate) struct ReactorCore {
    pub(super) options: ReactorOptions,
    /// Runs callbacks.
    pub(super) callbacks: Arc<Worker>,
    /// Wakes futures, and returns leases.
    pub(super) tokens: Arc<Worker>,
    /// Drops the values that tokens kept, and then returns their leases. It is `callbacks` if the two cannot overlap.
    releases: Arc<Worker>,
    /// Does the job of `tokens` for those of the user's own. It is `tokens` if the two cannot overlap.
    external: Arc<Worker>,
    /// Runs host steps, and watches for a fault while a lease is awaited.
    pub(super) background: Arc<Worker>,
    /// The entries of all workers but `background`.
    pending: Arc<AtomicUsize>,
    /// The one list of `releases`.
    release_list: Arc<CompletionList>,
    pub(crate) panics: Arc<Panics>,
    pub(super) schedule: ScheduleHooks,
    /// `None` if the reactor belongs to no device.
    fault_check: Option<FaultCheck>,
    pub(crate) process: Process,
    new_backoff: fn(Idle) -> Backoff,
    /// Leases that are out, from pools on this reactor.
    pub(crate) leases: atomic::AtomicUsize,
    /// Tokens of the user's own that a worker is polling.
    pub(in crate::sync) watched_external: atomic::AtomicUsize,
}

/// How long a future has been pending.
#[derive(Debug, Default)]
pub(crate) struct WaitTimer {
    since: Option<Instant>,
    /// At its last poll, a schedule found that nothing could run.
    pub(super) seemed_deadlocked: bool,
}

impl WaitTimer {
    pub(crate) fn waited(&self) -> Option<Duration> {
        self.since.map(|since| since.elapsed())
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
    pub(super) fn new(
        options: ReactorOptions,
        schedule: ScheduleHooks,
        fault_check: Option<FaultCheck>,
        shares_host_cores: bool,
    ) -> Arc<Self> {
        let (pending, panics) = (Arc::default(), Arc::default());
        let worker = |role, options, total| Worker::new(role, options, schedule.for_worker(), total, &panics);
        let callbacks = worker(("gpu-stream", WhenEmpty::Spin), options.clone(), &pending);
        // A future polls by itself at first, so its next entry is never just about to come.
        let tokens = worker(("gpu-stream-wake", WhenEmpty::Sleep), options.clone(), &pending);
        // The user's code may take long, so each kind has a thread. One who drives by hand runs all kinds in turn.
        let [releases, external] = if options.drive == Drive::Worker && schedule.allows_overlap() {
            ["gpu-stream-keep", "gpu-stream-wrap"]
                .map(|name| worker((name, WhenEmpty::Sleep), options.clone(), &pending))
        } else {
            [callbacks.clone(), tokens.clone()]
        };
        Arc::new(Self {
            // A stream is stalled until its host step has run, so that cannot be left to the program's loop.
            background: worker(
                ("gpu-stream-step", WhenEmpty::Spin),
                options.clone().drive(Drive::Worker),
                &Arc::default(),
            ),
            release_list: CompletionList::new(&releases),
            callbacks,
            tokens,
            releases,
            external,
            pending,
            panics,
            schedule,
            fault_check,
            options,
            process: Process::current(),
            new_backoff: if shares_host_cores { Backoff::new } else { Backoff::for_accelerator },
            leases: 0.into(),
            watched_external: 0.into(),
        })
    }

    pub(crate) fn new_callback_list(&self) -> Arc<CompletionList> {
        CompletionList::new(&self.callbacks)
    }

    pub(crate) fn new_token_list(&self) -> Arc<CompletionList> {
        CompletionList::new(&self.tokens)
    }

    pub(in crate::sync) fn new_external_list(&self) -> Arc<CompletionList> {
        CompletionList::new(&self.external)
    }

    /// The workers whose entries count as the reactor's work.
    pub(super) fn workers(&self) -> impl Iterator<Item = &Arc<Worker>> {
        let apart = !Arc::ptr_eq(&self.releases, &self.callbacks);
        let extra = [&self.external, &self.releases].into_iter().filter(move |_| apart);
        [&self.tokens].into_iter().chain(extra).chain([&self.callbacks])
    }

    /// Runs the user's drops where they hold up no future and no callback. For the actions of token lists.
    pub(in crate::sync) fn run_release(&self, code: impl FnOnce() + Send + 'static) {
        match self.options.drive {
            Drive::Worker => self.defer_release(code),
            Drive::Manual => code(),
        }
    }

    /// Like `run_release`, but never inside this call.
    pub(crate) fn defer_release(&self, code: impl FnOnce() + Send + 'static) {
        self.release_list.push(Arc::new(FinishedEvent(Ok(()))), |_| code());
    }

    pub(super) fn has_work(&self) -> bool {
        self.pending.load(Ordering::Acquire) > 0
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        self.block("waiting for callbacks", Awaited::Host, || Ok(!self.has_work()))
    }

    /// Gives each list of tokens or callbacks a turn on this thread, until `deadline`. Says whether any entry finished.
    pub(super) fn finish_ready(&self, deadline: Option<Instant>) -> bool {
        let mut has_progressed = false;
        for worker in self.workers() {
            has_progressed |= worker.poll_lists(deadline);
            if has_progressed && has_passed(deadline) {
                break;
            }
        }
        has_progressed
    }

    /// A list that is served whatever the drive, and whose entries do not count as the reactor's work.
    pub(crate) fn new_background_list(&self) -> Arc<CompletionList> {
        CompletionList::new(&self.background)
    }

    /// The device's fault, if it has one.
    pub(crate) fn check(&self) -> Result<()> {
        self.process.check()?;
        self.fault_check.as_ref().map_or(Ok(()), |check| check())
    }

    pub(crate) fn has_device(&self) -> bool {
        self.fault_check.is_some()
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
                Ok(false) => self.process.check().and_then(|()| UserCode::permit(call, on))?,
                outcome => break outcome,
            }
            let backoff = backoff.get_or_insert_with(|| (self.new_backoff)(self.options.idle));
            let has_progressed = self.make_progress(on);
            if has_progressed {
                backoff.restart();
            } else if deadline.is_none()
                && let Err(deadlock) = self.detect_deadlock(call, on, backoff.waited())
                // Host code may have ended since the last look.
                && !self.make_progress(on)
            {
                break ready().and_then(|is_ready| if is_ready { Ok(true) } else { Err(deadlock) });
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
            Ok(false) => self.process.check().map(|()| self.poll_missed())?,
            _ => self.wait_ended(),
        }
        outcome
    }

    /// Decides when a future that is not ready is polled again.
    pub(crate) fn next_poll(&self, call: &'static str, on: Awaited, timer: &mut WaitTimer) -> Result<NextPoll> {
        self.process.check()?;
        UserCode::permit(call, on)?;
        let now = Instant::now();
        let waited = now - *timer.since.get_or_insert(now);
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
        // A short kernel ends sooner than two threads can wake each other.
        Ok(if on != Awaited::Host && waited < SPIN { NextPoll::Now } else { NextPoll::WhenWoken })
    }

    /// Repeats `finish_ready` while it finishes entries, until `deadline`.
    pub(in crate::sync) fn reap(&self, deadline: Instant, finish_ready: impl Fn(Option<Instant>) -> bool) {
        self.advance_schedule();
        while finish_ready(Some(deadline)) && !has_passed(Some(deadline)) {}
    }

    /// Does a piece of the work that no other thread will do. Says whether anything happened.
    pub(super) fn make_progress(&self, on: Awaited) -> bool {
        let has_stepped = self.advance_schedule();
        let needs_entries = on != Awaited::Device;
        let has_finished_any = match self.options.drive {
            _ if UserCode::running().is_some() => false,
            Drive::Worker => self.finish_as_scheduled(has_stepped).unwrap_or_else(|| {
                let mut without_thread = self.workers().filter(|worker| worker.has_work() && !worker.has_thread());
                needs_entries && without_thread.any(|worker| worker.poll_lists(None))
            }),
            Drive::Manual => {
                (needs_entries && self.finish_ready(None)) | self.finish_as_scheduled(has_stepped).unwrap_or(false)
            }
        };
        has_finished_any || has_stepped
    }
}
