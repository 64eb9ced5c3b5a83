//! The logic over the traits, against mocks: the order of its calls, and a failure at each of them.

#![cfg(not(gpu_stream_loom))]

mod budget;
mod completions;
mod fork_join;
mod pools;
mod script;
mod tokens;
mod user_mocks;
