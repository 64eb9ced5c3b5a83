//! Guessing when an awaited stream will finish.
//!
//! A future that sleeps learns of the end late twice over: the worker sleeps between polls, and then has to wake another
//! thread. Programs repeat themselves, so when a stream's last two waits were about equally long, the future
//! is woken a little before the next one is due, and polls for itself. A wrong guess costs only time.

use std::{
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Duration,
};

use crate::base::{SPIN, STAY_AWAKE};

/// The time that it takes to wake the worker and then the future, with some to spare.
const LEAD: Duration = Duration::from_micros(180);
/// How long past the due time the future keeps polling.
const GRACE: Duration = Duration::from_micros(60);
/// Beyond this, the usual delay is too small a part of the wait to matter.
const LONGEST: Duration = Duration::from_millis(20);

/// One stream's last two waits, in microseconds.
#[derive(Default)]
pub(crate) struct Forecast([AtomicU32; 2]);

/// What a future should do for now.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Advice {
    Poll,
    Sleep,
    SleepAtMost(Duration),
}

impl Forecast {
    pub(crate) fn note(&self, waited: Duration) {
        let micros = u32::try_from(waited.as_micros()).unwrap_or(u32::MAX);
        self.0[1].store(self.0[0].load(Relaxed), Relaxed);
        self.0[0].store(micros, Relaxed);
    }

    pub(super) fn advise(&self, waited: Duration) -> Advice {
        // A short kernel ends sooner than two threads can wake each other.
        if waited < SPIN {
            return Advice::Poll;
        }
        let [last, before] = self.0.each_ref().map(|micros| Duration::from_micros(micros.load(Relaxed).into()));
        let due = last.min(before);
        if due.is_zero() || due > LONGEST || last.abs_diff(before) > LEAD.max(due / 8) || waited > due + GRACE {
            Advice::Sleep
        } else if due <= STAY_AWAKE || waited + LEAD >= due {
            Advice::Poll
        } else {
            Advice::SleepAtMost(due - LEAD - waited)
        }
    }
}

#[cfg(all(test, not(gpu_stream_loom)))]
mod tests {
    use super::*;

    fn after(waits: [u64; 2], waited: u64) -> Advice {
        let forecast = Forecast::default();
        waits.into_iter().for_each(|micros| forecast.note(Duration::from_micros(micros)));
        forecast.advise(Duration::from_micros(waited))
    }

    #[test]
    fn a_regular_wait_sleeps_and_polls_only_around_its_due_time() {
        assert_eq!(after([2000, 2050], 100), Advice::SleepAtMost(Duration::from_micros(1720)));
        assert_eq!(after([2000, 2050], 1900), Advice::Poll);
        assert_eq!(after([2000, 2050], 2100), Advice::Sleep);
    }

    #[test]
    fn an_irregular_or_long_wait_just_sleeps() {
        assert_eq!(after([2000, 9000], 1900), Advice::Sleep);
        assert_eq!(after([50_000, 50_000], 49_900), Advice::Sleep);
    }
}
