//! Device and pinned memory, which are both the host's.

use std::alloc::{self, Layout};

use gpu_stream::{
    Error, Place, Result,
    backend::{ALIGNMENT, Address, Word},
};

/// What a device says that it has. Only each request is held to it, not their sum.
pub const CAPACITY: usize = 1 << 30;

pub fn allocate(place: Place, bytes: usize) -> Result<Address> {
    let layout = Layout::from_size_align(bytes, ALIGNMENT).ok().filter(|_| (1..=CAPACITY).contains(&bytes));
    // SAFETY: the size is not zero.
    let pointer = layout.map(|layout| unsafe { alloc::alloc(layout) }).filter(|pointer| !pointer.is_null());
    pointer.map(Address::of).ok_or(Error::OutOfMemory { place, bytes })
}

/// # Safety
/// `address` is from [`allocate`] with these `bytes`, and nothing uses it any more.
pub unsafe fn free(address: Address, bytes: usize) {
    // SAFETY: this is the layout that `allocate` checked and used.
    unsafe { alloc::dealloc(address.as_ptr(), Layout::from_size_align_unchecked(bytes, ALIGNMENT)) }
}

/// # Safety
/// The range is allocated and aligned to the word, and nothing else touches it meanwhile.
pub unsafe fn fill(address: Address, word: Word, count: usize) {
    // SAFETY: the caller vouches for the range. It may be uninitialised, so no slice is made of it.
    unsafe {
        match word {
            Word::U8(value) => address.as_ptr::<u8>().write_bytes(value, count),
            Word::U16(value) => (0..count).for_each(|at| address.as_ptr::<u16>().add(at).write(value)),
            Word::U32(value) => (0..count).for_each(|at| address.as_ptr::<u32>().add(at).write(value)),
        }
    }
}
