use std::{collections::BTreeMap, ops::Range, panic::Location, sync::Arc};

use smallvec::SmallVec;

use super::{Access, Author, Clock, OpName, Site};

/// Up to this many segments, a history is not worth sweeping.
const SMALL: usize = 256;
/// How many replaced records a segment keeps for reuse.
const MOST_VOID: usize = 3;

/// One access that a later one may have to follow.
pub(crate) struct Record<A> {
    pub(crate) author: Arc<A>,
    pub(crate) seq: u64,
    pub(crate) access: Access,
    pub(crate) name: OpName,
    pub(crate) location: &'static Location<'static>,
}

impl<A> Clone for Record<A> {
    fn clone(&self) -> Self {
        Self { author: self.author.clone(), name: self.name.clone(), ..*self }
    }
}

impl<A: Author> Record<A> {
    #[inline]
    pub(crate) fn has_settled(&self) -> bool {
        self.author.frontier().has_settled(self.seq)
    }

    #[inline]
    pub(crate) fn is_covered_by(&self, clock: &Clock) -> bool {
        clock.covers(self.author.frontier().id, self.seq)
    }

    fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.author, &other.author) && self.seq == other.seq && self.access == other.access
    }
}

/// An access that is being added, with the clock of its queue.
struct Newcomer<'a, A> {
    author: &'a Arc<A>,
    seq: u64,
    access: Access,
    site: Site<'a>,
    clock: &'a Clock,
}

impl<A> Clone for Newcomer<'_, A> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<A> Copy for Newcomer<'_, A> {}

/// A run of elements that have the same records: the last write, and the accesses since.
struct Segment<A> {
    end: usize,
    records: SmallVec<[Record<A>; 2]>,
}

impl<A: Author> Segment<A> {
    #[inline(always)]
    fn for_each_conflict<'a>(
        &'a self,
        start: usize,
        range: &Range<usize>,
        access: Access,
        visit: &mut impl FnMut(&'a Record<A>, Range<usize>),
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

    /// The common case, a queue that comes back to its range, changes one record in place.
    #[inline(always)]
    fn update(&mut self, new: Newcomer<'_, A>) {
        let replaces = |record: &Record<A>| new.access == Access::Write || new.access == record.access;
        let records = self.records.as_mut_slice();
        let own = records.iter().position(|record| Arc::ptr_eq(&record.author, new.author) && replaces(record));
        let Some(index) = own else { return self.add(new) };
        let record = &mut records[index];
        (record.seq, record.access, record.location) = (new.seq, new.access, new.site.location);
        record.name.set(new.site.name);
        if new.access == Access::Write && records.len() > 1 {
            self.void_all_but(index);
        }
    }

    /// Readers tend to come back, and then find their record, which spares two counts each way. Position zero
    /// has always settled.
    #[inline]
    fn void_all_but(&mut self, index: usize) {
        if index > 0 {
            self.records.swap(0, index);
        }
        if self.records.len() > MOST_VOID + 1 {
            self.records.truncate(1);
        }
        self.records[1..].iter_mut().for_each(|record| record.seq = 0);
    }

    /// A record goes if the newcomer follows it, and conflicts with all that it conflicts with.
    #[inline(never)]
    fn add(&mut self, new: Newcomer<'_, A>) {
        self.records.retain(|old| {
            let is_replaced = new.access == Access::Write || (new.access == old.access && old.is_covered_by(new.clock));
            !is_replaced && !old.has_settled()
        });
        let (name, location) = (new.site.name.clone(), new.site.location);
        self.records.push(Record { author: new.author.clone(), seq: new.seq, access: new.access, name, location });
    }

    fn has_records_of(&self, other: &Self) -> bool {
        self.records.len() == other.records.len() && self.records.iter().zip(&other.records).all(|(a, b)| a.is(b))
    }
}

/// The accesses to one buffer that still matter, by range of elements.
pub(crate) struct History<A> {
    /// By start; disjoint. A gap has no records.
    segments: BTreeMap<usize, Segment<A>>,
    /// Most buffers are used whole. Their one segment is here, with its start, and the map is empty.
    only: Option<(usize, Segment<A>)>,
    len_when_swept: usize,
}

impl<A> Default for History<A> {
    fn default() -> Self {
        Self { segments: BTreeMap::new(), only: None, len_when_swept: 0 }
    }
}

impl<A: Author> History<A> {
    /// Visits each unsettled record that conflicts with the access, with the elements that they have in common.
    /// Higher elements come first.
    #[inline]
    pub(crate) fn for_each_conflict<'a>(
        &'a self,
        range: &Range<usize>,
        access: Access,
        mut visit: impl FnMut(&'a Record<A>, Range<usize>),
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
        visit: &mut impl FnMut(&'a Record<A>, Range<usize>),
    ) {
        let touched = self.segments.range(..range.end).rev().take_while(|(_, segment)| segment.end > range.start);
        touched.for_each(|(start, segment)| segment.for_each_conflict(*start, range, access, visit));
    }

    /// Whether `range` is all that was ever touched, and only by `author`. No access of its can then have a hazard.
    #[inline]
    pub(crate) fn is_private(&self, range: &Range<usize>, author: &Arc<A>) -> bool {
        self.only.as_ref().is_some_and(|(start, segment)| {
            (*start..segment.end) == *range && segment.records.iter().all(|record| Arc::ptr_eq(&record.author, author))
        })
    }

    /// `insert` for a range that is private.
    #[inline]
    pub(crate) fn insert_private(
        &mut self,
        access: Access,
        (author, seq): (&Arc<A>, u64),
        site: Site<'_>,
        clock: &Clock,
    ) {
        if let Some((_, segment)) = &mut self.only {
            segment.update(Newcomer { author, seq, access, site, clock });
        }
    }

    /// A conflicting record that `clock` does not cover, with a run of elements on which it conflicts.
    pub(crate) fn first_hazard(
        &self,
        range: &Range<usize>,
        access: Access,
        clock: &Clock,
    ) -> Option<(&Record<A>, Range<usize>)> {
        let mut found: Option<(&Record<A>, Range<usize>)> = None;
        self.for_each_conflict(range, access, |record, elements| match &mut found {
            None if !record.is_covered_by(clock) => found = Some((record, elements)),
            Some((first, run)) if first.is(record) && elements.end == run.start => run.start = elements.start,
            _ => {}
        });
        found
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = &Record<A>> {
        self.only.iter().map(|(_, only)| only).chain(self.segments.values()).flat_map(|segment| &segment.records)
    }

    /// Adds an access, which the caller orders after all its conflicts. `clock` must cover the author's earlier work.
    #[inline]
    pub(crate) fn insert(
        &mut self,
        range: &Range<usize>,
        access: Access,
        position: (&Arc<A>, u64),
        site: Site<'_>,
        clock: &Clock,
    ) {
        let new = Newcomer { author: position.0, seq: position.1, access, site, clock };
        match &mut self.only {
            Some((start, segment)) if (*start..segment.end) == *range => segment.update(new),
            _ => self.insert_in_map(range, new),
        }
    }

    #[inline(never)]
    fn insert_in_map(&mut self, range: &Range<usize>, new: Newcomer<'_, A>) {
        match self.segments.get_mut(&range.start) {
            Some(segment) if segment.end == range.end => return segment.update(new),
            _ if range.is_empty() => return,
            _ => {}
        }
        if self.only.is_none() && self.segments.is_empty() {
            let (_, segment) = self.only.insert((range.start, Segment { end: range.end, records: SmallVec::new() }));
            return segment.add(new);
        }
        self.segments.extend(self.only.take());
        self.reshape(range, new);
        if self.segments.len() == 1 {
            self.only = self.segments.pop_first();
        }
    }

    fn reshape(&mut self, range: &Range<usize>, new: Newcomer<'_, A>) {
        self.split(range.start);
        self.split(range.end);
        let (mut start, mut previous) = (range.start, None);
        while start < range.end {
            let mut segment = self.segments.remove(&start).unwrap_or_else(|| {
                let next = self.segments.range(start..range.end).next();
                Segment { end: next.map_or(range.end, |(next, _)| *next), records: SmallVec::new() }
            });
            segment.add(new);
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
        let mut kept: Vec<(usize, Segment<A>)> = Vec::new();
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
mod tests {
    use super::*;
    use crate::{Waits, order::Frontier};

    struct Lane {
        frontier: Arc<Frontier>,
        clock: Clock,
        seq: u64,
    }

    impl Lane {
        fn new() -> Self {
            Self { frontier: Frontier::new("q".into(), Waits::Strict), clock: Clock::default(), seq: 0 }
        }

        fn touch(&mut self, history: &mut History<Frontier>, range: Range<usize>, access: Access) {
            self.seq += 1;
            let site = Site { name: &OpName::Builtin("test"), location: Location::caller() };
            history.insert(&range, access, (&self.frontier, self.seq), site, &self.clock);
            self.clock.tick(&self.frontier, self.seq);
        }
    }

    #[test]
    fn a_write_merges_the_ranges_under_it() {
        let (mut history, mut lane) = (History::default(), Lane::new());
        (0..100).for_each(|index| lane.touch(&mut history, 2 * index..2 * index + 1, Access::Write));
        assert_eq!(history.segments.len(), 100);
        lane.touch(&mut history, 0..200, Access::Write);
        assert!(history.segments.is_empty());
        assert_eq!(history.records().count(), 1);
    }

    #[test]
    fn a_read_replaces_only_the_reads_it_follows() {
        let mut history = History::default();
        let (mut a, mut b, mut c) = (Lane::new(), Lane::new(), Lane::new());
        a.touch(&mut history, 0..8, Access::Read);
        b.touch(&mut history, 0..8, Access::Read);
        c.clock.join(&a.clock);
        c.touch(&mut history, 0..8, Access::Read);
        let authors: Vec<_> = history.records().map(|record| record.author.id).collect();
        assert_eq!(authors, [b.frontier.id, c.frontier.id]);
    }

    #[test]
    fn settled_ranges_are_swept() {
        let (mut history, mut lane) = (History::default(), Lane::new());
        for index in 0..10_000 {
            lane.touch(&mut history, index..index + 1, Access::Write);
            lane.clock.observe();
        }
        assert!(history.segments.len() <= SMALL + 1);
    }

    #[test]
    fn a_hazard_names_the_whole_run_that_conflicts() {
        let (mut history, mut lane) = (History::default(), Lane::new());
        lane.touch(&mut history, 0..10, Access::Write);
        lane.touch(&mut history, 4..6, Access::Read);
        let (record, elements) = history.first_hazard(&(2..20), Access::Read, &Clock::default()).unwrap();
        assert_eq!((record.seq, elements), (1, 2..10));
        assert!(history.first_hazard(&(10..20), Access::Write, &Clock::default()).is_none());
    }
}
