//! Queues on a backend that runs nothing, finishes work when it is told to, counts its calls, and can panic.

#![cfg(not(gpu_stream_loom))]

mod backend;
mod kernels;
mod panics;
mod scaling;
