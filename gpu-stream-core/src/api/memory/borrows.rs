//! Which borrows let an operation read, and which let it write.

use std::sync::Arc;

use bytemuck::Pod;

use super::{Memory, View, View2d, ViewMut, ViewMut2d};
use crate::{backend::Backend, traits::Lease};

mod sealed {
    use super::*;

    pub trait Bytes<'a, B: Backend> {
        /// The bytes, wherever they are; `None` for a null pointer.
        fn bytes(self) -> Option<View2d<'a, B, u8, ()>>;
    }
}

/// Device or pinned memory that [`Args`](crate::Args) can pass for reading: `&buffer`, any view, or an `Option` of one.
#[diagnostic::on_unimplemented(note = "pass `&buffer`, a view, or an `Option` of one")]
pub trait Readable<'a, B: Backend>: sealed::Bytes<'a, B> {}

/// What [`Args`](crate::Args) can pass for writing: `&mut buffer`, a [`ViewMut`], a [`ViewMut2d`], or an `Option` of one.
#[diagnostic::on_unimplemented(note = "pass `&mut buffer`, a `ViewMut`, a `ViewMut2d`, or an `Option` of one")]
pub trait Writable<'a, B: Backend>: Readable<'a, B> {}

impl<'a, B: Backend, A: Readable<'a, B>> Readable<'a, B> for Option<A> {}
impl<'a, B: Backend, A: Writable<'a, B>> Writable<'a, B> for Option<A> {}

impl<'a, B: Backend, A: Readable<'a, B>> sealed::Bytes<'a, B> for Option<A> {
    #[inline]
    fn bytes(self) -> Option<View2d<'a, B, u8, ()>> {
        self?.bytes()
    }
}

/// Each line has a type, the views that it converts to, and whether it may be written.
macro_rules! borrows {
    ($($from:ty => [$($to:ident),*] $($writable:ident)?, |$it:ident| $span:expr;)*) => {$(
        borrows!(@from $from => [$($to),*], |$it| $span);

        impl<'a, B: Backend, T: Pod, P> sealed::Bytes<'a, B> for $from {
            #[inline]
            fn bytes(self) -> Option<View2d<'a, B, u8, ()>> {
                let $it = self;
                Some(View2d::new($span.into()))
            }
        }

        impl<'a, B: Backend, T: Pod, P> Readable<'a, B> for $from {}
        $(impl<'a, B: Backend, T: Pod, P> $writable<'a, B> for $from {})?
    )*};
    (@from $from:ty => [$($to:ident),*], |$it:ident| $span:expr) => {$(
        impl<'a, B: Backend, T: Pod, P> From<$from> for $to<'a, B, T, P> {
            #[inline]
            fn from($it: $from) -> Self {
                Self::new($span)
            }
        }
    )*};
}

borrows! {
    &'a Memory<B, T, P> => [View], |memory| memory.span();
    &'a mut Memory<B, T, P> => [View, ViewMut] Writable, |memory| memory.span();
    &'a Arc<Memory<B, T, P>> => [View], |memory| memory.span();
    &'a Lease<Memory<B, T, P>> => [View], |memory| memory.span();
    &'a mut Lease<Memory<B, T, P>> => [ViewMut] Writable, |memory| memory.span();
    View<'a, B, T, P> => [], |view| view.span;
    ViewMut<'a, B, T, P> => [View] Writable, |view| view.span;
    &'a View<'_, B, T, P> => [View], |view| view.span;
    &'a ViewMut<'_, B, T, P> => [View], |view| view.span;
    &'a mut ViewMut<'_, B, T, P> => [ViewMut] Writable, |view| view.span;
    View2d<'a, B, T, P> => [], |view| view.span;
    ViewMut2d<'a, B, T, P> => [View2d] Writable, |view| view.span;
    &'a View2d<'_, B, T, P> => [View2d], |view| view.span;
    &'a ViewMut2d<'_, B, T, P> => [View2d], |view| view.span;
    &'a mut ViewMut2d<'_, B, T, P> => [ViewMut2d] Writable, |view| view.span;
}
