//! A stream with a timeline: it knows what each operation touches, and what it follows.

mod alloc;
mod batch;
mod copy;
mod download;
mod event;
mod host_step;
mod stream;
mod transfer;
mod upload_async;

use std::{fmt, mem::ManuallyDrop, panic::Location, sync::Arc};

use bytemuck::Pod;
pub use download::Download;
pub use event::QueueEvent;

use super::{Device, Gate, ViewMut};
use crate::{
    backend::Backend,
    base::{Access, Error, OpName, Result, Site},
    engine::{BufferAccess, Command, DeviceCore, LoadedKernel, Operation, QueueCore, RecordingQueue},
    order::Frontier,
};

/// A [`Stream`](crate::Stream) that knows which memory its operations touch.
///
/// Under [`Waits::Auto`](crate::Waits::Auto) it waits for other queues where it must; under
/// [`Waits::Strict`](crate::Waits::Strict) it refuses an operation that nothing orders. Clones are the
/// same queue, and any thread may submit. Submitting returns at once, unless the stream is full, which takes a thousand
/// operations on CUDA. A copy may also wait for its budget, and an allocation for memory. For tokens and callbacks see [`Completions`](crate::Completions).
///
/// ```
/// # use gpu_stream::{cpu::Cpu, prelude::*};
/// # let device = Device::<Cpu>::open(0)?;
/// let (first, second) = (device.queue("first")?, device.queue("second")?);
/// let mut x = first.zeros::<u32>(4)?;
/// second.fill(x.slice_mut(2..)?, 7)?; // waits for `first`
/// assert_eq!(first.download(&x)?.synchronize()?, [0, 0, 7, 7]);
/// # gpu_stream::Result::<()>::Ok(())
/// ```
pub struct Queue<B: Backend> {
    mode: Mode<B>,
    label: Option<OpName>,
}

/// Where a queue's operations go.
enum Mode<B: Backend> {
    /// To a stream.
    Direct(Arc<QueueCore<B>>),
    /// Into a graph.
    Recording(Arc<RecordingQueue<B>>),
}

impl<B: Backend> Queue<B> {
    pub(crate) fn new(core: Arc<QueueCore<B>>) -> Self {
        Self { mode: Mode::Direct(core), label: None }
    }

    pub(crate) fn recording(recording: Arc<RecordingQueue<B>>) -> Self {
        Self { mode: Mode::Recording(recording), label: None }
    }

    /// The queue's name.
    pub fn name(&self) -> &str {
        &self.frontier().name
    }

    /// The queue's device.
    pub fn device(&self) -> Device<B> {
        Device(self.device_core().clone())
    }

    /// The same queue, with its operations called `label` in race reports, traces and profilers.
    ///
    /// In a graph that it replays, those that were recorded with a label keep theirs.
    #[must_use]
    pub fn labelled(&self, label: &str) -> Self {
        Self { label: Some(OpName::Label(label.into())), ..self.clone() }
    }

    /// The stream itself. Work put on it directly is covered by later tokens and synchronizes, and orders nothing.
    ///
    /// While it is being captured, calls on the queue get [`Error::Capturing`]. Do not begin a capture while another
    /// thread is in such a call.
    pub fn raw(&self) -> Result<&B::Stream> {
        let core = self.direct("work on the raw stream")?;
        core.submit_deferred("taking the raw stream")?;
        core.expose();
        Ok(&core.stream.raw)
    }

    /// Sets every element of `target` to `value`.
    #[track_caller]
    pub fn fill<'a, T: Pod>(&self, target: impl Into<ViewMut<'a, B, T>>, value: T) -> Result<()> {
        let target = target.into();
        let (span, len) = (target.span, target.len());
        self.device_core().owns(&span.allocation.device, "buffer")?;
        let command = Command::Fill { address: span.address(), element: bytemuck::bytes_of(&value).into(), len };
        // SAFETY: the command writes the span, which is device memory of this device.
        unsafe { self.submit(self.site(&OpName::Builtin("fill")), &[span.with_access(Access::Write)], command) }
    }

    /// Stalls this queue until `gate` is open.
    #[track_caller]
    pub fn hold(&self, gate: &Gate<B>) -> Result<()> {
        let (core, backend) = (self.direct("a gate")?, &self.device_core().backend);
        if !Arc::ptr_eq(backend, &gate.0.backend) {
            return Err(Error::WrongDevice { what: "gate" });
        }
        core.hold(self.site(&OpName::Builtin("hold")), &gate.0)
    }

    fn frontier(&self) -> &Frontier {
        match &self.mode {
            Mode::Direct(core) => &core.timeline.frontier,
            Mode::Recording(recording) => &recording.frontier,
        }
    }

    #[inline]
    pub(crate) fn device_core(&self) -> &Arc<DeviceCore<B>> {
        match &self.mode {
            Mode::Direct(core) => core.device(),
            Mode::Recording(recording) => &recording.recorder.device,
        }
    }

    /// Refuses `operation` by name if the queue is recording a graph.
    #[inline]
    pub(crate) fn direct(&self, operation: &'static str) -> Result<&Arc<QueueCore<B>>> {
        match &self.mode {
            Mode::Direct(core) => Ok(core),
            Mode::Recording(_) => Err(Error::NotRecordable { operation }),
        }
    }

    #[inline]
    #[track_caller]
    pub(crate) fn site<'a>(&'a self, name: &'a OpName) -> Site<'a> {
        Site { name: self.label.as_ref().unwrap_or(name), location: Location::caller() }
    }

    /// Submits, defers or records a command, which owns nothing.
    ///
    /// # Safety
    /// - The command is valid on this queue's device, and touches only `accesses`, as declared.
    #[inline]
    pub(crate) unsafe fn submit(
        &self,
        site: Site<'_>,
        accesses: &[BufferAccess<'_, B>],
        command: Command<'_, LoadedKernel<B>>,
    ) -> Result<()> {
        let operation = Operation { site, accesses };
        match &self.mode {
            // SAFETY: the caller's duty.
            Mode::Direct(core) if core.is_batching() => unsafe { core.defer_command(operation, &command) }.map(drop),
            Mode::Direct(core) => {
                // It only borrows, which its drop would take two nanoseconds to find out.
                let command = ManuallyDrop::new(command);
                // SAFETY: `submit` orders the accesses, and their allocations outlive the records that it leaves.
                let run = |raw: &_| unsafe { command.run(&core.device().backend, raw, core.context(site, accesses)) };
                core.submit(operation, run).map(drop)
            }
            Mode::Recording(recording) => recording.add(operation, command),
        }
    }
}

impl<B: Backend> Clone for Queue<B> {
    fn clone(&self) -> Self {
        let mode = match &self.mode {
            Mode::Direct(core) => Mode::Direct(core.clone()),
            Mode::Recording(recording) => Mode::Recording(recording.clone()),
        };
        Self { mode, label: self.label.clone() }
    }
}

impl<B: Backend> fmt::Debug for Queue<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue").field("name", &self.name()).field("id", &self.frontier().id).finish_non_exhaustive()
    }
}
