//! The ways to get a backend: on the primary context, on one of cudarc's, or on a raw handle.

use std::{ffi::c_void, panic::AssertUnwindSafe, sync::Arc};

use cudarc::driver::{
    CudaContext, DriverError, result,
    sys::{self, CUdevice_attribute},
};
use gpu_stream_core::{
    Error, EventKind, PriorityRange, Refused, Result, Stream, StreamKind,
    backend::{Address, DeviceInfo, lend},
};

use crate::{
    Cuda, CudaStream,
    context::{Context, ProgramsOwner},
    driver::{self, Driver, call, unavailable},
    gate::Gates,
    memory::MemoryPool,
};

fn describe(context: &Context) -> Result<DeviceInfo> {
    let (mut least, mut greatest) = (0, 0);
    // SAFETY: the pointers are valid.
    unsafe { call!(context.enter(), cuCtxGetStreamPriorityRange(&mut least, &mut greatest)) }?;
    let name = context.with_cudarc("cuDeviceGetName", |cudarc| cudarc.name())?;
    let memory = context.with_cudarc("cuDeviceTotalMem", |cudarc| cudarc.total_mem())?;
    let mut info = DeviceInfo::new(context.cudarc.ordinal(), name, memory, PriorityRange { least, greatest });
    let (major, minor) = context.with_cudarc("cuDeviceGetAttribute", |cudarc| cudarc.compute_capability())?;
    info.compute_capability = (major as u32, minor as u32);
    info.multiprocessors = context.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
    info.shared_memory_per_block =
        context.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
    Ok(info)
}

/// # Safety
/// - The handle is null or a live context, and the result is never dropped.
unsafe fn wrap(handle: sys::CUcontext, device_count: usize) -> Result<Arc<CudaContext>, DriverError> {
    let mut device = 0;
    // SAFETY: the caller's duty; and the pointer is valid.
    unsafe {
        result::ctx::set_current(handle)?;
        sys::cuCtxGetDevice(&mut device).result()?;
        let ordinal = (0..device_count).find(|ordinal| result::device::get(*ordinal as i32) == Ok(device));
        CudaContext::from_raw_context(
            ordinal.ok_or(DriverError(sys::CUresult::CUDA_ERROR_INVALID_DEVICE))?,
            device,
            handle,
        )
    }
}

impl Cuda {
    /// The backend on a context of cudarc's, whose settings stay as they are, except that loading a kernel raises its
    /// stack size if a launch would.
    ///
    /// If the context has no stream of cudarc's yet, cudarc synchronizes it, as it does for any first stream.
    pub fn on_context(context: Arc<CudaContext>) -> Result<Self> {
        Self::new(Context::new(Driver::load()?, context, None)?)
    }

    /// The backend on a `CUcontext` from anywhere, such as another version of cudarc, or cust. It is never destroyed here.
    ///
    /// `owner` is dropped after all else of the backend's, on any thread. For streams see
    /// [`queue_on_raw`](crate::CudarcDevice::queue_on_raw).
    ///
    /// # Safety
    /// - `context` is null, which is refused, or stays a valid context while `owner` lives.
    /// - Nothing of cudarc's that comes from this backend, such as an exported slice, outlives the context.
    pub unsafe fn on_raw_context<O: Send + 'static>(context: *mut c_void, owner: O) -> Result<Self, Refused<O>> {
        lend(owner, |owner| {
            let (driver, handle) = (Driver::load()?, Address::of(context));
            let count = driver.device_count()?;
            // SAFETY: the caller's duty. A `Context` with an owner does not drop cudarc's.
            let wrap = move || unsafe { wrap(handle.as_ptr(), count) };
            Self::on_private_handle(driver, ("cuCtxGetDevice", wrap), Some(Box::new(AssertUnwindSafe(owner.clone()))))
        })
    }

    pub(crate) fn on_primary_context(ordinal: usize) -> Result<Self> {
        let driver = Driver::load()?;
        match driver.device_count()? {
            count if ordinal >= count => Err(Error::NoSuchDevice { ordinal, count }),
            _ => Self::on_private_handle(driver, ("cuDevicePrimaryCtxRetain", move || CudaContext::new(ordinal)), None),
        }
    }

    /// `make` gives a handle of cudarc's that nobody else has.
    fn on_private_handle(
        driver: Driver,
        (call, make): (&'static str, impl FnOnce() -> Result<Arc<CudaContext>, DriverError> + Send + 'static),
        owner: Option<ProgramsOwner>,
    ) -> Result<Self> {
        // cudarc would replace this thread's current context, and putting one back is unsafe if it was destroyed.
        let made =
            std::thread::Builder::new().spawn(make)?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        let context = made.map_err(|error| driver::error(call, error.0))?;
        // With tracking on, cudarc's first stream would wait for all other work on the GPU.
        // SAFETY: this handle is new and private, so it has no slices to track.
        unsafe { context.disable_event_tracking() };
        let backend = Self::new(Context::new(driver, context, owner)?)?;
        // SAFETY: as above.
        unsafe { backend.context().enable_event_tracking() };
        Ok(backend)
    }

    fn new(context: Arc<Context>) -> Result<Self> {
        if !context.cudarc.has_async_alloc() {
            return Err(unavailable(
                "the device has no stream-ordered memory pools, as under Windows TCC and on some vGPUs",
            ));
        }
        let info = describe(&context)?;
        let housekeeping = CudaStream::new(&context, StreamKind::NonBlocking, info.priorities.least)?;
        let probe = housekeeping.event(EventKind::Plain)?;
        housekeeping.record(&probe)?;
        Ok(Self { info, pool: MemoryPool::new(housekeeping)?, gates: Gates::new(&context), probe, context })
    }

    /// The context as cudarc's.
    pub fn context(&self) -> &Arc<CudaContext> {
        &self.context.cudarc
    }
}
