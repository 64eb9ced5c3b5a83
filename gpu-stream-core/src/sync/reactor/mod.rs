//! Running host code once device work has finished. `README.md` beside this file has the protocol.

mod list;
mod list_queue;
mod panics;
mod peers;
mod schedule;
mod tasks;
mod turn;
mod waiting;
mod worker;

use std::{fmt, sync::Arc, time::Instant};

pub(crate) use list::CompletionList;
use panics::Panics;
use schedule::ScheduleHooks;
pub(super) use tasks::RunningTask;
pub(crate) use waiting::ReactorCore;
pub(super) use waiting::{NextPoll, WaitTimer};

use crate::{
    backend::Backend,
    base::{Error, Idle, Result},
};

/// Who runs callbacks and releases what tokens hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Drive {
    /// One thread each for the callbacks of all streams, their tokens, what those keep, and wrapped tokens. Each starts on
    /// need, and exits when it has nothing to watch.
    #[default]
    Worker,
    /// The program's own loop, through [`Reactor::reap`], and calls that block on a pool or on callbacks.
    ///
    /// As no thread could wake it, a pending future keeps asking to be polled.
    Manual,
}

/// Whether entries remain after a `reap`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backlog {
    /// Nothing is pending.
    Empty,
    /// Entries are pending, ready or not.
    Remaining,
}

impl Backlog {
    pub(super) fn of(has_work: bool) -> Self {
        if has_work { Self::Remaining } else { Self::Empty }
    }
}

/// How to make a [`Reactor`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReactorOptions {
    /// Who drives completions.
    pub drive: Drive,
    /// What the worker and blocking calls do while they wait.
    pub idle: Idle,
}

impl ReactorOptions {
    /// Sets who drives completions.
    #[must_use]
    pub fn drive(self, drive: Drive) -> Self {
        Self { drive, ..self }
    }

    /// Sets what threads do while they wait.
    #[must_use]
    pub fn idle(self, idle: Idle) -> Self {
        Self { idle, ..self }
    }
}

/// Drives the completions of any number of streams. Each [`Device`](crate::Device) has one.
///
/// No entry is abandoned: when the last handle is dropped, a thread finishes those that remain. A queue or a
/// buffer counts as a handle, also one that a callback holds, so under [`Drive::Manual`] end with
/// [`synchronize`](Self::synchronize).
///
/// ```
/// # use gpu_stream::{cpu::Cpu, prelude::*, Backlog, DeviceOptions, Drive};
/// let device = Device::new(Cpu::open(0)?, DeviceOptions::default().drive(Drive::Manual));
/// device.queue("compute")?.notify(|outcome| println!("{outcome:?}"));
/// while device.reactor().reap(std::time::Instant::now()) == Backlog::Remaining {
///     // the program's other work
/// }
/// # gpu_stream::Result::<()>::Ok(())
/// ```
#[derive(Clone)]
pub struct Reactor(Arc<ReactorHandle>);

/// Dropped with the last [`Reactor`]. The core outlives that, as pending entries refer to it.
struct ReactorHandle(Arc<ReactorCore>);

impl Drop for ReactorHandle {
    fn drop(&mut self) {
        self.0.workers().for_each(|worker| worker.switch_to_thread());
    }
}

impl Reactor {
    /// A reactor that belongs to no device. For a device's raw streams, prefer that device's own.
    pub fn new(options: ReactorOptions) -> Self {
        Self(Arc::new(ReactorHandle(ReactorCore::new(options, ScheduleHooks::default(), None, false))))
    }

    pub(crate) fn of_device<B: Backend>(options: ReactorOptions, backend: &Arc<B>) -> Self {
        // Weak, so that a lingering thread does not put off the device's teardown.
        let weak = Arc::downgrade(backend);
        let check = Box::new(move || weak.upgrade().map_or(Ok(()), |backend| backend.check()));
        Self(Arc::new(ReactorHandle(ReactorCore::new(
            options,
            ScheduleHooks::of(&**backend),
            Some(check),
            backend.shares_host_cores(),
        ))))
    }

    pub(crate) fn core(&self) -> &Arc<ReactorCore> {
        &self.0.0
    }

    /// The fault of this reactor's device, if it has one. A [`Pool`](crate::Pool) of your own gives it to its waiters.
    pub fn check(&self) -> Result<()> {
        self.core().check()
    }

    /// Whether any entry is pending, ready or not.
    pub fn has_work(&self) -> bool {
        self.core().has_work()
    }

    /// Whether a worker's thread exists now.
    pub fn has_thread(&self) -> bool {
        self.core().workers().any(|worker| worker.has_thread())
    }

    /// Finishes ready entries of all streams in turn, on this thread, and never waits for one.
    ///
    /// It stops at `deadline`, but not before it has finished one entry, if any is ready.
    pub fn reap(&self, deadline: Instant) -> Backlog {
        self.core().reap(deadline, |deadline| self.core().finish_ready(deadline));
        Backlog::of(self.has_work())
    }

    /// Blocks until no entry is pending.
    pub fn synchronize(&self) -> Result<()> {
        self.core().synchronize()
    }

    /// The panics of callbacks, jobs and host steps since the last call, at most 64. Each is also a `tracing` warning.
    pub fn take_panics(&self) -> Vec<Error> {
        self.core().panics.take()
    }
}

impl Default for Reactor {
    fn default() -> Self {
        Self::new(ReactorOptions::default())
    }
}

impl fmt::Debug for Reactor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reactor").field("has_work", &self.has_work()).finish_non_exhaustive()
    }
}
