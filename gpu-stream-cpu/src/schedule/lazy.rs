use std::sync::Arc;

use fastrand::Rng;

use super::seeded::{Policy, draw};
use crate::runner::{Blocker, StreamState};

/// Runs only what the host is waiting for, so all other work is as late as it can be.
pub(super) struct Lazy;

impl Policy for Lazy {
    fn pick(&mut self, ready: &[Arc<StreamState>], wanted: Option<Arc<StreamState>>, rng: &mut Rng) -> usize {
        let awaited = |stream: &Arc<StreamState>| match stream.blocker()? {
            Blocker::Stream(other) => Some(other),
            Blocker::Gate => None,
        };
        let needed = std::iter::successors(wanted, awaited).last();
        let index = needed.and_then(|needed| ready.iter().position(|stream| Arc::ptr_eq(stream, &needed)));
        index.unwrap_or_else(|| draw(rng, ready.len()))
    }
}
