//! Loading and launching a kernel's GPU body.

use std::{
    ffi::{CStr, CString, c_void},
    fmt,
    ptr::{null_mut, without_provenance_mut},
    sync::Arc,
};

use arrayvec::ArrayVec;
use cudarc::driver::sys::{self, CUdevice_attribute, CUfunction_attribute, CUjit_option};
use gpu_stream_core::{
    Error, GpuCode, Grid, Result, Stream, StreamKind,
    backend::{KernelCode, KernelLimits, ParamKind, Passing},
};

use crate::{
    CudaStream,
    context::Context,
    driver::{call, warn_on_error},
};

/// Sixteen slices, each a pointer and a length.
const MOST_PARAMS: usize = 32;
const LOG_BYTES: usize = 16 << 10;
const EMPTY_KERNEL: &str = ".version 6.0\n.target sm_50\n.address_size 64\n.visible .entry empty() { ret; }\n";

/// A kernel's GPU body, with the module that it is in.
pub struct CudaFunction {
    module: sys::CUmodule,
    handle: sys::CUfunction,
    /// For each parameter of the GPU body, the index of its first word.
    offsets: Vec<usize>,
    context: Arc<Context>,
}

// SAFETY: the driver's module and launch calls are thread-safe, and each makes the context current first.
unsafe impl Send for CudaFunction {}
// SAFETY: as for `Send`.
unsafe impl Sync for CudaFunction {}

impl CudaFunction {
    pub(crate) fn load(context: &Arc<Context>, code: &KernelCode) -> Result<(Self, KernelLimits)> {
        let refuse = |log: String| Error::BadKernel { kernel: code.name.to_string(), log };
        let (gpu, entry) = code.gpu.as_ref().ok_or_else(|| refuse("it has no body for CUDA".to_owned()))?;
        let image = match gpu {
            GpuCode::Ptx(text) if text.contains('\0') => return Err(refuse("its PTX has a NUL byte".to_owned())),
            GpuCode::Ptx(text) => aligned(text.as_bytes()),
            GpuCode::Cubin(image) => aligned(image),
            #[cfg(feature = "nvrtc")]
            GpuCode::CudaC(source) => {
                let (major, minor) = context.with_cudarc("cuDeviceGetAttribute", |card| card.compute_capability())?;
                let nvrtc = crate::nvrtc::Nvrtc::load(context.driver.version, 10 * major + minor)?;
                aligned(&nvrtc.compile(&code.name, source, 10 * major + minor).map_err(refuse)?)
            }
            #[cfg(not(feature = "nvrtc"))]
            GpuCode::CudaC(_) => {
                let reason = "this program was built without the feature `nvrtc`".to_owned();
                return Err(Error::Unavailable { what: "NVRTC", reason });
            }
            other => return Err(refuse(format!("CUDA cannot load {other:?}"))),
        };
        let function = Self::from_image(context, &image, (&code.name, entry), code.params)?;
        let limits = function.unlock_limits()?;
        Ok((function, limits))
    }

    fn from_image(
        context: &Arc<Context>,
        image: &[u64],
        (kernel, entry): (&str, &str),
        params: &[ParamKind],
    ) -> Result<Self> {
        let refuse = |log: String| Error::BadKernel { kernel: kernel.to_owned(), log };
        let module = load_module(context, image).map_err(|(error, log)| match error {
            Error::Driver { message, .. } => refuse(format!("{message}\n{log}").trim_end().to_owned()),
            error => error,
        })?;
        let mut function = Self { module, handle: null_mut(), offsets: offsets(params), context: context.clone() };
        let missing = || refuse(format!("its code has no entry point {entry:?}"));
        let name = CString::new(entry).map_err(|_| missing())?;
        // SAFETY: the module is alive, and the pointers are valid. This also loads the function if the driver is lazy.
        match unsafe {
            call!(context.enter_relaxed(), cuModuleGetFunction(&mut function.handle, module, name.as_ptr()))
        } {
            Err(Error::Driver { code, .. }) if code == sys::CUresult::CUDA_ERROR_NOT_FOUND as i32 => Err(missing()),
            found => found.map(|()| function),
        }
    }

    /// Opts in to all the shared memory that the card has; a launch still takes only what it asks for.
    fn unlock_limits(&self) -> Result<KernelLimits> {
        let get = |attribute| {
            let mut value = 0;
            // SAFETY: the function is alive, and the pointer is valid.
            unsafe { call!(self.context.enter(), cuFuncGetAttribute(&mut value, attribute, self.handle)) }
                .map(|()| value)
        };
        let of_card = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN;
        let of_card = self.context.with_cudarc("cuDeviceGetAttribute", |cudarc| cudarc.attribute(of_card))?;
        let dynamic = (of_card - get(CUfunction_attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?).max(0);
        let attribute = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function is alive.
        unsafe { call!(self.context.enter_relaxed(), cuFuncSetAttribute(self.handle, attribute, dynamic)) }?;
        self.reserve_stack(get(CUfunction_attribute::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)? as usize)?;
        Ok(KernelLimits::new(
            get(CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)? as u32,
            dynamic as u32,
        ))
    }

    /// The first launch would grow the context's stack, and wait for all work to do so. A load waits anyway.
    fn reserve_stack(&self, bytes: usize) -> Result<()> {
        let (limit, mut reserved) = (sys::CUlimit::CU_LIMIT_STACK_SIZE, 0);
        // SAFETY: the pointer is valid.
        unsafe { call!(self.context.enter(), cuCtxGetLimit(&mut reserved, limit)) }?;
        // SAFETY: it takes no pointer. If there is no memory for it now, there may be at the launch.
        if bytes <= reserved || unsafe { call!(self.context.enter_relaxed(), cuCtxSetLimit(limit, bytes)) }.is_err() {
            return Ok(());
        }
        // The next kernel to run, whichever it is, still waits for all other work while the GPU takes up the new stack.
        let empty = Self::from_image(&self.context, &aligned(EMPTY_KERNEL.as_bytes()), ("empty", "empty"), &[])?;
        let stream = CudaStream::new(&self.context, StreamKind::NonBlocking, 0)?;
        // SAFETY: it has no parameters and touches nothing, and it has finished before its module is unloaded.
        unsafe { empty.launch(&stream, &Grid::new([1; 3], [1; 3]), &[]) }?;
        stream.synchronize()
    }

    /// # Safety
    /// - As for [`Backend::launch`](gpu_stream_core::Backend::launch).
    #[inline]
    pub(crate) unsafe fn launch(&self, stream: &CudaStream, grid: &Grid, words: &[u64]) -> Result<()> {
        let mut params = ArrayVec::<*mut c_void, MOST_PARAMS>::new();
        // The offsets lie within `words`, which meet the definition.
        params.extend(self.offsets.iter().map(|offset| words.as_ptr().wrapping_add(*offset).cast_mut().cast()));
        let ([blocks_x, blocks_y, blocks_z], [x, y, z], shared) = (grid.blocks, grid.threads, grid.shared_memory);
        let (function, stream, params) = (self.handle, stream.cu_stream(), params.as_mut_ptr());
        // SAFETY: the driver only reads the parameters, during the call. The rest is the caller's duty.
        unsafe {
            call!(
                self.context.enter(),
                cuLaunchKernel(function, blocks_x, blocks_y, blocks_z, x, y, z, shared, stream, params, null_mut())
            )
        }
    }
}

/// A copy that is aligned as an ELF image must be, and ends in a NUL as PTX must.
fn aligned(bytes: &[u8]) -> Vec<u64> {
    let mut words = vec![0; bytes.len() / 8 + 8];
    gpu_stream_core::bytemuck::cast_slice_mut(&mut words)[..bytes.len()].copy_from_slice(bytes);
    words
}

/// An error comes with the compiler's log.
fn load_module(context: &Context, image: &[u64]) -> Result<sys::CUmodule, (Error, String)> {
    let (mut module, mut log) = (null_mut(), vec![0_u8; LOG_BYTES + 1]);
    let mut options = [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast(), without_provenance_mut::<c_void>(LOG_BYTES)];
    let (image, options, values) = (image.as_ptr().cast(), options.as_mut_ptr(), values.as_mut_ptr());
    // SAFETY: PTX ends in a NUL, and the kernel's definition vouches for a cubin. The log has the size given.
    let loaded = unsafe { call!(context.enter_relaxed(), cuModuleLoadDataEx(&mut module, image, 2, options, values)) };
    let log = CStr::from_bytes_until_nul(&log).unwrap_or_default();
    loaded.map(|()| module).map_err(|error| (error, log.to_string_lossy().into_owned()))
}

fn offsets(params: &[ParamKind]) -> Vec<usize> {
    let (mut offsets, mut next) = (Vec::new(), 0);
    for param in params {
        offsets.push(next);
        if matches!(param, ParamKind::Slice { passing: Passing::WithLength, .. }) {
            offsets.push(next + 1);
        }
        next += param.words();
    }
    offsets
}

impl Drop for CudaFunction {
    fn drop(&mut self) {
        // SAFETY: the module is ours, and no launch of it is in flight.
        warn_on_error(unsafe { call!(self.context.enter_relaxed(), cuModuleUnload(self.module)) });
    }
}

impl fmt::Debug for CudaFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CudaFunction").finish_non_exhaustive()
    }
}
