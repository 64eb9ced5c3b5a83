//! Which operations have touched which ranges of a buffer.

use std::{collections::BTreeMap, ops::Range, panic::Location, sync::Arc};

use smallvec::SmallVec;

use super::{Clock, HasFrontier};
use crate::base::{Access, OpName, Site};

/// A history with at most this many segments is not worth sweeping.
const SMALL: usize = 256;
/// How many emptied records a segment keeps for reuse.
const MOST_EMPTIED: usize = 3;

/// An earlier access, which a later one may have to follow.
pub(crate) struct AccessRecord<Q> {
    pub(crate) queue: Arc<Q>,
    /// Zero in an emptied record. That position has always settled, so the record conflicts with nothing.
    pub(crate) seq: u64,
    pub(super) access: Access,
    pub(super) name: OpName,
    pub(super) location: &'static Location<'static>,
}

impl<Q> Clone for AccessRecord<Q> {
    fn clone(&self) -> Self {
        Self { queue: self.queue.clone(), name: self.name.clone(), ..*self }
    }
}

impl<Q: HasFrontier> AccessRecord<Q> {
    #[inline]
    fn has_settled(&self) -> bool {
        self.queue.frontier().has_settled(self.seq)
    }

    #[inline]
    pub(super) fn is_covered_by(&self, clock: &Clock) -> bool {
        clock.covers(self.queue.frontier().id, self.seq)
    }

    pub(super) fn is_same_access(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.queue, &other.queue) && self.seq == other.seq && self.access == other.access
    }
}

/// An access that is about to be made.
pub(crate) struct NewAccess<'a> {
    pub(crate) range: Range<usize>,
    pub(crate) access: Access,
    pub(crate) site: Site<'a>,
    /// All that it follows already. It covers the earlier work of its own queue.
    pub(crate) clock: &'a Clock,
}

/// The queue and the sequence number of a [`NewAccess`].
type NewPosition<'a, Q> = (&'a Arc<Q>, u64);

/// A run of elements that have the same records: the last write, and the accesses since.
struct Segment<Q> {
    end: usize,
    records: SmallVec<[AccessRecord<Q>; 2]>,
}

impl<Q: HasFrontier> Segment<Q> {
    #[inline(always)]
    fn for_each_conflict<'a>(
        &'a self,
        start: usize,
        range: &Range<usize>,
        access: Access,
        visit: &mut impl FnMut(&'a AccessRecord<Q>, Range<usize>),
    ) {
        let common = start.max(range.start)..self.end.min(range.end);
        if common.is_empty() {
            return;
        }
        for record in self.records.iter().rev() {
            if record.access.conflicts_with(access) && !record.has_settled() {
                visit(record, common.clone());
            }
        }
    }

    /// Adds the access. In the common case its queue has a record here already, which is updated in place.
    #[inline(always)]
    fn update(&mut self, new: &NewAccess<'_>, (queue, seq): NewPosition<'_, Q>) {
        let replaces = |record: &AccessRecord<Q>| new.access == Access::Write || new.access == record.access;
        let records = self.records.as_mut_slice();
        let own = records.iter().position(|record| Arc::ptr_eq(&record.queue, queue) && replaces(record));
        let Some(index) = own else { return self.add(new, (queue, seq)) };
        let record = &mut records[index];
        (record.seq, record.access, record.location) = (seq, new.access, new.site.location);
        record.name.set(new.site.name);
        if new.access == Access::Write && records.len() > 1 {
            self.empty_all_but(index);
        }
    }

    /// Keeps the emptied records: the same queues usually read again, and reuse saves two `Arc` clones and drops.
    #[inline]
    fn empty_all_but(&mut self, index: usize) {
        if index > 0 {
            self.records.swap(0, index);
        }
        if self.records.len() > MOST_EMPTIED + 1 {
            self.records.truncate(1);
        }
        self.records[1..].iter_mut().for_each(|record| record.seq = 0);
    }

    /// An old record is dropped if the new access follows it and conflicts with all that it conflicts with.
    #[inline(never)]
    fn add(&mut self, new: &NewAccess<'_>, (queue, seq): NewPosition<'_, Q>) {
        self.records.retain(|old| {
            let is_replaced = new.access == Access::Write || (new.access == old.access && old.is_covered_by(new.clock));
            !is_replaced && !old.has_settled()
        });
        let (name, location) = (new.site.name.clone(), new.site.location);
        self.records.push(AccessRecord { queue: queue.clone(), seq, access: new.access, name, location });
    }

    fn has_records_of(&self, other: &Self) -> bool {
        self.records.len() == other.records.len()
            && self.records.iter().zip(&other.records).all(|(a, b)| a.is_same_access(b))
    }
}

/// The accesses to one buffer that a later access may still have to follow, by range of elements.
///
/// It resembles a race detector's shadow memory, kept as an interval map rather than for each address.
pub(crate) struct History<Q> {
    /// Disjoint, and keyed by start. A gap has no records.
    segments: BTreeMap<usize, Segment<Q>>,
    /// Most buffers are used whole. Their one segment is here, with its start, and the map is empty.
    only: Option<(usize, Segment<Q>)>,
    len_when_swept: usize,
}

impl<Q> Default for History<Q> {
    fn default() -> Self {
        Self { segments: BTreeMap::new(), only: None, len_when_swept: 0 }
    }
}

impl<Q: HasFrontier> History<Q> {
    /// Visits each unsettled record that conflicts with the access, with the elements that they have in common.
    /// Higher elements come first.
    #[inline]
    pub(super) fn for_each_conflict<'a>(
        &'a self,
        range: &Range<usize>,
        access: Access,
        mut visit: impl FnMut(&'a AccessRecord<Q>, Range<usize>),
    ) {
        match &self.only {
            Some((start, segment)) => segment.for_each_conflict(*start, range, access, &mut visit),
            None => self.for_each_conflict_in_map(range, access, &mut visit),
        }
    }

    #[inline(never)]
    fn for_each_conflict_in_map<'a>(
        &'a self,
        range: &Range<usize>,
        access: Access,
        visit: &mut impl FnMut(&'a AccessRecord<Q>, Range<usize>),
    ) {
        let touched = self.segments.range(..range.end).rev().take_while(|(_, segment)| segment.end > range.start);
        touched.for_each(|(start, segment)| segment.for_each_conflict(*start, range, access, visit));
    }

    /// Whether `range` is all that was ever touched, and only by `queue`. Its next access to it then has no hazard.
    #[inline]
    pub(crate) fn is_private(&self, range: &Range<usize>, queue: &Arc<Q>) -> bool {
        self.only.as_ref().is_some_and(|(start, segment)| {
            (*start..segment.end) == *range && segment.records.iter().all(|record| Arc::ptr_eq(&record.queue, queue))
        })
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = &AccessRecord<Q>> {
        self.only.iter().map(|(_, only)| only).chain(self.segments.values()).flat_map(|segment| &segment.records)
    }

    /// Adds an access. The caller orders it after all that it conflicts with.
    #[inline(always)]
    pub(crate) fn insert(&mut self, new: &NewAccess<'_>, position: NewPosition<'_, Q>) {
        match &mut self.only {
            Some((start, segment)) if (*start..segment.end) == new.range => segment.update(new, position),
            _ => self.insert_in_map(new, position),
        }
    }

    #[inline(never)]
    fn insert_in_map(&mut self, new: &NewAccess<'_>, position: NewPosition<'_, Q>) {
        let range = &new.range;
        match self.segments.get_mut(&range.start) {
            Some(segment) if segment.end == range.end => return segment.update(new, position),
            _ if range.is_empty() => return,
            _ => {}
        }
        if self.only.is_none() && self.segments.is_empty() {
            let (_, segment) = self.only.insert((range.start, Segment { end: range.end, records: SmallVec::new() }));
            return segment.add(new, position);
        }
        self.segments.extend(self.only.take());
        self.split_and_add(new, position);
        if self.segments.len() == 1 {
            self.only = self.segments.pop_first();
        }
    }

    /// Adds the access to each segment and gap in its range, and merges the segments that become equal.
    fn split_and_add(&mut self, new: &NewAccess<'_>, position: NewPosition<'_, Q>) {
        let range = &new.range;
        self.split(range.start);
        self.split(range.end);
        let (mut start, mut previous) = (range.start, None);
        while start < range.end {
            let mut segment = self.segments.remove(&start).unwrap_or_else(|| {
                let next = self.segments.range(start..range.end).next();
                Segment { end: next.map_or(range.end, |(next, _)| *next), records: SmallVec::new() }
            });
            segment.add(new, position);
            let end = segment.end;
            match previous.and_then(|previous| self.segments.get_mut(&previous)) {
                Some(before) if before.has_records_of(&segment) => before.end = end,
                _ => {
                    self.segments.insert(start, segment);
                    previous = Some(start);
                }
            }
            start = end;
        }
        if self.segments.len() > SMALL.max(2 * self.len_when_swept) {
            self.sweep();
        }
    }

    /// Makes sure that no segment straddles `at`.
    fn split(&mut self, at: usize) {
        if let Some((_, segment)) = self.segments.range_mut(..at).next_back().filter(|(_, segment)| segment.end > at) {
            let tail = Segment { end: std::mem::replace(&mut segment.end, at), records: segment.records.clone() };
            self.segments.insert(at, tail);
        }
    }

    /// Forgets what has settled, and merges the neighbours that this makes equal.
    fn sweep(&mut self) {
        let mut kept: Vec<(usize, Segment<Q>)> = Vec::new();
        for (start, mut segment) in std::mem::take(&mut self.segments) {
            segment.records.retain(|record| !record.has_settled());
            match kept.last_mut() {
                _ if segment.records.is_empty() => {}
                Some((_, before)) if before.end == start && before.has_records_of(&segment) => before.end = segment.end,
                _ => kept.push((start, segment)),
            }
        }
        self.len_when_swept = kept.len();
        self.segments = kept.into_iter().collect();
    }
}

#[cfg(all(test, not(gpu_stream_loom)))]
pub(super) mod tests {
    use super::*;
    use crate::order::{Frontier, Waits};

    pub(in crate::order) struct TestQueue {
        pub(in crate::order) frontier: Arc<Frontier>,
        pub(in crate::order) clock: Clock,
        pub(in crate::order) seq: u64,
    }

    impl TestQueue {
        pub(in crate::order) fn new() -> Self {
            Self { frontier: Frontier::new("q".into(), Waits::Strict), clock: Clock::default(), seq: 0 }
        }

        pub(in crate::order) fn new_access(&self, range: Range<usize>, access: Access) -> NewAccess<'_> {
            let site = Site { name: &OpName::Builtin("test"), location: Location::caller() };
            NewAccess { range, access, site, clock: &self.clock }
        }

        pub(in crate::order) fn touch(&mut self, history: &mut History<Frontier>, range: Range<usize>, access: Access) {
            self.seq += 1;
            history.insert(&self.new_access(range, access), (&self.frontier, self.seq));
            self.clock.tick(&self.frontier, self.seq);
        }
    }

    #[test]
    fn a_write_merges_the_ranges_under_it() {
        let (mut history, mut queue) = (History::default(), TestQueue::new());
        (0..100).for_each(|index| queue.touch(&mut history, 2 * index..2 * index + 1, Access::Write));
        assert_eq!(history.segments.len(), 100);
        queue.touch(&mut history, 0..200, Access::Write);
        assert!(history.segments.is_empty());
        assert_eq!(history.records().count(), 1);
    }

    #[test]
    fn a_read_replaces_only_the_reads_it_follows() {
        let mut history = History::default();
        let (mut a, mut b, mut c) = (TestQueue::new(), TestQueue::new(), TestQueue::new());
        a.touch(&mut history, 0..8, Access::Read);
        b.touch(&mut history, 0..8, Access::Read);
        c.clock.join(&a.clock);
        c.touch(&mut history, 0..8, Access::Read);
        let queues: Vec<_> = history.records().map(|record| record.queue.id).collect();
        assert_eq!(queues, [b.frontier.id, c.frontier.id]);
    }

    #[test]
    fn settled_ranges_are_swept() {
        let (mut history, mut queue) = (History::default(), TestQueue::new());
        for index in 0..10_000 {
            queue.touch(&mut history, index..index + 1, Access::Write);
            queue.clock.observe();
        }
        assert!(history.segments.len() <= SMALL + 1);
    }
}
