//! What the stand-in assumes of the driver. Each test runs twice, in a process of its own: as `stand_in::NAME` under the
//! command, and as `gpu::NAME` on the real driver.
//!
//! Without a GPU the latter are ignored, or fail if `GPU_STREAM_REQUIRE_CUDA=1`. A copy of this program runs on a GPU
//! host with the filter `gpu::`, or with the command's path in `GPU_STREAM_CHECK`.

// A test is an `unsafe fn` made of driver calls, whose pointers are to its own locals and allocations.
#![allow(unsafe_op_in_unsafe_fn)]

#[macro_use]
mod expect;
#[macro_use]
mod runner;
#[macro_use]
mod support;

mod capture;
mod capture_rules;
mod contexts;
mod copies;
mod devices;
mod entry_points;
mod events;
mod faults;
mod fills;
mod graph_memory;
mod graph_support;
mod graph_updates;
mod graphs;
mod host_functions;
mod host_memory;
mod kernels;
mod managed_memory;
mod memory;
mod modules;
mod pools;
mod stream_memory_operations;
mod streams;

const AREAS: &[&[runner::Test]] = &[
    capture::TESTS,
    capture_rules::TESTS,
    contexts::TESTS,
    copies::TESTS,
    devices::TESTS,
    entry_points::TESTS,
    events::TESTS,
    faults::TESTS,
    fills::TESTS,
    graph_memory::TESTS,
    graph_updates::TESTS,
    graphs::TESTS,
    host_functions::TESTS,
    host_memory::TESTS,
    kernels::TESTS,
    managed_memory::TESTS,
    memory::TESTS,
    modules::TESTS,
    pools::TESTS,
    stream_memory_operations::TESTS,
    streams::TESTS,
];

fn main() -> std::process::ExitCode {
    runner::main(&AREAS.concat())
}
