//! What happens before what. Pure data: no backend, no threads, no locks.
//!
//! Each operation has a [`Position`]: its queue and a sequence number. A [`Clock`] says which positions a queue
//! follows, a [`Frontier`] which positions of one queue have finished, and a [`History`] which positions touched a
//! buffer's ranges. [`resolve`] turns those three into the waits that an access needs, or into a race.
//!
//! Within a batch, [`Dependencies`] finds the order that the accesses need, and a [`Schedule`] keeps it on streams.

mod clock;
mod dependencies;
mod frontier;
mod hazards;
mod history;
mod position;
mod schedule;

pub use clock::Clock;
pub(crate) use dependencies::{Dependencies, Edges, StepAccess, WrittenBytes};
pub use frontier::Frontier;
pub(crate) use frontier::HasFrontier;
pub use hazards::Waits;
pub(crate) use hazards::{Hazards, Producer, follow_producers, resolve};
pub(crate) use history::{History, NewAccess};
pub(crate) use position::{Position, Positions};
pub(crate) use schedule::Schedule;
