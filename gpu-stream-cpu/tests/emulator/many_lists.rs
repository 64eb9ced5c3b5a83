//! Many streams that each have a callback.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use gpu_stream_core::{
    Backend, Backlog, Completions, Device, DeviceOptions, Drive, Event, EventKind, Result, Stream, StreamId,
    StreamKind, StreamOptions, Watched,
};
use gpu_stream_cpu::{Cpu, Emulator};

use crate::support::{Log, device, launch, seed, threads};

/// A raw stream or event. All that share the counter add their polls to it.
struct Counted<T>(T, Arc<AtomicUsize>);

impl<E: Event> Event for Counted<E> {
    fn is_done(&self) -> Result<bool> {
        self.0.is_done()
    }

    fn synchronize(&self) -> Result<()> {
        self.0.synchronize()
    }

    fn peek(&self) -> Result<bool> {
        self.1.fetch_add(1, SeqCst);
        self.0.peek()
    }
}

impl<S: Stream> Stream for Counted<S> {
    type Event = Counted<S::Event>;

    fn id(&self) -> StreamId {
        self.0.id()
    }

    fn ordinal(&self) -> usize {
        self.0.ordinal()
    }

    fn kind(&self) -> StreamKind {
        self.0.kind()
    }

    fn priority(&self) -> i32 {
        self.0.priority()
    }

    fn sibling(&self) -> Result<Self> {
        Ok(Self(self.0.sibling()?, self.1.clone()))
    }

    fn event(&self, kind: EventKind) -> Result<Self::Event> {
        Ok(Counted(self.0.event(kind)?, self.1.clone()))
    }

    fn record(&self, event: &Self::Event) -> Result<()> {
        self.0.record(&event.0)
    }

    fn wait(&self, event: &Self::Event) -> Result<()> {
        self.0.wait(&event.0)
    }

    fn is_done(&self) -> Result<bool> {
        self.0.is_done()
    }

    fn synchronize(&self) -> Result<()> {
        self.0.synchronize()
    }
}

/// How often events are polled until `count` streams have each run a kernel and a callback.
fn polls_for(device: &Device<Cpu>, count: usize) -> Result<usize> {
    let (polls, log) = (Arc::new(AtomicUsize::new(0)), Log::default());
    for _ in 0..count {
        let (queue, raw) = (device.queue("work")?, device.backend().stream(&StreamOptions::new("raw"))?);
        launch(&queue, || ())?;
        raw.wait_for([queue.raw()?])?;
        let note = log.noting("ran");
        Watched::new(Counted(raw, polls.clone()), device.reactor()).notify(move |_| note());
    }
    device.reactor().synchronize()?;
    assert_eq!(log.entries().len(), count);
    Ok(polls.load(SeqCst))
}

#[test]
fn a_seeded_schedule_polls_in_proportion_to_the_streams() -> Result<()> {
    for number in 0..3 {
        let (few, many) = (polls_for(&device(seed(number)), 100)?, polls_for(&device(seed(number)), 1000)?);
        // Quadratic growth shows as a hundred times.
        assert!(many <= 25 * few, "seed {number}: {few} polls, and then {many}");
    }
    Ok(())
}

#[test]
fn reaping_some_streams_in_any_order_leaves_the_others_to_the_reactor() -> Result<()> {
    let device = Device::new(Emulator::new(threads(2))?.open(0)?, DeviceOptions::default().drive(Drive::Manual));
    let (queues, log) = ((0..6).map(|_| device.queue("work")).collect::<Result<Vec<_>>>()?, Log::default());
    let later = Instant::now() + Duration::from_secs(3600);
    for _ in 0..2 {
        for (index, queue) in queues.iter().enumerate() {
            let note = log.noting(index);
            queue.notify(move |_| note());
        }
        device.synchronize()?;
        assert_eq!([5, 2, 0].map(|index| queues[index].reap(later)), [Backlog::Empty; 3]);
        assert_eq!(device.reactor().reap(later), Backlog::Empty);
    }
    assert_eq!(log.entries().concat(), "520134".repeat(2));
    Ok(())
}
