use std::{any::Any, sync::Arc, time::Duration};

use crate::base::{Error, Result};

/// A schedule under which device work runs only on host threads that wait or poll.
pub trait Stepper: Send + Sync + 'static {
    /// Runs one piece of work on this thread. Says `false` if none can run.
    fn step(&self) -> bool;

    /// The schedule's next choice, in `0..count`.
    fn choose(&self, count: usize) -> usize;

    /// How long it is since anything was submitted or ran.
    fn quiet_for(&self) -> Duration;

    /// For a host that has `waited` this long with nothing to run: who waits for what, if it should give up.
    fn deadlock(&self, waited: Duration) -> Option<String>;

    /// A device was made on a backend with this schedule. Keeping `audit` keeps the schedule alive.
    #[doc(hidden)]
    fn device_opened(&self, audit: Box<dyn DeviceAudit>) {
        drop(audit);
    }

    /// The host side of all devices with this schedule, which is the first that was `offered`.
    #[doc(hidden)]
    fn share_host_side(&self, offered: Arc<dyn HostSide>) -> Arc<dyn HostSide> {
        offered
    }

    /// Host code that is part of the schedule has begun or ended, which ends the [quiet](Self::quiet_for).
    #[doc(hidden)]
    fn note_activity(&self) {}
}

/// The host steps and callbacks of the devices that share a schedule, for its waits on raw streams.
#[doc(hidden)]
pub trait HostSide: Any + Send + Sync {
    /// Runs the host steps of one device that are ready. Says whether there were any.
    fn run_host_step(&self) -> bool;

    /// Whether another thread is in a host step or a callback that may yet end this thread's wait.
    fn is_running(&self) -> bool;
}

/// What a test runner checks of a device when the test has ended. It does not keep the device alive.
#[doc(hidden)]
pub trait DeviceAudit: Send {
    /// Blocks until its callbacks have run.
    fn finish_callbacks(&self) -> Result<()>;

    /// Blocks until its work has finished.
    fn finish_work(&self) -> Result<()>;

    /// The panics of its callbacks, jobs and host steps that nobody has taken.
    fn take_panics(&self) -> Vec<Error>;

    /// What the program still holds of it, by name.
    fn held(&self) -> [(&'static str, usize); 4];
}
