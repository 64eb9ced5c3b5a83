//! Logic over the four traits. It works on any [`Stream`](crate::Stream), and knows nothing of buffers.

mod budget;
mod completions;
mod event_cache;
mod fork_join;
mod job;
mod pool;
mod reactor;
mod token;
mod watched;

pub use budget::{Admission, CopyBudget};
pub use completions::Completions;
pub(crate) use completions::{
    Callbacks,
    sealed::{HasCallbacks, Internal},
};
pub(crate) use event_cache::{CachedEvent, EventCache, MOST_SPARE_EVENTS};
pub use fork_join::{Aux, AuxStream, Fork};
pub use job::{Job, JobTimes};
pub use pool::FixedPool;
pub use reactor::{Backlog, Drive, Reactor, ReactorOptions};
pub(crate) use reactor::{CompletionList, ReactorCore};
pub use token::Token;
pub(crate) use token::{HostTask, TokenList, Work};
pub use watched::Watched;
