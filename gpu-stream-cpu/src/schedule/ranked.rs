use std::{collections::BTreeMap, sync::Arc};

use fastrand::Rng;
use gpu_stream_core::StreamId;

use super::seeded::Policy;
use crate::runner::StreamState;

/// On average, the ranks are drawn anew after this many steps.
const STEPS_PER_DRAW: u32 = 24;
/// Only this many streams at each end of the ready list compete, so that a step takes constant time.
const CANDIDATES: usize = 32;

/// The ready stream with the highest random rank, so that some run far ahead and others starve.
#[derive(Default)]
pub(super) struct Ranked(BTreeMap<StreamId, u64>);

impl Policy for Ranked {
    fn pick(&mut self, ready: &[Arc<StreamState>], _wanted: Option<Arc<StreamState>>, rng: &mut Rng) -> usize {
        if rng.u32(..STEPS_PER_DRAW) == 0 {
            self.0.clear();
        }
        let front = ready.len().min(CANDIDATES);
        let candidates = (0..front).chain(ready.len().saturating_sub(CANDIDATES).max(front)..ready.len());
        candidates.max_by_key(|index| *self.0.entry(ready[*index].id).or_insert_with(|| rng.u64(..))).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use gpu_stream_core::Backend;

    use super::*;
    use crate::Cpu;

    #[test]
    fn a_step_ranks_few_of_many_ready_streams() {
        let (cpu, mut policy) = (Cpu::open(0).unwrap(), Ranked::default());
        let ready = Vec::from_iter((0..1000).map(|_| cpu.stream(&"ready".into()).unwrap().0));
        assert!(policy.pick(&ready, None, &mut Rng::with_seed(1)) < ready.len());
        assert_eq!(policy.0.len(), 2 * CANDIDATES);
    }
}
