//! The calls that copy, and when each of them blocks.

use std::sync::{Arc, Mutex};

use super::{
    MemoryKind,
    copy::{CopyEnd, CopyParameters, DEVICE, HOST, MemoryCopy, UNIFIED},
    region::{Extent, Region},
};
use crate::{
    abi::{Handle, In, Result, export},
    context::Context,
    engine::{Command, OperationName, Run, Submitted, Work},
    graph::capture,
    lock,
    stream::{Stream, StreamKind},
};

export! {
    cuMemcpy | cuMemcpy_ptds (to: u64, from: u64, bytes: u64) => copy(Call::Synchronous, linear((UNIFIED, to), (UNIFIED, from), bytes));
    cuMemcpyHtoD_v2 | cuMemcpyHtoD_v2_ptds (to: u64, from: u64, bytes: u64) => copy(Call::Synchronous, linear((DEVICE, to), (HOST, from), bytes));
    cuMemcpyDtoH_v2 | cuMemcpyDtoH_v2_ptds (to: u64, from: u64, bytes: u64) => copy(Call::Synchronous, linear((HOST, to), (DEVICE, from), bytes));
    cuMemcpyDtoD_v2 | cuMemcpyDtoD_v2_ptds (to: u64, from: u64, bytes: u64) => copy(Call::Synchronous, linear((DEVICE, to), (DEVICE, from), bytes));
    cuMemcpy2D_v2 | cuMemcpy2D_v2_ptds | cuMemcpy2DUnaligned_v2 | cuMemcpy2DUnaligned_v2_ptds (rectangle: In<Rectangle>) =>
        copy(Call::Synchronous, rectangle.get()?.into());
    cuMemcpy3D_v2 | cuMemcpy3D_v2_ptds (parameters: In<CopyParameters>) => copy(Call::Synchronous, parameters.get()?);
    cuMemcpyPeer | cuMemcpyPeer_ptds (to: u64, to_context: Handle, from: u64, from_context: Handle, bytes: u64) =>
        peer_copy(Call::Synchronous, [from_context, to_context], linear((DEVICE, to), (DEVICE, from), bytes));
    cuMemcpy3DPeer | cuMemcpy3DPeer_ptds (parameters: In<CopyParameters>) => peer_copy_3d(Call::Synchronous, parameters.get()?);

    cuMemcpyAsync | cuMemcpyAsync_ptsz (to: u64, from: u64, bytes: u64, stream: Handle) =>
        copy(Call::On(stream), linear((UNIFIED, to), (UNIFIED, from), bytes));
    cuMemcpyHtoDAsync_v2 | cuMemcpyHtoDAsync_v2_ptsz (to: u64, from: u64, bytes: u64, stream: Handle) =>
        copy(Call::On(stream), linear((DEVICE, to), (HOST, from), bytes));
    cuMemcpyDtoHAsync_v2 | cuMemcpyDtoHAsync_v2_ptsz (to: u64, from: u64, bytes: u64, stream: Handle) =>
        copy(Call::On(stream), linear((HOST, to), (DEVICE, from), bytes));
    cuMemcpyDtoDAsync_v2 | cuMemcpyDtoDAsync_v2_ptsz (to: u64, from: u64, bytes: u64, stream: Handle) =>
        copy(Call::On(stream), linear((DEVICE, to), (DEVICE, from), bytes));
    cuMemcpy2DAsync_v2 | cuMemcpy2DAsync_v2_ptsz (rectangle: In<Rectangle>, stream: Handle) => copy(Call::On(stream), rectangle.get()?.into());
    cuMemcpy3DAsync_v2 | cuMemcpy3DAsync_v2_ptsz (parameters: In<CopyParameters>, stream: Handle) => copy(Call::On(stream), parameters.get()?);
    cuMemcpyPeerAsync | cuMemcpyPeerAsync_ptsz (to: u64, to_context: Handle, from: u64, from_context: Handle, bytes: u64, stream: Handle) =>
        peer_copy(Call::On(stream), [from_context, to_context], linear((DEVICE, to), (DEVICE, from), bytes));
    cuMemcpy3DPeerAsync | cuMemcpy3DPeerAsync_ptsz (parameters: In<CopyParameters>, stream: Handle) =>
        peer_copy_3d(Call::On(stream), parameters.get()?);
}

/// A larger upload from pageable memory blocks behind its stream.
const MOST_STAGED_BYTES: u64 = 2 << 20;
/// A larger one that is staged runs as soon as it can, so that a loop of them does not pile up memory.
const MOST_DELAYED_BYTES: u64 = 64 << 10;

/// Which of its two forms a copy or a fill was called in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Call {
    Synchronous,
    On(Handle),
}

impl Call {
    pub(super) fn stream(self) -> Result<Arc<Stream>> {
        Stream::get(if let Self::On(stream) = self { stream } else { Handle::NULL })
    }

    /// Whether the use of `region` makes it block until its work is done.
    pub(super) fn waits_for(self, region: &Region) -> bool {
        let is_waited_for = |it: &Arc<super::Allocation>| it.is_visible_to_host() || lock(&it.notes).syncs_operations;
        self == Self::Synchronous && region.allocation.as_ref().is_none_or(is_waited_for)
    }
}

/// The fields of a `CUDA_MEMCPY2D` for its source, or for its target.
#[repr(C)]
struct RectangleEnd {
    x: u64,
    y: u64,
    memory_type: u32,
    host: u64,
    device: u64,
    array: Handle,
    pitch: u64,
}

/// `CUDA_MEMCPY2D`.
#[repr(C)]
struct Rectangle {
    source: RectangleEnd,
    target: RectangleEnd,
    width: u64,
    height: u64,
}

impl From<Rectangle> for CopyParameters {
    fn from(Rectangle { source, target, width, height }: Rectangle) -> Self {
        let end = |RectangleEnd { x, y, memory_type, host, device, array, pitch }| CopyEnd {
            x,
            y,
            memory_type,
            host,
            device,
            array,
            pitch,
            ..CopyEnd::default()
        };
        Self { source: end(source), target: end(target), extent: Extent { width, height, depth: 1 } }
    }
}

/// Each end is a memory type and an address.
fn linear(target: (u32, u64), source: (u32, u64), bytes: u64) -> CopyParameters {
    let (target, source) = (CopyEnd::at(target.0, target.1), CopyEnd::at(source.0, source.1));
    CopyParameters { source, target, extent: Extent { width: bytes, height: 1, depth: 1 } }
}

/// The contexts must exist or be null.
fn peer_copy(call: Call, contexts: [Handle; 2], parameters: CopyParameters) -> Result {
    contexts.into_iter().try_for_each(|context| Context::get_or_current(context).map(drop))?;
    copy_between(call, contexts, parameters)
}

fn peer_copy_3d(call: Call, mut parameters: CopyParameters) -> Result {
    let contexts = [&mut parameters.source.context, &mut parameters.target.context].map(std::mem::take);
    peer_copy(call, contexts, parameters)
}

fn copy(call: Call, parameters: CopyParameters) -> Result {
    copy_between(call, [Handle::NULL; 2], parameters)
}

/// `contexts` are those that the call names for the source and the target, or null.
fn copy_between(call: Call, contexts: [Handle; 2], parameters: CopyParameters) -> Result {
    let (stream, copy) = (call.stream()?, MemoryCopy::new(parameters)?);
    if parameters.extent.is_empty() {
        return Ok(());
    }
    if call != Call::Synchronous && capture::is_active(&stream) {
        return stream.submit(copy);
    }
    let ends = [&copy.source, &copy.target];
    let is_on_host = |end: &Region| {
        end.allocation
            .as_ref()
            .is_none_or(|it| matches!(it.kind, MemoryKind::Pinned { .. } | MemoryKind::Registered { .. }))
    };
    let queue = Queue::new(&stream, ends, contexts);
    if ends.into_iter().any(|end| call.waits_for(end)) || ends.into_iter().all(is_on_host) || copy.target.is_pageable()
    {
        return queue.submit_and_wait(copy, Submitted::synchronize);
    }
    match (copy.source.is_pageable(), parameters.extent.bytes()) {
        (false, _) if queue.others.is_empty() => stream.submit(copy),
        (false, _) => queue.submit(copy).map(drop),
        (true, ..=MOST_DELAYED_BYTES) => queue.submit(copy.staged()).map(drop),
        (true, ..=MOST_STAGED_BYTES) => queue.submit(copy.staged()).map(|submitted| submitted.hasten()),
        (true, _) => queue.submit_and_wait(copy, Submitted::block),
    }
}

/// The streams that a copy takes a place in.
struct Queue<'a> {
    stream: &'a Stream,
    /// A copy on a legacy stream is also on the legacy streams of the contexts whose device or managed memory it uses.
    others: Vec<Arc<Stream>>,
}

impl<'a> Queue<'a> {
    fn new(stream: &'a Stream, ends: [&Region; 2], named_contexts: [Handle; 2]) -> Self {
        let mut others = Vec::new();
        for (end, named) in ends.into_iter().zip(named_contexts) {
            let Some(allocation) = &end.allocation else { continue };
            if allocation.context != stream.context.handle {
                lock(&allocation.notes).other_users.insert(stream.context.handle);
            }
            let owner = match allocation.kind {
                MemoryKind::Pinned { .. } | MemoryKind::Registered { .. } => continue,
                // It has no context. For other kinds, the driver ignores the named one.
                MemoryKind::Pooled { .. } => named,
                _ => allocation.context,
            };
            if stream.kind == StreamKind::Legacy && owner != stream.context.handle {
                others.extend(Context::get(owner).as_ref().map(Stream::legacy_of));
            }
        }
        Self { stream, others }
    }

    fn submit(&self, copy: impl Into<Command>) -> Result<Submitted> {
        for other in &self.others {
            self.stream.mark(&[other.mark(&[])]);
        }
        let submitted = self.stream.submit_now(copy)?;
        for other in &self.others {
            other.mark(std::slice::from_ref(&submitted));
        }
        Ok(submitted)
    }

    fn submit_and_wait(&self, copy: MemoryCopy, wait: fn(&Submitted) -> Result) -> Result {
        let awaited = Arc::new(AwaitedCopy { name: copy.name(), copy: Mutex::new(Some(copy)) });
        let result = self.submit(Command::Work(awaited.clone())).and_then(|submitted| wait(&submitted));
        lock(&awaited.copy).take();
        result
    }
}

/// A fault can end the wait early. Then the copy is taken back, as its pageable memory may go.
struct AwaitedCopy {
    name: OperationName,
    copy: Mutex<Option<MemoryCopy>>,
}

impl Work for AwaitedCopy {
    fn name(&self) -> OperationName {
        self.name.clone()
    }

    fn run(&self, run: &mut Run<'_>) -> Result {
        lock(&self.copy).as_ref().map_or(Ok(()), |copy| copy.run(run))
    }
}
