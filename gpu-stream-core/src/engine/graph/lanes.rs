//! Running steps along their edges with streams and events, where there is no graph to do it.

use std::sync::Arc;

use crate::{
    backend::Backend,
    base::{Result, Site, StreamId, StreamOptions},
    engine::{
        DeviceCore,
        trace::{TracePoint, Tracer},
    },
    order::{Edges, Schedule},
    traits::{EventKind, Stream, stream_sync},
};

/// Private streams, and the events between them. Lane zero is the stream that they fork from.
pub(crate) struct Lanes<B: Backend> {
    streams: Vec<B::Stream>,
    events: Vec<B::Event>,
    fork_and_join: B::Event,
}

impl<B: Backend> Lanes<B> {
    pub(crate) fn new(device: &DeviceCore<B>) -> Result<Self> {
        Ok(Self { streams: Vec::new(), events: Vec::new(), fork_and_join: device.backend.event(EventKind::Plain)? })
    }

    pub(crate) fn count(&self) -> usize {
        self.streams.len() + 1
    }

    /// Makes the streams and events that `schedule` needs and that are missing.
    pub(crate) fn prepare(
        &mut self,
        device: &DeviceCore<B>,
        schedule: &Schedule,
        options_of_lane: impl Fn(usize) -> StreamOptions,
    ) -> Result<()> {
        for lane in self.streams.len() + 1..schedule.lane_count {
            self.streams.push(device.new_stream(&options_of_lane(lane))?);
        }
        while self.events.len() < schedule.event_count {
            self.events.push(device.backend.event(EventKind::Plain)?);
        }
        Ok(())
    }

    /// Forks the lanes from `origin`, calls `submit` for each step with its stream, and joins them, after a failure too.
    pub(crate) fn run(
        &self,
        origin: &B::Stream,
        (edges, schedule): (&Edges, &Schedule),
        mut submit: impl FnMut(usize, &B::Stream) -> Result<()>,
    ) -> Result<()> {
        let streams = &self.streams[..schedule.lane_count.saturating_sub(1)];
        let event_of = |step: usize| schedule.event_of[step].map(|index| &self.events[index as usize]);
        streams.iter().try_for_each(|stream| stream_sync(origin, stream, &self.fork_and_join))?;
        let submitted = schedule.order.iter().map(|step| *step as usize).try_for_each(|step| {
            let stream = (schedule.lane_of[step] as usize).checked_sub(1).map_or(origin, |index| &streams[index]);
            schedule.awaited_by(edges, step).filter_map(event_of).try_for_each(|event| stream.wait(event))?;
            submit(step, stream)?;
            event_of(step).map_or(Ok(()), |event| stream.record(event))
        });
        let joined = streams.iter().try_for_each(|stream| stream_sync(stream, origin, &self.fork_and_join));
        submitted.and(joined)
    }
}

/// Traces each step of what is one operation to its timeline.
pub(crate) struct StepTracer<'a, B: Backend> {
    pub(crate) tracer: &'a Tracer<B>,
    /// The queue's own stream.
    pub(crate) origin: StreamId,
    pub(crate) position: (StreamId, u64),
    /// What the queue has waited for. It goes to the first step.
    pub(crate) waits: Vec<TracePoint>,
}

impl<B: Backend> StepTracer<'_, B> {
    pub(crate) fn around(
        &mut self,
        stream: &B::Stream,
        (step, awaited): (usize, impl Iterator<Item = usize>),
        (queue, site): (&Arc<str>, Site<'_>),
        submit: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let ((id, seq), mut waits) = (self.position, std::mem::take(&mut self.waits));
        waits.extend(awaited.map(|earlier| (id, seq, earlier)));
        self.tracer.around((stream, self.origin), ((id, seq, step), queue), site, waits, submit)
    }
}
