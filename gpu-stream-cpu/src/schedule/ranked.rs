use std::{collections::BTreeMap, sync::Arc};

use fastrand::Rng;
use gpu_stream_core::StreamId;

use super::seeded::Policy;
use crate::runner::StreamState;

/// On average, the ranks are drawn anew after this many steps.
const STEPS_PER_DRAW: u32 = 24;

/// The ready stream with the highest random rank, so that some run far ahead and others starve.
#[derive(Default)]
pub(super) struct Ranked(BTreeMap<StreamId, u64>);

impl Policy for Ranked {
    fn pick(&mut self, ready: &[Arc<StreamState>], _wanted: Option<Arc<StreamState>>, rng: &mut Rng) -> usize {
        if rng.u32(..STEPS_PER_DRAW) == 0 {
            self.0.clear();
        }
        (0..ready.len()).max_by_key(|index| *self.0.entry(ready[*index].id).or_insert_with(|| rng.u64(..))).unwrap_or(0)
    }
}
