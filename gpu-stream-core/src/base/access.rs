//! How an operation uses memory, and which uses conflict.

use std::ops::Range;

/// How an operation uses a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Access {
    /// It conflicts with writes and shared accesses.
    Read,
    /// It conflicts with everything.
    Write,
    /// Atomics and scatters. It conflicts with reads and writes, but not with itself.
    Shared,
}

impl Access {
    /// Whether two such accesses to one element need an order.
    #[inline]
    pub fn conflicts_with(self, other: Self) -> bool {
        self != other || self == Self::Write
    }
}

#[inline]
pub(crate) fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}
