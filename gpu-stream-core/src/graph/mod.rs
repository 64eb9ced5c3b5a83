//! Work over several queues that is recorded once and replayed as one operation.

mod recorder;

use std::{collections::BTreeSet, fmt, sync::Arc};

pub use recorder::Recorder;
pub(crate) use recorder::{RecordedPoint, Track};
use smallvec::SmallVec;

use crate::{
    Access, Backend, EventKind, Queue, Result, Stream, StreamOptions,
    device::Shared,
    memory::{Allocation, Span},
    order::OpName,
    queue::{Operation, OwnedCommand, WhenFull},
    stream_sync,
    sync::Mutex,
};

/// One recorded operation, or with no command, a point to wait for.
struct Node<B: Backend> {
    lane: usize,
    /// Earlier nodes on other lanes.
    waits: Vec<usize>,
    command: Option<OwnedCommand<B>>,
}

/// All that a graph does to one buffer, as start, length and access.
struct Footprint<B: Backend> {
    allocation: Arc<Allocation<B>>,
    uses: BTreeSet<(usize, usize, Access)>,
}

/// Recorded work. Make one with [`Device::record_graph`](crate::Device::record_graph), and run it with [`Queue::replay`].
///
/// It keeps its buffers and kernels alive. Dropping it does not block, and replays in flight complete.
///
/// ```
/// # use gpu_stream::{cpu::Cpu, prelude::*};
/// # let device = Device::<Cpu>::open(0)?;
/// let queue = device.queue("main")?;
/// let (mut x, mut y) = (queue.zeros::<u32>(2)?, queue.zeros::<u32>(2)?);
///
/// let recorder = device.record_graph();
/// recorder.queue("first")?.fill(&mut x, 5)?;
/// recorder.queue("second")?.copy(&x, &mut y)?;
/// let graph = recorder.finish()?;
///
/// queue.replay(&graph)?;
/// assert_eq!(queue.download(&y)?.synchronize()?, [5, 5]);
/// # gpu_stream::Result::<()>::Ok(())
/// ```
pub struct Graph<B: Backend> {
    player: Mutex<Player<B>>,
    nodes: Vec<Node<B>>,
    footprints: Vec<Footprint<B>>,
    copied_bytes: usize,
    device: Arc<Shared<B>>,
}

enum Player<B: Backend> {
    Captured(B::Graph),
    /// The backend has no graphs, so each replay submits the nodes again.
    Resubmitted(Lanes<B>),
}

/// The private streams and events that the nodes are submitted with.
struct Lanes<B: Backend> {
    streams: Vec<B::Stream>,
    /// For each node that another waits for.
    node_events: Vec<Option<B::Event>>,
    fork_and_join: B::Event,
}

impl<B: Backend> Lanes<B> {
    fn new(backend: &B, lanes: &[StreamOptions], nodes: &[Node<B>]) -> Result<Self> {
        let awaited: BTreeSet<_> = nodes.iter().flat_map(|node| &node.waits).collect();
        let event_of = |index| awaited.contains(&index).then(|| backend.event(EventKind::Plain)).transpose();
        Ok(Self {
            streams: lanes.iter().map(|options| backend.stream(options)).collect::<Result<_>>()?,
            node_events: (0..nodes.len()).map(event_of).collect::<Result<_>>()?,
            fork_and_join: backend.event(EventKind::Plain)?,
        })
    }

    /// Forks the lanes from `origin`, submits the nodes, and joins the lanes again, after a failure too.
    ///
    /// # Safety
    /// - `origin` is being captured; or it has the accesses of all the nodes' footprints.
    unsafe fn submit(&self, backend: &B, origin: &B::Stream, nodes: &[Node<B>]) -> Result<()> {
        self.streams.iter().try_for_each(|stream| stream_sync(origin, stream, &self.fork_and_join))?;
        let submitted = nodes.iter().zip(&self.node_events).try_for_each(|(node, event)| {
            let stream = &self.streams[node.lane];
            node.waits
                .iter()
                .filter_map(|index| self.node_events[*index].as_ref())
                .try_for_each(|event| stream.wait(event))?;
            // SAFETY: the command was validated when it was recorded, and the recorded waits order it within the graph.
            node.command.iter().try_for_each(|command| unsafe { command.run(backend, stream) })?;
            event.iter().try_for_each(|event| stream.record(event))
        });
        let joined = self.streams.iter().try_for_each(|stream| stream_sync(stream, origin, &self.fork_and_join));
        submitted.and(joined)
    }
}

impl<B: Backend> Graph<B> {
    fn build(
        device: &Arc<Shared<B>>,
        lanes: Vec<StreamOptions>,
        nodes: Vec<Node<B>>,
        footprints: Vec<Footprint<B>>,
        copied_bytes: usize,
    ) -> Result<Self> {
        let backend = &*device.backend;
        let (lanes, origin) = (Lanes::new(backend, &lanes, &nodes)?, backend.stream(&StreamOptions::new("capture"))?);
        // SAFETY: the streams are private, and the backend calls the closure only while it captures `origin`.
        let captured = unsafe { backend.capture(&origin, &mut || lanes.submit(backend, &origin, &nodes)) }?;
        let player = Mutex::new(captured.map_or(Player::Resubmitted(lanes), Player::Captured));
        Ok(Self { player, nodes, footprints, copied_bytes, device: device.clone() })
    }
}

impl<B: Backend> Queue<B> {
    /// Runs `graph`. It is ordered, checked and budgeted like one operation with all the graph's accesses.
    ///
    /// Replays of one graph do not overlap, even on different queues.
    #[track_caller]
    pub fn replay(&self, graph: &Graph<B>) -> Result<()> {
        let (live, backend) = (self.as_live("a replay")?, &*graph.device.backend);
        live.device().owns(&graph.device, "graph")?;
        let mut uses = SmallVec::<[_; 16]>::new();
        for Footprint { allocation, uses: ranges } in &graph.footprints {
            uses.extend(ranges.iter().map(|&(start, len, access)| Span { allocation, start, len }.used(access)));
        }
        let operation = Operation { site: self.site(&OpName::Builtin("replay")), uses: &uses };
        // SAFETY: `submit` gives the stream the accesses of all the footprints, and keeps their memory.
        let play = |raw: &B::Stream| unsafe {
            match &mut *graph.player.lock() {
                Player::Captured(captured) => backend.replay(raw, captured),
                Player::Resubmitted(lanes) => lanes.submit(backend, raw, &graph.nodes),
            }
        };
        live.within_budget(graph.copied_bytes, WhenFull::Block, || Ok(((), live.submit(operation, play)?)))
    }
}

impl<B: Backend> fmt::Debug for Graph<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operations = self.nodes.iter().filter(|node| node.command.is_some()).count();
        f.debug_struct("Graph").field("operations", &operations).finish_non_exhaustive()
    }
}
