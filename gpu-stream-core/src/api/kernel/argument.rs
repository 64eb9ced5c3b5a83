//! What a typed launch passes, and its packing into words and accesses.

use std::sync::Arc;

use arrayvec::ArrayVec;
use bytemuck::Pod;

use super::{AtomicElement, Bare, In, InOut, Param, Shared, Signature, atomic::find_mixed_atomics, param::for_tuples};
use crate::{
    api::{View, ViewMut},
    backend::{Backend, ParamKind},
    base::{Access, Error, LayoutProblem, Result},
    engine::{BufferAccess, DeviceCore, MOST_PARAMS, Span},
};

/// CUDA's limit on a kernel's parameters is 4 KiB.
const MOST_WORDS: usize = 512;

mod sealed {
    use super::*;

    /// A launch's arguments.
    #[allow(missing_debug_implementations, reason = "not reachable by name")]
    pub struct Packed<'a, B: Backend> {
        pub(crate) words: ArrayVec<u64, MOST_WORDS>,
        pub(crate) accesses: ArrayVec<BufferAccess<'a, B>, MOST_PARAMS>,
    }

    pub trait Pack<'a, B: Backend, P> {
        fn pack(self, packed: &mut Packed<'a, B>);
    }

    pub trait PackAll<'a, B: Backend, S> {
        fn pack_all(self, packed: &mut Packed<'a, B>);
    }
}

pub(super) use sealed::Packed;
use sealed::{Pack, PackAll};

/// A value that a launch can pass for the parameter `P`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed for the parameter `{P}`",
    note = "`In` and `Shared` take `&buffer` or a `View`, `InOut` takes `&mut buffer` or a `ViewMut`, all in device memory"
)]
pub trait Argument<'a, B: Backend, P: Param>: Pack<'a, B, P> {}
impl<'a, B: Backend, P: Param, A: Pack<'a, B, P>> Argument<'a, B, P> for A {}

/// A tuple with an [`Argument`] for each parameter of `S`. Its borrows are the launch's accesses.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not match the kernel's signature `{S}`",
    note = "`launch` takes a tuple; for an `Args`, use `launch_with`"
)]
pub trait Arguments<'a, B: Backend, S: Signature>: PackAll<'a, B, S> {}

impl<'a, B: Backend> Packed<'a, B> {
    #[inline]
    pub(super) fn new() -> Self {
        Self { words: ArrayVec::new(), accesses: ArrayVec::new() }
    }

    /// Packs `arguments`, and refuses them unless they can all be used at once on `device`. `S` has passed `check_signature`.
    #[inline]
    pub(super) fn fill<S: Signature>(
        &mut self,
        arguments: impl Arguments<'a, B, S>,
        device: &DeviceCore<B>,
    ) -> Result<()> {
        arguments.pack_all(self);
        for (index, BufferAccess { allocation, extent, access }) in self.accesses.iter().enumerate() {
            device.owns(&allocation.device, "buffer")?;
            // Borrows keep a write apart from all else, but not a read from a shared access.
            let collides = |other: &BufferAccess<'_, B>| {
                Arc::ptr_eq(other.allocation, allocation)
                    && other.access.conflicts_with(*access)
                    && other.extent.overlaps(extent)
            };
            if const { has_shared(S::KINDS) } && self.accesses[..index].iter().any(collides) {
                return Err(Error::Aliased { buffer: allocation.name() });
            }
        }
        if const { has_shared(S::KINDS) }
            && let Some(address) = find_mixed_atomics::<S>(&self.words)
            && let Some(access) =
                self.accesses.iter().find(|access| access.in_memory().extent.hull().start as u64 == address)
        {
            return Err(Error::Aliased { buffer: access.allocation.name() });
        }
        Ok(())
    }

    #[inline(always)]
    fn push_slice<T>(&mut self, span: Span<'a, B>, access: Access) {
        self.words.push(span.address().0);
        self.words.push((span.bytes / size_of::<T>()) as u64);
        self.accesses.push(span.with_access(access));
    }
}

/// A scalar's bytes, padded to whole words.
#[inline(always)]
pub(super) fn words_of(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.chunks(8).map(|bytes| {
        let mut word = [0; 8];
        word[..bytes.len()].copy_from_slice(bytes);
        u64::from_ne_bytes(word)
    })
}

const fn has_shared(kinds: &[ParamKind]) -> bool {
    match kinds {
        [] => false,
        [ParamKind::Slice { access: Access::Shared, .. }, ..] => true,
        [_, rest @ ..] => has_shared(rest),
    }
}

/// Refuses a signature that no GPU body can have.
pub(super) fn check_signature<S: Signature>() -> Result<()> {
    if S::KINDS.iter().any(|kind| matches!(kind, ParamKind::Scalar { bytes: 0 } | ParamKind::Slice { element: 0, .. }))
    {
        return Err(Error::BadLayout(LayoutProblem::ZeroSized));
    }
    if S::KINDS.iter().map(|kind| kind.words()).sum::<usize>() > MOST_WORDS {
        return Err(Error::BadLayout(LayoutProblem::TooManyParameterBytes));
    }
    Ok(())
}

macro_rules! slice_arguments {
    ($($view:ident, $bound:ident, $access:ident: $($param:ty),*;)*) => {$($(
        impl<'a, B: Backend, T: $bound, A: Into<$view<'a, B, T>>> Pack<'a, B, $param> for A {
            #[inline(always)]
            fn pack(self, packed: &mut Packed<'a, B>) {
                packed.push_slice::<T>(self.into().span, Access::$access);
            }
        }
    )*)*};
}

slice_arguments! {
    View, Pod, Read: In<T>, Bare<In<T>>;
    ViewMut, Pod, Write: InOut<T>, Bare<InOut<T>>;
    View, AtomicElement, Shared: Shared<T>, Bare<Shared<T>>;
}

impl<'a, B: Backend, T: Pod> Pack<'a, B, T> for T {
    #[inline]
    fn pack(self, packed: &mut Packed<'a, B>) {
        words_of(bytemuck::bytes_of(&self)).for_each(|word| packed.words.push(word));
    }
}

macro_rules! arguments {
    ($($param:ident $argument:ident)*) => {
        impl<'a, B: Backend, $($param: Param, $argument: Argument<'a, B, $param>),*> Arguments<'a, B, ($($param,)*)>
            for ($($argument,)*) {}

        impl<'a, B: Backend, $($param: Param, $argument: Argument<'a, B, $param>),*> PackAll<'a, B, ($($param,)*)>
            for ($($argument,)*)
        {
            #[inline]
            #[allow(non_snake_case, unused_variables, reason = "type names serve as variables; the empty tuple has none")]
            fn pack_all(self, packed: &mut Packed<'a, B>) {
                let ($($argument,)*) = self;
                $($argument.pack(packed);)*
            }
        }
    };
}

for_tuples!(arguments);
