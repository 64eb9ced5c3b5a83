//! The elements that a shared slice can have, and keeping atomics of two sizes off the same bytes.

use std::{
    ops::Range,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{
            AtomicI8, AtomicI16, AtomicI32, AtomicI64, AtomicIsize, AtomicU8, AtomicU16, AtomicU32, AtomicU64,
            AtomicUsize,
        },
    },
};

use bytemuck::Pod;
use half::{bf16, f16};
use smallvec::SmallVec;

use super::Signature;
use crate::{
    backend::ParamKind,
    base::{Backoff, Idle, overlap},
};

mod sealed {
    pub trait AtomicElement {}
}

/// An element that a [`Shared`](crate::Shared) slice can have: an integer, a float, `half`'s `f16` or `bf16`, or an array of them.
///
/// The GPU body needs no atomics for it, as in a scatter to distinct elements. The CPU body always sees atomics, and floats
/// as their bits. For a struct, [cast](crate::View::cast) the view to an array. Rust lets no atomics of two sizes race, so CPU
/// bodies that see the same bytes that way take turns, and one launch that would is refused.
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

/// The bytes of a shared slice, and the size of its atomics.
#[derive(Clone, PartialEq)]
struct AtomicSlice(Range<usize>, usize);

impl AtomicSlice {
    /// Those among the arguments in `words`.
    fn all_of<S: Signature>(mut words: &[u64]) -> impl Iterator<Item = Self> {
        S::KINDS.iter().zip(S::ATOMIC_SIZES).filter_map(move |(kind, &size)| {
            match (words.split_off(..kind.words())?, kind) {
                (&[address, len], ParamKind::Slice { element, .. }) if size > 0 => {
                    Some(Self(address as usize..address as usize + len as usize * element, size))
                }
                _ => None,
            }
        })
    }

    fn clashes_with(&self, other: &Self) -> bool {
        self.1 != other.1 && overlap(&self.0, &other.0)
    }
}

/// The address of a shared argument that another of the same launch sees through atomics of another size.
pub(super) fn find_mixed_atomics<S: Signature>(words: &[u64]) -> Option<u64> {
    let all = || AtomicSlice::all_of::<S>(words);
    all().find(|slice| all().any(|other| slice.clashes_with(&other))).map(|slice| slice.0.start as u64)
}

/// The shared slices of a CPU body that is running.
pub(super) struct AtomicsInUse(SmallVec<[AtomicSlice; 2]>);

/// Those of all devices, as memory can be lent from one to another.
fn all_in_use() -> MutexGuard<'static, Vec<AtomicSlice>> {
    static IN_USE: Mutex<Vec<AtomicSlice>> = Mutex::new(Vec::new());
    IN_USE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl AtomicsInUse {
    /// Waits until no running body has any of these bytes as atomics of another size.
    #[inline]
    pub(super) fn enter<S: Signature>(words: &[u64]) -> Option<Self> {
        S::ATOMIC_SIZES
            .iter()
            .any(|size| *size > 0)
            .then(|| Self::wait_for_turn(AtomicSlice::all_of::<S>(words).collect()))
    }

    fn wait_for_turn(slices: SmallVec<[AtomicSlice; 2]>) -> Self {
        let backoff = Backoff::new(Idle::Sleep);
        loop {
            let mut in_use = all_in_use();
            if !in_use.iter().any(|other| slices.iter().any(|slice| slice.clashes_with(other))) {
                in_use.extend_from_slice(&slices);
                return Self(slices);
            }
            drop(in_use);
            backoff.pause();
        }
    }
}

impl Drop for AtomicsInUse {
    fn drop(&mut self) {
        let mut in_use = all_in_use();
        for slice in &self.0 {
            let index = in_use.iter().position(|other| other == slice).expect("it has entered");
            in_use.swap_remove(index);
        }
    }
}
