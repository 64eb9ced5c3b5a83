//! The laws on a real GPU. Without one they are ignored, or with `GPU_STREAM_REQUIRE_CUDA=1`, fail.

use std::process::ExitCode;

use conformance_tests::harness::{Capability, Setup, run_setup_on_hardware};
use gpu_stream::Backend;
use gpu_stream_cuda::Cuda;

fn main() -> ExitCode {
    // Streams that share a hardware queue would stall at each other's gates.
    // SAFETY: there is no other thread yet.
    unsafe { std::env::set_var("CUDA_DEVICE_MAX_CONNECTIONS", "32") };
    let capabilities = &[Capability::AnyKernel, Capability::Modules, Capability::Registration];
    let setup = Setup::new("hardware", || Ok(Cuda::open)).with_capabilities(capabilities);
    run_setup_on_hardware("GPU_STREAM_REQUIRE_CUDA", &setup)
}
