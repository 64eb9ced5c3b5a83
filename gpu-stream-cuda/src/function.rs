//! One kernel of a module: its limits, and launching it.

use std::{ffi::c_void, fmt, ptr::null_mut, sync::Arc};

use cudarc::driver::sys::{self, CUfunction_attribute};
use gpu_stream_core::{
    Grid, Result, Stream, StreamKind,
    backend::{ArgumentSlot, ArgumentWords, KernelLimits},
};
use smallvec::SmallVec;

use crate::{CudaStream, context::Context, driver::call, module::RawModule};

/// One for each parameter. A launch or a patch allocates only past sixteen slices, each a pointer and a length.
pub(crate) type ParameterPointers = SmallVec<[*mut c_void; 32]>;

const EMPTY_KERNEL: &str = ".version 6.0\n.target sm_50\n.address_size 64\n.visible .entry empty() { ret; }\n";

/// A kernel's GPU body, with the module that it is in.
pub struct CudaFunction {
    handle: sys::CUfunction,
    /// Those of its signature, if it came from [`Backend::load`](gpu_stream_core::Backend::load).
    pub(crate) slots: Vec<ArgumentSlot>,
    module: Arc<RawModule>,
}

// SAFETY: the driver's function and launch calls are thread-safe, and each makes the context current first.
unsafe impl Send for CudaFunction {}
// SAFETY: as for `Send`.
unsafe impl Sync for CudaFunction {}

impl CudaFunction {
    pub(crate) fn find(module: &Arc<RawModule>, symbol: &str) -> Result<Option<Self>> {
        Ok(module.function(symbol)?.map(|handle| Self { handle, slots: Vec::new(), module: module.clone() }))
    }

    #[inline]
    fn context(&self) -> &Arc<Context> {
        &self.module.context
    }

    /// Opts in to all the `shared_memory` that the card has; a launch still takes only what it asks for.
    pub(crate) fn unlock_limits(&self, shared_memory: u32) -> Result<KernelLimits> {
        let get = |attribute| {
            let mut value = 0;
            // SAFETY: the function is alive, and the pointer is valid.
            unsafe { call!(self.context().enter(), cuFuncGetAttribute(&mut value, attribute, self.handle)) }
                .map(|()| value as u32)
        };
        let dynamic = shared_memory.saturating_sub(get(CUfunction_attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?);
        let attribute = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function is alive.
        unsafe { call!(self.context().enter_relaxed(), cuFuncSetAttribute(self.handle, attribute, dynamic as i32)) }?;
        reserve_stack(self.context(), get(CUfunction_attribute::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)? as usize)?;
        Ok(KernelLimits::new(get(CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?, dynamic))
    }

    /// `None` if the driver is too old to tell.
    pub(crate) fn parameter_sizes(&self) -> Result<Option<Vec<usize>>> {
        let Some(reflection) = &self.context().driver.reflection else { return Ok(None) };
        let _entered = self.context().enter()?;
        // SAFETY: the function is alive, and its context is current.
        Ok(Some(unsafe { reflection.parameters(self.handle) }?.iter().map(|bytes| bytes.len()).collect()))
    }

    pub(crate) fn blocks_per_multiprocessor(&self, grid: &Grid) -> Result<u32> {
        let (mut blocks, threads, shared) =
            (0, grid.threads.iter().product::<u32>() as i32, grid.shared_memory as usize);
        // SAFETY: the function is alive, and the pointer is valid.
        unsafe {
            call!(
                self.context().enter(),
                cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut blocks, self.handle, threads, shared)
            )
        }
        .map(|()| blocks as u32)
    }

    /// # Safety
    /// - As for [`Backend::launch`](gpu_stream_core::Backend::launch).
    #[inline]
    pub(crate) unsafe fn launch(&self, stream: &CudaStream, grid: &Grid, arguments: ArgumentWords<'_>) -> Result<()> {
        let mut params = ParameterPointers::new();
        params.extend(pointers_to(arguments));
        let ([blocks_x, blocks_y, blocks_z], [x, y, z], shared) = (grid.blocks, grid.threads, grid.shared_memory);
        let (function, stream, params) = (self.handle, stream.cu_stream(), params.as_mut_ptr());
        // SAFETY: the driver only reads the parameters, during the call. The rest is the caller's duty.
        unsafe {
            match grid.is_cooperative {
                false => call!(
                    self.context().enter(),
                    cuLaunchKernel(function, blocks_x, blocks_y, blocks_z, x, y, z, shared, stream, params, null_mut())
                ),
                true => call!(
                    self.context().enter(),
                    cuLaunchCooperativeKernel(function, blocks_x, blocks_y, blocks_z, x, y, z, shared, stream, params)
                ),
            }
        }
    }

    /// A launch as a graph's node. The result points into `pointers`, which was empty, and through it into the arguments.
    #[inline]
    pub(crate) fn node_parameters(
        &self,
        grid: &Grid,
        arguments: ArgumentWords<'_>,
        pointers: &mut ParameterPointers,
    ) -> sys::CUDA_KERNEL_NODE_PARAMS {
        pointers.extend(pointers_to(arguments));
        sys::CUDA_KERNEL_NODE_PARAMS {
            func: self.handle,
            gridDimX: grid.blocks[0],
            gridDimY: grid.blocks[1],
            gridDimZ: grid.blocks[2],
            blockDimX: grid.threads[0],
            blockDimY: grid.threads[1],
            blockDimZ: grid.threads[2],
            sharedMemBytes: grid.shared_memory,
            kernelParams: pointers.as_mut_ptr(),
            extra: null_mut(),
            kern: null_mut(),
            ctx: null_mut(),
        }
    }
}

#[inline]
fn pointers_to(arguments: ArgumentWords<'_>) -> impl Iterator<Item = *mut c_void> {
    arguments.slots.iter().map(move |slot| arguments.words.as_ptr().wrapping_add(slot.word as usize).cast_mut().cast())
}

/// The first launch would grow the context's stack, and wait for all work to do so. A load waits anyway.
fn reserve_stack(context: &Arc<Context>, bytes: usize) -> Result<()> {
    let (limit, mut reserved) = (sys::CUlimit::CU_LIMIT_STACK_SIZE, 0);
    // SAFETY: the pointer is valid.
    unsafe { call!(context.enter(), cuCtxGetLimit(&mut reserved, limit)) }?;
    // SAFETY: it takes no pointer. If there is no memory for it now, there may be at the launch.
    if bytes <= reserved || unsafe { call!(context.enter_relaxed(), cuCtxSetLimit(limit, bytes)) }.is_err() {
        return Ok(());
    }
    // The next kernel to run, whichever it is, still waits for all other work while the GPU takes up the new stack.
    let module = RawModule::load(context, EMPTY_KERNEL.as_bytes(), "empty")?;
    let empty = CudaFunction::find(&module, "empty")?.expect("its text has that entry point");
    let stream = CudaStream::new(context, StreamKind::NonBlocking, 0)?;
    // SAFETY: it has no parameters and touches nothing, and it has finished before its module is unloaded.
    unsafe { empty.launch(&stream, &Grid::new([1; 3], [1; 3]), ArgumentWords { words: &[], slots: &[] }) }?;
    stream.synchronize()
}

impl fmt::Debug for CudaFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CudaFunction").finish_non_exhaustive()
    }
}
