//! The host memory behind one allocation.

use std::alloc::Layout;

use gpu_stream_core::{
    Place,
    backend::{ALIGNMENT, Address},
};
use memmap2::{MmapMut, MmapOptions};

/// New memory is junk, so that a missing write shows.
pub(crate) const POISON: u8 = 0xCD;
/// Where not all of it is, this much is. More would cost a pass over it.
const POISONED: usize = 4096;
/// From this size on device memory is mapped, so that the system commits only the pages that are touched.
const SMALLEST_MAPPED: usize = 1 << 20;
/// Maps can adjoin. With this much after each, a kernel that runs past its end does not land in another of its arguments.
const GAP: usize = 1 << 20;

/// Device memory is initialised, as a CPU body may get it as a slice before anything has written it.
pub(crate) enum Storage {
    Allocated(Address, Layout),
    Mapped(Address, MmapMut),
}

impl Storage {
    /// `None` if the host has no room.
    pub(crate) fn new(place: Place, bytes: usize) -> Option<Self> {
        let storage = if place == Place::Device && bytes >= SMALLEST_MAPPED {
            let mut map = MmapOptions::new().len(bytes.checked_add(GAP)?).no_reserve_swap().map_anon().ok()?;
            Self::Mapped(Address::of(map.as_mut_ptr()), map)
        } else {
            let layout = Layout::from_size_align(bytes.max(1), ALIGNMENT).ok()?;
            // SAFETY: the layout's size is not zero.
            Self::Allocated(Address::of(std::ptr::NonNull::new(unsafe { std::alloc::alloc(layout) })?.as_ptr()), layout)
        };
        let poisoned = if place == Place::Device { junk_in_device_memory(bytes) } else { bytes.min(POISONED) };
        // SAFETY: the new memory has `bytes`.
        unsafe { storage.address().as_ptr::<u8>().write_bytes(POISON, poisoned) };
        Some(storage)
    }

    pub(crate) fn address(&self) -> Address {
        match self {
            Self::Allocated(address, _) | Self::Mapped(address, _) => *address,
        }
    }

    pub(crate) fn end(&self) -> usize {
        match self {
            Self::Allocated(address, layout) => address.0 as usize + layout.size(),
            Self::Mapped(address, map) => address.0 as usize + map.len() - GAP,
        }
    }
}

/// New device memory of this size starts with so many bytes of junk. The rest are zeros.
pub(crate) fn junk_in_device_memory(bytes: usize) -> usize {
    if bytes >= SMALLEST_MAPPED { POISONED } else { bytes }
}

impl Drop for Storage {
    fn drop(&mut self) {
        if let Self::Allocated(address, layout) = *self {
            // SAFETY: `new` got this address for this layout.
            unsafe { std::alloc::dealloc(address.as_ptr(), layout) };
        }
    }
}
