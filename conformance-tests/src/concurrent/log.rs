//! What a run notes for the model.

use std::{
    ops::Range,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
};

use super::program::Op;

/// The cells that a download gave, once it is collected.
pub(super) type Seen = Arc<OnceLock<Vec<Option<u32>>>>;

/// The log's ticks before and after something.
pub(super) type Interval = Range<u64>;

pub(super) enum Entry {
    /// Logged with its parts still locked, so these are in the order of submission wherever that matters.
    Work {
        step: usize,
        op: Op,
        seen: Seen,
    },
    Update {
        tally: usize,
        call: Interval,
    },
    /// `call` ends when the download is submitted, which may be long before it is collected.
    Look {
        step: usize,
        tally: usize,
        call: Interval,
        seen: Seen,
    },
    Notified {
        step: usize,
        queue: usize,
        call: Interval,
    },
    CallbackRan {
        step: usize,
        run: Interval,
    },
    CallbacksSynchronized {
        step: usize,
        queue: usize,
        call: Interval,
    },
    Failed {
        step: usize,
        why: String,
    },
}

#[derive(Default)]
pub(super) struct Log {
    ticks: AtomicU64,
    entries: Mutex<Vec<Entry>>,
}

impl Log {
    pub(super) fn push(&self, entry: Entry) {
        self.entries.lock().unwrap().push(entry);
    }

    pub(super) fn timed<R>(&self, call: impl FnOnce() -> R) -> (R, Interval) {
        let tick = || self.ticks.fetch_add(1, Ordering::SeqCst);
        let (start, value) = (tick(), call());
        (value, start..tick())
    }

    pub(super) fn take(&self) -> Vec<Entry> {
        std::mem::take(&mut self.entries.lock().unwrap())
    }
}
