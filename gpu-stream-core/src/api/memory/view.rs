//! Borrowed ranges of memory.

use std::{fmt, marker::PhantomData, ops::RangeBounds, sync::Arc};

use bytemuck::Pod;

use super::{DevicePlace, Invariant, Memory};
use crate::{
    backend::Backend,
    base::{Error, LayoutProblem, Result},
    engine::Span,
    traits::Lease,
};

/// A range of a [`Memory`] that operations may read, or access as shared.
pub struct View<'a, B: Backend, T, P = DevicePlace> {
    pub(crate) span: Span<'a, B>,
    _types: Invariant<(T, P)>,
}

/// A range of a [`Memory`] that operations may write. Pass `&mut view` to use it more than once.
pub struct ViewMut<'a, B: Backend, T, P = DevicePlace> {
    pub(crate) span: Span<'a, B>,
    _types: Invariant<(T, P)>,
}

/// What both views offer. A `ViewMut` is consumed, so its parts stay exclusive.
macro_rules! view_methods {
    ($view:ident) => {
        impl<'a, B: Backend, T: Pod, P> $view<'a, B, T, P> {
            #[inline]
            pub(crate) fn new(span: Span<'a, B>) -> Self {
                Self { span, _types: PhantomData }
            }

            /// The number of elements.
            pub fn len(&self) -> usize {
                self.span.len
            }

            /// Whether there are no elements.
            pub fn is_empty(&self) -> bool {
                self.span.len == 0
            }

            /// The elements before `at`, and the rest.
            pub fn split_at(self, at: usize) -> Result<(Self, Self)> {
                Ok((Self::new(self.span.slice(..at)?), Self::new(self.span.slice(at..)?)))
            }

            /// Consecutive parts of `len` elements. The last may be shorter.
            pub fn chunks(self, len: usize) -> Result<impl ExactSizeIterator<Item = Self> + Send> {
                if len == 0 {
                    return Err(Error::BadLayout(LayoutProblem::EmptyChunk));
                }
                Ok(self.span.chunks(len).map(Self::new))
            }
        }

        impl<B: Backend, T, P> fmt::Debug for $view<'_, B, T, P> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.span.fmt(f)
            }
        }
    };
}

view_methods!(View);
view_methods!(ViewMut);

impl<B: Backend, T: Pod, P> View<'_, B, T, P> {
    /// A range of this range.
    #[inline]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        self.span.slice(range).map(Self::new)
    }
}

impl<B: Backend, T: Pod, P> ViewMut<'_, B, T, P> {
    /// A range of this range, to read.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<View<'_, B, T, P>> {
        self.view().slice(range)
    }

    /// A range of this range, to write.
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<ViewMut<'_, B, T, P>> {
        self.span.slice(range).map(ViewMut::new)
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

macro_rules! conversions {
    ($($from:ty => $to:ident, |$it:ident| $span:expr;)*) => {$(
        impl<'a, B: Backend, T: Pod, P> From<$from> for $to<'a, B, T, P> {
            #[inline]
            fn from($it: $from) -> Self {
                Self::new($span)
            }
        }
    )*};
}

conversions! {
    &'a Memory<B, T, P> => View, |memory| memory.span();
    &'a mut Memory<B, T, P> => ViewMut, |memory| memory.span();
    &'a mut Memory<B, T, P> => View, |memory| memory.span();
    &'a Arc<Memory<B, T, P>> => View, |memory| memory.span();
    &'a Lease<Memory<B, T, P>> => View, |memory| memory.span();
    &'a mut Lease<Memory<B, T, P>> => ViewMut, |memory| memory.span();
    ViewMut<'a, B, T, P> => View, |view| view.span;
    &'a View<'_, B, T, P> => View, |view| view.span;
    &'a ViewMut<'_, B, T, P> => View, |view| view.span;
    &'a mut ViewMut<'_, B, T, P> => ViewMut, |view| view.span;
}
