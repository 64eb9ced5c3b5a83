//! The laws on a real GPU. Without one they are ignored, or with `GPU_STREAM_REQUIRE_CUDA=1`, fail.

use std::process::ExitCode;

fn main() -> ExitCode {
    // Streams that share a hardware queue would stall at each other's gates.
    // SAFETY: there is no other thread yet.
    unsafe { std::env::set_var("CUDA_DEVICE_MAX_CONNECTIONS", "32") };
    conformance_tests::harness::run_on_hardware::<gpu_stream_cuda::Cuda>("GPU_STREAM_REQUIRE_CUDA")
}
