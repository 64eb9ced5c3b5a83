//! Streams run as soon as they can, on threads called *runners*.
//!
//! Each runner is the first thread of a rayon pool of its own, whose other threads take the jobs that its kernels split
//! off. So a body that waits in a `join` can steal only its own jobs, and never another stream or another kernel's work.
//! Runners start on demand, up to the emulator's thread count.

use std::{
    collections::{BTreeMap, VecDeque},
    num::NonZeroUsize,
    sync::{Arc, Mutex, MutexGuard},
    thread::{self, Thread},
    time::{Duration, Instant},
};

use gpu_stream_core::Result;

use super::kernel_pool::{self, thread_count};
use crate::{
    lock,
    runner::{StreamState, Turn},
};

/// After this many items a stream lets the others have a turn, so one thread can serve them all.
const TURN: usize = 1024;
/// A runner stays this long with an empty stream, as its next item is often on the way.
const LINGER: Duration = Duration::from_micros(4);
/// This many runners have pools of the full thread count. Later ones have less, so `n` runners take O(n log n) threads.
const FULL_POOLS: usize = 4;

/// The threads in the pool of the runner at `index`. A kernel's `rayon::spawn` needs one besides the runner.
fn pool_size(index: usize, threads: usize) -> usize {
    (threads.saturating_mul(FULL_POOLS) / (index + 1)).min(threads).max(2)
}

#[derive(Default)]
struct ReadyState {
    streams: VecDeque<Arc<StreamState>>,
    /// By index. The lowest is woken first, as its pool is the largest and its caches are warm.
    sleepers: BTreeMap<usize, Thread>,
    /// Runners that were woken, and have yet to look for a stream.
    waking: usize,
    /// Runners that have begun to serve.
    runners: usize,
    /// One starts at a time, so that a burst of short streams is over before it has started them all.
    is_starting: bool,
    is_closed: bool,
}

/// The streams that wait for a runner.
struct Ready {
    state: Mutex<ReadyState>,
    threads: usize,
}

impl Ready {
    /// Wakes or starts a runner, if a stream has none on its way.
    fn call_runner(self: &Arc<Self>, mut state: MutexGuard<'_, ReadyState>) {
        if state.streams.len() <= state.waking {
            return;
        }
        if let Some((_, sleeper)) = state.sleepers.pop_first() {
            state.waking += 1;
            drop(state);
            sleeper.unpark();
        } else if state.runners < self.threads && !std::mem::replace(&mut state.is_starting, true) {
            let index = state.runners;
            drop(state);
            // With no more threads to be had, the runners that there are serve all streams.
            let _ = self.start_runner(index);
        }
    }

    fn start_runner(self: &Arc<Self>, index: usize) -> Result<()> {
        let ready = self.clone();
        // The pool lasts until this job returns. No thread can steal it, and it is there before any kernel's job is.
        kernel_pool::new(1, pool_size(index, self.threads) - 1)?.spawn_broadcast(move |thread| {
            if thread.index() == 0 {
                ready.serve(index);
            }
        });
        Ok(())
    }

    /// Puts `held` last in line, and takes the first. `None` once the emulator is gone.
    fn requeue_and_take(self: &Arc<Self>, index: usize, held: Option<Arc<StreamState>>) -> Option<Arc<StreamState>> {
        let mut state = lock(&self.state);
        state.streams.extend(held);
        while state.streams.is_empty() && !state.is_closed {
            state.sleepers.insert(index, thread::current());
            drop(state);
            thread::park();
            state = lock(&self.state);
            // It is still listed if it woke for no reason.
            if state.sleepers.remove(&index).is_none() {
                state.waking -= 1;
            }
        }
        let stream = state.streams.pop_front();
        self.call_runner(state);
        stream
    }

    /// A runner's whole life.
    fn serve(self: &Arc<Self>, index: usize) {
        let mut state = lock(&self.state);
        (state.runners, state.is_starting) = (index + 1, false);
        drop(state);
        let mut held = None;
        while let Some(stream) = self.requeue_and_take(index, held.take()) {
            if matches!(stream.run(TURN), Turn::Ended) {
                continue;
            }
            if stream.completed() == stream.submitted() && lock(&self.state).streams.is_empty() {
                let since = Instant::now();
                while since.elapsed() < LINGER {
                    std::hint::spin_loop();
                }
            }
            held = (!stream.deactivate_if_empty()).then_some(stream);
        }
    }
}

/// It uses no thread of rayon's global pool, so a program that blocks there cannot starve the device.
pub(crate) struct Parallel(Arc<Ready>);

impl Parallel {
    pub(super) fn new(threads: Option<NonZeroUsize>) -> Result<Self> {
        let state = Mutex::new(ReadyState { is_starting: true, ..ReadyState::default() });
        let ready = Arc::new(Ready { state, threads: thread_count(threads) });
        ready.start_runner(0).map(|()| Self(ready))
    }

    pub(super) fn add_ready(&self, stream: Arc<StreamState>) {
        let mut state = lock(&self.0.state);
        state.streams.push_back(stream);
        self.0.call_runner(state);
    }
}

/// Each stream keeps the scheduler alive, so none is left by now.
impl Drop for Parallel {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.is_closed = true;
        state.sleepers.values().for_each(Thread::unpark);
    }
}
