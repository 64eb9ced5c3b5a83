//! Allocating, copying and filling.

mod advice;
mod allocation;
mod copy;
mod copy_calls;
mod device_memory;
mod fill;
mod host_memory;
mod location;
mod pages;
mod pointer_attributes;
mod pool;
mod region;
mod stream_ordered;
pub(crate) mod table;

pub(crate) use allocation::{Allocation, Free, MemoryKind};
pub(crate) use copy::{CopyParameters, MemoryCopy};
pub(crate) use fill::{Fill, FillParameters};
pub(crate) use location::Location;
pub(crate) use pool::{PINNED, PeerAccess};
pub(crate) use region::Region;
