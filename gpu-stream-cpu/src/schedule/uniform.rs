use std::sync::Arc;

use fastrand::Rng;

use super::seeded::{Policy, draw};
use crate::runner::StreamState;

/// Any ready stream, which interleaves them finely.
pub(super) struct Uniform;

impl Policy for Uniform {
    fn pick(&mut self, ready: &[Arc<StreamState>], _wanted: Option<Arc<StreamState>>, rng: &mut Rng) -> usize {
        draw(rng, ready.len())
    }
}
