//! What happens before what. Pure data: no backend, no threads, no locks.
//!
//! Each operation has a position: its queue's [`Frontier`] and a sequence number. A [`Clock`] says which
//! positions a queue follows, and a [`History`] which positions touched a buffer's ranges. A conflicting
//! access that is neither covered by the clock nor settled in its frontier is a hazard.

mod access;
mod clock;
mod frontier;
mod history;
mod race;

pub use access::Access;
pub(crate) use access::{OpName, Site, overlap};
pub(crate) use clock::Clock;
pub use frontier::Waits;
pub(crate) use frontier::{Author, Frontier};
pub(crate) use history::{History, Record};
pub use race::{Hazard, Race, RaceSide};
