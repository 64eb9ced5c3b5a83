//! A whole backend on the public API alone, held to every law: the worked example for backend authors.
//!
//! Each stream is a thread, all memory is the host's, and kernels are in a kind of code of the backend's own.

mod backend;
mod context;
mod event;
mod kernels;
mod memory;
mod stream;

use conformance_tests::harness::{Setup, run_emulated};
use gpu_stream::Backend;

fn main() -> std::process::ExitCode {
    // Each `open` makes a fresh device, so laws can run side by side, and one law's fault reaches no other.
    run_emulated(&[Setup::new("threads", || Ok(backend::Threads::open)).with_bodies(kernels::add_bodies)])
}
