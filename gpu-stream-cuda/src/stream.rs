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
use gpu_stream_core::{Error, Event, EventKind, Result, Stream, StreamId, StreamKind};

use crate::{
    CudaEvent,
    context::Context,
    driver::{call, is_ready, warn_on_error},
    sanitizer::Sanitizer,
};

/// The handles that the driver reserves.
const LEGACY: usize = 1;
const PER_THREAD: usize = 2;

/// A raw CUDA [`Stream`]. Clones are the same stream.
#[derive(Clone)]
pub struct CudaStream(Arc<Inner>);

struct Inner {
    /// Dropped by hand, as cudarc makes the context current for that.
    cudarc: ManuallyDrop<Arc<safe::CudaStream>>,
    owner: Owner,
    id: StreamId,
    kind: StreamKind,
    priority: i32,
    context: Arc<Context>,
}

/// Who destroys the driver's stream.
#[derive(PartialEq)]
enum Owner {
    /// So that a stream which was handed out lives on, and counts for cudarc's own tracking.
    Cudarc,
    /// cudarc makes no blocking streams.
    Us,
}

impl CudaStream {
    pub(crate) fn new(context: &Arc<Context>, kind: StreamKind, priority: i32) -> Result<Self> {
        let (cudarc, owner) = match kind {
            StreamKind::LegacyDefault => (context.cudarc.default_stream(), Owner::Cudarc),
            StreamKind::Blocking => {
                let (mut handle, flags) = (null_mut(), CUstream_flags::CU_STREAM_DEFAULT as u32);
                // SAFETY: the pointer is valid; and `drop` destroys the stream only if no wrapper is left.
                unsafe {
                    call!(context.enter_relaxed(), cuStreamCreateWithPriority(&mut handle, flags, priority))?;
                    (context.cudarc.wrap_borrowed_stream(handle), Owner::Us)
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
        if context.driver.sanitizer == Sanitizer::Attached && kind != StreamKind::LegacyDefault {
            stream.follow_eldest()?;
        }
        Ok(stream)
    }

    fn follow_eldest(&self) -> Result<()> {
        let eldest = self.context().eldest.get_or_init(|| Arc::downgrade(self.cudarc())).upgrade();
        self.context().with_cudarc("cuStreamWaitEvent", |_| eldest.map_or(Ok(()), |eldest| self.cudarc().join(&eldest)))
    }

    pub(crate) fn on_cudarc(context: &Arc<Context>, cudarc: Arc<safe::CudaStream>) -> Result<Self> {
        if cudarc.context().cu_ctx() != context.handle() {
            return Err(Error::WrongDevice { what: "stream" });
        }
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
        // SAFETY: `cudarc` keeps the stream alive, and the pointers are valid.
        unsafe {
            call!(context.enter(), cuStreamGetFlags(handle, &mut flags))?;
            call!(context.enter(), cuStreamGetPriority(handle, &mut priority))?;
        }
        let is_blocking = flags & CUstream_flags::CU_STREAM_NON_BLOCKING as u32 == 0;
        let kind = if is_blocking { StreamKind::Blocking } else { StreamKind::NonBlocking };
        Ok(Self::assemble(context, cudarc, Owner::Cudarc, kind, priority))
    }

    fn assemble(
        context: &Arc<Context>,
        cudarc: Arc<safe::CudaStream>,
        owner: Owner,
        kind: StreamKind,
        priority: i32,
    ) -> Self {
        let id = if kind == StreamKind::LegacyDefault { context.default_stream } else { StreamId::unique() };
        Self(Arc::new(Inner { cudarc: ManuallyDrop::new(cudarc), owner, id, kind, priority, context: context.clone() }))
    }

    /// The stream as cudarc's, for cuBLAS, cuDNN and NCCL. A clone of it keeps the stream alive.
    ///
    /// cudarc cannot own a [blocking](StreamKind::Blocking) stream. If a clone outlives one, it lasts as long as the context.
    pub fn cudarc(&self) -> &Arc<safe::CudaStream> {
        &self.0.cudarc
    }

    /// The driver's handle, valid while this stream lives.
    #[inline]
    pub fn cu_stream(&self) -> sys::CUstream {
        self.0.cudarc.cu_stream()
    }

    pub(crate) fn name_for_profilers(&self, name: &str) {
        // The default stream is everyone's.
        if !name.is_empty() && self.0.kind != StreamKind::LegacyDefault {
            #[cfg(feature = "nvtx")]
            crate::nvtx::name_stream(self.cu_stream(), name);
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
        Ok(())
    }

    #[inline]
    fn wait(&self, event: &CudaEvent) -> Result<()> {
        // SAFETY: both are alive, and the event may be of any context.
        unsafe { call!(self.context().enter(), cuStreamWaitEvent(self.cu_stream(), event.cu_event(), 0)) }
    }

    fn is_done(&self) -> Result<bool> {
        let _entered = self.context().enter_relaxed()?;
        // SAFETY: the stream is alive.
        let is_done = is_ready("cuStreamQuery", unsafe { sys::cuStreamQuery(self.cu_stream()) })?;
        // SAFETY: as above.
        let synchronize = || unsafe { call!(self.context().enter(), cuStreamSynchronize(self.cu_stream())) };
        self.context().driver.sanitizer.confirm(is_done, synchronize)
    }

    fn synchronize(&self) -> Result<()> {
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

impl Drop for Inner {
    fn drop(&mut self) {
        let _entered = self.context.enter_relaxed();
        // SAFETY: the field is not used again.
        let cudarc = unsafe { ManuallyDrop::take(&mut self.cudarc) };
        // SAFETY: the stream is alive.
        let is_busy = || unsafe { sys::cuStreamQuery(cudarc.cu_stream()) } == sys::CUresult::CUDA_ERROR_NOT_READY;
        if self.context.driver.sanitizer == Sanitizer::Attached && is_busy() {
            // A leak is the lesser evil: the drop must not block.
            return std::mem::forget(cudarc);
        }
        // A blocking stream that someone still has as cudarc's must stay for good.
        if let Some(last) = Arc::into_inner(cudarc)
            && self.owner == Owner::Us
        {
            // SAFETY: nobody else has the stream. The driver releases a busy one when its work is done.
            warn_on_error(unsafe { call!(self.context.enter(), cuStreamDestroy_v2(last.cu_stream())) });
        }
    }
}

impl fmt::Debug for CudaStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CudaStream").field("id", &self.0.id).field("kind", &self.0.kind).finish_non_exhaustive()
    }
}
