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
    order::Frontier,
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
    /// Its stream. All leases of one pooled queue have the same.
    pub stream: StreamId,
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

/// A timeline's id and a sequence number.
pub(crate) type TracePoint = (StreamId, u64);

/// A traced operation whose times have yet to be read.
struct TraceEntry<B: Backend> {
    point: TracePoint,
    stream: StreamId,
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
    #[cold]
    pub(crate) fn around(
        &self,
        stream: &B::Stream,
        (frontier, seq): (&Frontier, u64),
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
            let (queue, name, location) = (frontier.name.clone(), site.name.clone(), site.location);
            ring.0.push_back(TraceEntry {
                point: (frontier.id, seq),
                stream: stream.id(),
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
            |&(id, seq): &TracePoint| indices.range((id, 0)..=(id, seq)).next_back().map(|(_, index)| *index);
        for entry in &entries {
            trace.operations.push(TracedOperation {
                name: entry.name.as_str().to_owned(),
                stream: entry.stream,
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
