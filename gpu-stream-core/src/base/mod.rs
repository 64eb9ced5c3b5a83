//! Plain data and small tools that every other layer uses.

mod access;
mod access_set;
mod backoff;
mod bookkeeping;
mod element;
mod error;
pub(crate) mod extent;
mod gpu_code;
mod grid;
mod lent;
pub(crate) mod locks;
#[cfg(gpu_stream_loom)]
mod loom_spin_lock;
mod nesting;
mod place;
mod process;
mod ptx_entries;
mod race;
mod range_set;
mod recent;
mod rows;
mod site;
#[cfg(not(gpu_stream_loom))]
mod spin_lock;
mod stream_options;
mod user_code;

pub use access::Access;
pub(crate) use access::overlap;
pub use access_set::AccessSet;
pub(crate) use backoff::SPIN;
pub use backoff::{Backoff, Idle, poll_until, yield_briefly_until};
pub use bookkeeping::note_fault;
pub(crate) use bookkeeping::{Withheld, bookkeeping, withhold};
pub use element::ElementType;
pub use error::{Error, LayoutProblem, Refused, Result, TimingProblem};
pub use extent::Extent;
pub use gpu_code::{CompileOptions, GpuCode};
pub use grid::Grid;
pub use lent::lend;
pub(crate) use nesting::limit_nesting;
pub use place::Place;
pub use process::Process;
pub(crate) use ptx_entries::ptx_entries;
pub use race::{Hazard, Race, RaceSide};
pub use range_set::RangeSet;
pub(crate) use recent::Recent;
pub(crate) use rows::{Piece, Rows};
pub(crate) use site::{BufferName, OpName, RecordedAccess, Replay, Site};
pub use stream_options::{Priority, PriorityRange, StreamId, StreamKind, StreamOptions};
pub(crate) use user_code::{Awaited, UserCode, contain_and_warn};
pub use user_code::{as_kernel_body, contain, permit_blocking};
