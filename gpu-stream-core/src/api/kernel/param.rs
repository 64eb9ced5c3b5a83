//! The types that a kernel's signature is written in.

use std::{
    marker::PhantomData,
    sync::atomic::{AtomicI32, AtomicI64, AtomicU32, AtomicU64},
};

use bytemuck::Pod;

use crate::{
    backend::{Address, ParamKind, Passing},
    base::Access,
};

pub(super) mod sealed {
    pub trait Param {}
    pub trait Signature {}
    pub trait AtomicElement {}
}

/// A slice that the kernel reads. Launches pass `&buffer` or a view; the CPU body gets `&[T]`.
#[derive(Debug)]
pub struct In<T>(PhantomData<T>);

/// A slice that the kernel may read and write. Launches pass `&mut buffer` or a view; the CPU body gets `&mut [T]`.
#[derive(Debug)]
pub struct InOut<T>(PhantomData<T>);

/// A slice with [`Access::Shared`], for atomics and scatters: such launches need no order among themselves.
///
/// Launches pass `&buffer` or a view; the CPU body gets a slice of atomics.
#[derive(Debug)]
pub struct Shared<T>(PhantomData<T>);

/// A slice that reaches the GPU body as a pointer alone, as in `Bare<In<f32>>`. Others come as pointer and `size_t` length.
#[derive(Debug)]
pub struct Bare<P>(PhantomData<P>);

/// An element that a [`Shared`] slice can have. Floats come as their bits.
pub trait AtomicElement: Pod + sealed::AtomicElement {
    /// What the CPU body sees.
    type Atomic: Sync + 'static;
}

macro_rules! atomic_elements {
    ($($element:ty => $atomic:ty),*) => {$(
        impl sealed::AtomicElement for $element {}
        impl AtomicElement for $element {
            type Atomic = $atomic;
        }
    )*};
}

atomic_elements!(u32 => AtomicU32, i32 => AtomicI32, f32 => AtomicU32, u64 => AtomicU64, i64 => AtomicI64, f64 => AtomicU64);

/// A slice as [foreign work](crate::Foreign) gets it. It is valid only for work submitted there and then.
#[derive(Debug)]
pub struct RawSlice<T> {
    address: Address,
    len: usize,
    _element: PhantomData<fn() -> T>,
}

impl<T> RawSlice<T> {
    #[inline]
    fn unpack(words: &[u64]) -> Self {
        Self { address: Address(words[0]), len: words[1] as usize, _element: PhantomData }
    }

    /// The device pointer.
    pub fn address(&self) -> Address {
        self.address
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

/// One parameter of a kernel: [`In`], [`InOut`], [`Shared`], one of those in [`Bare`], or a [`Pod`] scalar.
pub trait Param: sealed::Param + 'static {
    /// What the CPU body gets: a slice, or the scalar.
    type Host<'a>;
    /// What a check gets: a slice's length, or the scalar.
    type Checked;
    /// What foreign work gets: a [`RawSlice`], or the scalar.
    type Raw;

    #[doc(hidden)]
    const KIND: ParamKind;

    /// # Safety
    /// - A slice is live, initialised host memory for `'a`, and no conflicting access runs meanwhile.
    #[doc(hidden)]
    unsafe fn host<'a>(words: &[u64]) -> Self::Host<'a>;

    #[doc(hidden)]
    fn checked(words: &[u64]) -> Self::Checked;

    /// # Safety
    /// - A slice is an argument of the foreign work that gets it.
    #[doc(hidden)]
    unsafe fn raw(words: &[u64]) -> Self::Raw;
}

macro_rules! slice_params {
    ($($param:ty where T: $bound:ident, $access:ident, $passing:ident => $host:ty, $make:ident;)*) => {$(
        impl<T: $bound> sealed::Param for $param {}
        impl<T: $bound> Param for $param {
            type Host<'a> = $host;
            type Checked = usize;
            type Raw = RawSlice<T>;

            const KIND: ParamKind = ParamKind::Slice { access: Access::$access, element: size_of::<T>(), passing: Passing::$passing };

            #[inline]
            unsafe fn host<'a>(words: &[u64]) -> $host {
                let slice = RawSlice::<T>::unpack(words);
                // SAFETY: the caller vouches for the memory. An atomic has its element's size, and as
                // allocations are aligned to more than that, so is every element.
                unsafe { std::slice::$make(slice.address.as_ptr(), slice.len) }
            }

            #[inline]
            fn checked(words: &[u64]) -> usize {
                RawSlice::<T>::unpack(words).len
            }

            #[inline]
            unsafe fn raw(words: &[u64]) -> RawSlice<T> {
                RawSlice::unpack(words)
            }
        }
    )*};
}

slice_params! {
    In<T> where T: Pod, Read, WithLength => &'a [T], from_raw_parts;
    InOut<T> where T: Pod, Write, WithLength => &'a mut [T], from_raw_parts_mut;
    Shared<T> where T: AtomicElement, Shared, WithLength => &'a [T::Atomic], from_raw_parts;
    Bare<In<T>> where T: Pod, Read, Bare => &'a [T], from_raw_parts;
    Bare<InOut<T>> where T: Pod, Write, Bare => &'a mut [T], from_raw_parts_mut;
    Bare<Shared<T>> where T: AtomicElement, Shared, Bare => &'a [T::Atomic], from_raw_parts;
}

impl<T: Pod> sealed::Param for T {}
impl<T: Pod> Param for T {
    type Host<'a> = T;
    type Checked = T;
    type Raw = T;

    const KIND: ParamKind = ParamKind::Scalar { bytes: size_of::<T>() };

    #[inline]
    unsafe fn host<'a>(words: &[u64]) -> Self::Host<'a> {
        Self::checked(words)
    }

    #[inline]
    unsafe fn raw(words: &[u64]) -> T {
        Self::checked(words)
    }

    #[inline]
    fn checked(words: &[u64]) -> T {
        bytemuck::pod_read_unaligned(&bytemuck::cast_slice(words)[..size_of::<T>()])
    }
}

/// A tuple of up to sixteen [`Param`]s, such as `(In<f32>, InOut<f32>, f32)`.
#[diagnostic::on_unimplemented(
    note = "a signature is a tuple of at most 16 parameters; put further scalars in one struct"
)]
pub trait Signature: sealed::Signature + 'static {
    /// The tuple that the CPU body gets.
    type Host<'a>;
    /// The tuple that a check gets.
    type Checked;
    /// The tuple that foreign work gets.
    type Raw;

    #[doc(hidden)]
    const KINDS: &'static [ParamKind];

    /// # Safety
    /// - As for each [`Param::host`].
    #[doc(hidden)]
    unsafe fn host<'a>(words: &[u64]) -> Self::Host<'a>;

    #[doc(hidden)]
    fn checked(words: &[u64]) -> Self::Checked;

    /// # Safety
    /// - A slice is an argument of the foreign work that gets it.
    #[doc(hidden)]
    unsafe fn raw(words: &[u64]) -> Self::Raw;
}

/// Splits the words of the next parameter off `rest`.
#[inline]
fn next<'w, P: Param>(rest: &mut &'w [u64]) -> &'w [u64] {
    let (words, tail) = rest.split_at(P::KIND.words());
    *rest = tail;
    words
}

macro_rules! signature {
    ($($param:ident $_argument:ident)*) => {
        impl<$($param: Param),*> sealed::Signature for ($($param,)*) {}

        #[allow(unused, clippy::unused_unit, reason = "the empty tuple")]
        impl<$($param: Param),*> Signature for ($($param,)*) {
            type Host<'a> = ($($param::Host<'a>,)*);
            type Checked = ($($param::Checked,)*);
            type Raw = ($($param::Raw,)*);

            const KINDS: &'static [ParamKind] = &[$($param::KIND),*];

            #[inline]
            unsafe fn host<'a>(mut words: &[u64]) -> Self::Host<'a> {
                // SAFETY: the caller's duty.
                unsafe { ($($param::host(next::<$param>(&mut words)),)*) }
            }

            #[inline]
            fn checked(mut words: &[u64]) -> Self::Checked {
                ($($param::checked(next::<$param>(&mut words)),)*)
            }

            #[inline]
            unsafe fn raw(mut words: &[u64]) -> Self::Raw {
                // SAFETY: the caller's duty.
                unsafe { ($($param::raw(next::<$param>(&mut words)),)*) }
            }
        }
    };
}

/// Calls `each!` for every length of tuple, with pairs of type names.
macro_rules! for_tuples {
    ($each:ident) => {
        for_tuples!($each: P0 A0 P1 A1 P2 A2 P3 A3 P4 A4 P5 A5 P6 A6 P7 A7 P8 A8 P9 A9 P10 A10 P11 A11 P12 A12 P13 A13 P14 A14 P15 A15);
    };
    ($each:ident:) => { $each!(); };
    ($each:ident: $param:ident $argument:ident $($rest:ident)*) => {
        $each!($param $argument $($rest)*);
        for_tuples!($each: $($rest)*);
    };
}
pub(super) use for_tuples;

for_tuples!(signature);
