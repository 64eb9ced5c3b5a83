//! How often to poll something that cannot wake us.

use std::time::{Duration, Instant};

/// What a thread does while it waits for the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Idle {
    /// Spin for a fraction of a millisecond, then sleep between polls. A long wait ends a few percent late.
    #[default]
    Sleep,
    /// Poll without pause: the lowest latency, for a whole core.
    Spin,
}

/// Covers the round trip of a short kernel. Loom has no time, so it skips this.
pub(crate) const SPIN: Duration = Duration::from_micros(if cfg!(gpu_stream_loom) { 0 } else { 30 });
/// The shortest nap lasts some 60 us. A blocked thread stays awake until that is a small part of its wait.
pub(crate) const STAY_AWAKE: Duration = Duration::from_micros(300);
/// A nap is this fraction of the time waited so far, which bounds the relative delay.
const NAP_DIVISOR: u32 = 32;
/// Naps this long cost little, so beyond it they grow eight times more slowly.
const CHEAP_NAP: Duration = Duration::from_micros(200);
const LONGEST_NAP: Duration = Duration::from_millis(1);

/// The pauses of one wait.
#[derive(Debug)]
pub struct Backoff {
    idle: Idle,
    since: Instant,
}

impl Backoff {
    /// Starts a wait now.
    pub fn new(idle: Idle) -> Self {
        Self { idle, since: Instant::now() }
    }

    /// Pauses before the next poll. `Thread::unpark` cuts the pause short.
    pub fn pause(&self) {
        let waited = self.waited();
        match self.nap_after(waited) {
            None => std::hint::spin_loop(),
            Some(_) if waited < STAY_AWAKE => std::thread::yield_now(),
            Some(nap) => std::thread::park_timeout(nap),
        }
    }

    pub(crate) fn restart(&mut self) {
        self.since = Instant::now();
    }

    pub(crate) fn waited(&self) -> Duration {
        self.since.elapsed()
    }

    /// How long a thread that nobody is blocked on sleeps now; `None` to keep spinning.
    pub(crate) fn nap(&self) -> Option<Duration> {
        self.nap_after(self.waited())
    }

    fn nap_after(&self, waited: Duration) -> Option<Duration> {
        let nap = waited / NAP_DIVISOR;
        (self.idle == Idle::Sleep && waited >= SPIN).then(|| nap.min((nap / 8).clamp(CHEAP_NAP, LONGEST_NAP)))
    }
}
