//! For each byte of an allocation, the operations that have made one kind of access to it.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use foldhash::HashMap;
use smallvec::SmallVec;

use super::byte_set::Lines;
use crate::engine::Operation;

/// A segment with at most this many records is not worth a search for those that later ones supersede.
const FEW_RECORDS: usize = 4;

/// An operation's bytes in each line of a segment.
#[derive(Clone)]
struct Record {
    operation: Arc<Operation>,
    mask: u64,
}

impl PartialEq for Record {
    fn eq(&self, other: &Self) -> bool {
        self.mask == other.mask && Arc::ptr_eq(&self.operation, &other.operation)
    }
}

/// Lines in a row that have the same records.
#[derive(Clone, Default)]
struct Segment {
    end: u64,
    /// The oldest first.
    records: SmallVec<[Record; 1]>,
    len_when_pruned: usize,
}

impl Segment {
    /// Drops what a later record follows: whatever would race with it, races with that one too.
    fn prune(&mut self) {
        let Some(newest) = self.records.last().cloned() else { return };
        let mut later_on_stream = HashMap::<_, u64>::default();
        for record in self.records.iter_mut().rev() {
            let later = later_on_stream.entry(record.operation.stream_id()).or_default();
            (record.mask, *later) = (record.mask & !*later, *later | record.mask);
            if !Arc::ptr_eq(&record.operation, &newest.operation) && newest.operation.follows(&record.operation) {
                record.mask &= !newest.mask;
            }
        }
        self.records.retain(|record| record.mask != 0 && !record.operation.has_settled());
        self.len_when_pruned = self.records.len();
    }
}

/// Disjoint segments, by their first lines.
#[derive(Default)]
pub(super) struct Shadow(BTreeMap<u64, Segment>);

impl Shadow {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// Gives `visit` each operation that has touched some of `lines`, with those bytes.
    pub(super) fn for_each_in(&self, lines: &Lines, mut visit: impl FnMut(&Arc<Operation>, Lines)) {
        let Range { start, end } = lines.numbers;
        for (first, segment) in self.0.range(..end).rev().take_while(|(_, segment)| segment.end > start) {
            let numbers = start.max(*first)..end.min(segment.end);
            for record in segment.records.iter().filter(|record| record.mask & lines.mask != 0) {
                visit(&record.operation, Lines { numbers: numbers.clone(), mask: record.mask & lines.mask });
            }
        }
    }

    /// `operation` has finished.
    pub(super) fn add(&mut self, lines: &Lines, operation: &Arc<Operation>) {
        self.edit(lines.numbers.clone(), |segment| {
            // Most often a stream repeats its own access.
            if segment
                .records
                .last()
                .is_some_and(|last| last.mask & !lines.mask == 0 && operation.follows(&last.operation))
            {
                segment.records.pop();
            }
            segment.records.push(Record { operation: operation.clone(), mask: lines.mask });
            if segment.records.len() > FEW_RECORDS.max(2 * segment.len_when_pruned) {
                segment.prune();
            }
        });
    }

    pub(super) fn remove(&mut self, lines: &Lines) {
        if self.0.range(..lines.numbers.end).next_back().is_some_and(|(_, last)| last.end > lines.numbers.start) {
            self.edit(lines.numbers.clone(), |segment| {
                segment.records.retain(|record| {
                    record.mask &= !lines.mask;
                    record.mask != 0
                });
            });
        }
    }

    pub(super) fn remove_settled(&mut self) {
        self.0.retain(|_, segment| {
            segment.records.retain(|record| !record.operation.has_settled());
            !segment.records.is_empty()
        });
    }

    /// Gives `edit` segments that make up `numbers`, with empty ones for the gaps, and merges those that end up equal.
    fn edit(&mut self, numbers: Range<u64>, mut edit: impl FnMut(&mut Segment)) {
        self.split_at(numbers.start);
        self.split_at(numbers.end);
        let (mut next, mut previous) = (numbers.start, None::<(u64, Segment)>);
        while next < numbers.end {
            let start = next;
            let mut segment = self.0.remove(&start).unwrap_or_else(|| {
                let end = self.0.range(start..numbers.end).next().map_or(numbers.end, |(first, _)| *first);
                Segment { end, ..Segment::default() }
            });
            edit(&mut segment);
            next = segment.end;
            match &mut previous {
                Some((_, previous)) if previous.records == segment.records => previous.end = segment.end,
                previous => self.keep(previous.replace((start, segment))),
            }
        }
        self.keep(previous);
    }

    fn keep(&mut self, segment: Option<(u64, Segment)>) {
        self.0.extend(segment.filter(|(_, segment)| !segment.records.is_empty()));
    }

    fn split_at(&mut self, line: u64) {
        if let Some((_, segment)) = self.0.range_mut(..line).next_back().filter(|(_, segment)| segment.end > line) {
            let rest = segment.clone();
            segment.end = line;
            self.0.insert(line, rest);
        }
    }
}
