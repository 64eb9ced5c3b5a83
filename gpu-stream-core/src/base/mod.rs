//! Plain data and small tools that every other layer uses.

mod access;
mod backoff;
mod error;
mod gpu_code;
mod grid;
pub(crate) mod locks;
mod place;
mod race;
mod site;
mod stream_options;
mod user_code;

pub use access::Access;
pub(crate) use access::overlap;
pub use backoff::{Backoff, Idle, poll_until};
pub(crate) use backoff::{SPIN, STAY_AWAKE};
pub use error::{Error, LayoutProblem, Refused, Result, TimingProblem};
pub use gpu_code::GpuCode;
pub use grid::Grid;
pub use place::Place;
pub use race::{Hazard, Race, RaceSide};
pub(crate) use site::{BufferName, OpName, Site};
pub use stream_options::{Priority, PriorityRange, StreamId, StreamKind, StreamOptions};
pub use user_code::contain;
pub(crate) use user_code::{Awaited, UserCode, contain_and_warn};
