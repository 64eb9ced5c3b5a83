//! Runs the kernels of the crate `candle-kernels`, unchanged, through modules and run-time argument lists.
//!
//! They need a GPU, nvcc, and in `GPU_STREAM_CANDLE_KERNELS` the folder that `scripts/fetch-candle-kernels` prints.
//! Without one of those these tests are ignored, or fail if `GPU_STREAM_REQUIRE_CUDA=1`. They run one at a time.

mod arena;
mod in_place;
mod indexing;
mod kernels;
mod nvcc;
mod ordering;
mod signatures;
mod strided;
#[expect(dead_code, reason = "the rest serves the test `driver`")]
#[path = "../driver/support.rs"]
mod support;
mod tensor;

use std::{
    process::ExitCode,
    sync::{
        Arc, LazyLock,
        mpsc::{RecvTimeoutError, channel},
    },
    time::Duration,
};

use libtest_mimic::{Arguments, Trial};
use nvcc::Nvcc;
use support::{Outcome, Test};

/// A call that blocks behind a shut gate never returns.
const PATIENCE: Duration = Duration::from_secs(60);

fn main() -> ExitCode {
    // SAFETY: there is no other thread yet.
    unsafe { std::env::set_var("CUDA_DEVICE_MAX_CONNECTIONS", "32") };
    // It keeps the primary context, which is slow to make.
    let anchor = support::warm_device().map_err(|error| error.to_string());
    let nvcc = anchor.as_ref().map_err(Clone::clone).and_then(|device| Nvcc::find(device.info().compute_capability));
    let can_run = nvcc.as_ref().map(drop).map_err(Clone::clone);
    let can_reflect = can_run.clone().and_then(|()| support::find_newer_driver().map_err(|error| error.to_string()));

    // The first test to run compiles, so a listing does not.
    let loaded = Arc::new(LazyLock::new(move || kernels::load(&nvcc?).map_err(|error| error.to_string())));
    let is_required = std::env::var_os("GPU_STREAM_REQUIRE_CUDA").is_some_and(|value| value == "1");
    let trial = |test: &Test, need: &Result<(), String>| {
        let (Test { name, run }, need, loaded) = (*test, need.clone(), loaded.clone());
        let (name, is_ignored) = (name.trim_start_matches("candle::"), need.is_err() && !is_required);
        Trial::test(name, move || {
            need.and_then(|()| (**loaded).clone())?;
            Ok(with_patience(name, run)?)
        })
        .with_ignored_flag(is_ignored)
    };

    let tests = [strided::TESTS, in_place::TESTS, indexing::TESTS, arena::TESTS, signatures::TESTS, ordering::TESTS];
    let mut trials = Vec::from_iter(tests.concat().iter().map(|test| trial(test, &can_run)));
    trials.extend(signatures::REFLECTION_TESTS.iter().map(|test| trial(test, &can_reflect)));
    libtest_mimic::run(&Arguments { test_threads: Some(1), ..Arguments::from_args() }, trials).exit_code()
}

fn with_patience(name: &str, test: fn() -> Outcome) -> Outcome {
    let (sender, outcome) = channel();
    std::thread::spawn(move || sender.send(test()));
    match outcome.recv_timeout(PATIENCE) {
        Ok(outcome) => outcome,
        Err(RecvTimeoutError::Disconnected) => Err("it panicked".into()),
        Err(RecvTimeoutError::Timeout) => {
            eprintln!("{name} hangs, and so would the tests after it");
            std::process::abort()
        }
    }
}
