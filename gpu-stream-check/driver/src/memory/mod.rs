//! Allocating, copying and filling.

mod allocation;
pub(crate) mod table;

pub(crate) use allocation::{Allocation, Free, MemoryKind};
