//! Borrowed ranges of memory.

use std::{fmt, marker::PhantomData, ops::RangeBounds};

use bytemuck::Pod;

use super::{DevicePlace, Invariant, View2d, ViewMut2d};
use crate::{
    backend::{Address, Backend},
    base::{Error, LayoutProblem, Result, Rows},
    engine::{Span, check_elements, range_within},
};

/// A range of a [`Memory`](crate::Memory) that operations may read, or access as shared.
pub struct View<'a, B: Backend, T, P = DevicePlace> {
    pub(crate) span: Span<'a, B>,
    _types: Invariant<(T, P)>,
}

/// A range of a [`Memory`](crate::Memory) that operations may write. Pass `&mut view` to use it more than once.
pub struct ViewMut<'a, B: Backend, T, P = DevicePlace> {
    pub(crate) span: Span<'a, B>,
    _types: Invariant<(T, P)>,
}

/// The part of `span` that has the elements in `range`.
#[inline]
fn elements<B: Backend, T>(span: Span<'_, B>, range: impl RangeBounds<usize>) -> Result<Span<'_, B>> {
    let range = range_within(range, span.bytes / size_of::<T>())?;
    Ok(span.part(range.start * size_of::<T>()..range.end * size_of::<T>()))
}

/// The rows of an image that starts at the first of `len` elements. An error says that they are `within`.
pub(crate) fn rows_within<T>(
    (within, len): (&'static str, usize),
    width: usize,
    height: usize,
    pitch: usize,
) -> Result<Rows> {
    if pitch < width {
        return Err(Error::OverlappingRows { width, pitch });
    }
    let pitch_bytes =
        std::alloc::Layout::array::<T>(pitch).map_err(|_| Error::BadLayout(LayoutProblem::Overflow))?.size();
    if width > 0 && height > 0 && (height - 1).saturating_mul(pitch).saturating_add(width) > len {
        return Err(Error::BadRegion { width, height, pitch, within, len });
    }
    Ok(Rows { width: width * size_of::<T>(), height, pitch: pitch_bytes })
}

pub(super) fn describe<B: Backend, T>(span: Span<'_, B>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let (bytes, element) = (span.range(), size_of::<T>());
    let (unit, range) = match bytes.start.is_multiple_of(element) {
        true => ("elements", bytes.start / element..bytes.end / element),
        false => ("bytes", bytes),
    };
    write!(f, "{unit} {range:?} of {}, in {} memory", span.allocation.name(), span.allocation.block.place)
}

/// What both views offer. A `ViewMut` is consumed, so its parts stay exclusive.
macro_rules! view_methods {
    ($view:ident, $view_2d:ident) => {
        impl<'a, B: Backend, T: Pod, P> $view<'a, B, T, P> {
            /// The span has whole, aligned elements.
            #[inline]
            pub(crate) fn new(span: Span<'a, B>) -> Self {
                Self { span, _types: PhantomData }
            }

            /// The number of elements.
            #[inline]
            pub fn len(&self) -> usize {
                self.span.bytes / size_of::<T>()
            }

            /// Whether there are no elements.
            pub fn is_empty(&self) -> bool {
                self.span.bytes == 0
            }

            /// Where the first element is. The library knows of no access made through it: see [`Args`](crate::Args).
            pub fn address(&self) -> Address {
                self.span.address()
            }

            /// The elements before `at`, and the rest.
            pub fn split_at(self, at: usize) -> Result<(Self, Self)> {
                Ok((Self::new(elements::<B, T>(self.span, ..at)?), Self::new(elements::<B, T>(self.span, at..)?)))
            }

            /// Consecutive parts of `len` elements. The last may be shorter.
            pub fn chunks(self, len: usize) -> Result<impl ExactSizeIterator<Item = Self> + Send> {
                if len == 0 {
                    return Err(Error::BadLayout(LayoutProblem::EmptyChunk));
                }
                let (span, step) = (self.span, len.saturating_mul(size_of::<T>()));
                let chunk = move |start: usize| Self::new(span.part(start..span.bytes.min(start.saturating_add(step))));
                Ok((0..span.bytes).step_by(step).map(chunk))
            }

            /// The same bytes as elements of `U`. It is refused unless they are aligned for `U`, and a whole number of them.
            ///
            /// Accesses are tracked by the byte, so they conflict across types as they do within one.
            pub fn cast<U: Pod>(self) -> Result<$view<'a, B, U, P>> {
                check_elements::<U>(self.span.address(), self.span.bytes).map(|_| $view::new(self.span))
            }

            /// An image of `height` rows of `width` elements. Each starts `pitch` elements after the one before, and
            /// the first at the start of this view. The last row needs no padding behind it.
            pub fn pitched(self, width: usize, height: usize, pitch: usize) -> Result<$view_2d<'a, B, T, P>> {
                rows_within::<T>(("view", self.len()), width, height, pitch)
                    .map(|rows| $view_2d::new(self.span.in_rows(rows)))
            }
        }

        impl<B: Backend, T, P> fmt::Debug for $view<'_, B, T, P> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                describe::<B, T>(self.span, f)
            }
        }
    };
}

view_methods!(View, View2d);
view_methods!(ViewMut, ViewMut2d);

impl<B: Backend, T: Pod, P> View<'_, B, T, P> {
    /// A range of this range.
    #[inline]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        elements::<B, T>(self.span, range).map(Self::new)
    }
}

impl<B: Backend, T: Pod, P> ViewMut<'_, B, T, P> {
    /// A range of this range, to read.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<View<'_, B, T, P>> {
        self.view().slice(range)
    }

    /// A range of this range, to write.
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<ViewMut<'_, B, T, P>> {
        self.view_mut().narrow(range)
    }

    /// A range of this range, for as long as this view would have lasted. So a function can return it.
    #[inline]
    pub fn narrow(self, range: impl RangeBounds<usize>) -> Result<Self> {
        elements::<B, T>(self.span, range).map(Self::new)
    }

    /// The same range, to read.
    pub fn view(&self) -> View<'_, B, T, P> {
        View::new(self.span)
    }

    /// The same range for a shorter time, so that this view can be used again.
    pub fn view_mut(&mut self) -> ViewMut<'_, B, T, P> {
        ViewMut::new(self.span)
    }
}

impl<B: Backend, T, P> Clone for View<'_, B, T, P> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<B: Backend, T, P> Copy for View<'_, B, T, P> {}
