//! Streams run as soon as they can, on a rayon pool.
//!
//! The pool has two kinds of thread. *Runners* take ready streams, and run their kernels' bodies. *Helpers* take the jobs
//! that those bodies split off. A runner's loop is no job that could be stolen, so a body that waits in a `join` never
//! finds itself running another stream.

use std::{
    collections::VecDeque,
    num::NonZeroUsize,
    sync::{Arc, Mutex},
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

#[derive(Default)]
struct ReadyState {
    streams: VecDeque<Arc<StreamState>>,
    /// The last to have run is woken first, as its core and its caches are still warm.
    sleepers: Vec<Thread>,
    is_closed: bool,
}

/// The streams that wait for a runner.
#[derive(Default)]
struct Ready(Mutex<ReadyState>);

impl Ready {
    /// Puts `held` last in line, and takes the first. `None` once the emulator is gone.
    fn requeue_and_take(&self, held: Option<Arc<StreamState>>) -> Option<Arc<StreamState>> {
        let mut state = lock(&self.0);
        state.streams.extend(held);
        while state.streams.is_empty() && !state.is_closed {
            let runner = thread::current();
            state.sleepers.push(runner.clone());
            drop(state);
            thread::park();
            state = lock(&self.0);
            // It is still listed if it woke for no reason.
            state.sleepers.retain(|sleeper| sleeper.id() != runner.id());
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
            if stream.completed() == stream.submitted() && lock(&self.0).streams.is_empty() {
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
        let mut state = lock(&self.ready.0);
        state.streams.push_back(stream);
        let sleeper = state.sleepers.pop();
        drop(state);
        sleeper.iter().for_each(Thread::unpark);
    }
}

/// Each stream keeps the scheduler alive, so none is left by now.
impl Drop for Parallel {
    fn drop(&mut self) {
        let mut state = lock(&self.ready.0);
        state.is_closed = true;
        state.sleepers.iter().for_each(Thread::unpark);
    }
}
