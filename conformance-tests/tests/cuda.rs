//! The laws on a real GPU. Without one they are ignored, or with `GPU_STREAM_REQUIRE_CUDA=1`, fail.

use std::process::ExitCode;

use conformance_tests::harness::{Capability, Setup, run_setup_on_hardware};
use gpu_stream::Backend;
use gpu_stream_cuda::Cuda;

fn main() -> ExitCode {
    // Streams that share a hardware queue would stall at each other's gates.
    // SAFETY: there is no other thread yet.
    unsafe { std::env::set_var("CUDA_DEVICE_MAX_CONNECTIONS", "32") };
    let mut capabilities = vec![Capability::AnyKernel, Capability::Modules, Capability::Registration];
    // Under compute-sanitizer the backend does without these.
    let backend = Cuda::open(0);
    if backend.as_ref().is_ok_and(Cuda::has_patchable_graphs) {
        capabilities.extend([Capability::KeyedWork, Capability::Captures]);
    }
    if backend.as_ref().is_ok_and(Cuda::may_keep_temporaries) {
        capabilities.push(Capability::KeptTemporaries);
    }
    let setup = Setup::new("hardware", || Ok(Cuda::open)).with_capabilities(capabilities.leak());
    run_setup_on_hardware("GPU_STREAM_REQUIRE_CUDA", &setup)
}
