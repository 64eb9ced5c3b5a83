//! Buffers in device and pinned memory, and the host's way into the latter.

mod borrows;
mod buffer;
mod guard;
mod loan;
mod view;
mod view_2d;

pub use borrows::{Readable, Writable};
pub use buffer::{Buffer, Memory, Pinned};
pub use guard::{ReadGuard, WriteGuard};
pub(super) use view::rows_within;
pub use view::{View, ViewMut};
pub use view_2d::{View2d, ViewMut2d};

/// [`Place::Device`](crate::Place::Device) as a type: what makes a [`Memory`] a [`Buffer`].
#[derive(Debug)]
pub enum DevicePlace {}

/// [`Place::Pinned`](crate::Place::Pinned) as a type: what makes a [`Memory`] a [`Pinned`].
#[derive(Debug)]
pub enum PinnedPlace {}

/// Names types without owning them, and lets no subtype stand in for them.
type Invariant<T> = std::marker::PhantomData<fn(T) -> T>;
