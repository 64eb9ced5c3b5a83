//! The four traits. They are safe to implement and to mock: no `unsafe` code trusts them alone.

mod event;
mod pool;
mod stream;
mod token;

pub(crate) use event::Known;
pub use event::{Event, EventKind};
pub use pool::Pool;
pub use stream::Stream;
pub use token::SyncToken;
