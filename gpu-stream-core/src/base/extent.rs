//! The bytes that one access touches: a range, or the rows of a 2D region.

use std::ops::Range;

use super::{Rows, overlap};

/// A range of bytes, or evenly spaced ranges of one width. Equal sets of bytes have equal extents, unless empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[doc(hidden)]
pub struct Extent {
    start: usize,
    end: usize,
    /// These two are zero if there are no gaps.
    width: usize,
    pitch: usize,
}

impl From<Range<usize>> for Extent {
    #[inline]
    fn from(Range { start, end }: Range<usize>) -> Self {
        Self { start, end, width: 0, pitch: 0 }
    }
}

impl Extent {
    /// `height` rows of `width` bytes, `pitch` apart.
    #[inline]
    pub fn pitched(start: usize, width: usize, height: usize, pitch: usize) -> Self {
        let rows = Rows { width, height, pitch };
        let end = start + rows.reach();
        if rows.is_contiguous() { (start..end).into() } else { Self { start, end, width, pitch } }
    }

    /// The same bytes, `offset` further on.
    #[inline]
    #[must_use]
    pub fn shifted(self, offset: usize) -> Self {
        Self { start: self.start + offset, end: self.end + offset, ..self }
    }

    /// From the first byte to the last, gaps included.
    #[inline]
    pub fn hull(&self) -> Range<usize> {
        self.start..self.end
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.start >= self.end
    }

    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.pitch == 0
    }

    /// The width, height and pitch of its rows. A range is one row.
    pub fn shape(&self) -> (usize, usize, usize) {
        match self.hull().len() {
            len if self.is_contiguous() => (len, 1, len),
            len => (self.width, len.div_ceil(self.pitch), self.pitch),
        }
    }

    /// Its rows, lowest first.
    pub fn rows(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let (first, (width, height, pitch)) = (self.start, self.shape());
        (0..height).map(move |row| first + row * pitch).map(move |start| start..start + width)
    }

    #[inline]
    pub(crate) fn first_row(&self) -> Range<usize> {
        if self.is_contiguous() { self.hull() } else { self.start..self.start + self.width }
    }

    /// Whether the two have a byte in common.
    #[inline]
    pub fn overlaps(&self, other: &Self) -> bool {
        overlap(&self.hull(), &other.hull())
            && ((self.is_contiguous() && other.is_contiguous()) || self.last_overlap(other).is_some())
    }

    /// Whether it has every byte of `other`, as far as that is quick to tell.
    #[inline]
    pub(crate) fn covers(&self, other: &Self) -> bool {
        self == other || (self.is_contiguous() && self.start <= other.start && other.end <= self.end)
    }

    /// The highest run of bytes that the two have in common.
    ///
    /// It visits two rows if one pitch is a multiple of the other, and otherwise until the two line up again.
    #[inline(never)]
    pub(crate) fn last_overlap(&self, other: &Self) -> Option<Range<usize>> {
        let (fine, coarse) = if self.pitch <= other.pitch { (self, other) } else { (other, self) };
        if fine.is_contiguous() {
            return coarse.last_within(fine.hull());
        }
        // The highest row may stick out. Below it, the rows meet the same pattern again and again, or less of it.
        let most_rows = 1 + fine.pitch / greatest_common_divisor(coarse.pitch, fine.pitch);
        let rows = coarse.rows_before(fine.end).take_while(|row| row.end > fine.start);
        rows.take(most_rows).find_map(|row| fine.last_within(row))
    }

    fn last_within(&self, range: Range<usize>) -> Option<Range<usize>> {
        let row = if self.is_contiguous() { self.hull() } else { self.rows_before(range.end).next()? };
        overlap(&row, &range).then(|| row.start.max(range.start)..row.end.min(range.end))
    }

    /// The rows that start before `end`, highest first. There are gaps.
    fn rows_before(&self, end: usize) -> impl Iterator<Item = Range<usize>> {
        let count = end.min(self.end).saturating_sub(self.start).div_ceil(self.pitch);
        (0..count).rev().map(|row| self.start + row * self.pitch).map(|start| start..start + self.width)
    }

    /// An extent that contains both. For tiles of one image it is their bounding rectangle.
    #[inline]
    pub(crate) fn enclosing(&self, other: &Self) -> Self {
        let hull = self.start.min(other.start)..self.end.max(other.end);
        if self.is_contiguous() || self.pitch != other.pitch {
            return hull.into();
        }
        let (pitch, both) = (self.pitch, [self, other]);
        let [left, other_left] = both.map(|extent| extent.start % pitch);
        let columns = left.min(other_left)..(left + self.width).max(other_left + other.width);
        if columns.len() >= pitch {
            return hull.into();
        }
        let [bottom, other_bottom] = both.map(|extent| (extent.end - extent.width) / pitch);
        let (top, bottom) = (hull.start / pitch, bottom.max(other_bottom));
        Self::pitched(top * pitch + columns.start, columns.len(), bottom - top + 1, pitch)
    }
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

#[cfg(all(test, not(gpu_stream_loom)))]
pub(crate) mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// An extent that starts within `len`, and its bytes.
    pub(crate) fn random_extent(rng: &mut fastrand::Rng, len: usize) -> (Extent, BTreeSet<usize>) {
        let (start, pitch, height) = (rng.usize(..len), [4, 6, 12, 12, 12][rng.usize(..5)], rng.usize(..7));
        let width = rng.usize(..=pitch).min(rng.usize(1..=pitch));
        let bytes = (0..height).flat_map(|row| (0..width).map(move |column| start + row * pitch + column));
        (Extent::pitched(start, width, height, pitch), bytes.collect())
    }

    #[test]
    fn overlaps_are_those_of_the_sets_of_bytes() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let [(a, in_a), (b, in_b)] = [(); 2].map(|()| random_extent(&mut rng, 40));
            let common: BTreeSet<_> = in_a.intersection(&in_b).copied().collect();
            let last_run = common
                .last()
                .map(|&last| (0..=last).rfind(|at| !common.contains(at)).map_or(0, |gap| gap + 1)..last + 1);
            assert_eq!((a.overlaps(&b), a.last_overlap(&b)), (last_run.is_some(), last_run), "{a:?} and {b:?}");
        }
    }

    #[test]
    fn an_enclosing_extent_has_every_byte_of_both() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..20_000 {
            let [(a, in_a), (b, in_b)] = [(); 2].map(|()| random_extent(&mut rng, 40));
            let both = a.enclosing(&b);
            assert!(in_a.union(&in_b).all(|&at| both.overlaps(&(at..at + 1).into())), "{a:?} and {b:?}");
        }
    }

    #[test]
    fn neighbouring_tiles_enclose_no_third() {
        let tile = |index: usize| Extent::pitched(100 + 4 * index, 4, 50, 64);
        assert!(!tile(1).enclosing(&tile(2)).overlaps(&tile(3)));
    }
}
