//! Arguments as pointers, for foreign work and for bodies that take a run-time list.

use std::{any::type_name, fmt, marker::PhantomData};

use bytemuck::{AnyBitPattern, Pod};

use super::{Signature, args::Header, param::sealed};
use crate::{
    backend::{Address, ParamKind},
    base::{Error, Result},
    engine::check_elements,
};

/// A slice as [foreign work](crate::Foreign) gets it. It is valid only for work submitted there and then.
#[derive(Debug)]
pub struct RawSlice<T> {
    address: Address,
    len: usize,
    _element: PhantomData<fn() -> T>,
}

impl<T> RawSlice<T> {
    #[inline]
    pub(super) fn unpack(words: &[u64]) -> Self {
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

    /// The elements, for a CPU body. It may use them as they were declared, until it returns.
    pub fn as_ptr(&self) -> *mut [T] {
        std::ptr::slice_from_raw_parts_mut(self.address.as_ptr(), self.len)
    }
}

/// An [`Args`](crate::Args) as a CPU body, a check or foreign work gets it. As a [`Signature`] it stands for any such list.
///
/// Arguments count from zero, and what was only declared is none. One that is asked for as what it is not gives
/// [`Error::BadArgument`].
pub struct RawArgs {
    words: Vec<u64>,
    /// Where each argument's header is.
    starts: Vec<usize>,
}

/// Where the header of each argument is.
fn starts(words: &[u64]) -> impl Iterator<Item = usize> {
    let next = |start: &usize| Some(start + 1 + Header::unpack(*words.get(*start)?).words());
    std::iter::successors(Some(0), next).take_while(|start| *start < words.len())
}

impl RawArgs {
    /// The number of arguments.
    pub fn len(&self) -> usize {
        self.starts.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.starts.is_empty()
    }

    fn read<R>(
        &self,
        index: usize,
        expected: fmt::Arguments<'_>,
        read: impl FnOnce(Header, &[u64]) -> Option<R>,
    ) -> Result<R> {
        let found =
            self.starts.get(index).and_then(|start| read(Header::unpack(self.words[*start]), &self.words[start + 1..]));
        let describe = || match self.len() {
            len if index >= len => format!("{expected}, as the list has only {len}"),
            _ => expected.to_string(),
        };
        found.ok_or_else(|| Error::BadArgument { index, expected: describe() })
    }

    /// The scalar or struct at `index`.
    pub fn scalar<T: AnyBitPattern>(&self, index: usize) -> Result<T> {
        self.read(index, format_args!("a scalar of type {}", type_name::<T>()), |header, words| {
            let is_as_large = header == Header::Scalar { bytes: size_of::<T>() };
            is_as_large.then(|| bytemuck::pod_read_unaligned(&bytemuck::cast_slice(words)[..size_of::<T>()]))
        })
    }

    /// The pointer at `index`, which may be null, or have been passed as a scalar.
    pub fn address(&self, index: usize) -> Result<Address> {
        self.read(index, format_args!("a pointer"), |header, words| (header.bytes() == 8).then(|| Address(words[0])))
    }

    /// The memory at `index`. For a 2D region it reaches from the first element to the last, but the gaps are not the work's.
    pub fn slice<T: Pod>(&self, index: usize) -> Result<RawSlice<T>> {
        self.read(index, format_args!("a slice of {}", type_name::<T>()), |header, words| {
            let Header::Memory { .. } = header else { return None };
            let len = check_elements::<T>(Address(words[0]), words[1] as usize).ok()?;
            Some(RawSlice::unpack(&[words[0], len as u64]))
        })
    }
}

impl fmt::Debug for RawArgs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawArgs").field("len", &self.len()).finish_non_exhaustive()
    }
}

impl sealed::Signature for RawArgs {}

impl Signature for RawArgs {
    type Host<'a> = Self;
    type Checked = Self;
    type Raw = Self;

    const KINDS: &'static [ParamKind] = &[];
    const IS_LIST: bool = true;

    unsafe fn host<'a>(words: &[u64]) -> Self::Host<'a> {
        Self::checked(words)
    }

    fn checked(words: &[u64]) -> Self {
        Self { words: words.to_vec(), starts: starts(words).collect() }
    }

    unsafe fn raw(words: &[u64]) -> Self {
        Self::checked(words)
    }

    fn is_aligned(words: &[u64], index: usize, bytes: u64) -> bool {
        starts(words).nth(index).is_some_and(|start| match (Header::unpack(words[start]), &words[start + 1..]) {
            (Header::Memory { pitch }, [address, reach, ..]) => {
                (address | pitch as u64).is_multiple_of(bytes) || *reach == 0
            }
            (Header::Scalar { bytes: 8 }, [address, ..]) => address.is_multiple_of(bytes),
            _ => false,
        })
    }
}
