//! The laws of gpu-stream as tests that every backend must pass.

pub mod harness;
pub mod kernels;
pub mod laws;
pub mod litmus;
