//! Memory, and the record of who uses it.

mod allocation;
mod block;
mod guard;
mod heap;
mod pinned_cache;
mod span;

pub(crate) use allocation::{Allocation, AllocationState};
pub(crate) use block::{Block, DroppedBytes, HostAccess};
pub(crate) use guard::{GuardRegistration, GuardRequest, HostGuard};
pub(crate) use heap::Heap;
pub(crate) use span::{BufferAccess, OwnedSpan, Span};

use crate::{
    backend::ALIGNMENT,
    base::{Error, LayoutProblem, Result},
};

/// The size of an element and their number, if a buffer can hold them.
pub(crate) fn layout_of<T>(len: usize) -> Result<(usize, usize)> {
    let problem = match std::alloc::Layout::array::<T>(len) {
        _ if size_of::<T>() == 0 => LayoutProblem::ZeroSized,
        _ if align_of::<T>() > ALIGNMENT => LayoutProblem::Overaligned,
        Ok(_) => return Ok((size_of::<T>(), len)),
        Err(_) => LayoutProblem::Overflow,
    };
    Err(Error::BadLayout(problem))
}
