//! What only the CUDA backend promises. The laws that all backends share are in `conformance-tests`.
//!
//! Without a GPU these tests are ignored, or fail if `GPU_STREAM_REQUIRE_CUDA=1`. They run one at a time.

mod capture;
mod captured_work;
mod children;
#[cfg(feature = "nvrtc")]
mod compiling;
mod contexts;
mod cublas;
mod cudarc_interop;
mod exit;
mod foreign;
mod graph_nodes;
mod keyed;
mod loading;
mod memory;
mod parameters;
mod raw_handles;
mod sanitizer;
mod stalls;
mod support;

use std::{
    process::ExitCode,
    sync::mpsc::{RecvTimeoutError, channel},
    time::Duration,
};

use gpu_stream_core::Error;
use libtest_mimic::{Arguments, Trial};
use support::{Outcome, Test};

/// A call that blocks behind a shut gate never returns.
const PATIENCE: Duration = Duration::from_secs(60);

fn main() -> ExitCode {
    // SAFETY: there is no other thread yet.
    unsafe { std::env::set_var("CUDA_DEVICE_MAX_CONNECTIONS", "32") };
    if let Ok(wanted) = std::env::var(children::PROGRAM) {
        let (_, program) =
            children::PROGRAMS.iter().find(|(name, _)| *name == wanted).expect("there is no such program");
        program().unwrap();
        return ExitCode::SUCCESS;
    }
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
    gpu.iter().for_each(|device| eprintln!("running on {}", device.info().name));
    // The stand-in takes no cubin, and cuBLAS does not start on it.
    let is_stand_in = gpu.as_ref().is_ok_and(|device| support::is_stand_in(device));
    let needs_real_gpu = |test: &Test, need: &Result<(), Error>| match is_stand_in {
        true => trial(test, Err(Error::other("this test needs a real GPU"))).with_ignored_flag(true),
        false => trial(test, need.clone()),
    };
    let nvrtc = gpu.clone().and_then(loading::find_nvrtc);
    let on_gpu = [
        loading::TESTS,
        parameters::TESTS,
        cudarc_interop::TESTS,
        raw_handles::TESTS,
        foreign::TESTS,
        contexts::TESTS,
        capture::TESTS,
        graph_nodes::TESTS,
        captured_work::TESTS,
        keyed::TESTS,
        exit::TESTS,
        stalls::TESTS,
        memory::TESTS,
        children::TESTS,
        children::FORK_TESTS,
    ]
    .concat();
    let mut trials =
        Vec::from_iter([children::ANYWHERE, children::STUB_TESTS].concat().iter().map(|test| trial(test, Ok(()))));
    trials.extend(on_gpu.iter().map(|test| trial(test, gpu.clone().map(drop))));
    trials.extend(loading::NVRTC_TESTS.iter().map(|test| trial(test, nvrtc.clone())));
    trials.extend(loading::CUBIN_TESTS.iter().map(|test| needs_real_gpu(test, &gpu.clone().map(drop))));
    let newer_driver = gpu.and_then(|_| support::find_newer_driver());
    trials.extend(parameters::NEWER_DRIVER_TESTS.iter().map(|test| trial(test, newer_driver.clone())));
    trials.extend(captured_work::NEWER_DRIVER_TESTS.iter().map(|test| trial(test, newer_driver.clone())));
    trials.extend(parameters::CUBIN_TESTS.iter().map(|test| needs_real_gpu(test, &newer_driver)));
    let cublas = newer_driver.and_then(|()| cublas::find());
    trials.extend(
        [captured_work::CUBLAS_TESTS, keyed::CUBLAS_TESTS].concat().iter().map(|test| needs_real_gpu(test, &cublas)),
    );
    #[cfg(feature = "nvrtc")]
    {
        trials.extend(compiling::TESTS.iter().map(|test| trial(test, nvrtc.clone())));
        let headers = nvrtc.and_then(|()| compiling::find_headers());
        trials.extend(compiling::HEADER_TESTS.iter().map(|test| trial(test, headers.clone())));
    }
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
