//! Ranges of an allocation.

use std::{
    fmt,
    ops::{Bound, Range, RangeBounds},
    sync::Arc,
};

use super::{Allocation, HostAccess};
use crate::{
    backend::{Backend, Region},
    base::{Access, Error, Result, Site},
    order::{Clock, NewAccess},
};

/// A range of an allocation's elements.
pub(crate) struct Span<'a, B: Backend> {
    pub(crate) allocation: &'a Arc<Allocation<B>>,
    pub(crate) start: usize,
    pub(crate) len: usize,
}

impl<B: Backend> Clone for Span<'_, B> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<B: Backend> Copy for Span<'_, B> {}

impl<'a, B: Backend> Span<'a, B> {
    pub(crate) fn whole(allocation: &'a Arc<Allocation<B>>) -> Self {
        Self { allocation, start: 0, len: allocation.len }
    }

    /// The size of an element, and their number.
    pub(crate) fn layout(&self) -> (usize, usize) {
        (self.allocation.element, self.len)
    }

    #[inline]
    pub(crate) fn range(&self) -> Range<usize> {
        self.start..self.start + self.len
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.len * self.allocation.element
    }

    #[inline]
    pub(crate) fn region(&self) -> Region<'a, B> {
        self.allocation.block.region(self.start * self.allocation.element)
    }

    pub(crate) fn host_access(&self, access: Access) -> Result<HostAccess<B>> {
        self.allocation.block.host_access(self.start * self.allocation.element, self.bytes(), access)
    }

    #[inline]
    pub(crate) fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len,
        };
        if start > end || end > self.len {
            return Err(Error::BadRange { start, end, len: self.len });
        }
        Ok(Self { start: self.start + start, len: end - start, ..self })
    }

    /// Consecutive pieces of `len` elements, which is not zero; the last may be shorter.
    pub(crate) fn chunks(self, len: usize) -> impl ExactSizeIterator<Item = Self> + Send {
        (0..self.len).step_by(len).map(move |at| Self { start: self.start + at, len: len.min(self.len - at), ..self })
    }

    #[inline]
    pub(crate) fn with_access(self, access: Access) -> BufferAccess<'a, B> {
        BufferAccess { span: self, access }
    }
}

impl<B: Backend> fmt::Debug for Span<'_, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let buffer = self.allocation.state.lock().name.to_string();
        write!(f, "elements {:?} of {buffer}, in {} memory", self.range(), self.allocation.block.place)
    }
}

/// A span that keeps its allocation alive.
pub(crate) struct OwnedSpan<B: Backend> {
    allocation: Arc<Allocation<B>>,
    start: usize,
    len: usize,
}

impl<B: Backend> OwnedSpan<B> {
    pub(crate) fn new(span: Span<'_, B>) -> Self {
        Self { allocation: span.allocation.clone(), start: span.start, len: span.len }
    }

    pub(crate) fn span(&self) -> Span<'_, B> {
        Span { allocation: &self.allocation, start: self.start, len: self.len }
    }
}

/// One of an operation's accesses.
pub(crate) struct BufferAccess<'a, B: Backend> {
    pub(crate) span: Span<'a, B>,
    pub(crate) access: Access,
}

impl<B: Backend> BufferAccess<'_, B> {
    /// As the history sees it, when it is made at `site` by a queue with `clock`.
    #[inline]
    pub(crate) fn made_at<'a>(&self, site: Site<'a>, clock: &'a Clock) -> NewAccess<'a> {
        NewAccess { range: self.span.range(), access: self.access, site, clock }
    }
}
