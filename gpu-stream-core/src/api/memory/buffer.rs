//! Owned memory.

use std::{fmt, marker::PhantomData, ops::RangeBounds, sync::Arc};

use bytemuck::Pod;

use super::{DevicePlace, Invariant, PinnedPlace, View, ViewMut};
use crate::{
    backend::{Address, Backend},
    base::{Error, Refused, Result},
    engine::{Allocation, Span},
};

/// Device memory. Make one with [`Queue::zeros`](crate::Queue::zeros) or [`Queue::upload`](crate::Queue::upload).
pub type Buffer<B, T> = Memory<B, T, DevicePlace>;

/// Pinned host memory. Make one with [`Device::pinned`](crate::Device::pinned).
pub type Pinned<B, T> = Memory<B, T, PinnedPlace>;

/// A [`Buffer`] or a [`Pinned`], or an owned part of one.
///
/// Operations take `&buffer` to read and `&mut buffer` to write, or views for a range. The borrow ends
/// when the call returns. Submitted work owns what it uses: dropping a buffer never blocks, and its
/// memory is reused only after that work.
///
/// ```
/// # use gpu_stream::{cpu::Cpu, prelude::*};
/// # let device = Device::<Cpu>::open(0)?;
/// let queue = device.queue("copy")?;
/// let mut pinned = device.pinned::<i32>(4)?;
/// pinned.write()?.copy_from_slice(&[1, 2, 3, 4]);
///
/// let mut front = queue.zeros::<i32>(4)?;
/// let mut back = front.split_off(2)?;
/// queue.copy(pinned.slice(..2)?, &mut back)?;
/// queue.copy(&back, pinned.slice_mut(2..)?)?;
/// assert_eq!(*pinned.read()?, [1, 2, 1, 2]);
/// # gpu_stream::Result::<()>::Ok(())
/// ```
pub struct Memory<B: Backend, T, P> {
    pub(crate) allocation: Arc<Allocation<B>>,
    start: usize,
    len: usize,
    _types: Invariant<(T, P)>,
}

impl<B: Backend, T: Pod, P> Memory<B, T, P> {
    pub(crate) fn whole(allocation: Arc<Allocation<B>>) -> Self {
        Self { start: 0, len: allocation.len, allocation, _types: PhantomData }
    }

    #[inline]
    pub(crate) fn span(&self) -> Span<'_, B> {
        Span { allocation: &self.allocation, start: self.start, len: self.len }
    }

    /// Names the buffer, and all its parts, in reports.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        let name = name.into();
        self.allocation.state.lock().name.given = Some(name);
        self
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Where the first element is. The library knows of no access made through it: see [`Foreign`](crate::Foreign).
    pub fn address(&self) -> Address {
        self.span().region().address
    }

    /// All the elements, to read.
    #[inline]
    pub fn view(&self) -> View<'_, B, T, P> {
        View::new(self.span())
    }

    /// All the elements, to write.
    #[inline]
    pub fn view_mut(&mut self) -> ViewMut<'_, B, T, P> {
        ViewMut::new(self.span())
    }

    /// A range of elements, to read.
    #[inline]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<View<'_, B, T, P>> {
        self.view().slice(range)
    }

    /// A range of elements, to write.
    #[inline]
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<ViewMut<'_, B, T, P>> {
        self.span().slice(range).map(ViewMut::new)
    }

    /// Keeps the elements before `at`, and gives the rest as an owned part. Nothing is copied.
    ///
    /// The parts are independent, and can go to other threads. The memory is released with the last of them.
    pub fn split_off(&mut self, at: usize) -> Result<Self> {
        let Span { start, len, .. } = self.span().slice(at..)?;
        self.len = at;
        Ok(Self { allocation: self.allocation.clone(), start, len, _types: PhantomData })
    }

    /// Undoes [`split_off`](Self::split_off). Refused unless `next` starts where this part ends.
    pub fn unsplit(&mut self, next: Self) -> Result<(), Refused<Self>> {
        if !Arc::ptr_eq(&self.allocation, &next.allocation) || self.start + self.len != next.start {
            return Err(Refused::new(Error::NotAdjacent, next));
        }
        self.len += next.len;
        Ok(())
    }
}

impl<B: Backend, T, P> fmt::Debug for Memory<B, T, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Span { allocation: &self.allocation, start: self.start, len: self.len }.fmt(f)
    }
}
