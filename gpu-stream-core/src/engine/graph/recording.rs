//! Recording operations as data, with the same rules of order as submitting them.

use std::{collections::BTreeMap, sync::Arc};

use super::{Footprint, GraphCore, Node, RecordedOperation};
use crate::{
    backend::Backend,
    base::{Error, Result, StreamId, StreamKind, StreamOptions, locks::Mutex},
    engine::{Allocation, BufferAccess, Command, DeviceCore, LoadedKernel, Operation},
    order::{Clock, Frontier, Hazards, History, Producer, follow_producers, resolve},
    sync::Callbacks,
};

/// What a `Recorder` shares with its queues, which may outlive it.
pub(crate) struct RecorderCore<B: Backend> {
    pub(crate) device: Arc<DeviceCore<B>>,
    /// Delivers the refusal of a callback.
    pub(crate) callbacks: Callbacks,
    /// `None` once the recording has ended.
    recording: Mutex<Option<Recording<B>>>,
}

/// A graph under construction.
struct Recording<B: Backend> {
    nodes: Vec<Node<B>>,
    /// The clock of each node.
    clocks: Vec<Clock>,
    queues: BTreeMap<StreamId, RecordedQueue>,
    /// By the allocation's address.
    buffers: BTreeMap<usize, RecordedBuffer<B>>,
    copied_bytes: usize,
}

/// What has been recorded on one queue.
struct RecordedQueue {
    index: usize,
    options: StreamOptions,
    /// Keeps the clocks' entries for this queue from being pruned.
    _frontier: Arc<Frontier>,
    clock: Clock,
    /// Its nodes, by sequence number less one.
    nodes: Vec<usize>,
    /// The nodes that its next one waits for.
    waits: Vec<usize>,
}

/// What has been recorded on one buffer. The buffer's own history learns of it only at each replay.
struct RecordedBuffer<B: Backend> {
    /// In order of first use, so that which race a replay reports does not depend on addresses.
    index: usize,
    history: History<Frontier>,
    footprint: Footprint<B>,
}

/// What the clones of a recorder's `Queue` share.
pub(crate) struct RecordingQueue<B: Backend> {
    pub(crate) recorder: Arc<RecorderCore<B>>,
    pub(crate) frontier: Arc<Frontier>,
    pub(crate) priority: i32,
}

/// A position in a recording. An event that was recorded there stands for one.
#[derive(Clone, Copy)]
pub(crate) struct RecordedPoint {
    queue: StreamId,
    seq: u64,
}

/// A node that a queue is about to follow.
struct AwaitedNode<'a> {
    index: usize,
    point: RecordedPoint,
    clock: &'a Clock,
}

impl Producer for AwaitedNode<'_> {
    fn position(&self) -> (StreamId, u64) {
        (self.point.queue, self.point.seq)
    }

    fn clock(&self) -> &Clock {
        self.clock
    }
}

impl<B: Backend> RecorderCore<B> {
    pub(crate) fn new(device: &Arc<DeviceCore<B>>) -> Arc<Self> {
        let recording = Recording {
            nodes: Vec::new(),
            clocks: Vec::new(),
            queues: BTreeMap::new(),
            buffers: BTreeMap::new(),
            copied_bytes: 0,
        };
        let callbacks = Callbacks::new(&device.reactor);
        Arc::new(Self { device: device.clone(), callbacks, recording: Mutex::new(Some(recording)) })
    }

    pub(crate) fn queue(self: &Arc<Self>, options: StreamOptions) -> Result<Arc<RecordingQueue<B>>> {
        if options.kind != StreamKind::NonBlocking {
            return Err(Error::NotRecordable { operation: "a blocking or default stream" });
        }
        let frontier = Frontier::new(options.name.as_str().into(), self.device.waits);
        let priority = self.device.backend.info().priorities.resolve(options.priority);
        self.edit(|recording| {
            let (index, clock, _frontier) = (recording.queues.len(), Clock::default(), frontier.clone());
            let queue = RecordedQueue { index, options, _frontier, clock, nodes: Vec::new(), waits: Vec::new() };
            recording.queues.insert(frontier.id, queue);
            Ok(())
        })?;
        Ok(Arc::new(RecordingQueue { recorder: self.clone(), frontier, priority }))
    }

    /// Ends the recording, and builds its graph.
    pub(crate) fn finish(&self) -> Result<GraphCore<B>> {
        let recording = self.recording.lock().take().expect("a recorder finishes once");
        let mut queues: Vec<_> = recording.queues.into_values().collect();
        queues.sort_by_key(|queue| queue.index);
        let queues = queues.into_iter().map(|queue| queue.options).collect();
        let mut buffers: Vec<_> = recording.buffers.into_values().collect();
        buffers.sort_by_key(|buffer| buffer.index);
        let footprints = buffers.into_iter().map(|buffer| buffer.footprint).collect();
        GraphCore::build(&self.device, queues, recording.nodes, footprints, recording.copied_bytes)
    }

    /// Ends the recording if it is still open, and lets go of its buffers.
    pub(crate) fn discard(&self) {
        let recording = self.recording.lock().take();
        drop(recording);
    }

    fn edit<R>(&self, edit: impl FnOnce(&mut Recording<B>) -> Result<R>) -> Result<R> {
        edit(self.recording.lock().as_mut().ok_or(Error::OutsideRecording { what: "queue" })?)
    }
}

impl<B: Backend> Recording<B> {
    fn queue(&mut self, id: StreamId) -> &mut RecordedQueue {
        self.queues.get_mut(&id).expect("a recording knows its queues")
    }

    /// Makes `waiter`'s next node follow each of `points`.
    fn follow(&mut self, waiter: StreamId, points: impl IntoIterator<Item = RecordedPoint>) -> Result<()> {
        let node_at = |point: RecordedPoint| {
            let index = self.queues.get(&point.queue)?.nodes[point.seq as usize - 1];
            Some(AwaitedNode { index, point, clock: &self.clocks[index] })
        };
        let nodes: Option<Vec<_>> = points.into_iter().map(node_at).collect();
        let mut nodes = nodes.ok_or(Error::NotRecordable { operation: "a wait for work outside the graph" })?;
        let RecordedQueue { clock, waits, .. } = self.queues.get_mut(&waiter).expect("a recording knows its queues");
        follow_producers(clock, &mut nodes, |node| {
            waits.push(node.index);
            Ok(true)
        })
    }

    fn push(&mut self, frontier: &Arc<Frontier>, operation: Option<RecordedOperation<B>>) {
        let index = self.nodes.len();
        let queue = self.queue(frontier.id);
        queue.nodes.push(index);
        queue.clock.tick(frontier, queue.nodes.len() as u64);
        let (clock, waits) = (queue.clock.clone(), std::mem::take(&mut queue.waits));
        let node = Node { queue: queue.index, waits, operation };
        self.nodes.push(node);
        self.clocks.push(clock);
    }
}

fn key<B: Backend>(allocation: &Arc<Allocation<B>>) -> usize {
    Arc::as_ptr(allocation).addr()
}

impl<B: Backend> RecordingQueue<B> {
    /// Records `command` after its hazards. A refusal changes nothing.
    pub(crate) fn add(&self, operation: Operation<'_, B>, command: Command<'_, LoadedKernel<B>>) -> Result<()> {
        let (id, waits) = (self.frontier.id, self.recorder.device.waits);
        self.recorder.edit(|recording| {
            let (clock, mut hazards) = (recording.queue(id).clock.clone(), Hazards::default());
            let seq = recording.queue(id).nodes.len() as u64 + 1;
            for access in operation.accesses {
                let allocation = access.allocation;
                allocation.state.lock().check_writable(access.access)?;
                if let Some(RecordedBuffer { history, .. }) = recording.buffers.get(&key(allocation)) {
                    let new = access.made_at(operation.site, &clock);
                    resolve(
                        waits,
                        (&allocation.state.lock().name, history),
                        Some((&self.frontier, seq)),
                        &new,
                        &mut hazards,
                    )?;
                }
            }
            recording
                .follow(id, hazards.positions.iter().map(|at| RecordedPoint { queue: at.queue.id, seq: at.seq }))?;
            for access in operation.accesses {
                let (allocation, index) = (access.allocation, recording.buffers.len());
                let buffer = recording.buffers.entry(key(allocation)).or_insert_with(|| RecordedBuffer {
                    index,
                    history: History::default(),
                    footprint: Footprint::new(allocation),
                });
                buffer.history.insert(&access.made_at(operation.site, &clock), (&self.frontier, seq));
                buffer.footprint.add(access.extent, access.access);
                allocation.state.lock().was_recorded = true;
            }
            if let Command::Copy { from, .. } = command {
                recording.copied_bytes = recording.copied_bytes.saturating_add(from.rows.bytes());
            }
            let own = |&BufferAccess { allocation, extent, access }| (Arc::clone(allocation), extent, access);
            let recorded = RecordedOperation {
                command: command.into_owned(),
                queue: self.frontier.name.clone(),
                name: operation.site.name.clone(),
                location: operation.site.location,
                accesses: operation.accesses.iter().map(own).collect(),
            };
            recording.push(&self.frontier, Some(recorded));
            Ok(())
        })
    }

    pub(crate) fn record(&self) -> Result<RecordedPoint> {
        let id = self.frontier.id;
        self.recorder.edit(|recording| {
            let queue = recording.queue(id);
            if queue.nodes.is_empty() || !queue.waits.is_empty() {
                recording.push(&self.frontier, None);
            }
            Ok(RecordedPoint { queue: id, seq: recording.queue(id).nodes.len() as u64 })
        })
    }

    pub(crate) fn wait(&self, point: &RecordedPoint) -> Result<()> {
        self.recorder.edit(|recording| recording.follow(self.frontier.id, [*point]))
    }
}
