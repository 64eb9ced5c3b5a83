//! A stream with a timeline: it knows what each operation touches, and what it follows.

mod alloc;
mod claim;
mod command;
mod copy;
mod download;
mod event;
mod host_step;
mod live;
mod staging;
mod stream;
mod submit;

use std::{fmt, panic::Location, sync::Arc};

use bytemuck::Pod;
pub(crate) use command::{Command, OwnedCommand};
pub(crate) use copy::WhenFull;
pub use download::Download;
pub use event::QueueEvent;
pub(crate) use live::{Channel, LegacyOrder, Live, synchronize_raw};
pub(crate) use submit::Operation;

use crate::{
    Access, Backend, Device, Error, Gate, Result, ViewMut,
    device::Shared,
    graph::Track,
    memory::Use,
    order::{Frontier, OpName, Site},
};

/// A [`Stream`](crate::Stream) that knows which memory its operations touch.
///
/// Under [`Waits::Auto`](crate::Waits::Auto) it waits for other queues where it must; under
/// [`Waits::Strict`](crate::Waits::Strict) it refuses an operation that nothing orders. Clones are the
/// same queue, and any thread may submit. Submitting returns at once, unless about a thousand
/// operations are queued already. For tokens and callbacks see [`Completions`](crate::Completions).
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
    role: Role<B>,
    label: Option<OpName>,
}

enum Role<B: Backend> {
    Live(Arc<Live<B>>),
    Recording(Arc<Track<B>>),
}

impl<B: Backend> Queue<B> {
    pub(crate) fn live(live: Arc<Live<B>>) -> Self {
        Self { role: Role::Live(live), label: None }
    }

    pub(crate) fn recording(track: Arc<Track<B>>) -> Self {
        Self { role: Role::Recording(track), label: None }
    }

    /// The queue's name.
    pub fn name(&self) -> &str {
        &self.frontier().name
    }

    /// The queue's device.
    pub fn device(&self) -> Device<B> {
        Device(self.shared().clone())
    }

    /// The same queue, with its operations called `label` in race reports, traces and profilers.
    #[must_use]
    pub fn labelled(&self, label: &str) -> Self {
        Self { label: Some(OpName::Given(label.into())), ..self.clone() }
    }

    /// The stream itself. Work put on it directly is covered by later tokens and synchronizes, and orders nothing.
    ///
    /// Do not capture it while the queue lives: the library would take work for done that has only been recorded.
    pub fn raw(&self) -> Result<&B::Stream> {
        let channel = &self.as_live("work on the raw stream")?.channel;
        channel.expose();
        Ok(&channel.raw)
    }

    /// Sets every element of `target` to `value`.
    #[track_caller]
    pub fn fill<'a, T: Pod>(&self, target: impl Into<ViewMut<'a, B, T>>, value: T) -> Result<()> {
        let span = target.into().span;
        self.shared().owns(&span.allocation.device, "buffer")?;
        let command =
            Command::Fill { address: span.region().address, element: bytemuck::bytes_of(&value), len: span.len };
        // SAFETY: the command writes the span, which is device memory of this device.
        unsafe { self.submit(self.site(&OpName::Builtin("fill")), &[span.used(Access::Write)], command) }
    }

    /// Stalls this queue until `gate` is open.
    #[track_caller]
    pub fn hold(&self, gate: &Gate<B>) -> Result<()> {
        let (live, backend) = (self.as_live("a gate")?, &self.shared().backend);
        if !Arc::ptr_eq(backend, &gate.0.backend) {
            return Err(Error::WrongDevice { what: "gate" });
        }
        let operation = Operation { site: self.site(&OpName::Builtin("hold")), uses: &[] };
        live.submit(operation, |raw| backend.hold(raw, &gate.0.raw)).map(drop)
    }

    fn frontier(&self) -> &Frontier {
        match &self.role {
            Role::Live(live) => &live.timeline.frontier,
            Role::Recording(track) => &track.frontier,
        }
    }

    #[inline]
    pub(crate) fn shared(&self) -> &Arc<Shared<B>> {
        match &self.role {
            Role::Live(live) => live.device(),
            Role::Recording(track) => &track.recording.device,
        }
    }

    /// Refuses `operation` by name if the queue is recording a graph.
    #[inline]
    pub(crate) fn as_live(&self, operation: &'static str) -> Result<&Arc<Live<B>>> {
        match &self.role {
            Role::Live(live) => Ok(live),
            Role::Recording(_) => Err(Error::NotRecordable { operation }),
        }
    }

    #[inline]
    #[track_caller]
    pub(crate) fn site<'a>(&'a self, name: &'a OpName) -> Site<'a> {
        Site { name: self.label.as_ref().unwrap_or(name), location: Location::caller() }
    }

    /// Submits or records a command.
    ///
    /// # Safety
    /// - The command is valid on this queue's device, and touches only `uses`, as declared.
    #[inline]
    pub(crate) unsafe fn submit(&self, site: Site<'_>, uses: &[Use<'_, B>], command: Command<'_, B>) -> Result<()> {
        let operation = Operation { site, uses };
        match &self.role {
            Role::Live(live) => {
                // SAFETY: `submit` orders the uses, and their allocations outlive the records that it leaves.
                live.submit(operation, |raw| unsafe { command.run(&live.device().backend, raw) }).map(drop)
            }
            Role::Recording(track) => track.add(operation, &command),
        }
    }
}

impl<B: Backend> Clone for Queue<B> {
    fn clone(&self) -> Self {
        let role = match &self.role {
            Role::Live(live) => Role::Live(live.clone()),
            Role::Recording(track) => Role::Recording(track.clone()),
        };
        Self { role, label: self.label.clone() }
    }
}

impl<B: Backend> fmt::Debug for Queue<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue").field("name", &self.name()).field("id", &self.frontier().id).finish_non_exhaustive()
    }
}
