//! Modules, libraries, their functions, and launches, on the PTX interpreter.

mod arguments;
mod attributes;
mod code;
mod execution;
mod findings;
mod function;
mod jit;
mod launch;
mod library;
mod module;
mod occupancy;
mod output;
mod reach;

pub(crate) use function::Function;
pub(crate) use launch::{KernelLaunch, Shape};
pub(crate) use module::destroy_all_of;
pub(crate) use output::flush_output;
pub(crate) use reach::can_reach;
