//! Recorded work, and its replay as one operation.

mod lanes;
mod patchable;
mod recording;

use std::{
    collections::{BTreeMap, BTreeSet},
    panic::Location,
    sync::Arc,
};

pub(crate) use lanes::{Lanes, StepTracer};
pub(crate) use patchable::{PatchableGraph, Steps};
pub(crate) use recording::{RecordedPoint, RecorderCore, RecordingQueue};
use smallvec::SmallVec;

use super::{
    Allocation, BufferAccess, Command, DeviceCore, LoadedKernel, Operation, OperationContext, QueueCore, WhenFull,
};
use crate::{
    backend::{Backend, GraphNode, LaunchContext},
    base::{
        Access, Extent, OpName, RangeSet, RecordedAccess, Replay, Result, Site, StreamId, StreamOptions, locks::Mutex,
    },
    order::{Edges, Schedule},
    traits::{EventKind, Stream},
};

/// One recorded operation, or without one, a point to wait for.
struct Node<B: Backend> {
    /// The index of its queue, in order of creation.
    queue: usize,
    /// Earlier nodes on other queues.
    waits: Vec<usize>,
    operation: Option<RecordedOperation<B>>,
}

/// A command, with its name, and the queue and the line that recorded it.
struct RecordedOperation<B: Backend> {
    command: Command<'static, LoadedKernel<B>>,
    queue: Arc<str>,
    name: OpName,
    location: &'static Location<'static>,
    accesses: Vec<(Arc<Allocation<B>>, Extent, Access)>,
}

impl<B: Backend> RecordedOperation<B> {
    fn context(&self) -> impl LaunchContext {
        let accesses =
            self.accesses.iter().map(|&(ref allocation, extent, access)| BufferAccess { allocation, extent, access });
        OperationContext { queue: &self.queue, location: self.location, accesses }
    }

    fn named_accesses(&self) -> impl Iterator<Item = RecordedAccess> {
        self.accesses.iter().map(|&(ref allocation, extent, access)| RecordedAccess {
            buffer: allocation.serial,
            extent,
            access,
            name: self.name.clone(),
            location: self.location,
        })
    }
}

impl<B: Backend> Steps<B> for Vec<Node<B>> {
    fn for_each_node(&self, backend: &B, step: usize, visit: impl FnMut(GraphNode<'_, B>) -> Result<()>) -> Result<()> {
        self[step].operation.as_ref().map_or(Ok(()), |operation| operation.command.for_each_node(backend, visit))
    }
}

/// All that a graph does to one buffer. A replay claims each run of bytes, and each 2D region, once.
struct Footprint<B: Backend> {
    allocation: Arc<Allocation<B>>,
    ranges: BTreeMap<Access, RangeSet>,
    regions: BTreeSet<(Access, Extent)>,
}

impl<B: Backend> Footprint<B> {
    fn new(allocation: &Arc<Allocation<B>>) -> Self {
        Self { allocation: allocation.clone(), ranges: BTreeMap::new(), regions: BTreeSet::new() }
    }

    fn add(&mut self, extent: Extent, access: Access) {
        if extent.is_contiguous() {
            self.ranges.entry(access).or_default().insert(extent.hull());
        } else {
            self.regions.insert((access, extent));
        }
    }

    fn accesses(&self) -> impl Iterator<Item = BufferAccess<'_, B>> {
        let ranges = self.ranges.iter().flat_map(|(access, set)| set.iter().map(|range| (*access, range.into())));
        let all = ranges.chain(self.regions.iter().copied());
        all.map(|(access, extent)| BufferAccess { allocation: &self.allocation, extent, access })
    }
}

/// A finished recording: its nodes, the accesses that a replay claims, and the means to run it.
pub(crate) struct GraphCore<B: Backend> {
    executable: Mutex<Executable<B>>,
    /// The queue of the latest replay. It is locked only under `executable`.
    replayed_on: Mutex<Option<StreamId>>,
    nodes: Vec<Node<B>>,
    footprints: Vec<Footprint<B>>,
    /// What reports know of a replay that has no label.
    unlabelled: Arc<Replay>,
    copied_bytes: usize,
    device: Arc<DeviceCore<B>>,
}

enum Executable<B: Backend> {
    Built(PatchableGraph<B>),
    Captured(B::Graph),
    /// The backend has no graphs, or each operation is to be traced. So each replay submits the nodes again.
    Resubmitted(ReplayStreams<B>),
}

/// A lane for each of the recorder's queues.
struct ReplayStreams<B: Backend> {
    lanes: Lanes<B>,
    edges: Edges,
    schedule: Schedule,
    /// Follows the latest replay, which the next one must not overlap.
    replayed: B::Event,
}

impl<B: Backend> ReplayStreams<B> {
    fn new(device: &DeviceCore<B>, queues: &[StreamOptions], nodes: &[Node<B>], edges: Edges) -> Result<Self> {
        let schedule = Schedule::on_lanes(&edges, nodes.iter().map(|node| node.queue as u32 + 1).collect());
        let mut lanes = Lanes::new(device)?;
        lanes.prepare(device, &schedule, |lane| queues[lane - 1].clone())?;
        Ok(Self { lanes, edges, schedule, replayed: device.backend.event(EventKind::Plain)? })
    }

    /// # Safety
    /// - `origin` is being captured; or it has the accesses of all the nodes' footprints.
    unsafe fn submit(
        &self,
        (backend, origin): (&B, &B::Stream),
        nodes: &[Node<B>],
        mut tracer: Option<(StepTracer<'_, B>, &Replay)>,
    ) -> Result<()> {
        self.lanes.run(origin, (&self.edges, &self.schedule), |step, stream| {
            let Some(operation) = &nodes[step].operation else { return Ok(()) };
            // SAFETY: the command was validated when it was recorded, and the recorded waits order it within the graph.
            let submit = || unsafe { operation.command.run(backend, stream, operation.context()) };
            let Some((tracer, replay)) = &mut tracer else { return submit() };
            let (awaited, site) = (
                nodes[step].waits.iter().copied(),
                Site { name: replay.name_of(&operation.name), location: operation.location },
            );
            tracer.around(stream, (step, awaited), (&operation.queue, site), submit)
        })
    }
}

/// Each node follows the one before it on its queue, and those that it waits for.
fn edges_of<B: Backend>(nodes: &[Node<B>], queue_count: usize) -> Edges {
    let (mut edges, mut last_on) = (Edges::default(), vec![None; queue_count]);
    for (index, node) in nodes.iter().enumerate() {
        let before = node.waits.iter().copied().chain(last_on[node.queue].replace(index));
        edges.add_step(before.map(|earlier| earlier as u32));
    }
    edges
}

impl<B: Backend> Executable<B> {
    fn new(device: &DeviceCore<B>, queues: &[StreamOptions], nodes: &Vec<Node<B>>) -> Result<Self> {
        let (backend, edges) = (&*device.backend, edges_of(nodes, queues.len()));
        if device.tracer.is_some() {
            return ReplayStreams::new(device, queues, nodes, edges).map(Self::Resubmitted);
        }
        device.reactor_core().process.check()?;
        if let Some(builder) = backend.graph_builder()? {
            let priority_of = |step: usize| backend.info().priorities.resolve(queues[nodes[step].queue].priority);
            // SAFETY: the commands were validated when they were recorded, and the nodes keep their buffers.
            return unsafe { PatchableGraph::build(backend, builder, (nodes, &edges), 0..nodes.len(), priority_of) }
                .map(Self::Built);
        }
        let (streams, origin) =
            (ReplayStreams::new(device, queues, nodes, edges)?, device.new_stream(&StreamOptions::new("capture"))?);
        // SAFETY: the streams are private, and the backend calls the closure only while it captures `origin`.
        let captured = unsafe { backend.capture(&origin, &mut || streams.submit((backend, &origin), nodes, None)) }?;
        Ok(captured.map_or(Self::Resubmitted(streams), Self::Captured))
    }
}

impl<B: Backend> GraphCore<B> {
    fn build(
        device: &Arc<DeviceCore<B>>,
        queues: Vec<StreamOptions>,
        nodes: Vec<Node<B>>,
        footprints: Vec<Footprint<B>>,
        copied_bytes: usize,
    ) -> Result<Self> {
        let executable = Mutex::new(Executable::new(device, &queues, &nodes)?);
        let operations = nodes.iter().filter_map(|node| node.operation.as_ref());
        let accesses = operations.flat_map(RecordedOperation::named_accesses).collect();
        let unlabelled = Arc::new(Replay { accesses, label: None });
        let (replayed_on, device) = (Mutex::default(), device.clone());
        Ok(Self { executable, replayed_on, nodes, footprints, unlabelled, copied_bytes, device })
    }

    /// Submits the graph to `queue`, as one operation with all its accesses.
    pub(crate) fn replay(&self, queue: &QueueCore<B>, site: Site<'_>) -> Result<()> {
        queue.device().owns(&self.device, "graph")?;
        let backend = &*self.device.backend;
        let accesses: SmallVec<[_; 16]> = self.footprints.iter().flat_map(Footprint::accesses).collect();
        let replay = match site.name {
            OpName::Label(_) => {
                Arc::new(Replay { accesses: self.unlabelled.accesses.clone(), label: Some(site.name.clone()) })
            }
            _ => self.unlabelled.clone(),
        };
        // SAFETY: `submit_steps` gives the stream the accesses of all the footprints, and keeps their memory.
        let launch = |raw: &B::Stream, tracer: Option<StepTracer<'_, B>>| unsafe {
            let mut executable = self.executable.lock();
            self.note_replay_on(queue);
            backend.annotate(site.name.as_str(), || match &mut *executable {
                Executable::Built(graph) => graph.launch(raw),
                Executable::Captured(captured) => backend.replay(raw, captured),
                Executable::Resubmitted(streams) => {
                    raw.wait(&streams.replayed)?;
                    streams
                        .submit((backend, raw), &self.nodes, tracer.map(|tracer| (tracer, &*replay)))
                        .and(raw.record(&streams.replayed))
                }
            })
        };
        let operation = Operation { site: Site { name: &OpName::Replay(replay.clone()), ..site }, accesses: &accesses };
        queue.within_budget(self.copied_bytes, WhenFull::Block, || Ok(((), queue.submit_steps(operation, launch)?)))
    }

    /// A replay waits for the one before it, and no clock says so. So a gate that stalls that one stalls `queue` unseen.
    fn note_replay_on(&self, queue: &QueueCore<B>) {
        let frontier = &queue.timeline.frontier;
        let before = self.replayed_on.lock().replace(frontier.id);
        if before.is_some_and(|before| before != frontier.id) && self.device.backend.is_any_gate_shut() {
            frontier.note_unknown_stalls();
        }
    }

    pub(crate) fn operation_count(&self) -> usize {
        self.nodes.iter().filter(|node| node.operation.is_some()).count()
    }
}
