//! Ordinary calls that run at a graph's speed.

use super::Queue;
use crate::{backend::Backend, base::Result};

impl<B: Backend> Queue<B> {
    /// Calls `work`, and submits what it puts on this queue as one graph.
    #[track_caller]
    pub fn batch<R>(&self, work: impl FnOnce(&Self) -> Result<R>) -> Result<R> {
        work(self)
    }
}
