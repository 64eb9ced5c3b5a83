//! A copy as data. Every call describes its copy as one in three dimensions.

use std::sync::Arc;

use super::{
    Allocation,
    region::{Extent, Region, pointer},
};
use crate::{
    abi::{Handle, Result, Status, require},
    engine::{OperationName, Run, Work},
    races::Access,
    report,
};

/// `CUmemorytype`.
pub(super) const HOST: u32 = 1;
pub(super) const DEVICE: u32 = 2;
const ARRAY: u32 = 3;
pub(super) const UNIFIED: u32 = 4;

/// The fields of a `CUDA_MEMCPY3D` for its source, or for its target.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct CopyEnd {
    pub(crate) x: u64,
    pub(crate) y: u64,
    pub(crate) z: u64,
    pub(crate) level_of_detail: u64,
    pub(crate) memory_type: u32,
    pub(crate) host: u64,
    pub(crate) device: u64,
    pub(crate) array: Handle,
    /// It counts only in a `CUDA_MEMCPY3D_PEER`.
    pub(crate) context: Handle,
    /// Zero stands for the least that holds the copy, as it does for `height`.
    pub(crate) pitch: u64,
    pub(crate) height: u64,
}

impl CopyEnd {
    pub(super) fn at(memory_type: u32, address: u64) -> Self {
        let (host, device) = if memory_type == HOST { (address, 0) } else { (0, address) };
        Self { memory_type, host, device, ..Self::default() }
    }

    fn region(&self, extent: Extent) -> Result<Region> {
        if extent.is_empty() {
            return Ok(Region::default());
        }
        let base = match self.memory_type {
            HOST => self.host,
            DEVICE | UNIFIED => self.device,
            ARRAY => return Err(report::unsupported("a copy to or from a CUDA array")),
            _ => return Err(Status::INVALID_VALUE),
        };
        let room = |given: u64, needed: u64| require(given == 0 || given >= needed).map(|()| given.max(needed));
        let pitch = room(self.pitch, self.x.saturating_add(extent.width))?;
        let height = room(self.height, self.y.saturating_add(extent.height))?;
        // An address that saturates is refused with the others that are in no memory.
        let row = self.z.saturating_mul(height).saturating_add(self.y);
        let start = row.saturating_mul(pitch).saturating_add(self.x).saturating_add(base);
        let region = Region::new(start, extent, pitch, pitch.saturating_mul(height))?;
        require(self.memory_type != DEVICE || !region.is_pageable()).map(|()| region)
    }
}

/// `CUDA_MEMCPY3D`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct CopyParameters {
    pub(crate) source: CopyEnd,
    pub(crate) target: CopyEnd,
    pub(crate) extent: Extent,
}

#[derive(Clone)]
pub(crate) struct MemoryCopy {
    pub(crate) parameters: CopyParameters,
    pub(crate) source: Region,
    pub(crate) target: Region,
    /// The bytes of `source`, once they are staged.
    _staging: Option<Arc<Vec<u8>>>,
}

impl MemoryCopy {
    /// It reads and writes pageable memory when it runs, so that memory must last until then.
    pub(crate) fn new(parameters: CopyParameters) -> Result<Self> {
        let CopyParameters { source, target, extent } = parameters;
        Ok(Self {
            parameters,
            source: source.region(extent)?,
            target: target.region(extent)?.writable()?,
            _staging: None,
        })
    }

    /// Reads its pageable source now.
    pub(super) fn staged(self) -> Self {
        let mut buffer = vec![0; self.parameters.extent.bytes() as usize];
        let staging = Region::packed(&mut buffer, self.parameters.extent);
        copy_bytes(&staging, &self.source);
        Self { source: staging, _staging: Some(Arc::new(buffer)), ..self }
    }

    /// Bytes that were never written are so in the target too. Only a kernel's use of them is a finding.
    fn copy_written_state(&self) {
        let Some(allocation @ Allocation { written: Some(target), .. }) = self.target.allocation.as_deref() else {
            return;
        };
        // Junk that a race or a use after free explains is not worth a second finding.
        let source = self.source.allocation.as_ref().filter(|it| !it.has_raced() && it.freed().is_none());
        // The race may show only once later work has run.
        source.iter().filter(|it| it.written.is_some()).for_each(|source| allocation.note_copy_from(source));
        for (to, from) in self.target.rows_with(&self.source) {
            match source.and_then(|it| it.written.as_ref()) {
                Some(source) => target.copy(to.start, source, from.start, to.end - to.start),
                None => target.mark(to.start, to.end - to.start),
            }
        }
    }
}

impl Work for MemoryCopy {
    fn name(&self) -> OperationName {
        OperationName::Other("a copy")
    }

    fn run(&self, run: &mut Run<'_>) -> Result {
        self.copy_written_state();
        if self.source.is_accessible() && self.target.is_accessible() {
            copy_bytes(&self.target, &self.source);
        }
        self.source.touch(run, Access::Read);
        self.target.touch(run, Access::Write);
        Ok(())
    }
}

fn copy_bytes(target: &Region, source: &Region) {
    for (to, from) in target.rows_with(source) {
        // SAFETY: a region keeps its allocation mapped, and to keep pageable memory is the program's duty.
        unsafe { std::ptr::copy(pointer::<u8>(from.start), pointer(to.start), (to.end - to.start) as usize) };
    }
}
