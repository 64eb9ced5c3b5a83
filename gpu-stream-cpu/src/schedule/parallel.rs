//! Streams run as soon as they can, on a rayon pool.

use std::{
    collections::VecDeque,
    num::NonZeroUsize,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use gpu_stream_core::{Error, Result};

use crate::{
    lock,
    runner::{StreamState, Turn},
};

/// After this many items a stream lets the others have a turn, so one thread can serve them all.
const TURN: usize = 1024;
/// A runner stays this long with an empty stream, as its next item is often on the way.
const LINGER: Duration = Duration::from_micros(4);

/// There is one job in the pool for each stream in `ready`, and each job serves streams until one is empty or parks.
pub(crate) struct Parallel {
    /// Its own, so that a program that blocks in the global pool cannot starve the device.
    pool: rayon::ThreadPool,
    ready: Mutex<VecDeque<Arc<StreamState>>>,
}

impl Parallel {
    pub(super) fn new(threads: Option<NonZeroUsize>) -> Result<Arc<Self>> {
        let builder = rayon::ThreadPoolBuilder::new().num_threads(threads.map_or(0, NonZeroUsize::get));
        let pool = builder.thread_name(|index| format!("gpu-emulator-{index}")).build().map_err(Error::other)?;
        Ok(Arc::new(Self { pool, ready: Mutex::default() }))
    }

    pub(super) fn add_ready(self: &Arc<Self>, stream: Arc<StreamState>) {
        lock(&self.ready).push_back(stream);
        let this = self.clone();
        self.pool.spawn(move || this.serve());
    }

    fn serve(&self) {
        let mut held = None;
        while let Some(stream) = self.requeue_and_take(held.take()) {
            if matches!(stream.run(TURN), Turn::Ended) {
                return;
            }
            if stream.completed() == stream.submitted() && lock(&self.ready).is_empty() {
                let since = Instant::now();
                while since.elapsed() < LINGER {
                    std::hint::spin_loop();
                }
            }
            if stream.deactivate_if_empty() {
                return;
            }
            held = Some(stream);
        }
    }

    /// Puts `held` last in line, and takes the first.
    fn requeue_and_take(&self, held: Option<Arc<StreamState>>) -> Option<Arc<StreamState>> {
        let mut ready = lock(&self.ready);
        ready.extend(held);
        ready.pop_front()
    }
}
