//! The laws of gpu-stream as tests that every backend must pass.
//!
//! A backend takes this package as a dev-dependency, and adds a test target with `harness = false`:
//!
//! ```no_run
//! use conformance_tests::{harness::run_on_hardware_with, kernels::Definitions};
//! # use gpu_stream::cpu::Cpu as MyBackend;
//! # struct Shader(&'static str);
//!
//! /// Gives the suite's four kernels bodies in the backend's own kind of code.
//! fn add_bodies(mut kernels: Definitions) -> Definitions {
//!     // SAFETY: each shader does what its field's documentation says, and touches nothing else.
//!     unsafe {
//!         kernels.add = kernels.add.backend_code(Shader("add"));
//!         kernels.bump = kernels.bump.backend_code(Shader("bump"));
//!         kernels.delay = kernels.delay.backend_code(Shader("delay"));
//!         kernels.trap = kernels.trap.backend_code(Shader("trap"));
//!     }
//!     kernels
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     run_on_hardware_with::<MyBackend>("MY_BACKEND_IS_REQUIRED", add_bodies)
//! }
//! ```
//!
//! A backend that runs PTX or CPU bodies needs no `add_bodies`. One whose devices can be made afresh for each law,
//! such as a simulator, uses [`harness::run_emulated`], which runs laws side by side. Laws that need a
//! [`Capability`](harness::Capability) are reported as ignored until the backend's [`Setup`](harness::Setup) claims it.

mod concurrent;
pub mod harness;
pub mod kernels;
pub mod laws;
pub mod litmus;
mod outside;
