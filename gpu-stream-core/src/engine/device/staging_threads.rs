//! The threads that copy between ordinary slices and pinned slots.
//!
//! One thread cannot fill the bus, and starting more costs as much as copying a few MiB. So a device keeps them. They
//! only copy, and never wait for the device, so one queue's stalled upload holds up no other's.

use std::{
    cell::Cell,
    num::NonZeroUsize,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use rayon::{ThreadPool, ThreadPoolBuilder, Yield};

use crate::{
    backend::Address,
    base::{Backoff, Idle, Rows, locks::Mutex},
};

/// More threads than this, the caller's included, no longer add to what the bus carries.
const MOST_THREADS: usize = 12;
/// No transfer has shares for more.
const MOST_ASKED_FOR: usize = 64;
/// What a thread takes at a time. A thread that wakes late then still gets a share, and delays the end by little.
const SHARE: usize = 128 << 10;
/// Waking a thread pays only if it has this many shares to copy.
const SHARES_PER_THREAD: usize = 2;
/// In a run of uploads the next comes within this time. To sleep and be woken for it would take as long as its copy.
const STAY_AWAKE: Duration = Duration::from_micros(200);

/// A copy within host memory. Each side has its first byte and its rows, which are equally wide and high.
#[derive(Clone, Copy)]
pub(crate) struct HostCopy {
    pub(crate) from: (Address, Rows),
    pub(crate) to: (Address, Rows),
}

impl HostCopy {
    fn shares(self) -> impl Iterator<Item = Self> {
        self.from.1.pieces(SHARE).map(move |piece| {
            let [from, to] = [self.from, self.to].map(|(address, rows)| {
                let (offset, rows) = rows.locate(piece);
                (address.offset(offset), rows)
            });
            Self { from, to }
        })
    }

    /// # Safety
    /// - The source's rows can be read and the target's written, and nothing conflicts with that meanwhile.
    pub(crate) unsafe fn run(self) {
        let ((from, source), (to, target)) = (self.from, self.to);
        for row in 0..source.height {
            let (from, to) = (from.offset(row * source.pitch), to.offset(row * target.pitch));
            // SAFETY: the caller's duty.
            unsafe { to.as_ptr::<u8>().copy_from_nonoverlapping(from.as_ptr(), source.width) };
        }
    }
}

/// The shares of one copy, which several threads draw from.
struct SharedCopy {
    shares: Vec<HostCopy>,
    next: AtomicUsize,
    done: AtomicUsize,
}

impl SharedCopy {
    fn work(&self) {
        while let Some(share) = self.shares.get(self.next.fetch_add(1, Ordering::Relaxed)) {
            // SAFETY: no other thread has drawn this share, and the memory is lent until all are done.
            unsafe { share.run() };
            self.done.fetch_add(1, Ordering::Release);
        }
    }

    /// Works on a thread of the pool, and brings in `others`. Each wakes two at most, as that takes microseconds.
    fn help(self: Arc<Self>, others: usize) {
        for group in [others.div_ceil(2), others / 2] {
            if group > 0 && self.next.load(Ordering::Relaxed) < self.shares.len() {
                let copy = self.clone();
                rayon::spawn(move || copy.help(group - 1));
            }
        }
        self.work();
        stay_awake();
    }
}

/// Runs the pool's jobs until none has come for [`STAY_AWAKE`]. Those jobs do not stay awake in turn.
fn stay_awake() {
    thread_local!(static IS_AWAKE: Cell<bool> = const { Cell::new(false) });
    if IS_AWAKE.replace(true) {
        return;
    }
    let mut last_job = Instant::now();
    while last_job.elapsed() < STAY_AWAKE {
        match rayon::yield_now() {
            Some(Yield::Executed) => last_job = Instant::now(),
            _ => std::thread::yield_now(),
        }
    }
    IS_AWAKE.set(false);
}

/// A copy that has been started. Its drop takes part in it, and returns when it is done.
#[must_use = "its drop waits for the copy"]
pub(crate) struct RunningCopy(Option<Arc<SharedCopy>>);

impl Drop for RunningCopy {
    fn drop(&mut self) {
        let Some(copy) = &self.0 else { return };
        copy.work();
        let backoff = Backoff::new(Idle::Sleep);
        while copy.done.load(Ordering::Acquire) < copy.shares.len() {
            backoff.pause();
        }
    }
}

pub(crate) struct StagingThreads {
    /// How many there are once they have started.
    pub(crate) cap: usize,
    pool: Mutex<Option<ThreadPool>>,
}

impl StagingThreads {
    pub(super) fn new(cap: Option<usize>) -> Self {
        let by_default = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MOST_THREADS) - 1;
        Self { cap: cap.unwrap_or_else(by_default).min(MOST_ASKED_FOR), pool: Mutex::default() }
    }

    pub(crate) fn count(&self) -> usize {
        self.pool.lock().as_ref().map_or(0, ThreadPool::current_num_threads)
    }

    /// Gives up the threads, which end when this is dropped. The next large copy starts new ones.
    pub(super) fn take(&self) -> Option<ThreadPool> {
        self.pool.lock().take()
    }

    /// A small copy is done when this returns.
    ///
    /// # Safety
    /// - As for [`HostCopy::run`], until the result has been dropped.
    pub(crate) unsafe fn start(&self, copy: HostCopy) -> RunningCopy {
        let helpers = (copy.from.1.bytes() / (SHARES_PER_THREAD * SHARE)).saturating_sub(1).min(self.cap);
        if helpers == 0 {
            // SAFETY: the caller's duty.
            unsafe { copy.run() };
            return RunningCopy(None);
        }
        let copy = Arc::new(SharedCopy { shares: copy.shares().collect(), next: 0.into(), done: 0.into() });
        let running = RunningCopy(Some(copy.clone()));
        self.call_helpers(copy, helpers);
        running
    }

    /// If no thread can be started, the caller does their share.
    fn call_helpers(&self, copy: Arc<SharedCopy>, count: usize) {
        let mut pool = self.pool.lock();
        if pool.is_none() {
            *pool =
                ThreadPoolBuilder::new().num_threads(self.cap).thread_name(|_| "gpu-stream-copy".into()).build().ok();
        }
        if let Some(pool) = &*pool {
            pool.spawn(move || copy.help(count - 1));
        }
    }
}
