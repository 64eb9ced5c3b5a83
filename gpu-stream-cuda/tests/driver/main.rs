//! What only the CUDA backend promises. The laws that all backends share are in `conformance-tests`.
//!
//! Without a GPU these tests are ignored, or fail if `GPU_STREAM_REQUIRE_CUDA=1`. They run one at a time.

mod capture;
mod contexts;
mod cudarc_interop;
mod exit;
mod foreign;
mod loading;
mod support;

use std::{
    process::{Command, ExitCode},
    sync::mpsc::{RecvTimeoutError, channel},
    time::Duration,
};

use gpu_stream_core::{Backend, Error};
use gpu_stream_cuda::Cuda;
use libtest_mimic::{Arguments, Trial};
use support::{Outcome, Test};

/// Makes this program print what opening the backend gives, and end.
const REPORT_OPEN: &str = "GPU_STREAM_REPORT_OPEN";
/// A call that blocks behind a shut gate never returns.
const PATIENCE: Duration = Duration::from_secs(60);

fn main() -> ExitCode {
    if std::env::var_os(REPORT_OPEN).is_some() {
        for error in [Cuda::open(0).err(), Cuda::device_count().err()] {
            if let Some(error @ Error::Unavailable { .. }) = error {
                println!("{error}");
            }
        }
        return ExitCode::SUCCESS;
    }
    if std::env::var_os(exit::IS_CHILD).is_some() {
        exit::outlive_the_driver().unwrap();
        return ExitCode::SUCCESS;
    }
    // SAFETY: there is no other thread yet.
    unsafe { std::env::set_var("CUDA_DEVICE_MAX_CONNECTIONS", "32") };
    // It keeps the primary context, which is slow to make.
    let anchor = support::warm_device();
    let is_required = std::env::var_os("GPU_STREAM_REQUIRE_CUDA").is_some_and(|value| value == "1");
    let trial = |test: &Test, need: Result<(), Error>| {
        let (Test { name, run }, is_ignored) = (*test, need.is_err() && !is_required);
        let name = name.trim_start_matches("driver::");
        Trial::test(name, move || Ok(need.map_err(Into::into).and_then(|()| with_patience(name, run))?))
            .with_ignored_flag(is_ignored)
    };

    let gpu = anchor.as_ref().map_err(Clone::clone);
    let nvrtc = gpu.clone().and_then(loading::find_nvrtc);
    let on_gpu =
        [loading::TESTS, cudarc_interop::TESTS, foreign::TESTS, contexts::TESTS, capture::TESTS, exit::TESTS].concat();
    let mut trials = Vec::from_iter(ANYWHERE.iter().map(|test| trial(test, Ok(()))));
    trials.extend(on_gpu.iter().map(|test| trial(test, gpu.clone().map(drop))));
    trials.extend(loading::NVRTC_TESTS.iter().map(|test| trial(test, nvrtc.clone())));
    libtest_mimic::run(&Arguments { test_threads: Some(1), ..Arguments::from_args() }, trials).exit_code()
}

/// Runs a test on a new thread, which has no context yet.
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

const ANYWHERE: &[Test] = support::tests![with_no_driver_or_no_gpu_opening_is_a_clear_error];

fn with_no_driver_or_no_gpu_opening_is_a_clear_error() -> Outcome {
    let mut child = Command::new(std::env::current_exe()?);
    let output = child.env(REPORT_OPEN, "1").env("CUDA_VISIBLE_DEVICES", "-1").output()?;
    assert!(output.status.success(), "{output:?}");
    let causes = ["no NVIDIA driver was found", "the driver found no usable GPU"];
    let is_clear =
        |line: &&str| causes.iter().any(|cause| line.starts_with(&format!("CUDA is not available: {cause}")));
    assert_eq!(str::from_utf8(&output.stdout)?.lines().filter(is_clear).count(), 2, "{output:?}");
    Ok(())
}
