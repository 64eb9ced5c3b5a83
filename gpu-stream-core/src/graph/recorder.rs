//! Recording operations as data, with the same rules of order as a live queue's.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use super::{Footprint, Graph, Node};
use crate::{
    Backend, Error, Queue, Race, RaceSide, Result, StreamId, StreamKind, StreamOptions, Waits,
    completion::Callbacks,
    device::Shared,
    memory::{Allocation, Use},
    order::{Clock, Frontier, History},
    queue::{Command, Operation},
    sync::Mutex,
};

/// Records a [`Graph`]. Its queues are ordinary [`Queue`]s, so one function can submit work or record it.
///
/// Launches, fills, copies, plain records and waits can be recorded. Anything else is refused by name.
pub struct Recorder<B: Backend>(Arc<Recording<B>>);

pub(crate) struct Recording<B: Backend> {
    pub(crate) device: Arc<Shared<B>>,
    /// Delivers the refusal of a callback.
    pub(crate) callbacks: Callbacks,
    /// `None` once the recording has ended.
    tape: Mutex<Option<Tape<B>>>,
}

struct Tape<B: Backend> {
    nodes: Vec<Node<B>>,
    /// The clock of each node.
    clocks: Vec<Clock>,
    lanes: BTreeMap<StreamId, LaneTape>,
    /// By the allocation's address.
    buffers: BTreeMap<usize, BufferTape<B>>,
    copied_bytes: usize,
}

struct LaneTape {
    index: usize,
    options: StreamOptions,
    /// Keeps the clocks' entries for this lane alive.
    _frontier: Arc<Frontier>,
    clock: Clock,
    /// The lane's nodes, by sequence number less one.
    nodes: Vec<usize>,
    /// The nodes that the next one waits for.
    waits: Vec<usize>,
}

struct BufferTape<B: Backend> {
    /// In order of first use, so that which race a replay reports does not depend on addresses.
    index: usize,
    history: History<Frontier>,
    footprint: Footprint<B>,
}

/// A recording queue.
pub(crate) struct Track<B: Backend> {
    pub(crate) recording: Arc<Recording<B>>,
    pub(crate) frontier: Arc<Frontier>,
    pub(crate) priority: i32,
}

/// What an event that was recorded in a graph stands for.
#[derive(Clone, Copy)]
pub(crate) struct RecordedPoint {
    lane: StreamId,
    seq: u64,
}

impl<B: Backend> Recorder<B> {
    pub(crate) fn new(device: &Arc<Shared<B>>) -> Self {
        let tape = Tape {
            nodes: Vec::new(),
            clocks: Vec::new(),
            lanes: BTreeMap::new(),
            buffers: BTreeMap::new(),
            copied_bytes: 0,
        };
        let callbacks = Callbacks::new(&device.reactor);
        Self(Arc::new(Recording { device: device.clone(), callbacks, tape: Mutex::new(Some(tape)) }))
    }

    /// A queue whose work goes into the graph, from a name or from [`StreamOptions`].
    pub fn queue(&self, options: impl Into<StreamOptions>) -> Result<Queue<B>> {
        self.0.queue(options.into())
    }

    /// Ends the recording, and builds the graph. Its queues need not be joined.
    pub fn finish(self) -> Result<Graph<B>> {
        let tape = self.0.tape.lock().take().expect("only this call and drop end the recording");
        let mut lanes: Vec<_> = tape.lanes.into_values().collect();
        lanes.sort_by_key(|lane| lane.index);
        let lanes = lanes.into_iter().map(|lane| lane.options).collect();
        let mut buffers: Vec<_> = tape.buffers.into_values().collect();
        buffers.sort_by_key(|buffer| buffer.index);
        let footprints = buffers.into_iter().map(|buffer| buffer.footprint).collect();
        Graph::build(&self.0.device, lanes, tape.nodes, footprints, tape.copied_bytes)
    }
}

impl<B: Backend> Drop for Recorder<B> {
    fn drop(&mut self) {
        let tape = self.0.tape.lock().take();
        drop(tape);
    }
}

impl<B: Backend> fmt::Debug for Recorder<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder").finish_non_exhaustive()
    }
}

impl<B: Backend> Recording<B> {
    pub(crate) fn queue(self: &Arc<Self>, options: StreamOptions) -> Result<Queue<B>> {
        if options.kind != StreamKind::NonBlocking {
            return Err(Error::NotRecordable { operation: "a blocking or default stream" });
        }
        let frontier = Frontier::new(options.name.as_str().into(), self.device.waits);
        let priority = self.device.backend.info().priorities.resolve(options.priority);
        self.with_tape(|tape| {
            let (index, clock) = (tape.lanes.len(), Clock::default());
            let lane =
                LaneTape { index, options, _frontier: frontier.clone(), clock, nodes: Vec::new(), waits: Vec::new() };
            tape.lanes.insert(frontier.id, lane);
            Ok(())
        })?;
        Ok(Queue::recording(Arc::new(Track { recording: self.clone(), frontier, priority })))
    }

    fn with_tape<R>(&self, edit: impl FnOnce(&mut Tape<B>) -> Result<R>) -> Result<R> {
        edit(self.tape.lock().as_mut().ok_or(Error::OutsideRecording { what: "queue" })?)
    }
}

impl<B: Backend> Tape<B> {
    fn lane(&mut self, id: StreamId) -> &mut LaneTape {
        self.lanes.get_mut(&id).expect("a track's lane is on its tape")
    }

    fn node_at(&self, point: &RecordedPoint) -> Option<usize> {
        Some(self.lanes.get(&point.lane)?.nodes[point.seq as usize - 1])
    }

    /// Makes `waiter`'s next node follow each of `points`, with the fewest waits.
    fn follow(&mut self, waiter: StreamId, points: Vec<RecordedPoint>) -> Result<()> {
        let nodes: Option<Vec<_>> = points.into_iter().map(|point| Some((self.node_at(&point)?, point))).collect();
        let mut nodes = nodes.ok_or(Error::NotRecordable { operation: "a wait for work outside the graph" })?;
        nodes.sort_by_key(|(node, _)| Reverse(*node));
        let lane = self.lanes.get_mut(&waiter).expect("a track's lane is on its tape");
        for (node, point) in nodes {
            if !lane.clock.covers(point.lane, point.seq) {
                lane.clock.join(&self.clocks[node]);
                lane.waits.push(node);
            }
        }
        Ok(())
    }

    fn push(&mut self, frontier: &Arc<Frontier>, command: Option<&Command<'_, B>>) {
        let index = self.nodes.len();
        let lane = self.lane(frontier.id);
        lane.nodes.push(index);
        lane.clock.tick(frontier, lane.nodes.len() as u64);
        let (clock, waits) = (lane.clock.clone(), std::mem::take(&mut lane.waits));
        let node = Node { lane: lane.index, waits, command: command.map(Command::to_owned) };
        self.nodes.push(node);
        self.clocks.push(clock);
    }
}

fn key<B: Backend>(allocation: &Arc<Allocation<B>>) -> usize {
    Arc::as_ptr(allocation).addr()
}

impl<B: Backend> Track<B> {
    pub(crate) fn add(&self, operation: Operation<'_, B>, command: &Command<'_, B>) -> Result<()> {
        let id = self.frontier.id;
        self.recording.with_tape(|tape| {
            let (clock, mut hazards) = (tape.lane(id).clock.clone(), Vec::new());
            for Use { span, access } in operation.uses {
                let Some(BufferTape { history, .. }) = tape.buffers.get(&key(span.allocation)) else { continue };
                if self.recording.device.waits == Waits::Auto {
                    history.for_each_conflict(&span.range(), *access, |record, _| {
                        hazards.push(RecordedPoint { lane: record.author.id, seq: record.seq });
                    });
                } else if let Some(hazard) = history.first_hazard(&span.range(), *access, &clock) {
                    let later = RaceSide::new(*access, Some(&self.frontier), operation.site);
                    return Err(Race::error(span.allocation.ledger.lock().identity(), hazard, later));
                }
            }
            tape.follow(id, hazards)?;
            let seq = tape.lane(id).nodes.len() as u64 + 1;
            for Use { span, access } in operation.uses {
                let index = tape.buffers.len();
                let buffer = tape.buffers.entry(key(span.allocation)).or_insert_with(|| BufferTape {
                    index,
                    history: History::default(),
                    footprint: Footprint { allocation: span.allocation.clone(), uses: BTreeSet::new() },
                });
                buffer.history.insert(&span.range(), *access, (&self.frontier, seq), operation.site, &clock);
                buffer.footprint.uses.insert((span.start, span.len, *access));
            }
            if let Command::Copy { bytes, .. } = command {
                tape.copied_bytes = tape.copied_bytes.saturating_add(*bytes);
            }
            tape.push(&self.frontier, Some(command));
            Ok(())
        })
    }

    pub(crate) fn record(&self) -> Result<RecordedPoint> {
        self.recording.with_tape(|tape| {
            let lane = tape.lane(self.frontier.id);
            if lane.nodes.is_empty() || !lane.waits.is_empty() {
                tape.push(&self.frontier, None);
            }
            Ok(RecordedPoint { lane: self.frontier.id, seq: tape.lane(self.frontier.id).nodes.len() as u64 })
        })
    }

    pub(crate) fn wait(&self, point: &RecordedPoint) -> Result<()> {
        self.recording.with_tape(|tape| tape.follow(self.frontier.id, vec![*point]))
    }
}
