//! Stream capture: streams whose work goes into a graph.

mod calls;
mod events;
mod rules;

use std::{
    collections::BTreeMap,
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

pub(crate) use events::{
    CapturedRecord, record_event, record_event_externally, wait_for_event, wait_for_event_externally,
};
use foldhash::HashSet;
use rules::Mode;
pub(crate) use rules::{check_call, refuse_in_context, refuse_unsafe_call, refuse_unsafe_use, refuse_use};

use super::{
    store::{EdgeData, Neighbour, store},
    task::Task,
};
use crate::{
    abi::{Handle, Result, Status},
    context::Context,
    engine::Command,
    lock,
    report::CallSite,
    stream::{MemoryOperation, Stream, StreamKind},
};

/// The nodes that a stream's next one will depend on, as the arrays that the program may read.
#[derive(Default)]
struct Dependencies {
    nodes: Vec<Handle>,
    data: Vec<EdgeData>,
    known: HashSet<Handle>,
}

impl Dependencies {
    fn add(&mut self, more: &[Neighbour]) {
        for (node, data) in more.iter().filter(|(node, _)| self.known.insert(*node)) {
            self.nodes.push(*node);
            self.data.push(*data);
        }
    }

    fn of(nodes: &[Neighbour]) -> Self {
        let mut dependencies = Self::default();
        dependencies.add(nodes);
        dependencies
    }

    fn to_vec(&self) -> Vec<Neighbour> {
        self.nodes.iter().copied().zip(self.data.iter().copied()).collect()
    }
}

/// One capture, from its beginning to its end.
struct Capture {
    graph: Handle,
    /// The graph was made for it, so a failure destroys that.
    owns_graph: bool,
    mode: Mode,
    thread: Handle,
    /// The id of the stream that began it.
    origin: u64,
    is_invalidated: bool,
    /// By the streams' ids. A destroyed stream stays, as its work must still be joined.
    streams: BTreeMap<u64, Dependencies>,
    /// The contexts of those streams, and whether any of each one's is a blocking stream.
    contexts: BTreeMap<Handle, bool>,
}

impl Capture {
    fn check_intact(&self) -> Result {
        if self.is_invalidated { Err(Status::STREAM_CAPTURE_INVALIDATED) } else { Ok(()) }
    }

    fn ruin(&mut self, cause: Status) -> Status {
        self.is_invalidated = true;
        cause
    }

    fn dependencies(&mut self, stream: &Stream) -> &mut Dependencies {
        self.streams.entry(stream.id).or_default()
    }
}

struct Captures {
    by_id: BTreeMap<u64, Capture>,
    /// The id of the capture that each stream is in, by the stream's id.
    of_stream: BTreeMap<u64, u64>,
    begun: u64,
}

/// Spares each call the lock while nothing is captured.
static HAS_ANY: AtomicBool = AtomicBool::new(false);

/// Take it before the lock of the graphs.
fn captures() -> MutexGuard<'static, Captures> {
    static CAPTURES: Mutex<Captures> =
        Mutex::new(Captures { by_id: BTreeMap::new(), of_stream: BTreeMap::new(), begun: 0 });
    lock(&CAPTURES)
}

fn has_any() -> bool {
    HAS_ANY.load(SeqCst)
}

fn captures_if_any() -> Option<MutexGuard<'static, Captures>> {
    has_any().then(captures)
}

impl Captures {
    fn id_of(&self, stream: &Stream) -> Option<u64> {
        self.of_stream.get(&stream.id).copied()
    }

    fn of(&mut self, stream: &Stream) -> Result<&mut Capture> {
        self.id_of(stream).and_then(|id| self.by_id.get_mut(&id)).ok_or(Status::ILLEGAL_STATE)
    }

    fn begin(&mut self, capture: Capture) -> u64 {
        self.begun += 1;
        self.by_id.insert(self.begun, capture);
        HAS_ANY.store(true, SeqCst);
        self.begun
    }

    /// Makes `stream` part of a capture, in which its next node follows `after` too.
    fn join(&mut self, id: u64, stream: &Stream, after: &[Neighbour]) {
        self.of_stream.insert(stream.id, id);
        self.by_id.entry(id).and_modify(|capture| {
            capture.dependencies(stream).add(after);
            *capture.contexts.entry(stream.context.handle).or_default() |= stream.kind == StreamKind::Blocking;
        });
    }

    /// Its streams run their work again. A graph that nobody has or wants is destroyed.
    fn end(&mut self, id: u64, is_graph_wanted: bool) {
        let Some(capture) = self.by_id.remove(&id) else { return };
        HAS_ANY.store(!self.by_id.is_empty(), SeqCst);
        capture.streams.keys().for_each(|stream| _ = self.of_stream.remove(stream));
        let mut store = store();
        store.graph_mut(capture.graph).into_iter().for_each(|graph| graph.is_being_captured = false);
        if capture.owns_graph && !is_graph_wanted {
            store.destroy(capture.graph);
        }
    }
}

/// Whether the work of `stream` goes into a graph, or would if its capture were intact.
pub(crate) fn is_active(stream: &Stream) -> bool {
    captures_if_any().is_some_and(|captures| captures.id_of(stream).is_some())
}

/// The graph that the work of `stream` goes into.
pub(super) fn graph_of(stream: &Stream) -> Result<Handle> {
    captures().of(stream).and_then(|capture| capture.check_intact().map(|()| capture.graph))
}

pub(super) fn add_task(stream: &Stream, task: Task) -> Result {
    let site = CallSite::capture();
    let mut captures = captures();
    let capture = captures.of(stream)?;
    capture.check_intact()?;
    let after = capture.dependencies(stream).to_vec();
    let node = store().add(capture.graph, &after, task, site)?;
    *capture.dependencies(stream) = Dependencies::of(&[(node, EdgeData::default())]);
    Ok(())
}

pub(crate) fn add_command(stream: &Stream, command: Command) -> Result {
    add_task(stream, Task::of(command, stream).inspect_err(|_| ruin(stream))?)
}

pub(crate) fn add_memory_operations(stream: &Stream, operations: Vec<MemoryOperation>) -> Result {
    add_task(stream, Task::memory_operations(stream.context.handle, operations)?)
}

/// Invalidates the capture of `stream`, if it is in one.
pub(crate) fn ruin(stream: &Stream) {
    if let Some(mut captures) = captures_if_any() {
        captures.of(stream).into_iter().for_each(|capture| capture.is_invalidated = true);
    }
}

/// Ends the capture that a stream began, as the stream is being destroyed.
pub(crate) fn abandon(stream: &Stream) {
    if let Some(mut captures) = captures_if_any()
        && let Some(id) = captures.id_of(stream).filter(|id| captures.by_id[id].origin == stream.id)
    {
        captures.end(id, false);
    }
}

pub(crate) fn abandon_all_of(context: &Context) {
    let mut captures = captures();
    let within = captures.by_id.iter().filter(|(_, capture)| capture.contexts.contains_key(&context.handle));
    Vec::from_iter(within.map(|(id, _)| *id)).into_iter().for_each(|id| captures.end(id, false));
}
