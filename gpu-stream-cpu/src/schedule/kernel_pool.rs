//! The threads that kernels' bodies run on, and their rayon jobs with them.

use std::num::NonZeroUsize;

use gpu_stream_core::{Error, Result, backend::as_kernel_body};

/// As rayon picks it, unless it is given.
pub(super) fn thread_count(threads: Option<NonZeroUsize>) -> usize {
    let from_rayon = || std::env::var("RAYON_NUM_THREADS").ok()?.parse().ok();
    threads.or_else(from_rayon).or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get)
}

/// A pool whose first threads are `runners`. All that the `helpers` after them run counts as a part of some kernel.
pub(super) fn new(runners: usize, helpers: usize) -> Result<rayon::ThreadPool> {
    let spawn = |thread: rayon::ThreadBuilder| {
        let named = std::thread::Builder::new().name(format!("gpu-emulator-{}", thread.index()));
        named
            .spawn(move || if thread.index() < runners { thread.run() } else { as_kernel_body(|| thread.run()) })
            .map(drop)
    };
    rayon::ThreadPoolBuilder::new().num_threads(runners + helpers).spawn_handler(spawn).build().map_err(Error::other)
}
