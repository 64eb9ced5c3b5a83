//! Borrowed 2D regions of memory.

use std::{
    fmt,
    marker::PhantomData,
    ops::{Range, RangeBounds},
};

use bytemuck::Pod;

use super::{DevicePlace, Invariant};
use crate::{
    backend::{Address, Backend},
    base::{Error, Result, Rows},
    engine::{Span2d, range_within},
};

/// Evenly spaced rows that operations may read, or access as shared. Make one with [`View::pitched`](crate::View::pitched).
///
/// An access to it leaves out the gaps between its rows. So tiles that lie side by side do not conflict.
///
/// ```
/// # use gpu_stream::{cpu::Cpu, prelude::*};
/// # let device = Device::<Cpu>::open(0)?;
/// let (first, second) = (device.queue("first")?, device.queue("second")?);
/// let mut image = first.zeros::<u8>(8)?;
/// let (left, right) = image.pitched_mut(4, 2, 4)?.split_at_column(1)?;
/// first.upload_2d(&[1, 2], 1, left)?;
/// second.upload_2d(&[7; 6], 3, right)?; // beside the first upload
/// assert_eq!(first.download(&image)?.synchronize()?, [1, 7, 7, 7, 2, 7, 7, 7]);
/// # gpu_stream::Result::<()>::Ok(())
/// ```
pub struct View2d<'a, B: Backend, T, P = DevicePlace> {
    pub(crate) span: Span2d<'a, B>,
    _types: Invariant<(T, P)>,
}

/// A [`View2d`] that operations may write. Pass `&mut view` to use it more than once.
pub struct ViewMut2d<'a, B: Backend, T, P = DevicePlace> {
    pub(crate) span: Span2d<'a, B>,
    _types: Invariant<(T, P)>,
}

fn along(axis: &'static str, range: impl RangeBounds<usize>, len: usize) -> Result<Range<usize>> {
    range_within(range, len).map_err(|error| match error {
        Error::BadRange { start, end, len } => Error::BadTile { axis, start, end, len },
        error => error,
    })
}

/// What both views offer. A `ViewMut2d` is consumed, so its parts stay exclusive.
macro_rules! view_methods {
    ($view:ident) => {
        impl<'a, B: Backend, T: Pod, P> $view<'a, B, T, P> {
            /// The span has whole, aligned elements.
            #[inline]
            pub(crate) fn new(span: Span2d<'a, B>) -> Self {
                Self { span, _types: PhantomData }
            }

            /// The number of elements in a row.
            pub fn width(&self) -> usize {
                self.span.rows.width / size_of::<T>()
            }

            /// The number of rows.
            pub fn height(&self) -> usize {
                self.span.rows.height
            }

            /// The number of elements from the start of one row to that of the next.
            pub fn pitch(&self) -> usize {
                self.span.rows.pitch / size_of::<T>()
            }

            /// Where the first element is. The library knows of no access made through it: see [`Args`](crate::Args).
            pub fn address(&self) -> Address {
                self.span.hull().address()
            }

            /// The part that has these columns of these rows.
            pub fn tile(self, columns: impl RangeBounds<usize>, rows: impl RangeBounds<usize>) -> Result<Self> {
                self.part(columns, rows)
            }

            /// The columns before `at`, and the rest.
            pub fn split_at_column(self, at: usize) -> Result<(Self, Self)> {
                Ok((self.part(..at, ..)?, self.part(at.., ..)?))
            }

            /// The rows before `at`, and the rest.
            pub fn split_at_row(self, at: usize) -> Result<(Self, Self)> {
                Ok((self.part(.., ..at)?, self.part(.., at..)?))
            }

            fn part(&self, columns: impl RangeBounds<usize>, rows: impl RangeBounds<usize>) -> Result<Self> {
                let (columns, rows) = (along("columns", columns, self.width())?, along("rows", rows, self.height())?);
                let part = Rows { width: columns.len() * size_of::<T>(), height: rows.len(), ..self.span.rows };
                // The corner of an empty part may lie outside the buffer.
                let offset =
                    if part.bytes() == 0 { 0 } else { rows.start * part.pitch + columns.start * size_of::<T>() };
                Ok(Self::new(Span2d { start: self.span.start + offset, rows: part, ..self.span }))
            }
        }

        impl<B: Backend, T, P> fmt::Debug for $view<'_, B, T, P> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let Span2d { allocation, start, rows } = self.span;
                let [start, width, pitch] = [start, rows.width, rows.pitch].map(|bytes| bytes / size_of::<T>());
                write!(
                    f,
                    "{} rows of {width} elements, {pitch} apart, from element {start} of {}",
                    rows.height,
                    allocation.name()
                )
            }
        }
    };
}

view_methods!(View2d);
view_methods!(ViewMut2d);

impl<B: Backend, T: Pod, P> ViewMut2d<'_, B, T, P> {
    /// The same region, to read.
    pub fn view(&self) -> View2d<'_, B, T, P> {
        View2d::new(self.span)
    }

    /// The same region for a shorter time, so that this view can be used again.
    pub fn view_mut(&mut self) -> ViewMut2d<'_, B, T, P> {
        ViewMut2d::new(self.span)
    }
}

impl<B: Backend, T, P> Clone for View2d<'_, B, T, P> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<B: Backend, T, P> Copy for View2d<'_, B, T, P> {}
