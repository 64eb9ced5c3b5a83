//! Streams run as soon as they can, on a rayon pool.
//!
//! The pool has two kinds of thread. *Runners* take ready streams, and run their kernels' bodies. *Helpers* take the jobs
//! that those bodies split off. A runner's loop is no job that could be stolen, so a body that waits in a `join` never
//! finds itself running another stream.

use std::{
    collections::VecDeque,
    num::NonZeroUsize,
    sync::{Arc, Condvar, Mutex, PoisonError},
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

#[derive(Default)]
struct ReadyState {
    streams: VecDeque<Arc<StreamState>>,
    sleepers: usize,
    is_closed: bool,
}

/// The streams that wait for a runner.
#[derive(Default)]
struct Ready {
    state: Mutex<ReadyState>,
    changed: Condvar,
}

impl Ready {
    /// Puts `held` last in line, and takes the first. `None` once the emulator is gone.
    fn requeue_and_take(&self, held: Option<Arc<StreamState>>) -> Option<Arc<StreamState>> {
        let mut state = lock(&self.state);
        state.streams.extend(held);
        while state.streams.is_empty() && !state.is_closed {
            state.sleepers += 1;
            state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
            state.sleepers -= 1;
        }
        state.streams.pop_front()
    }

    /// A runner's whole life.
    fn serve(&self) {
        let mut held = None;
        while let Some(stream) = self.requeue_and_take(held.take()) {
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

pub(crate) struct Parallel {
    /// Its own, so that a program that blocks in the global pool cannot starve the device.
    _pool: rayon::ThreadPool,
    ready: Arc<Ready>,
}

impl Parallel {
    pub(super) fn new(threads: Option<NonZeroUsize>) -> Result<Self> {
        let (runners, ready) = (thread_count(threads), Arc::<Ready>::default());
        // With its runner, a kernel that runs alone has as many threads as there are runners.
        let pool = kernel_pool::new(runners, (runners - 1).max(1))?;
        let shared = ready.clone();
        pool.spawn_broadcast(move |thread| {
            if thread.index() < runners {
                shared.serve();
            }
        });
        Ok(Self { _pool: pool, ready })
    }

    pub(super) fn add_ready(&self, stream: Arc<StreamState>) {
        let mut state = lock(&self.ready.state);
        state.streams.push_back(stream);
        if state.sleepers > 0 {
            drop(state);
            self.ready.changed.notify_one();
        }
    }
}

/// Each stream keeps the scheduler alive, so none is left by now.
impl Drop for Parallel {
    fn drop(&mut self) {
        lock(&self.ready.state).is_closed = true;
        self.ready.changed.notify_all();
    }
}
