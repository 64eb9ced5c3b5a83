use std::time::Duration;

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
}
