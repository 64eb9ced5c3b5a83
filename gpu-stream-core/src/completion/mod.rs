//! Running host code once device work has finished. `README.md` beside this file has the protocol.

mod completions;
mod forecast;
mod job;
mod lane;
mod reactor;
mod waiting;
mod watched;
mod worker;

pub use completions::Completions;
pub(crate) use completions::{
    Callbacks,
    sealed::{HasCallbacks, Internal},
};
pub(crate) use forecast::Forecast;
pub use job::{Job, JobTimes};
pub(crate) use lane::Lane;
pub use reactor::{Backlog, Drive, Reactor, ReactorOptions};
pub(crate) use waiting::{Hub, Next, Patience};
pub use watched::Watched;
