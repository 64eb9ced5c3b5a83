//! Stream capture and graphs.
//!
//! A graph is edited in the `store`. An executable graph has a `plan`, which is a copy of that. Each launch submits the
//! plan's nodes to lanes of its own, so the engine orders and checks them like any other work.

pub(crate) mod capture;
mod executable;
mod generic_nodes;
mod kernel_nodes;
mod memory;
mod memory_nodes;
mod nodes;
mod plan;
mod store;
mod structure;
mod task;
mod transfer_nodes;
mod update;
mod user_objects;

pub(crate) use memory::GraphMemory;
pub(crate) use memory_nodes::{capture_allocation, capture_free};
