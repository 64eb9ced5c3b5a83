//! How often to poll something that cannot wake us.

use std::time::{Duration, Instant};

use super::Result;

/// What a thread does while it waits for the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Idle {
    /// Spin for up to a millisecond, then sleep between polls. A long wait ends a few percent late.
    #[default]
    Sleep,
    /// Poll without pause: the lowest latency, for a whole core.
    Spin,
}

/// How long a wait spins: enough for the round trip of a short kernel. Loom has no clock, so it does not spin.
pub(crate) const SPIN: Duration = Duration::from_micros(if cfg!(gpu_stream_loom) { 0 } else { 30 });
/// How long a blocked thread yields rather than sleeps. The shortest sleep is about 60 us, too much for a shorter wait.
const STAY_AWAKE: Duration = Duration::from_millis(1);
/// The same where the awaited work may need this very core.
const STAY_AWAKE_ON_SHARED_CORES: Duration = Duration::from_micros(300);
/// A sleep is this fraction of the time waited so far, which bounds the relative delay.
const SLEEP_DIVISOR: u32 = 128;
/// Linux adds about 50 us to any sleep, so a shorter one would cost more polls and end hardly sooner.
const SHORTEST_SLEEP: Duration = Duration::from_micros(20);
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

/// The pauses of one wait.
#[derive(Debug)]
pub struct Backoff {
    idle: Idle,
    stay_awake: Duration,
    since: Instant,
}

impl Backoff {
    /// Starts a wait now.
    pub fn new(idle: Idle) -> Self {
        Self { idle, stay_awake: STAY_AWAKE_ON_SHARED_CORES, since: Instant::now() }
    }

    /// Starts a wait for work that takes none of the host's cores.
    pub(crate) fn for_accelerator(idle: Idle) -> Self {
        Self { stay_awake: STAY_AWAKE, ..Self::new(idle) }
    }

    /// Pauses before the next poll. `Thread::unpark` cuts the pause short.
    pub fn pause(&self) {
        let waited = self.waited();
        match self.sleep_after(waited) {
            _ if cfg!(gpu_stream_loom) => super::locks::thread::yield_now(),
            None => std::hint::spin_loop(),
            Some(_) if waited < self.stay_awake => std::thread::yield_now(),
            Some(sleep) => std::thread::park_timeout(sleep),
        }
    }

    pub(crate) fn restart(&mut self) {
        self.since = Instant::now();
    }

    pub(crate) fn waited(&self) -> Duration {
        self.since.elapsed()
    }

    /// How long a background thread should sleep now; `None` to keep spinning.
    pub(crate) fn next_sleep(&self) -> Option<Duration> {
        self.sleep_after(self.waited())
    }

    fn sleep_after(&self, waited: Duration) -> Option<Duration> {
        (self.idle == Idle::Sleep && waited >= SPIN)
            .then(|| (waited / SLEEP_DIVISOR).clamp(SHORTEST_SLEEP, LONGEST_SLEEP))
    }
}

/// Blocks until `is_done` says yes or fails. It spins briefly, then sleeps between polls.
pub fn poll_until(mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let backoff = Backoff::new(Idle::Sleep);
    while !is_done()? {
        backoff.pause();
    }
    Ok(())
}

/// Polls for about as long as a sleep and its wake-up would take, for a thread that hands short work to another.
#[doc(hidden)]
pub fn yield_briefly_until<T>(mut poll: impl FnMut() -> Option<T>) -> Option<T> {
    let since = Instant::now();
    loop {
        match poll() {
            None if since.elapsed() < SPIN => std::thread::yield_now(),
            polled => return polled,
        }
    }
}
