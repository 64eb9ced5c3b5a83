//! Failures on demand.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread::{self, ThreadId},
};

use gpu_stream_core::backend::Attempt;

use crate::lock;

/// Fires once, at the n-th occasion.
#[derive(Default)]
pub(crate) struct Countdown(AtomicU64);

impl Countdown {
    pub(crate) fn set(&self, nth: u64) {
        self.0.store(nth, Relaxed);
    }

    pub(crate) fn is_armed(&self) -> bool {
        self.0.load(Relaxed) > 0
    }

    #[inline]
    pub(crate) fn fires(&self) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)) == Ok(1)
    }
}

#[derive(Default)]
pub(crate) struct Injection {
    pub(crate) allocation: Countdown,
    pub(crate) kernel: Countdown,
    /// The thread whose latest allocation was failed. Its retries fail too, or the program would never see it.
    victim: Mutex<Option<ThreadId>>,
}

impl Injection {
    pub(crate) fn fails_allocation(&self, attempt: Attempt) -> bool {
        let (mut victim, me) = (lock(&self.victim), Some(thread::current().id()));
        match attempt {
            Attempt::First if self.allocation.fires() => *victim = me,
            Attempt::First if *victim == me => *victim = None,
            Attempt::First | Attempt::Retry => {}
        }
        *victim == me
    }
}
