use std::{
    fmt,
    ptr::null_mut,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use cudarc::driver::sys::{self, CUevent_flags};
use gpu_stream_core::{
    Error, Event, EventKind, Result, TimingProblem,
    backend::{permit_blocking, poll_until},
};

use crate::{
    context::Context,
    driver::{call, is_ready},
    retired::Retired,
};

/// A raw CUDA [`Event`].
pub struct CudaEvent {
    handle: sys::CUevent,
    kind: EventKind,
    /// The driver gives one code for an unrecorded event and for a bad handle.
    pub(crate) is_recorded: AtomicBool,
    pub(crate) context: Arc<Context>,
}

// SAFETY: the driver's event calls are thread-safe, and each makes the context current first.
unsafe impl Send for CudaEvent {}
// SAFETY: as for `Send`.
unsafe impl Sync for CudaEvent {}

impl CudaEvent {
    pub(crate) fn new(context: &Arc<Context>, kind: EventKind) -> Result<Self> {
        let flags = if kind == EventKind::Timing {
            CUevent_flags::CU_EVENT_DEFAULT
        } else {
            CUevent_flags::CU_EVENT_DISABLE_TIMING
        };
        let mut handle = null_mut();
        context.destroy_retired();
        // SAFETY: the pointer is valid.
        unsafe { call!(context.enter(), cuEventCreate(&mut handle, flags as u32)) }?;
        Ok(Self { handle, kind, is_recorded: AtomicBool::new(false), context: context.clone() })
    }

    /// The driver's handle, valid while this event lives.
    #[inline]
    pub fn cu_event(&self) -> sys::CUevent {
        self.handle
    }

    /// For an event that is done. The pool and the sanitizer learn of that only from this call.
    pub(crate) fn synchronize_in_driver(&self) -> Result<()> {
        // SAFETY: the event is alive.
        unsafe { call!(self.context.enter_relaxed(), cuEventSynchronize(self.handle)) }
    }
}

impl Event for CudaEvent {
    #[inline]
    fn is_done(&self) -> Result<bool> {
        let _entered = self.context.enter_relaxed()?;
        // SAFETY: the event is alive.
        let is_done = is_ready("cuEventQuery", unsafe { sys::cuEventQuery(self.handle) })?;
        self.context.confirm(is_done, || self.synchronize_in_driver())
    }

    /// Polls, as the driver's own wait either takes a whole core or wakes late.
    fn synchronize(&self) -> Result<()> {
        poll_until(|| Ok(self.is_done()? || permit_blocking("synchronizing a raw stream or event").map(|()| false)?))
    }

    fn elapsed_since(&self, start: &Self) -> Result<Duration> {
        self.context.owns(&start.context, "event")?;
        let problem = if [self, start].iter().any(|event| event.kind != EventKind::Timing) {
            TimingProblem::Untimed
        } else if [self, start].iter().any(|event| !event.is_recorded.load(Ordering::Acquire)) {
            TimingProblem::Unrecorded
        } else {
            let (_entered, mut millis) = (self.context.enter_relaxed()?, 0.0);
            // SAFETY: the events are alive, and the pointer is valid.
            let result = unsafe { (self.context.driver.elapsed_time)(&mut millis, start.handle, self.handle) };
            match (is_ready("cuEventElapsedTime", result)?, Duration::try_from_secs_f64(f64::from(millis) / 1e3)) {
                (true, Ok(elapsed)) => return Ok(elapsed),
                (true, Err(_)) => TimingProblem::Reversed,
                (false, _) => TimingProblem::Pending,
            }
        };
        Err(Error::NoElapsedTime(problem))
    }
}

impl Drop for CudaEvent {
    fn drop(&mut self) {
        self.context.retired.push(Retired::Event(self.handle));
    }
}

impl fmt::Debug for CudaEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CudaEvent").field("kind", &self.kind).finish_non_exhaustive()
    }
}
