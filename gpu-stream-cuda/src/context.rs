//! Making a context current for one call, and leaving the thread as it was.

use std::{
    mem::ManuallyDrop,
    panic::{RefUnwindSafe, UnwindSafe},
    ptr::null_mut,
    sync::Arc,
};

use cudarc::driver::{
    CudaContext, DriverError,
    sys::{self, CUstreamCaptureMode},
};
use gpu_stream_core::{Error, Result, StreamId};

use crate::{
    driver::{self, Driver, check},
    retired::RetiredList,
    sanitizer::Sanitizer,
};

/// A CUDA context, with the driver's entry points. Everything on a device keeps it alive.
pub(crate) struct Context {
    /// Dropped by hand, as cudarc makes the context current for that.
    pub(crate) cudarc: ManuallyDrop<Arc<CudaContext>>,
    pub(crate) driver: Driver,
    /// All handles to the legacy default stream have this id.
    pub(crate) default_stream: StreamId,
    pub(crate) sanitizer: Option<Sanitizer>,
    pub(crate) retired: RetiredList,
    /// Set if the context is the program's, which cudarc must then not destroy.
    owner: Option<ProgramsOwner>,
}

/// What keeps a raw handle of the program's valid.
pub(crate) type ProgramsOwner = Box<dyn Send + Sync + RefUnwindSafe + UnwindSafe>;

/// Gives the thread its context and its capture mode back.
pub(crate) struct Entered {
    /// Ours was pushed over another context. If the thread had none, ours stays, which makes the next call cheaper.
    is_pushed: bool,
    capture_mode: Option<CUstreamCaptureMode>,
}

impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the mode came from the driver on this thread, a moment ago. Unlike setting the other context again, a
        // pop is safe even if another thread has destroyed that context.
        unsafe {
            if let Some(mode) = &mut self.capture_mode {
                sys::cuThreadExchangeStreamCaptureMode(mode);
            }
            if self.is_pushed {
                sys::cuCtxPopCurrent_v2(&mut null_mut());
            }
        }
    }
}

#[inline]
fn current() -> sys::CUcontext {
    let mut current = null_mut();
    // SAFETY: the pointer is valid. If the driver is gone it stays null, and the next call says so.
    unsafe { sys::cuCtxGetCurrent(&mut current) };
    current
}

impl Context {
    pub(crate) fn new(driver: Driver, cudarc: Arc<CudaContext>, owner: Option<ProgramsOwner>) -> Result<Arc<Self>> {
        let mut context = Self {
            cudarc: ManuallyDrop::new(cudarc),
            driver,
            default_stream: StreamId::unique(),
            sanitizer: None,
            retired: RetiredList::default(),
            owner,
        };
        context.sanitizer = context.with_cudarc("cuStreamCreate", Sanitizer::detect)?;
        Ok(Arc::new(context))
    }

    /// Call it before creating anything, which may block for the same reasons.
    pub(crate) fn destroy_retired(&self) {
        let retired = self.retired.take();
        if !retired.is_empty() {
            match self.enter_relaxed() {
                Ok(_entered) => drop(retired),
                // The context is lost, and its objects with it.
                Err(_) => std::mem::forget(retired),
            }
        }
    }

    /// Follows a query that said "done" with a synchronize, if the sanitizer needs to see one.
    #[inline]
    pub(crate) fn confirm(&self, is_done: bool, synchronize: impl FnOnce() -> Result<()>) -> Result<bool> {
        if is_done && self.sanitizer.is_some() {
            synchronize()?;
        }
        Ok(is_done)
    }

    #[inline]
    pub(crate) fn handle(&self) -> sys::CUcontext {
        self.cudarc.cu_ctx()
    }

    #[inline]
    pub(crate) fn owns(&self, owner: &Self, what: &'static str) -> Result<()> {
        if self.handle() == owner.handle() { Ok(()) } else { Err(Error::WrongDevice { what }) }
    }

    /// For calls that a stream capture allows.
    #[inline]
    pub(crate) fn enter(&self) -> Result<Entered> {
        let current = current();
        if current == self.handle() {
            return Ok(Entered { is_pushed: false, capture_mode: None });
        }
        self.switch_from(current)
    }

    #[cold]
    fn switch_from(&self, current: sys::CUcontext) -> Result<Entered> {
        self.driver.process.check()?;
        // SAFETY: `cudarc` keeps the context alive.
        unsafe {
            match current.is_null() {
                true => check("cuCtxSetCurrent", sys::cuCtxSetCurrent(self.handle())),
                false => check("cuCtxPushCurrent_v2", sys::cuCtxPushCurrent_v2(self.handle())),
            }
        }?;
        Ok(Entered { is_pushed: !current.is_null(), capture_mode: None })
    }

    /// For queries, allocations and frees, which would otherwise ruin another library's capture.
    #[inline]
    pub(crate) fn enter_relaxed(&self) -> Result<Entered> {
        let mut entered = self.enter()?;
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the pointer is valid.
        check("cuThreadExchangeStreamCaptureMode", unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) })?;
        entered.capture_mode = Some(mode);
        Ok(entered)
    }

    pub(crate) fn attribute(&self, attribute: sys::CUdevice_attribute) -> Result<u32> {
        self.with_cudarc("cuDeviceGetAttribute", |cudarc| cudarc.attribute(attribute)).map(|value| value as u32)
    }

    /// Makes one of cudarc's safe calls.
    pub(crate) fn with_cudarc<R>(
        &self,
        call: &'static str,
        make: impl FnOnce(&Arc<CudaContext>) -> Result<R, DriverError>,
    ) -> Result<R> {
        let (_entered, _deferred) = (self.enter_relaxed()?, DeferredError::set_aside(&self.cudarc));
        make(&self.cudarc).map_err(|error| driver::error(call, error.0))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.destroy_retired();
        let (before, Ok(mut entered)) = (current(), self.enter_relaxed()) else {
            // Only the parent of a fork can release the context, and a driver that has shut down has done so.
            return std::mem::forget((self.sanitizer.take(), self.owner.take()));
        };
        self.sanitizer = None;
        // SAFETY: the field is not used again.
        let cudarc = unsafe { ManuallyDrop::take(&mut self.cudarc) };
        match self.owner {
            Some(_) => std::mem::forget(Arc::try_unwrap(cudarc)),
            None => drop(cudarc),
        }
        // If that destroyed the context, the driver has popped it.
        entered.is_pushed &= current() != before;
    }
}

/// cudarc keeps the error of a drop for its next call. That is the program's error, so our calls leave it there.
pub(crate) struct DeferredError<'a>(&'a CudaContext, Result<(), DriverError>);

impl<'a> DeferredError<'a> {
    /// Takes the error, until this is dropped.
    pub(crate) fn set_aside(context: &'a CudaContext) -> Self {
        Self(context, context.check_err())
    }
}

impl Drop for DeferredError<'_> {
    fn drop(&mut self) {
        self.0.record_err(self.1);
    }
}
