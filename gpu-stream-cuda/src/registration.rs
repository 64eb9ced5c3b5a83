//! Memory from elsewhere: pinning the host's, and checking a device's.

use std::{ffi::c_void, ptr::null_mut};

use cudarc::driver::sys::{self, CUdevice_attribute, CUmemorytype, CUpointer_attribute, CUresult};
use gpu_stream_core::{Access, Error, Place, Result, backend::Address};

use crate::{
    context::Context,
    driver::{call, warn_on_error},
};

fn bad_memory(reason: impl Into<String>) -> Error {
    Error::BadMemory { reason: reason.into() }
}

/// Gives the address at which kernels find it.
///
/// # Safety
/// - The range is host memory, and stays valid until it is unpinned.
pub(crate) unsafe fn pin(context: &Context, address: Address, bytes: usize, access: Access) -> Result<Address> {
    let (flags, mut on_device) = (sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP, 0);
    // SAFETY: the caller's duty.
    let register =
        |flags| unsafe { call!(context.enter_relaxed(), cuMemHostRegister_v2(address.as_ptr(), bytes, flags)) };
    // The driver lets no writable region share a page with a read-only one. So the flag is only for pages that need it.
    let can_be_read_only = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED;
    let registered = match register(flags) {
        Err(_) if access == Access::Read && context.attribute(can_be_read_only)? != 0 => {
            register(flags | sys::CU_MEMHOSTREGISTER_READ_ONLY)
        }
        registered => registered,
    };
    registered.map_err(|error| match error {
        Error::Driver { code, .. } if code == CUresult::CUDA_ERROR_OUT_OF_MEMORY as i32 => {
            Error::OutOfMemory { place: Place::Pinned, bytes }
        }
        Error::Driver { code, .. } if code == CUresult::CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED as i32 => {
            bad_memory("some of it is pinned already")
        }
        Error::Driver { message, code, .. } => bad_memory(format!("the driver cannot pin it: {message} ({code})")),
        error => error,
    })?;
    // SAFETY: the range was pinned just now, and nothing has used it. The pointer is valid.
    unsafe {
        call!(context.enter_relaxed(), cuMemHostGetDevicePointer_v2(&mut on_device, address.as_ptr(), 0))
            .inspect_err(|_| unpin(context, address))?;
    }
    Ok(Address(on_device))
}

/// It waits for all the context's work.
///
/// # Safety
/// - `address` was given to [`pin`], and every access through that has finished.
pub(crate) unsafe fn unpin(context: &Context, address: Address) {
    // SAFETY: the caller's duty.
    warn_on_error(unsafe { call!(context.enter_relaxed(), cuMemHostUnregister(address.as_ptr())) });
}

/// Refuses a range that is not within one allocation of device memory that `context` can use.
pub(crate) fn check_device_memory(context: &Context, address: Address, bytes: usize) -> Result<()> {
    let (mut kind, mut is_managed, mut ordinal) = (0_u32, 0_u32, 0_i32);
    let (mut owner, mut start, mut size): (sys::CUcontext, u64, usize) = (null_mut(), 0, 0);
    let questions: [(_, *mut c_void); 6] = [
        (CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (&raw mut kind).cast()),
        (CUpointer_attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED, (&raw mut is_managed).cast()),
        (CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, (&raw mut ordinal).cast()),
        (CUpointer_attribute::CU_POINTER_ATTRIBUTE_CONTEXT, (&raw mut owner).cast()),
        (CUpointer_attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, (&raw mut start).cast()),
        (CUpointer_attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE, (&raw mut size).cast()),
    ];
    let (mut attributes, mut answers) =
        (questions.map(|(attribute, _)| attribute), questions.map(|(_, answer)| answer));
    let (count, attributes, answers) = (questions.len() as u32, attributes.as_mut_ptr(), answers.as_mut_ptr());
    // SAFETY: each answer has room for its attribute. For an unknown address the driver leaves them zero.
    unsafe { call!(context.enter_relaxed(), cuPointerGetAttributes(count, attributes, answers, address.0)) }?;
    Err(bad_memory(match () {
        () if is_managed != 0 => "it is managed memory",
        () if kind != CUmemorytype::CU_MEMORYTYPE_DEVICE as u32 => "it is not device memory",
        () if ordinal as usize != context.cudarc.ordinal() => "it is another device's",
        // Memory from a pool has no context.
        () if !owner.is_null() && owner != context.handle() => "it is another context's",
        () if address.offset(bytes).0 > start + size as u64 => "it reaches past the end of its allocation",
        () => return Ok(()),
    }))
}
