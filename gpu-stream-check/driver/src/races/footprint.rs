//! All that one operation has touched.

use std::sync::Arc;

use foldhash::HashMap;
use gpu_stream_core::backend::Clock;
use smallvec::SmallVec;

use super::{
    Access, ByteSet,
    findings::{self, Overlap, Side},
};
use crate::{engine::Operation, lock, memory::Allocation};

struct Touched {
    allocation: Arc<Allocation>,
    access: Access,
    bytes: ByteSet,
}

#[derive(Default)]
pub(crate) struct Footprint {
    touched: SmallVec<[Touched; 2]>,
    /// It has freed all that it has touched.
    is_free: bool,
}

impl Footprint {
    pub(crate) fn add(&mut self, allocation: &Arc<Allocation>, access: Access, bytes: ByteSet) {
        if !bytes.is_empty() {
            self.touched.push(Touched { allocation: allocation.clone(), access, bytes });
        }
    }

    /// A free conflicts with every access, as a write does.
    pub(crate) fn add_free(&mut self, allocation: &Arc<Allocation>) {
        self.is_free = true;
        self.add(allocation, Access::Write, allocation.addresses.clone().into());
    }

    /// Whether it has made one of `accesses` to memory for which `matches`.
    pub(crate) fn has(&self, accesses: &[Access], matches: impl Fn(&Arc<Allocation>) -> bool) -> bool {
        self.touched.iter().any(|touched| accesses.contains(&touched.access) && matches(&touched.allocation))
    }

    pub(crate) fn has_written(&self, matches: impl Fn(&Arc<Allocation>) -> bool) -> bool {
        self.has(&Access::WRITES, matches)
    }

    /// Makes `clock` follow the operations whose signals it may have read.
    pub(crate) fn acquire(&self, clock: &mut Clock) {
        for Touched { allocation, access, bytes } in &self.touched {
            let signals: &[_] = match access {
                Access::Poll => &[Access::Write, Access::Release],
                Access::Atomic | Access::Release => &[Access::Release],
                Access::Read | Access::Write => continue,
            };
            lock(&allocation.history).for_each_in(signals, bytes, |access, other, _| {
                if access == Access::Release || other.is_flag_write() {
                    other.join_into(clock);
                }
            });
        }
    }

    /// Makes `clock` follow the operations that wrote `bytes` last.
    pub(crate) fn follow_writers(allocation: &Allocation, bytes: &ByteSet, clock: &mut Clock) {
        lock(&allocation.history).for_each_in(&Access::WRITES, bytes, |_, writer, _| writer.join_into(clock));
    }

    /// Enters it in its allocations' histories, and reports what it conflicts with. `operation` has finished.
    ///
    /// Those that `may_follow` it have finished while it ran, so their clocks cannot say so.
    pub(crate) fn check(&self, operation: &Arc<Operation>, may_follow: impl Fn(&Operation) -> bool) {
        for Touched { allocation, access, bytes } in &self.touched {
            let side = Side { operation, access: *access };
            if let Some(free) = allocation.freed().filter(|_| !self.is_free) {
                findings::use_after_free(allocation, &Overlap::of(bytes.lines()), side, &free);
            }
            let mut races = HashMap::<_, (Arc<Operation>, Access, Overlap)>::default();
            let on_race = |access, other: &Arc<Operation>, shared| {
                races.entry(other.number).or_insert_with(|| (other.clone(), access, Overlap::default())).2.add(&shared);
            };
            // A free leaves the history as it is, for a use that it has overtaken.
            match self.is_free {
                true => lock(&allocation.history).find_races((operation, *access), bytes, on_race),
                false => lock(&allocation.history).add((operation, *access), bytes, on_race),
            }
            let mut races = Vec::from_iter(races.into_values().filter(|(other, ..)| !may_follow(other)));
            races.sort_unstable_by_key(|(other, ..)| other.number);
            for (other, access, overlap) in &races {
                let other = Side { operation: other, access: *access };
                match self.is_free {
                    true => findings::use_after_free(allocation, overlap, other, &operation.into()),
                    false => findings::race(allocation, overlap, [side, other]),
                }
            }
        }
    }
}
