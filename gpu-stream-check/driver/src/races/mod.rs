//! Which operations have touched which bytes, and where two of them conflict.

mod byte_set;
pub(crate) mod doubtful;
mod findings;
mod footprint;
mod history;
mod shadow;

pub(crate) use byte_set::ByteSet;
pub(crate) use footprint::Footprint;
pub(crate) use history::{Access, History};
