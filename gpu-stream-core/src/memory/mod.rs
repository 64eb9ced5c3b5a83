//! Buffers in device and pinned memory, and the host's way into the latter.

mod allocation;
mod buffer;
mod guard;
mod heap;
mod view;

use std::fmt;

pub(crate) use allocation::{Allocation, Ledger, Span, Use};
pub use buffer::{Buffer, Memory, Pinned};
pub use guard::{ReadGuard, WriteGuard};
pub(crate) use heap::{Block, Heap, HostAccess};
pub use view::{View, ViewMut};

use crate::{Error, LayoutProblem, Result, backend::ALIGNMENT};

/// A kind of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Place {
    /// Memory on the device.
    Device,
    /// Host memory that the device can copy from and to on its own.
    Pinned,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Device => "device",
            Self::Pinned => "pinned",
        })
    }
}

/// [`Place::Device`] as a type: what makes a [`Memory`] a [`Buffer`].
#[derive(Debug)]
pub enum DevicePlace {}

/// [`Place::Pinned`] as a type: what makes a [`Memory`] a [`Pinned`].
#[derive(Debug)]
pub enum PinnedPlace {}

/// Names types without owning them, and lets no subtype stand in for them.
type Invariant<T> = std::marker::PhantomData<fn(T) -> T>;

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
