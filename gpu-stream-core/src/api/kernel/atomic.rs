//! The elements that a shared slice can have.

use std::sync::atomic::{
    AtomicI8, AtomicI16, AtomicI32, AtomicI64, AtomicIsize, AtomicU8, AtomicU16, AtomicU32, AtomicU64, AtomicUsize,
};

use bytemuck::Pod;
use half::{bf16, f16};

mod sealed {
    pub trait AtomicElement {}
}

/// An element that a [`Shared`](crate::Shared) slice can have: an integer, a float, `half`'s `f16` or `bf16`, or an array of them.
///
/// The GPU body needs no atomics for it, as in a scatter to distinct elements. The CPU body always sees atomics, and floats
/// as their bits. For a struct, [cast](crate::View::cast) the view to an array. Launches that may run at once must see the
/// same bytes through atomics of one size.
pub trait AtomicElement: Pod + sealed::AtomicElement {
    /// What the CPU body sees.
    type Atomic: Sync + 'static;
}

macro_rules! atomic_elements {
    ($($($element:ty),* => $atomic:ty;)*) => {$($(
        impl sealed::AtomicElement for $element {}
        impl AtomicElement for $element {
            type Atomic = $atomic;
        }
    )*)*};
}

atomic_elements! {
    u8 => AtomicU8;
    i8 => AtomicI8;
    u16, f16, bf16 => AtomicU16;
    i16 => AtomicI16;
    u32, f32 => AtomicU32;
    i32 => AtomicI32;
    u64, f64 => AtomicU64;
    i64 => AtomicI64;
    usize => AtomicUsize;
    isize => AtomicIsize;
}

impl<T: AtomicElement, const N: usize> sealed::AtomicElement for [T; N] {}
impl<T: AtomicElement, const N: usize> AtomicElement for [T; N] {
    type Atomic = [T::Atomic; N];
}
