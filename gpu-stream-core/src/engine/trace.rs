//! A bounded record of what ran when.

use std::{
    collections::{BTreeMap, VecDeque},
    panic::Location,
    sync::Arc,
    time::Duration,
};

use crate::{
    backend::Backend,
    base::{Awaited, Error, OpName, Result, Site, StreamId, TimingProblem, locks::Mutex},
    sync::ReactorCore,
    traits::{Event, EventKind, Stream},
};

/// Operations with their device times, and the waits between them. See [`Device::take_trace`](crate::Device::take_trace).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trace {
    /// The device's name and ordinal.
    pub device: String,
    /// In submission order.
    pub operations: Vec<TracedOperation>,
    /// How many older operations were dropped to keep the trace within its bound.
    pub dropped: u64,
}

/// One operation of a [`Trace`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TracedOperation {
    /// Its label, its kernel's name, or a word such as `copy`.
    pub name: String,
    /// Its stream. All leases of one pooled queue have the same. A batch or a graph spreads its operations over several.
    pub stream: StreamId,
    /// If `stream` is a private one of a batch or a graph, the stream of the queue that ran that.
    pub lane_of: Option<StreamId>,
    /// Its queue's name.
    pub queue: String,
    /// The source line that submitted it.
    pub location: &'static Location<'static>,
    /// When it began, counted from the start of the earliest operation.
    pub start: Duration,
    /// How long it took.
    pub duration: Duration,
    /// The operations that its queue waited for just before it, as indices into [`Trace::operations`].
    pub waited_for: Vec<usize>,
}

impl Trace {
    pub(crate) fn new(device: String) -> Self {
        Self { device, operations: Vec::new(), dropped: 0 }
    }
}

/// A timeline's id, a sequence number, and for an operation of a batch or a graph, its index there.
pub(crate) type TracePoint = (StreamId, u64, usize);

/// The point of an operation that is not one of several. It is also the point for a wait for all of them.
pub(crate) const WHOLE: usize = usize::MAX;

/// A traced operation whose times have yet to be read.
struct TraceEntry<B: Backend> {
    point: TracePoint,
    stream: StreamId,
    lane_of: Option<StreamId>,
    queue: Arc<str>,
    name: OpName,
    location: &'static Location<'static>,
    waited_for: Vec<TracePoint>,
    start: B::Event,
    end: B::Event,
}

/// Brackets each operation with two timing events, and keeps the latest `limit` of them.
pub(crate) struct Tracer<B: Backend> {
    limit: usize,
    /// The entries, and how many were dropped.
    ring: Mutex<(VecDeque<TraceEntry<B>>, u64)>,
}

impl<B: Backend> Tracer<B> {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, ring: Mutex::new((VecDeque::new(), 0)) }
    }

    /// Calls `submit` between two timing events. If those cannot be had, the operation goes untraced.
    ///
    /// `origin` is the stream of its queue.
    #[cold]
    pub(crate) fn around(
        &self,
        (stream, origin): (&B::Stream, StreamId),
        (point, queue): (TracePoint, &Arc<str>),
        site: Site<'_>,
        waited_for: Vec<TracePoint>,
        submit: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let stamp = || stream.event(EventKind::Timing).and_then(|event| stream.record(&event).map(|()| event));
        let start = stamp();
        submit()?;
        let stamps = (start, stamp());
        let mut ring = self.ring.lock();
        if let (Ok(start), Ok(end)) = stamps {
            let (queue, name, location) = (queue.clone(), site.name.clone(), site.location);
            ring.0.push_back(TraceEntry {
                point,
                stream: stream.id(),
                lane_of: (stream.id() != origin).then_some(origin),
                queue,
                name,
                location,
                waited_for,
                start,
                end,
            });
            if ring.0.len() <= self.limit {
                return Ok(());
            }
            ring.0.pop_front();
        }
        ring.1 += 1;
        Ok(())
    }

    pub(crate) fn take(&self, mut trace: Trace, reactor: &ReactorCore) -> Result<Trace> {
        let (entries, dropped) = std::mem::take(&mut *self.ring.lock());
        trace.dropped = dropped;
        for entry in &entries {
            reactor.block("taking the trace", Awaited::Device, || entry.end.peek())?;
        }
        let Some(mut earliest) = entries.front().map(|entry| &entry.start) else { return Ok(trace) };
        for entry in &entries {
            if matches!(entry.start.elapsed_since(earliest), Err(Error::NoElapsedTime(TimingProblem::Reversed))) {
                earliest = &entry.start;
            }
        }
        let indices: BTreeMap<_, _> = entries.iter().enumerate().map(|(index, entry)| (entry.point, index)).collect();
        // A wait for a record is a wait for the last operation before it.
        let index_of =
            |&point: &TracePoint| indices.range((point.0, 0, 0)..=point).next_back().map(|(_, index)| *index);
        for entry in &entries {
            trace.operations.push(TracedOperation {
                name: entry.name.as_str().to_owned(),
                stream: entry.stream,
                lane_of: entry.lane_of,
                queue: entry.queue.to_string(),
                location: entry.location,
                start: entry.start.elapsed_since(earliest)?,
                duration: entry.end.elapsed_since(&entry.start)?,
                waited_for: entry.waited_for.iter().filter_map(index_of).collect(),
            });
        }
        Ok(trace)
    }
}
