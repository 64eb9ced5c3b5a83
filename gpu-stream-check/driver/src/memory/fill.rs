//! Fills in one and two dimensions.

use std::ops::Range;

use super::{
    copy_calls::Call,
    region::{Extent, Region, pointer},
};
use crate::{
    abi::{Handle, Result, Status, export, require},
    engine::{OperationName, Run, Work},
    races::Access,
};

/// Exports the four forms of a fill for each type of element.
macro_rules! export_fills {
    ($($element:ty: $($row:ident)|+, $($row_on:ident)|+, $($rows:ident)|+, $($rows_on:ident)|+;)*) => {$(
        export! {
            $($row)|+ (address: u64, value: $element, width: u64) => fill(Call::Synchronous, address, 0, value, width, 1);
            $($row_on)|+ (address: u64, value: $element, width: u64, stream: Handle) => fill(Call::On(stream), address, 0, value, width, 1);
            $($rows)|+ (address: u64, pitch: u64, value: $element, width: u64, height: u64) =>
                fill(Call::Synchronous, address, pitch, value, width, height);
            $($rows_on)|+ (address: u64, pitch: u64, value: $element, width: u64, height: u64, stream: Handle) =>
                fill(Call::On(stream), address, pitch, value, width, height);
        }
    )*};
}

export_fills! {
    u8: cuMemsetD8_v2 | cuMemsetD8_v2_ptds, cuMemsetD8Async | cuMemsetD8Async_ptsz,
        cuMemsetD2D8_v2 | cuMemsetD2D8_v2_ptds, cuMemsetD2D8Async | cuMemsetD2D8Async_ptsz;
    u16: cuMemsetD16_v2 | cuMemsetD16_v2_ptds, cuMemsetD16Async | cuMemsetD16Async_ptsz,
        cuMemsetD2D16_v2 | cuMemsetD2D16_v2_ptds, cuMemsetD2D16Async | cuMemsetD2D16Async_ptsz;
    u32: cuMemsetD32_v2 | cuMemsetD32_v2_ptds, cuMemsetD32Async | cuMemsetD32Async_ptsz,
        cuMemsetD2D32_v2 | cuMemsetD2D32_v2_ptds, cuMemsetD2D32Async | cuMemsetD2D32Async_ptsz;
}

/// Fewer zeros are quicker to write than their pages are to get back.
const FEWEST_DISCARDED_BYTES: u64 = 32 << 20;

/// `CUDA_MEMSET_NODE_PARAMS`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct FillParameters {
    pub(crate) address: u64,
    pub(crate) pitch: u64,
    pub(crate) value: u32,
    pub(crate) element_bytes: u32,
    /// In elements.
    pub(crate) width: u64,
    pub(crate) height: u64,
}

#[derive(Clone)]
pub(crate) struct Fill {
    pub(crate) parameters: FillParameters,
    pub(crate) target: Region,
}

impl Fill {
    pub(crate) fn new(parameters: FillParameters) -> Result<Self> {
        let FillParameters { address, pitch, width, height, .. } = parameters;
        let element = u64::from(parameters.element_bytes);
        require(matches!(element, 1 | 2 | 4))?;
        let extent = Extent { width: width.checked_mul(element).ok_or(Status::INVALID_VALUE)?, height, depth: 1 };
        require(extent.is_empty() || address % element == 0 && (height == 1 || pitch % element == 0))?;
        let target = Region::new(address, extent, pitch, 0)?.writable()?;
        require(!target.is_pageable()).map(|()| Self { parameters, target })
    }

    /// Gives the two ends of `row` that are still to be written. Many programs clear far more memory than they use.
    fn discard_pages(&self, row: Range<u64>) -> [Range<u64>; 2] {
        let is_worth_it = self.parameters.value == 0 && row.end - row.start >= FEWEST_DISCARDED_BYTES;
        let allocation = self.target.allocation.as_ref().filter(|_| is_worth_it);
        let zeroed = allocation.and_then(|it| it.discard_pages_within(&row)).unwrap_or(row.end..row.end);
        [row.start..zeroed.start, zeroed.end..row.end]
    }

    fn write<T: Copy>(&self, value: T) {
        for row in self.target.rows().flat_map(|row| self.discard_pages(row)) {
            for index in 0..(row.end - row.start) as usize / size_of::<T>() {
                // SAFETY: the region keeps its allocation mapped, and its rows are aligned.
                unsafe { pointer::<T>(row.start).add(index).write(value) };
            }
        }
    }
}

impl Work for Fill {
    fn name(&self) -> OperationName {
        OperationName::Other("a fill")
    }

    fn run(&self, run: &mut Run<'_>) -> Result {
        if let Some(written) = self.target.allocation.as_ref().and_then(|it| it.written.as_ref()) {
            self.target.rows().for_each(|row| written.mark(row.start, row.end - row.start));
        }
        let FillParameters { value, element_bytes, .. } = self.parameters;
        match element_bytes {
            _ if !self.target.is_accessible() => {}
            1 => self.write(value as u8),
            2 => self.write(value as u16),
            _ => self.write(value),
        }
        self.target.touch(run, Access::Write);
        Ok(())
    }
}

fn fill<T: Into<u32>>(call: Call, address: u64, pitch: u64, value: T, width: u64, height: u64) -> Result {
    let (stream, element_bytes) = (call.stream()?, size_of::<T>() as u32);
    let fill = Fill::new(FillParameters { address, pitch, value: value.into(), element_bytes, width, height })?;
    match width.min(height) {
        0 => Ok(()),
        _ if call.waits_for(&fill.target) => stream.submit_now(fill)?.synchronize(),
        _ => stream.submit(fill),
    }
}
