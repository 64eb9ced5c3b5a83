//! A set of bytes, as ranges.

use std::{collections::BTreeMap, ops::Range};

/// Disjoint ranges, of which no two touch. Each start maps to its end.
#[derive(Debug, Default)]
#[doc(hidden)]
pub struct RangeSet(BTreeMap<usize, usize>);

impl RangeSet {
    pub fn contains(&self, range: &Range<usize>) -> bool {
        self.0.range(..=range.start).next_back().is_some_and(|(_, end)| range.end <= *end)
    }

    /// `range` is not empty.
    pub(crate) fn overlaps(&self, range: &Range<usize>) -> bool {
        self.0.range(..range.end).next_back().is_some_and(|(_, end)| range.start < *end)
    }

    pub fn insert(&mut self, Range { mut start, mut end }: Range<usize>) {
        while let Some((&other_start, &other_end)) = self.0.range(..=end).next_back().filter(|(_, to)| **to >= start) {
            (start, end) = (start.min(other_start), end.max(other_end));
            self.0.remove(&other_start);
        }
        self.0.insert(start, end);
    }

    /// The number of ranges.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<usize>> {
        self.0.iter().map(|(start, end)| *start..*end)
    }
}
