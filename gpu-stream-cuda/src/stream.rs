use std::{
    fmt,
    mem::ManuallyDrop,
    ptr::null_mut,
    sync::{Arc, atomic::Ordering},
};

use cudarc::driver::{
    self as safe,
    sys::{self, CUstream_flags},
};
use gpu_stream_core::{Error, Event, EventKind, Result, Stream, StreamId, StreamKind, backend::permit_blocking};

use crate::{
    CudaEvent,
    context::{Context, ProgramsOwner},
    driver::{call, check, is_ready, warn_on_error},
    retired::Retired,
};

/// The handles that the driver reserves.
const LEGACY: usize = 1;
const PER_THREAD: usize = 2;

/// A raw CUDA [`Stream`]. Clones are the same stream.
#[derive(Clone)]
pub struct CudaStream(Arc<StreamState>);

/// What the clones of a [`CudaStream`] share.
struct StreamState {
    /// Dropped by hand, with the context current.
    handle: ManuallyDrop<Handle>,
    id: StreamId,
    kind: StreamKind,
    priority: i32,
    context: Arc<Context>,
}

/// The driver's stream. Drop it only while its context is current, which cudarc would otherwise make it for good.
pub(crate) struct Handle {
    cudarc: Arc<safe::CudaStream>,
    owner: Owner,
}

/// Who destroys the driver's stream.
enum Owner {
    /// So that a stream which was handed out lives on, and counts for cudarc's own tracking.
    Cudarc,
    /// cudarc makes no blocking streams.
    Library,
    /// It came as a raw handle.
    Program(#[expect(dead_code, reason = "it is there to be dropped")] ProgramsOwner),
}

impl CudaStream {
    pub(crate) fn new(context: &Arc<Context>, kind: StreamKind, priority: i32) -> Result<Self> {
        if kind != StreamKind::LegacyDefault {
            context.destroy_retired();
        }
        let (cudarc, owner) = match kind {
            StreamKind::LegacyDefault => (context.cudarc.default_stream(), Owner::Cudarc),
            StreamKind::Blocking => {
                let (mut handle, flags) = (null_mut(), CUstream_flags::CU_STREAM_DEFAULT as u32);
                // SAFETY: the pointer is valid; and `drop` destroys the stream only if no wrapper is left.
                unsafe {
                    call!(context.enter_relaxed(), cuStreamCreateWithPriority(&mut handle, flags, priority))?;
                    (context.cudarc.wrap_borrowed_stream(handle), Owner::Library)
                }
            }
            _ => (
                context
                    .with_cudarc("cuStreamCreateWithPriority", |cudarc| cudarc.new_stream_with_priority(priority))?,
                Owner::Cudarc,
            ),
        };
        let priority = if kind == StreamKind::LegacyDefault { 0 } else { priority };
        let stream = Self::assemble(context, cudarc, owner, kind, priority);
        if let Some(sanitizer) = &context.sanitizer {
            context.with_cudarc("cuStreamWaitEvent", |_| sanitizer.introduce(stream.cudarc(), kind))?;
        }
        Ok(stream)
    }

    pub(crate) fn on_cudarc(context: &Arc<Context>, cudarc: Arc<safe::CudaStream>) -> Result<Self> {
        if cudarc.context().cu_ctx() != context.handle() {
            return Err(Error::WrongDevice { what: "stream" });
        }
        Self::on_existing(context, cudarc, Owner::Cudarc)
    }

    /// # Safety
    /// - `handle` is a reserved one, or stays a valid stream while `owner` lives.
    pub(crate) unsafe fn on_raw(context: &Arc<Context>, handle: sys::CUstream, owner: ProgramsOwner) -> Result<Self> {
        let mut its_context = null_mut();
        // SAFETY: the caller's duty; and the pointer is valid.
        unsafe { call!(context.enter(), cuStreamGetCtx(handle, &mut its_context)) }?;
        if its_context != context.handle() {
            return Err(Error::WrongDevice { what: "stream" });
        }
        // SAFETY: the stream is of this context, and the wrapper is kept with its owner.
        Self::on_existing(context, unsafe { context.cudarc.wrap_borrowed_stream(handle) }, Owner::Program(owner))
    }

    /// The stream is of this context.
    fn on_existing(context: &Arc<Context>, cudarc: Arc<safe::CudaStream>, owner: Owner) -> Result<Self> {
        let (handle, mut flags, mut priority) = (cudarc.cu_stream(), 0, 0);
        match handle.addr() {
            0 | LEGACY => return Self::new(context, StreamKind::LegacyDefault, 0),
            PER_THREAD => {
                return Err(Error::other(
                    "the per-thread default stream is a different stream on each thread, so it cannot be a queue",
                ));
            }
            _ => {}
        }
        // SAFETY: its owner keeps the stream alive, and the pointers are valid.
        unsafe {
            call!(context.enter(), cuStreamGetFlags(handle, &mut flags))?;
            call!(context.enter(), cuStreamGetPriority(handle, &mut priority))?;
        }
        let is_blocking = flags & CUstream_flags::CU_STREAM_NON_BLOCKING as u32 == 0;
        let kind = if is_blocking { StreamKind::Blocking } else { StreamKind::NonBlocking };
        Ok(Self::assemble(context, cudarc, owner, kind, priority))
    }

    fn assemble(
        context: &Arc<Context>,
        cudarc: Arc<safe::CudaStream>,
        owner: Owner,
        kind: StreamKind,
        priority: i32,
    ) -> Self {
        let id = if kind == StreamKind::LegacyDefault { context.default_stream } else { StreamId::unique() };
        Self(Arc::new(StreamState {
            handle: ManuallyDrop::new(Handle { cudarc, owner }),
            id,
            kind,
            priority,
            context: context.clone(),
        }))
    }

    /// The stream as cudarc's, for cuBLAS, cuDNN and NCCL. A clone of it keeps the stream alive.
    ///
    /// cudarc cannot own a [blocking](StreamKind::Blocking) stream. If a clone outlives one, it lasts as long as the context.
    pub fn cudarc(&self) -> &Arc<safe::CudaStream> {
        &self.0.handle.cudarc
    }

    /// The driver's handle, valid while this stream lives.
    #[inline]
    pub fn cu_stream(&self) -> sys::CUstream {
        self.0.handle.cudarc.cu_stream()
    }

    pub(crate) fn name_for_profilers(&self, name: &str) {
        // The default stream is everyone's.
        if !name.is_empty() && self.0.kind != StreamKind::LegacyDefault {
            #[cfg(feature = "nvtx")]
            crate::nvtx::name_stream(self.cu_stream(), name);
        }
    }

    /// Any query of a stream that is being captured ruins the capture, and so does any use of the legacy default stream
    /// while a blocking one is. This question alone is harmless.
    #[inline]
    pub(crate) fn check_not_capturing(&self) -> Result<()> {
        let (_entered, mut status) =
            (self.context().enter()?, sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE);
        // SAFETY: the stream is alive, and the pointer is valid.
        match unsafe { sys::cuStreamIsCapturing(self.cu_stream(), &mut status) } {
            sys::CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT => Err(Error::Capturing),
            _ if status != sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE => Err(Error::Capturing),
            result => check("cuStreamIsCapturing", result),
        }
    }

    #[inline]
    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.0.context
    }
}

impl Stream for CudaStream {
    type Event = CudaEvent;

    fn id(&self) -> StreamId {
        self.0.id
    }

    fn ordinal(&self) -> usize {
        self.0.context.cudarc.ordinal()
    }

    fn kind(&self) -> StreamKind {
        self.0.kind
    }

    fn priority(&self) -> i32 {
        self.0.priority
    }

    fn sibling(&self) -> Result<Self> {
        Self::new(self.context(), StreamKind::NonBlocking, self.0.priority)
    }

    fn event(&self, kind: EventKind) -> Result<CudaEvent> {
        CudaEvent::new(self.context(), kind)
    }

    #[inline]
    fn record(&self, event: &CudaEvent) -> Result<()> {
        self.context().owns(&event.context, "event")?;
        // SAFETY: both are alive, and of one context.
        unsafe { call!(self.context().enter(), cuEventRecord(event.cu_event(), self.cu_stream())) }?;
        event.is_recorded.store(true, Ordering::Release);
        match &self.context().sanitizer {
            Some(sanitizer) if self.0.kind == StreamKind::LegacyDefault => {
                self.context().with_cudarc("cuEventRecord", |_| sanitizer.note_legacy_record(self.cudarc()))
            }
            _ => Ok(()),
        }
    }

    #[inline]
    fn wait(&self, event: &CudaEvent) -> Result<()> {
        // SAFETY: both are alive, and the event may be of any context.
        unsafe { call!(self.context().enter(), cuStreamWaitEvent(self.cu_stream(), event.cu_event(), 0)) }
    }

    fn is_done(&self) -> Result<bool> {
        let _entered = self.context().enter_relaxed()?;
        self.check_not_capturing()?;
        // SAFETY: the stream is alive.
        let is_done = is_ready("cuStreamQuery", unsafe { sys::cuStreamQuery(self.cu_stream()) })?;
        // SAFETY: as above.
        let synchronize = || unsafe { call!(self.context().enter(), cuStreamSynchronize(self.cu_stream())) };
        self.context().confirm(is_done, synchronize)
    }

    fn synchronize(&self) -> Result<()> {
        if self.is_done()? {
            return Ok(());
        }
        permit_blocking("synchronizing a raw stream or event")?;
        if self.0.kind == StreamKind::NonBlocking {
            let event = self.event(EventKind::Plain)?;
            self.record(&event)?;
            return event.synchronize();
        }
        // A record here would order other streams, so the driver must do the waiting.
        // SAFETY: the stream is alive.
        unsafe { call!(self.context().enter_relaxed(), cuStreamSynchronize(self.cu_stream())) }
    }
}

impl Drop for StreamState {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let handle = unsafe { ManuallyDrop::take(&mut self.handle) };
        let is_busy = || {
            let _entered = self.context.enter_relaxed();
            // SAFETY: the stream is alive.
            unsafe { sys::cuStreamQuery(handle.cudarc.cu_stream()) == sys::CUresult::CUDA_ERROR_NOT_READY }
        };
        match self.context.sanitizer.as_ref().filter(|_| is_busy()) {
            Some(sanitizer) => sanitizer.keep_busy(handle),
            None => self.context.retired.push(Retired::Stream(handle)),
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // A blocking stream that someone still has as cudarc's must stay for good.
        if matches!(self.owner, Owner::Library) && Arc::get_mut(&mut self.cudarc).is_some() {
            // SAFETY: nobody else has the stream. The driver releases a busy one when its work is done.
            warn_on_error(check("cuStreamDestroy_v2", unsafe { sys::cuStreamDestroy_v2(self.cudarc.cu_stream()) }));
        }
    }
}

impl fmt::Debug for CudaStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CudaStream").field("id", &self.0.id).field("kind", &self.0.kind).finish_non_exhaustive()
    }
}
