//! Programs that run under the command, with the findings that they must and must not give.

#![cfg(target_os = "linux")]

mod harness;

mod graphs;
mod growth;
mod kernels;
mod memory;
mod order;
mod order_support;
mod random_programs;
mod schedules;
mod sites;
mod unsupported;
