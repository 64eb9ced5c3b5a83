//! Making a context current for one call, and leaving the thread as it was.

use std::{mem::ManuallyDrop, ptr::null_mut, sync::Arc};

use cudarc::driver::{
    CudaContext, DriverError,
    sys::{self, CUstreamCaptureMode},
};
use gpu_stream_core::{Error, Result, StreamId};

use crate::{
    driver::{self, Driver, check},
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
}

/// Gives the thread its context and its capture mode back.
pub(crate) struct Entered {
    /// Null if the thread had none, or ours: ours then stays, which makes the next call cheaper.
    other: sys::CUcontext,
    capture_mode: Option<CUstreamCaptureMode>,
}

impl Entered {
    /// For cudarc's calls that make a context current on their own.
    pub(crate) fn keep_current() -> Self {
        let mut other = null_mut();
        // SAFETY: the pointer is valid. If the driver is gone, there is nothing to restore.
        unsafe { sys::cuCtxGetCurrent(&mut other) };
        Self { other, capture_mode: None }
    }
}

impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: both values came from the driver on this thread, a moment ago.
        unsafe {
            if let Some(mode) = &mut self.capture_mode {
                sys::cuThreadExchangeStreamCaptureMode(mode);
            }
            if !self.other.is_null() {
                sys::cuCtxSetCurrent(self.other);
            }
        }
    }
}

impl Context {
    pub(crate) fn new(driver: Driver, cudarc: Arc<CudaContext>) -> Result<Arc<Self>> {
        let mut context =
            Self { cudarc: ManuallyDrop::new(cudarc), driver, default_stream: StreamId::unique(), sanitizer: None };
        context.sanitizer = context.with_cudarc("cuStreamCreate", Sanitizer::detect)?;
        Ok(Arc::new(context))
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
        let mut entered = Entered::keep_current();
        if entered.other == self.handle() {
            entered.other = null_mut();
        } else {
            // SAFETY: `cudarc` keeps the context alive.
            check("cuCtxSetCurrent", unsafe { sys::cuCtxSetCurrent(self.handle()) })?;
        }
        Ok(entered)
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

    /// Makes one of cudarc's safe calls.
    pub(crate) fn with_cudarc<R>(
        &self,
        call: &'static str,
        make: impl FnOnce(&Arc<CudaContext>) -> Result<R, DriverError>,
    ) -> Result<R> {
        let _entered = self.enter_relaxed()?;
        make(&self.cudarc).map_err(|error| driver::error(call, error.0))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        let _entered = self.enter_relaxed();
        self.sanitizer = None;
        // SAFETY: the field is not used again.
        unsafe { ManuallyDrop::drop(&mut self.cudarc) };
    }
}
