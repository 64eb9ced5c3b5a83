//! Vector clocks.
//!
//! Each operation keeps a copy of its queue's clock. So that a copy stays cheap when a queue follows thousands of others,
//! older entries are frozen into a few runs that copies share, as in a log-structured merge tree.

use std::{
    cmp::Reverse,
    sync::{Arc, OnceLock, Weak},
};

use super::Frontier;
use crate::base::{
    StreamId,
    locks::atomic::{AtomicBool, Ordering},
};

/// A clock with at most this many entries is not worth pruning.
const SMALL: usize = 16;
/// More recent entries than this are frozen into a run.
const MOST_RECENT: usize = 128;
/// A clock that joins nothing new is pruned once for this many operations.
const TICKS_PER_PRUNE: u64 = 256;

/// The latest position of one queue.
#[derive(Clone, Debug)]
struct ClockEntry {
    id: StreamId,
    seq: u64,
    /// Dangles once the queue is dropped and no history refers to it. The entry can then be pruned.
    frontier: Weak<Frontier>,
}

impl ClockEntry {
    fn has_settled(&self) -> bool {
        self.frontier.upgrade().is_none_or(|frontier| frontier.has_settled(self.seq))
    }
}

#[inline]
fn find(entries: &[ClockEntry], id: StreamId) -> Result<usize, usize> {
    entries.binary_search_by_key(&id, |entry| entry.id)
}

#[inline]
fn covers(entries: &[ClockEntry], id: StreamId, seq: u64) -> bool {
    find(entries, id).is_ok_and(|index| seq <= entries[index].seq)
}

fn for_each(entries: &[ClockEntry], mut visit: impl FnMut(&Frontier, u64)) {
    for entry in entries {
        if let Some(frontier) = entry.frontier.upgrade() {
            visit(&frontier, entry.seq);
        }
    }
}

/// Entries that no longer change, sorted by id.
#[derive(Debug, Default)]
struct Run {
    entries: Vec<ClockEntry>,
    /// An operation whose clock has this run. A clock that covers that operation does not need the run.
    follower: OnceLock<(StreamId, u64)>,
    /// Every entry has been marked as completed.
    is_completed: AtomicBool,
    /// Every entry has been marked as observed.
    is_observed: AtomicBool,
    /// Every entry has settled, so clocks can drop the run.
    has_settled: AtomicBool,
}

impl Run {
    fn merge(runs: [&Self; 2]) -> Self {
        let mut entries: Vec<_> =
            runs.iter().flat_map(|run| &run.entries).filter(|it| !it.has_settled()).cloned().collect();
        entries.sort_by_key(|entry| (entry.id, Reverse(entry.seq)));
        entries.dedup_by_key(|entry| entry.id);
        Self { entries, ..Self::default() }
    }

    /// Advances each entry's frontier, unless `is_done` says that a thread has done so.
    fn advance_once(&self, is_done: &AtomicBool, advance: fn(&Frontier, u64)) {
        if !is_done.load(Ordering::Acquire) {
            for_each(&self.entries, advance);
            is_done.store(true, Ordering::Release);
            self.has_settled.fetch_or(self.entries.iter().all(ClockEntry::has_settled), Ordering::AcqRel);
        }
    }

    fn has_settled(&self) -> bool {
        self.has_settled.load(Ordering::Acquire)
    }
}

/// A vector clock: for each queue, the latest position that happens before the clock's owner.
#[derive(Clone, Debug, Default)]
pub struct Clock {
    /// Sorted by id.
    recent: Vec<ClockEntry>,
    /// Each is at least twice as long as the next. Most clocks have none.
    runs: Vec<Arc<Run>>,
    /// The length of the longest chain of operations that ends here: a Lamport timestamp.
    depth: u64,
    /// An operation whose clock covers just this, if one is known.
    equal_to: Option<(StreamId, u64)>,
    len_when_pruned: usize,
}

impl Clock {
    /// Whether operation `seq` of queue `id` happens before the clock's owner.
    #[inline]
    pub fn covers(&self, id: StreamId, seq: u64) -> bool {
        covers(&self.recent, id, seq) || self.runs.iter().any(|run| covers(&run.entries, id, seq))
    }

    /// Whether it has so many entries that a query of its operation's event is cheaper than a join.
    pub(crate) fn is_wide(&self) -> bool {
        self.recent.len() > 4 * SMALL || !self.runs.is_empty()
    }

    /// If one operation happens before another, its depth is less.
    pub(super) fn depth(&self) -> u64 {
        self.depth
    }

    /// An operation that follows all that this clock covers, and no more. Queues that wait for one event share it.
    pub(super) fn equal_to(&self) -> Option<(StreamId, u64)> {
        self.equal_to
    }

    /// Becomes the clock of the operation at this position.
    #[inline(always)]
    pub fn tick(&mut self, frontier: &Arc<Frontier>, seq: u64) {
        (self.depth, self.equal_to) = (self.depth + 1, Some((frontier.id, seq)));
        match find(&self.recent, frontier.id) {
            Ok(index) => self.recent[index].seq = seq,
            Err(index) => self.add_own(index, frontier, seq),
        }
        if self.recent.len() > SMALL || !self.runs.is_empty() {
            self.tick_wide(frontier.id, seq);
        }
    }

    #[cold]
    fn add_own(&mut self, index: usize, frontier: &Arc<Frontier>, seq: u64) {
        self.recent.insert(index, ClockEntry { id: frontier.id, seq, frontier: Arc::downgrade(frontier) });
    }

    #[inline(never)]
    fn tick_wide(&mut self, id: StreamId, seq: u64) {
        self.runs.retain(|run| !run.has_settled());
        self.runs.iter().for_each(|run| _ = run.follower.get_or_init(|| (id, seq)));
        if seq.is_multiple_of(TICKS_PER_PRUNE) {
            self.prune();
        }
    }

    /// Makes this clock cover all that `other` covers, and prunes settled entries each time it has doubled.
    pub fn join(&mut self, other: &Self) {
        let adds_nothing = self.depth == 0 || self.equal_to.is_some_and(|(id, seq)| other.covers(id, seq));
        self.equal_to = other.equal_to.filter(|_| adds_nothing);
        self.depth = self.depth.max(other.depth);
        if !other.runs.is_empty() {
            self.join_runs(&other.runs);
        }
        let mut index = 0;
        for entry in &other.recent {
            // Clocks that are joined often have the same ids at the same indices, which saves the search.
            if self.recent.get(index).is_none_or(|mine| mine.id != entry.id) {
                index = find(&self.recent, entry.id).unwrap_or_else(|index| {
                    self.recent.insert(index, entry.clone());
                    index
                });
            }
            self.recent[index].seq = self.recent[index].seq.max(entry.seq);
            index += 1;
        }
        let len = self.recent.len();
        if len > (2 * self.len_when_pruned).clamp(SMALL, MOST_RECENT) {
            self.prune();
            if len > MOST_RECENT && self.recent.len() > MOST_RECENT / 2 {
                self.runs.push(Arc::new(Run { entries: std::mem::take(&mut self.recent), ..Run::default() }));
                self.merge_runs();
            }
        }
    }

    fn prune(&mut self) {
        self.recent.retain(|entry| !entry.has_settled());
        self.len_when_pruned = self.recent.len();
    }

    #[inline(never)]
    fn join_runs(&mut self, runs: &[Arc<Run>]) {
        // All are picked before any is added, as only a whole clock covers all that its positions follow.
        let is_covered = |run: &Arc<Run>| {
            self.runs.iter().any(|mine| Arc::ptr_eq(mine, run))
                || run.follower.get().is_some_and(|(id, seq)| self.covers(*id, *seq))
        };
        let needed: Vec<_> = runs.iter().filter(|run| !run.has_settled() && !is_covered(run)).cloned().collect();
        self.runs.extend(needed);
        self.merge_runs();
    }

    fn merge_runs(&mut self) {
        loop {
            self.runs.retain(|run| !run.has_settled() && !run.entries.is_empty());
            self.runs.sort_by_key(|run| Reverse(run.entries.len()));
            let alike = self.runs.windows(2).rposition(|pair| pair[0].entries.len() < 2 * pair[1].entries.len());
            let Some(index) = alike else { return };
            let shorter = self.runs.remove(index + 1);
            self.runs[index] = Arc::new(Run::merge([&self.runs[index], &shorter]));
        }
    }

    /// Like `clone_from`, but changes no refcount and allocates nothing when the ids are the same.
    #[inline(always)]
    pub(crate) fn copy_from(&mut self, other: &Self) {
        (self.depth, self.equal_to) = (other.depth, other.equal_to);
        let mut same = 0;
        for (mine, theirs) in
            self.recent.iter_mut().zip(&other.recent).take_while(|(mine, theirs)| mine.id == theirs.id)
        {
            mine.seq = theirs.seq;
            same += 1;
        }
        if same != self.recent.len() || same != other.recent.len() || !self.runs.is_empty() || !other.runs.is_empty() {
            self.copy_rest(same, other);
        }
    }

    #[inline(never)]
    fn copy_rest(&mut self, same: usize, other: &Self) {
        self.recent.truncate(same);
        self.recent.extend_from_slice(&other.recent[same..]);
        self.runs.clone_from(&other.runs);
    }

    /// Marks all that this clock covers as completed.
    pub(crate) fn complete(&self) {
        self.runs.iter().for_each(|run| run.advance_once(&run.is_completed, Frontier::complete));
        for_each(&self.recent, Frontier::complete);
    }

    /// Marks all that this clock covers as observed by the program.
    pub fn observe(&self) {
        self.runs.iter().for_each(|run| run.advance_once(&run.is_observed, Frontier::observe));
        for_each(&self.recent, Frontier::observe);
    }

    /// Whether `holds` for the latest position of any queue that this clock follows.
    pub(crate) fn follows_any(&self, holds: impl Fn(&Frontier, u64) -> bool) -> bool {
        let mut entries = self.runs.iter().flat_map(|run| &run.entries).chain(&self.recent);
        entries.any(|entry| entry.frontier.upgrade().is_some_and(|frontier| holds(&frontier, entry.seq)))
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
        assert!(clock.recent.len() <= SMALL + 1 && clock.runs.is_empty());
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
    fn a_clock_that_follows_thousands_is_cheap_to_copy_and_forgets_them_once_they_are_observed() {
        let (own, others) = (strict(), Vec::from_iter((0..10_000).map(|_| strict())));
        let mut clock = Clock::default();
        others.iter().for_each(|other| clock.join(&at(other, 1)));
        assert!(others.iter().all(|other| clock.covers(other.id, 1) && !clock.covers(other.id, 2)));
        assert!(clock.recent.len() <= MOST_RECENT && clock.runs.len() <= 7);
        clock.clone().observe();
        (1..=TICKS_PER_PRUNE).for_each(|seq| clock.tick(&own, seq));
        assert!(clock.recent.len() == 1 && clock.runs.is_empty());
    }

    #[test]
    fn two_wide_clocks_that_keep_joining_each_other_merge_nothing_again() {
        let (owners, others) = ([strict(), strict()], Vec::from_iter((0..4000).map(|_| strict())));
        let mut clocks = [Clock::default(), Clock::default()];
        others.iter().enumerate().for_each(|(index, other)| clocks[index % 2].join(&at(other, 1)));
        let mut rounds = (1..).map(|seq| {
            for side in [0, 1] {
                let other = clocks[1 - side].clone();
                clocks[side].join(&other);
                clocks[side].tick(&owners[side], seq);
            }
            clocks.iter().map(|clock| clock.runs[0].clone()).collect::<Vec<_>>()
        });
        let (early, late) = (rounds.nth(3).unwrap(), rounds.nth(20).unwrap());
        assert!(early.iter().zip(&late).all(|(early, late)| Arc::ptr_eq(early, late)));
        assert!(others.iter().all(|other| clocks.iter().all(|clock| clock.covers(other.id, 1))));
    }

    #[test]
    fn a_copy_replaces_other_ids() {
        let (a, b) = (strict(), strict());
        let mut clock = at(&a, 9);
        clock.copy_from(&at(&b, 1));
        assert!(clock.covers(b.id, 1) && !clock.covers(a.id, 1));
    }
}
