//! The four traits, and the types in their signatures. All are safe to implement and to mock: no `unsafe` code
//! trusts them alone.

mod event;
mod lease;
mod pool;
mod stream;
mod token;

pub(crate) use event::FinishedEvent;
pub use event::{Event, EventKind};
pub(crate) use lease::FinishedWork;
pub use lease::{Lease, Pooled};
pub use pool::{Acquire, Pool};
pub use stream::{Stream, stream_sync};
pub use token::SyncToken;
