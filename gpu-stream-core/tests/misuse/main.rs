//! Safe code that misbehaves: it forgets, panics, re-enters or mixes devices. It must be refused or do no harm.
//!
//! What the compiler rejects is in the facade's `tests/compile_fail`.

#![cfg(not(gpu_stream_loom))]

mod devices;
mod forgetting;
mod guards;
mod panics;
mod parts;
mod reentry;

use gpu_stream::{
    Result,
    cpu::{Cpu, Explorer},
    prelude::*,
};

const LEN: usize = 4;

/// Under a seed work runs late, so memory that is reused too early shows. Three seeds try each policy.
#[track_caller]
fn explore(test: impl FnMut(&Device<Cpu>) -> Result<()>) {
    Explorer::new().run(0..6, test);
}

fn contents(queue: &Queue<Cpu>, buffer: &Buffer<Cpu, u32>) -> Result<Vec<u32>> {
    queue.download(buffer)?.synchronize()
}

/// Asserts that `outcome` is an error that matches the pattern.
macro_rules! assert_refused {
    ($outcome:expr, $pattern:pat $(,)?) => {
        match $outcome.map(drop) {
            Err($pattern) => {}
            other => panic!("expected {}, found {other:?}", stringify!($pattern)),
        }
    };
}
use assert_refused;
