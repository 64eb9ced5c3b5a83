//! Memory, and the record of who uses it.

mod allocation;
mod guard;
mod heap;
mod span;

pub(crate) use allocation::{Allocation, AllocationState};
pub(crate) use guard::{GuardRequest, HostGuard};
pub(crate) use heap::{Block, Heap, HostAccess};
pub(crate) use span::{BufferAccess, OwnedSpan, Span};

use crate::{
    backend::ALIGNMENT,
    base::{Error, LayoutProblem, Result},
};

/// The size of `len` elements, if a buffer can hold them.
pub(crate) fn bytes_of<T>(len: usize) -> Result<usize> {
    let problem = match std::alloc::Layout::array::<T>(len) {
        _ if size_of::<T>() == 0 => LayoutProblem::ZeroSized,
        _ if align_of::<T>() > ALIGNMENT => LayoutProblem::Overaligned,
        Ok(layout) => return Ok(layout.size()),
        Err(_) => LayoutProblem::Overflow,
    };
    Err(Error::BadLayout(problem))
}
