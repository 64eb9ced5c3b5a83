//! The host's access to pinned memory.

use std::{
    fmt,
    marker::PhantomData,
    ops::{Deref, DerefMut},
};

use bytemuck::Pod;

use super::{Pinned, PinnedPlace, View, ViewMut};
use crate::{
    backend::Backend,
    base::{Access, Result},
    engine::{GuardRequest, HostGuard},
};

/// The host's shared access to pinned elements. While it lives, submissions that write them are refused.
#[must_use]
pub struct ReadGuard<'a, B: Backend, T>(HostGuard<B>, PhantomData<&'a [T]>);

/// The host's exclusive access to pinned elements. While it lives, submissions that touch them are refused.
#[must_use]
pub struct WriteGuard<'a, B: Backend, T>(HostGuard<B>, PhantomData<&'a mut [T]>);

macro_rules! guard_methods {
    ($guard:ident) => {
        impl<B: Backend, T: Pod> $guard<'_, B, T> {
            /// A guard that borrows nothing: it keeps the memory alive, and can go to a thread or a token.
            pub fn into_owned(self) -> $guard<'static, B, T> {
                $guard(self.0, PhantomData)
            }
        }

        impl<B: Backend, T: Pod> Deref for $guard<'_, B, T> {
            type Target = [T];

            fn deref(&self) -> &[T] {
                // SAFETY: the guard keeps the memory, which is initialised, and aligned for
                // `T`. Earlier writers have finished, and the allocation refuses new ones.
                unsafe { &*self.0.elements() }
            }
        }

        impl<B: Backend, T: Pod + fmt::Debug> fmt::Debug for $guard<'_, B, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                (**self).fmt(f)
            }
        }
    };
}

guard_methods!(ReadGuard);
guard_methods!(WriteGuard);

impl<B: Backend, T: Pod> DerefMut for WriteGuard<'_, B, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`; and a write guard conflicts with every other access.
        unsafe { &mut *self.0.elements() }
    }
}

impl<'a, B: Backend, T: Pod> View<'a, B, T, PinnedPlace> {
    /// [`Pinned::read`] for this range.
    #[track_caller]
    pub fn read(self) -> Result<ReadGuard<'a, B, T>> {
        Ok(ReadGuard(GuardRequest::new(self.span, Access::Read)?.block()?, PhantomData))
    }

    /// [`Pinned::read_async`] for this range.
    #[track_caller]
    pub fn read_async(self) -> impl Future<Output = Result<ReadGuard<'a, B, T>>> + Send {
        let request = GuardRequest::new(self.span, Access::Read);
        async { Ok(ReadGuard(request?.finish().await?, PhantomData)) }
    }
}

impl<'a, B: Backend, T: Pod> ViewMut<'a, B, T, PinnedPlace> {
    /// [`Pinned::write`] for this range.
    #[track_caller]
    pub fn write(self) -> Result<WriteGuard<'a, B, T>> {
        Ok(WriteGuard(GuardRequest::new(self.span, Access::Write)?.block()?, PhantomData))
    }

    /// [`Pinned::write_async`] for this range.
    #[track_caller]
    pub fn write_async(self) -> impl Future<Output = Result<WriteGuard<'a, B, T>>> + Send {
        let request = GuardRequest::new(self.span, Access::Write);
        async { Ok(WriteGuard(request?.finish().await?, PhantomData)) }
    }
}

impl<B: Backend, T: Pod> Pinned<B, T> {
    /// Lets the host read. Under [`Waits::Auto`](crate::Waits::Auto) it blocks until earlier writes have finished; under
    /// [`Waits::Strict`](crate::Waits::Strict) it is refused unless the program has observed that.
    #[track_caller]
    pub fn read(&self) -> Result<ReadGuard<'_, B, T>> {
        self.view().read()
    }

    /// Lets the host write. Like [`read`](Self::read), but earlier reads count too.
    #[track_caller]
    pub fn write(&mut self) -> Result<WriteGuard<'_, B, T>> {
        self.view_mut().write()
    }

    /// [`read`](Self::read) as a future. The access takes its place in the order at this call.
    #[track_caller]
    pub fn read_async(&self) -> impl Future<Output = Result<ReadGuard<'_, B, T>>> + Send {
        self.view().read_async()
    }

    /// [`write`](Self::write) as a future. The access takes its place in the order at this call.
    #[track_caller]
    pub fn write_async(&mut self) -> impl Future<Output = Result<WriteGuard<'_, B, T>>> + Send {
        self.view_mut().write_async()
    }
}
