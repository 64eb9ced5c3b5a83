//! Streams of every kind.

mod attributes;
mod host_functions;
mod implicit_order;
mod memory_operations;

use std::{
    collections::VecDeque,
    ops::RangeInclusive,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use attributes::Attributes;
pub(crate) use implicit_order::Streams;
pub(crate) use memory_operations::MemoryOperation;

use crate::{
    abi::{Handle, Handles, Out, Result, Status, export, is_per_thread_call, require},
    context::Context,
    device,
    engine::{Command, Origin, StreamLabel, Submitted, Timeline},
    graph::capture,
    lock,
    report::CallSite,
};

export! {
    cuStreamCreate(stream: Out<Handle>, flags: u32) => stream.set_with(|| create(flags, 0));
    cuStreamCreateWithPriority(stream: Out<Handle>, flags: u32, priority: i32) => stream.set_with(|| create(flags, priority));
    cuStreamDestroy | cuStreamDestroy_v2 (stream: Handle) => STREAMS.remove(stream).inspect(|stream| capture::abandon(stream))?.context.fault.check();
    cuStreamGetFlags | cuStreamGetFlags_ptsz (stream: Handle, flags: Out<u32>) =>
        flags.set((Stream::get(stream)?.kind == StreamKind::NonBlocking).into());
    cuStreamGetPriority | cuStreamGetPriority_ptsz (stream: Handle, priority: Out<i32>) => priority.set(Stream::get(stream)?.priority());
    cuStreamGetId | cuStreamGetId_ptsz (stream: Handle, id: Out<u64>) => id.set(Stream::get(stream)?.id);
    cuStreamGetDevice | cuStreamGetDevice_ptsz (stream: Handle, device: Out<i32>) => device.set(Stream::get(stream)?.label.device as i32);
    cuStreamGetCtx | cuStreamGetCtx_ptsz (stream: Handle, context: Out<Handle>) => context.set(Stream::get(stream)?.context.handle);
    cuStreamGetCtx_v2 | cuStreamGetCtx_v2_ptsz (stream: Handle, context: Out<Handle>, green_context: Out<Handle>) =>
        context.set(Stream::get(stream)?.context.handle).map(|()| green_context.set_if_wanted(Handle::NULL));
    cuStreamQuery | cuStreamQuery_ptsz (stream: Handle) => to_await(stream)?.query();
    cuStreamSynchronize | cuStreamSynchronize_ptsz (stream: Handle) => to_await(stream)?.synchronize();
}

/// From the greatest to the least.
pub(crate) const PRIORITIES: RangeInclusive<i32> = -5..=0;
/// A submission blocks when its stream has this many that have not run. Records and waits for events do not count.
const DEPTH: usize = 1022;

const LEGACY: Handle = Handle(1);
const PER_THREAD: Handle = Handle(2);

static STREAMS: Handles<Stream> = Handles::new(Status::INVALID_HANDLE);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StreamKind {
    Legacy,
    /// It is ordered with the legacy stream. A thread's own stream is one of these.
    Blocking,
    NonBlocking,
}

pub(crate) struct Stream {
    pub(crate) context: Arc<Context>,
    pub(crate) kind: StreamKind,
    pub(crate) label: Arc<StreamLabel>,
    pub(crate) id: u64,
    attributes: Mutex<Attributes>,
    timeline: Timeline,
    /// Its latest submissions that count towards its depth, the oldest first.
    queued: Mutex<VecDeque<Submitted>>,
}

impl Stream {
    fn new(context: &Arc<Context>, kind: StreamKind, priority: i32, mut name: String) -> Arc<Self> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let device = context.device.ordinal;
        if device::all().len() > 1 {
            name += &format!(" of device {device}");
        }
        Arc::new(Self {
            context: context.clone(),
            kind,
            label: Arc::new(StreamLabel { name, device }),
            id: COUNT.fetch_add(1, Relaxed) + 1,
            attributes: Mutex::new(Attributes::new(priority)),
            timeline: Timeline::new(&context.fault),
            queued: Mutex::default(),
        })
    }

    /// The stream that the call in progress means by `handle`, or its context's sticky fault.
    pub(crate) fn get(handle: Handle) -> Result<Arc<Self>> {
        match handle {
            Handle::NULL if is_per_thread_call() => Self::get(PER_THREAD),
            Handle::NULL | LEGACY => Context::current().map(|context| Self::legacy_of(&context)),
            PER_THREAD => Context::current().map(|context| lock(&context.streams).of_this_thread(&context)),
            _ => STREAMS.get(handle).and_then(|stream| stream.context.fault.check().map(|()| stream)),
        }
    }

    pub(crate) fn priority(&self) -> i32 {
        lock(&self.attributes).priority
    }

    pub(crate) fn legacy_of(context: &Arc<Context>) -> Arc<Self> {
        lock(&context.streams).legacy(context)
    }

    /// Submits what the call in progress asks for, or adds it to the stream's capture.
    pub(crate) fn submit(&self, command: impl Into<Command>) -> Result {
        if capture::is_active(self) {
            capture::add_command(self, command.into())
        } else {
            self.submit_now(command).map(drop)
        }
    }

    /// The same for a call that needs the operation itself, as to wait for it. It cannot be captured.
    pub(crate) fn submit_now(&self, command: impl Into<Command>) -> Result<Submitted> {
        capture::refuse_use(self)?;
        let command = command.into();
        let origin = Origin::of(&command);
        self.wait_for_room()?;
        let submitted = self.append(command, origin, &[]);
        lock(&self.queued).push_back(submitted.clone());
        Ok(submitted)
    }

    /// An operation that does nothing, and follows `after` and all of the stream's work so far.
    pub(crate) fn mark(&self, after: &[Submitted]) -> Submitted {
        self.append(Command::Marker, Origin::of(&Command::Marker), after)
    }

    /// An operation of `context` that does nothing, and follows `after` but no stream.
    pub(crate) fn mark_aside(context: &Arc<Context>, after: &[Submitted]) -> Submitted {
        Self::new(context, StreamKind::NonBlocking, 0, "the context".to_owned()).mark(after)
    }

    /// Takes one place in the stream for the operations that `fork` submits elsewhere, behind the one that it is given.
    ///
    /// `fork` gives the last of them. Call [`wait_for_room`](Self::wait_for_room) before, and catch up afterwards.
    pub(crate) fn fork_and_join(
        &self,
        site: CallSite,
        after: &[Submitted],
        fork: impl FnOnce(&Submitted) -> Vec<Submitted>,
    ) -> Submitted {
        // The lock keeps other threads' work from coming between the two markers.
        let mut streams = lock(&self.context.streams);
        let mut mark = |after| self.append_to(&mut streams, Command::Marker, Origin::at(&Command::Marker, site), after);
        let ends = fork(&mark(after));
        let join = mark(&ends);
        lock(&self.queued).push_back(join.clone());
        join
    }

    fn append(&self, command: Command, origin: Origin, after: &[Submitted]) -> Submitted {
        let submitted = self.append_to(&mut lock(&self.context.streams), command, origin, after);
        Submitted::catch_up();
        submitted
    }

    fn append_to(&self, streams: &mut Streams, command: Command, origin: Origin, after: &[Submitted]) -> Submitted {
        let implicit = streams.take_implicit_waits(self.kind);
        let submitted = self.timeline.submit(command, (origin, &self.label), after.iter().chain(&implicit));
        streams.note_tail(self, &submitted);
        submitted
    }

    pub(crate) fn wait_for_room(&self) -> Result {
        let mut queued = lock(&self.queued);
        while queued.front().is_some_and(|oldest| oldest.operation.is_done()) {
            queued.pop_front();
        }
        let (Some(oldest), Some(middle)) = (queued.len().checked_sub(DEPTH), queued.get(DEPTH / 2).cloned()) else {
            return Ok(());
        };
        let oldest = queued[oldest].clone();
        drop(queued);
        // More than the oldest runs if it can, so that not every submission has to wait.
        middle.hasten();
        oldest.block()
    }

    /// All that a synchronize covers.
    fn tails(&self) -> Vec<Submitted> {
        let mut tails = Vec::from_iter(self.timeline.last());
        if self.kind == StreamKind::Legacy {
            tails.extend(lock(&self.context.streams).blocking_tails());
        }
        tails
    }

    /// Blocks until its work so far is done. What the host submits from then on follows that.
    pub(crate) fn synchronize(&self) -> Result {
        self.tails().iter().try_for_each(Submitted::synchronize)
    }

    fn query(&self) -> Result {
        let tails = self.tails();
        match tails.iter().find(|tail| !tail.operation.is_done()) {
            Some(pending) if !pending.query()? => Err(Status::NOT_READY),
            Some(_) => self.query(),
            None => tails.iter().try_for_each(Submitted::synchronize),
        }
    }
}

/// The stream that the program asks about.
fn to_await(handle: Handle) -> Result<Arc<Stream>> {
    Stream::get(handle).and_then(|stream| capture::refuse_unsafe_use(&stream).map(|()| stream))
}

fn create(flags: u32, priority: i32) -> Result<Handle> {
    static CREATED: AtomicU64 = AtomicU64::new(0);
    let context = Context::current()?;
    require(flags <= 1)?;
    let kind = if flags == 0 { StreamKind::Blocking } else { StreamKind::NonBlocking };
    let name = format!("stream {}", CREATED.fetch_add(1, Relaxed) + 1);
    Ok(STREAMS.add(Stream::new(&context, kind, priority, name)))
}

pub(crate) fn destroy_all_of(context: &Context) {
    STREAMS.remove_where(|stream| std::ptr::eq(&*stream.context, context));
    *lock(&context.streams) = Streams::default();
}
