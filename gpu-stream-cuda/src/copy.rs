//! Copies, each of which is one call of the driver.

use std::ptr::{null, null_mut};

use cudarc::driver::sys::{self, CUmemorytype};
use gpu_stream_core::{
    Place, Result,
    backend::{CopyShape, Region},
};

use crate::{Cuda, CudaStream, driver::call};

/// The contexts of the source and the target, if they are device memory of two.
fn peers(from: &Region<'_, Cuda>, to: &Region<'_, Cuda>) -> Option<[sys::CUcontext; 2]> {
    let contexts = [from, to].map(|side| side.owner.context.handle());
    (from.place == Place::Device && to.place == Place::Device && contexts[0] != contexts[1]).then_some(contexts)
}

/// # Safety
/// - As for [`Backend::copy`](gpu_stream_core::Backend::copy).
pub(crate) unsafe fn copy(
    stream: &CudaStream,
    from: Region<'_, Cuda>,
    to: Region<'_, Cuda>,
    bytes: usize,
) -> Result<()> {
    let (entered, stream, source, target) = (stream.context().enter(), stream.cu_stream(), from.address, to.address);
    // SAFETY: the caller's duty. Pinned memory is portable, so any context can use it.
    unsafe {
        match (from.place, to.place, peers(&from, &to)) {
            (Place::Pinned, ..) => call!(entered, cuMemcpyHtoDAsync_v2(target.0, source.as_ptr(), bytes, stream)),
            (_, Place::Pinned, _) => call!(entered, cuMemcpyDtoHAsync_v2(target.as_ptr(), source.0, bytes, stream)),
            (.., None) => call!(entered, cuMemcpyDtoDAsync_v2(target.0, source.0, bytes, stream)),
            (.., Some([source_context, target_context])) => {
                call!(entered, cuMemcpyPeerAsync(target.0, target_context, source.0, source_context, bytes, stream))
            }
        }
    }
}

fn memory_type(place: Place) -> CUmemorytype {
    if place == Place::Device { CUmemorytype::CU_MEMORYTYPE_DEVICE } else { CUmemorytype::CU_MEMORYTYPE_HOST }
}

/// The driver's description of a copy, with the fields that its 2D and its 3D form share. It reads the address that
/// goes with each memory type.
macro_rules! description {
    ($form:ident, $from:ident, $to:ident, $shape:ident, $($field:ident: $value:expr),*) => {
        sys::$form {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: memory_type($from.place),
            srcHost: if $from.place == Place::Device { null() } else { $from.address.as_ptr() },
            srcDevice: $from.address.0,
            srcArray: null_mut(),
            srcPitch: $shape.from_pitch,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: memory_type($to.place),
            dstHost: if $to.place == Place::Device { null_mut() } else { $to.address.as_ptr() },
            dstDevice: $to.address.0,
            dstArray: null_mut(),
            dstPitch: $shape.to_pitch,
            WidthInBytes: $shape.width,
            Height: $shape.height,
            $($field: $value),*
        }
    };
}

/// # Safety
/// - As for [`Backend::copy_2d`](gpu_stream_core::Backend::copy_2d).
pub(crate) unsafe fn copy_2d(
    stream: &CudaStream,
    from: Region<'_, Cuda>,
    to: Region<'_, Cuda>,
    shape: CopyShape,
) -> Result<()> {
    let (entered, stream) = (stream.context().enter(), stream.cu_stream());
    let Some([source, target]) = peers(&from, &to) else {
        // SAFETY: the caller's duty.
        return unsafe { call!(entered, cuMemcpy2DAsync_v2(&description!(CUDA_MEMCPY2D, from, to, shape,), stream)) };
    };
    // Between contexts there is only the 3D form.
    let one_layer = description!(
        CUDA_MEMCPY3D_PEER, from, to, shape, Depth: 1,
        srcContext: source, srcZ: 0, srcLOD: 0, srcHeight: shape.height,
        dstContext: target, dstZ: 0, dstLOD: 0, dstHeight: shape.height
    );
    // SAFETY: the caller's duty.
    unsafe { call!(entered, cuMemcpy3DPeerAsync(&one_layer, stream)) }
}

/// A copy within one context, as a graph's node.
pub(crate) fn node_parameters(
    from: Region<'_, Cuda>,
    to: Region<'_, Cuda>,
    mut shape: CopyShape,
) -> sys::CUDA_MEMCPY3D {
    if shape.height == 1 {
        // The driver limits a pitch, but not the width of a single row.
        (shape.from_pitch, shape.to_pitch) = (0, 0);
    }
    description!(
        CUDA_MEMCPY3D, from, to, shape, Depth: 1,
        reserved0: null_mut(), srcZ: 0, srcLOD: 0, srcHeight: 0,
        reserved1: null_mut(), dstZ: 0, dstLOD: 0, dstHeight: 0
    )
}
