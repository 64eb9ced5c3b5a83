//! The bytes at one end of a copy, or of a fill.

use std::{ops::Range, sync::Arc};

use super::{Allocation, table};
use crate::{
    abi::{Result, Status, require},
    engine::Run,
    races::{Access, ByteSet},
};

/// A write of at most this many bytes may be of a flag that a kernel polls.
const FLAG_BYTES: u64 = 8;

/// The bytes of a row, the rows of a layer, and the layers.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct Extent {
    pub(crate) width: u64,
    pub(crate) height: u64,
    pub(crate) depth: u64,
}

impl Extent {
    pub(crate) fn is_empty(self) -> bool {
        self.width == 0 || self.height == 0 || self.depth == 0
    }

    /// It cannot overflow for the extent of a region.
    pub(super) fn bytes(self) -> u64 {
        self.width * self.height * self.depth
    }
}

/// Rows at ascending addresses, all in one allocation or all in pageable memory.
#[derive(Clone, Default)]
pub(crate) struct Region {
    /// `None` for pageable memory, and if it is empty.
    pub(crate) allocation: Option<Arc<Allocation>>,
    /// From its first byte to its last.
    hull: Range<u64>,
    extent: Extent,
    pitch: u64,
    layer_pitch: u64,
}

impl Region {
    /// Refuses rows that overlap, or that are not all in memory of one kind. A pitch counts only where it is stepped over.
    pub(super) fn new(start: u64, extent: Extent, pitch: u64, layer_pitch: u64) -> Result<Self> {
        if extent.is_empty() {
            return Ok(Self::default());
        }
        let span = |part: u64, pitch: u64, count: u64| {
            pitch.checked_mul(count - 1)?.checked_add(part).filter(|_| count == 1 || pitch >= part)
        };
        let len = span(extent.width, pitch, extent.height).and_then(|layer| span(layer, layer_pitch, extent.depth));
        let hull = start..len.and_then(|len| start.checked_add(len)).ok_or(Status::INVALID_VALUE)?;
        Ok(Self { allocation: allocation_with(&hull)?, hull, extent, pitch, layer_pitch })
    }

    /// Of a buffer of the driver's own, with no gaps.
    pub(super) fn packed(buffer: &mut [u8], extent: Extent) -> Self {
        assert_eq!(buffer.len() as u64, extent.bytes());
        let start = buffer.as_mut_ptr().expose_provenance() as u64;
        let (pitch, layer_pitch) = (extent.width, extent.width * extent.height);
        Self { allocation: None, hull: start..start + extent.bytes(), extent, pitch, layer_pitch }
    }

    pub(crate) fn is_pageable(&self) -> bool {
        self.allocation.is_none() && !self.hull.is_empty()
    }

    /// Whether its bytes are still there, as they were when it was made.
    pub(super) fn is_accessible(&self) -> bool {
        !self.allocation.as_ref().is_some_and(|it| it.is_unregistered())
    }

    /// Refuses it as a target if the host may be unable to write it.
    pub(super) fn writable(self) -> Result<Self> {
        require(!self.allocation.as_ref().is_some_and(|it| it.is_registered_read_only())).map(|()| self)
    }

    fn is_dense(&self) -> bool {
        self.hull.end - self.hull.start == self.extent.bytes()
    }

    /// In order. Rows with no gaps are one, if `may_join`.
    fn rows_joined_if(&self, may_join: bool) -> impl Iterator<Item = Range<u64>> {
        let Extent { width, height, depth } = match may_join && self.is_dense() && !self.hull.is_empty() {
            true => Extent { width: self.extent.bytes(), height: 1, depth: 1 },
            false => self.extent,
        };
        let layers = (0..depth).map(|layer| self.hull.start + layer * self.layer_pitch);
        let starts = layers.flat_map(move |layer| (0..height).map(move |row| layer + row * self.pitch));
        starts.map(move |start| start..start + width)
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = Range<u64>> {
        self.rows_joined_if(true)
    }

    /// Each row with its counterpart in `other`, which has the same extent.
    pub(super) fn rows_with(&self, other: &Self) -> impl Iterator<Item = (Range<u64>, Range<u64>)> {
        self.rows_joined_if(other.is_dense()).zip(other.rows_joined_if(self.is_dense()))
    }

    pub(super) fn touch(&self, run: &mut Run<'_>, access: Access) {
        let Some(allocation) = &self.allocation else { return };
        run.touch(allocation, access, ByteSet::from_iter(self.rows()));
        if access == Access::Write && self.extent.bytes() <= FLAG_BYTES {
            run.note_flag_write();
        }
    }
}

/// `None` for pageable memory. Memory that a stream frees is not refused: whether its use is too late is for the check.
fn allocation_with(bytes: &Range<u64>) -> Result<Option<Arc<Allocation>>> {
    match table::around(bytes.start) {
        [Some(allocation), _] if bytes.start < allocation.end_with_gap() => {
            require(bytes.end <= allocation.addresses.end && !allocation.is_freed_by_host())?;
            Ok(Some(allocation))
        }
        _ => require(is_mapped(bytes)).map(|()| None),
    }
}

/// Whether the process has all of these addresses.
pub(super) fn is_mapped(bytes: &Range<u64>) -> bool {
    // SAFETY: neither call changes anything: on Linux, `MS_ASYNC` only looks for holes in the range.
    unsafe {
        let start = bytes.start - bytes.start % libc::sysconf(libc::_SC_PAGESIZE) as u64;
        start != 0 && libc::msync(pointer(start), (bytes.end - start) as usize, libc::MS_ASYNC) == 0
    }
}

/// A device's addresses are the host's.
pub(super) fn pointer<T>(address: u64) -> *mut T {
    std::ptr::with_exposed_provenance_mut(address as usize)
}
