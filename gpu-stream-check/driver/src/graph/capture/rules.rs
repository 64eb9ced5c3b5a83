//! The calls that a capture forbids. Each of them invalidates it.

use std::cell::Cell;

use super::{Capture, Captures, captures_if_any};
use crate::{
    abi::{Handle, Out, Result, Status, export},
    context::Context,
    stream::{Stream, StreamKind},
};

export! {
    cuThreadExchangeStreamCaptureMode(mode: Out<Mode>) => mode.set(MODE.replace(mode.get()?));
}

/// The calls that are always unsafe, without their versions. Others depend on their stream or event.
const UNSAFE_CALLS: &[&str] = &[
    "cuCtxSetLimit",
    "cuGraphExecDestroy",
    "cuGraphInstantiate",
    "cuGraphInstantiateWithFlags",
    "cuGraphInstantiateWithParams",
    "cuMemAlloc",
    "cuMemAllocHost",
    "cuMemAllocManaged",
    "cuMemAllocPitch",
    "cuMemFree",
    "cuMemFreeHost",
    "cuMemHostAlloc",
    "cuMemHostRegister",
    "cuMemHostUnregister",
    "cuMemPoolCreate",
    "cuMemPoolDestroy",
    "cuMemPoolSetAttribute",
    "cuMemPoolTrimTo",
    "cuModuleUnload",
];

/// `CUstreamCaptureMode`, of a capture or of a thread.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct Mode(u32);

impl Mode {
    pub(super) const GLOBAL: Self = Self(0);
    pub(super) const RELAXED: Self = Self(2);

    pub(super) fn is_valid(self) -> bool {
        self.0 <= Self::RELAXED.0
    }
}

// These have no destructors, as a program may call from the destructors of its own.
thread_local! {
    static MODE: Cell<Mode> = const { Cell::new(Mode::GLOBAL) };
    static THREAD: Handle = Handle::unique();
}

pub(super) fn this_thread() -> Handle {
    THREAD.with(|thread| *thread)
}

fn ruin_all<'a>(captures: impl Iterator<Item = &'a mut Capture>, cause: Status) -> Result {
    let causes = Vec::from_iter(captures.map(|capture| capture.ruin(cause)));
    if causes.is_empty() { Ok(()) } else { Err(cause) }
}

impl Captures {
    /// The captures that a use of `stream` would have to follow: for a legacy stream, those with a blocking one.
    pub(super) fn blocking(&mut self, stream: &Stream) -> impl Iterator<Item = &mut Capture> {
        let all = (stream.kind == StreamKind::Legacy).then(|| self.by_id.values_mut()).into_iter().flatten();
        all.filter(|capture| capture.contexts.get(&stream.context.handle) == Some(&true))
    }
}

/// Every call of the program's comes here first.
pub(crate) fn check_call(function: &str) -> Result {
    let is_unsafe = || function.split('_').next().is_some_and(|name| UNSAFE_CALLS.contains(&name));
    if super::has_any() && is_unsafe() { refuse_unsafe_call() } else { Ok(()) }
}

/// For a call whose effect a graph would lack. The modes of the thread and of each capture decide.
pub(crate) fn refuse_unsafe_call() -> Result {
    let Some(mut captures) = captures_if_any().filter(|_| MODE.get() != Mode::RELAXED) else { return Ok(()) };
    let forbids = |capture: &&mut Capture| match capture.thread == this_thread() {
        true => capture.mode != Mode::RELAXED,
        false => capture.mode == Mode::GLOBAL && MODE.get() == Mode::GLOBAL,
    };
    ruin_all(captures.by_id.values_mut().filter(forbids), Status::STREAM_CAPTURE_UNSUPPORTED)
}

/// For a use of `stream` that cannot be captured.
pub(crate) fn refuse_use(stream: &Stream) -> Result {
    let Some(mut captures) = captures_if_any() else { return Ok(()) };
    ruin_all(captures.blocking(stream), Status::STREAM_CAPTURE_IMPLICIT)?;
    ruin_all(captures.of(stream).into_iter(), Status::STREAM_CAPTURE_UNSUPPORTED)
}

/// For such a use that is an unsafe call too.
pub(crate) fn refuse_unsafe_use(stream: &Stream) -> Result {
    refuse_use(stream).and_then(|()| refuse_unsafe_call())
}

/// For a call that concerns all streams of `context`.
pub(crate) fn refuse_in_context(context: &Context) -> Result {
    let Some(mut captures) = captures_if_any() else { return Ok(()) };
    let within = captures.by_id.values_mut().filter(|capture| capture.contexts.contains_key(&context.handle));
    ruin_all(within, Status::STREAM_CAPTURE_UNSUPPORTED)
}
