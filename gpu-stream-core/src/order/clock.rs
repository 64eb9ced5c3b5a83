//! Vector clocks.

use std::sync::{Arc, Weak};

use super::Frontier;
use crate::base::StreamId;

/// A clock with at most this many entries is not worth pruning.
const SMALL: usize = 16;

/// The latest position of one queue.
#[derive(Clone, Debug)]
struct ClockEntry {
    id: StreamId,
    seq: u64,
    /// Dangles once the queue is dropped and no history refers to it. The entry can then be pruned.
    frontier: Weak<Frontier>,
}

/// A vector clock: for each queue, the latest position that happens before the clock's owner.
#[derive(Clone, Debug, Default)]
pub(crate) struct Clock {
    /// Sorted by id.
    entries: Vec<ClockEntry>,
    /// The length of the longest chain of operations that ends here: a Lamport timestamp.
    depth: u64,
    len_when_pruned: usize,
}

impl Clock {
    #[inline]
    fn find(&self, id: StreamId) -> Result<usize, usize> {
        self.entries.binary_search_by_key(&id, |entry| entry.id)
    }

    /// Whether operation `seq` of queue `id` happens before the clock's owner.
    #[inline]
    pub(crate) fn covers(&self, id: StreamId, seq: u64) -> bool {
        self.find(id).is_ok_and(|index| seq <= self.entries[index].seq)
    }

    /// Whether it has so many entries that a query of its operation's event is cheaper than a join.
    pub(crate) fn is_wide(&self) -> bool {
        self.entries.len() > 4 * SMALL
    }

    /// If one operation happens before another, its depth is less.
    pub(super) fn depth(&self) -> u64 {
        self.depth
    }

    /// Becomes the clock of the operation at this position.
    #[inline(always)]
    pub(crate) fn tick(&mut self, frontier: &Arc<Frontier>, seq: u64) {
        self.depth += 1;
        match self.find(frontier.id) {
            Ok(index) => self.entries[index].seq = seq,
            Err(index) => self.add_own(index, frontier, seq),
        }
    }

    #[cold]
    fn add_own(&mut self, index: usize, frontier: &Arc<Frontier>, seq: u64) {
        self.entries.insert(index, ClockEntry { id: frontier.id, seq, frontier: Arc::downgrade(frontier) });
    }

    /// Makes this clock cover all that `other` covers, and prunes settled entries each time it has doubled.
    pub(crate) fn join(&mut self, other: &Self) {
        self.depth = self.depth.max(other.depth);
        let mut index = 0;
        for entry in &other.entries {
            // Clocks that are joined often have the same ids at the same indices, which saves the search.
            if self.entries.get(index).is_none_or(|mine| mine.id != entry.id) {
                index = self.find(entry.id).unwrap_or_else(|index| {
                    self.entries.insert(index, entry.clone());
                    index
                });
            }
            self.entries[index].seq = self.entries[index].seq.max(entry.seq);
            index += 1;
        }
        if self.entries.len() > SMALL.max(2 * self.len_when_pruned) {
            self.entries
                .retain(|entry| entry.frontier.upgrade().is_some_and(|frontier| !frontier.has_settled(entry.seq)));
            self.len_when_pruned = self.entries.len();
        }
    }

    /// Like `clone_from`, but changes no refcount and allocates nothing when the ids are the same.
    #[inline(always)]
    pub(crate) fn copy_from(&mut self, other: &Self) {
        self.depth = other.depth;
        let mut same = 0;
        for (mine, theirs) in
            self.entries.iter_mut().zip(&other.entries).take_while(|(mine, theirs)| mine.id == theirs.id)
        {
            mine.seq = theirs.seq;
            same += 1;
        }
        if same != self.entries.len() || same != other.entries.len() {
            self.copy_rest(same, other);
        }
    }

    #[inline(never)]
    fn copy_rest(&mut self, same: usize, other: &Self) {
        self.entries.truncate(same);
        self.entries.extend_from_slice(&other.entries[same..]);
    }

    /// Marks all that this clock covers as completed.
    pub(crate) fn complete(&self) {
        self.for_each(Frontier::complete);
    }

    /// Marks all that this clock covers as observed by the program.
    pub(crate) fn observe(&self) {
        self.for_each(Frontier::observe);
    }

    fn for_each(&self, advance: impl Fn(&Frontier, u64)) {
        for entry in &self.entries {
            if let Some(frontier) = entry.frontier.upgrade() {
                advance(&frontier, entry.seq);
            }
        }
    }
}

#[cfg(all(test, not(gpu_stream_loom)))]
mod tests {
    use super::*;
    use crate::order::Waits;

    fn at(frontier: &Arc<Frontier>, seq: u64) -> Clock {
        let mut clock = Clock::default();
        clock.tick(frontier, seq);
        clock
    }

    fn strict() -> Arc<Frontier> {
        Frontier::new("q".into(), Waits::Strict)
    }

    #[test]
    fn a_join_takes_the_later_position_of_each_queue() {
        let (a, b) = (strict(), strict());
        let mut clock = at(&a, 5);
        clock.join(&at(&a, 3));
        clock.join(&at(&b, 2));
        assert!(clock.covers(a.id, 5) && clock.covers(b.id, 2));
        assert!(!clock.covers(a.id, 6) && !clock.covers(b.id, 3));
    }

    #[test]
    fn ids_that_nobody_names_are_forgotten_and_the_others_kept() {
        let named = strict();
        let mut clock = at(&named, 1);
        for _ in 0..1000 {
            clock.join(&at(&strict(), 1));
        }
        assert!(clock.entries.len() <= SMALL + 1);
        assert!(clock.covers(named.id, 1));
    }

    #[test]
    fn completion_settles_under_auto_but_only_observation_does_under_strict() {
        let (auto, strict) = (Frontier::new("q".into(), Waits::Auto), strict());
        let mut clock = at(&auto, 1);
        clock.join(&at(&strict, 1));
        clock.complete();
        assert!(auto.has_settled(1) && strict.has_completed(1) && !strict.has_settled(1));
        clock.observe();
        assert!(strict.has_settled(1));
    }

    #[test]
    fn a_copy_replaces_other_ids() {
        let (a, b) = (strict(), strict());
        let mut clock = at(&a, 9);
        clock.copy_from(&at(&b, 1));
        assert!(clock.covers(b.id, 1) && !clock.covers(a.id, 1));
    }
}
