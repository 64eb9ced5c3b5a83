//! Exact sets of addresses, which are small when the accesses are dense or evenly spaced.

use std::ops::Range;

use smallvec::SmallVec;

/// The bytes in a *line*, which has a bit of a mask for each.
const LINE: u64 = 64;

/// The same bytes of each of some lines in a row. A line's number is its address divided by 64.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Lines {
    pub(super) numbers: Range<u64>,
    /// Not zero.
    pub(super) mask: u64,
}

impl Lines {
    /// From its first byte to its last.
    pub(super) fn hull(&self) -> Range<u64> {
        let Range { start, end } = self.numbers;
        LINE * start + u64::from(self.mask.trailing_zeros())..LINE * end - u64::from(self.mask.leading_zeros())
    }

    pub(super) fn byte_count(&self) -> u64 {
        (self.numbers.end - self.numbers.start) * u64::from(self.mask.count_ones())
    }
}

/// A set of addresses. It is built in ascending order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ByteSet(SmallVec<[Lines; 3]>);

impl ByteSet {
    /// Adds the bytes in `mask` of the line at `address`, which is a multiple of 64 and no lower than an earlier line's.
    pub(crate) fn push_line(&mut self, address: u64, mask: u64) {
        self.push(address / LINE..address / LINE + 1, mask);
    }

    /// Adds `bytes`, which start in the last line so far or after it.
    pub(crate) fn push_range(&mut self, bytes: Range<u64>) {
        if bytes.is_empty() {
            return;
        }
        let (first, last) = (bytes.start / LINE, (bytes.end - 1) / LINE);
        let (head, tail) = (u64::MAX << (bytes.start % LINE), u64::MAX >> (LINE - 1 - (bytes.end - 1) % LINE));
        if first == last {
            return self.push(first..first + 1, head & tail);
        }
        self.push(first..first + 1, head);
        self.push(first + 1..last, u64::MAX);
        self.push(last..last + 1, tail);
    }

    /// Only a single line may be one that the set has already.
    fn push(&mut self, numbers: Range<u64>, mut mask: u64) {
        if numbers.is_empty() || mask == 0 {
            return;
        }
        if let Some(last) = self.0.last_mut().filter(|last| last.numbers.end > numbers.start) {
            debug_assert_eq!(last.numbers.end - 1..last.numbers.end, numbers);
            (mask, last.numbers.end) = (mask | last.mask, numbers.start);
            if last.numbers.is_empty() {
                self.0.pop();
            }
        }
        match self.0.last_mut() {
            Some(last) if last.numbers.end == numbers.start && last.mask == mask => last.numbers.end = numbers.end,
            _ => self.0.push(Lines { numbers, mask }),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn lines(&self) -> &[Lines] {
        &self.0
    }
}

impl From<Range<u64>> for ByteSet {
    fn from(bytes: Range<u64>) -> Self {
        Self::from_iter([bytes])
    }
}

/// From ascending ranges, such as the rows of a 2D copy.
impl FromIterator<Range<u64>> for ByteSet {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(ranges: I) -> Self {
        let mut set = Self::default();
        ranges.into_iter().for_each(|range| set.push_range(range));
        set
    }
}

#[cfg(test)]
pub(super) mod tests {
    use std::collections::BTreeSet;

    use super::*;

    pub(in crate::races) fn addresses(lines: &[Lines]) -> BTreeSet<u64> {
        let of = |Lines { numbers, mask }: Lines| {
            (LINE * numbers.start..LINE * numbers.end).filter(move |address| mask >> (address % LINE) & 1 == 1)
        };
        lines.iter().cloned().flat_map(of).collect()
    }

    pub(in crate::races) fn random_rows(rng: &mut fastrand::Rng) -> Vec<Range<u64>> {
        let (start, width) = (rng.u64(..300), [1, 4, 64, rng.u64(..300)][rng.usize(..4)]);
        let pitch = width + [0, 4, rng.u64(..100)][rng.usize(..3)];
        (0..rng.u64(1..8)).map(|row| start + row * pitch..start + row * pitch + width).collect()
    }

    #[test]
    fn it_agrees_with_a_set_of_each_address() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let rows = random_rows(&mut rng);
            let (set, plain) = (ByteSet::from_iter(rows.clone()), BTreeSet::from_iter(rows.into_iter().flatten()));
            assert_eq!(addresses(set.lines()), plain);
            assert_eq!(set.lines().iter().map(Lines::byte_count).sum::<u64>(), plain.len() as u64);
        }
    }

    #[test]
    fn every_other_element_of_a_large_buffer_takes_one_entry() {
        let set = ByteSet::from_iter((0..1 << 16).map(|index| 8 * index..8 * index + 4));
        assert_eq!(set.lines(), [Lines { numbers: 0..1 << 13, mask: 0x0F0F_0F0F_0F0F_0F0F }]);
        assert_eq!(set.lines()[0].hull(), 0..(8 << 16) - 4);
    }
}
