//! The handle of an emulated stream, and the legacy default stream's implicit order.

use std::{
    fmt,
    sync::{Arc, OnceLock, Weak},
};

use gpu_stream_core::{EventKind, Priority, Result, Stream, StreamId, StreamKind, StreamOptions, backend::Stepper};
use smallvec::SmallVec;

use crate::{
    CpuEvent,
    device::{DeviceState, LegacyStreams},
    lock,
    runner::{Item, Point, StreamState},
    work::Work,
};

/// Like the driver, the emulator makes a submitter wait when a stream is this far behind. It is more lenient.
pub(crate) const MOST_QUEUED: u64 = 4096;
/// How often the submitter looks, as that touches the runner's cache line.
pub(crate) const LOOK_EVERY: u64 = 256;

/// A raw emulated [`Stream`]. Clones are the same stream.
#[derive(Clone)]
pub struct CpuStream(pub(crate) Arc<StreamState>);

impl CpuStream {
    pub(crate) fn new(device: &Arc<DeviceState>, options: &StreamOptions) -> Result<Self> {
        device.check()?;
        if options.kind == StreamKind::NonBlocking {
            return Ok(Self(StreamState::new(device, options)));
        }
        let mut legacy = lock(&device.legacy);
        if options.kind == StreamKind::Blocking {
            let stream = StreamState::new(device, options);
            legacy.blocking.retain(|stream| stream.strong_count() > 0);
            legacy.blocking.push(Arc::downgrade(&stream));
            return Ok(Self(stream));
        }
        let mut default = StreamOptions::new("default").kind(StreamKind::LegacyDefault);
        default.is_throttled_by_core = options.is_throttled_by_core;
        let stream = legacy.default.upgrade().unwrap_or_else(|| StreamState::new(device, &default));
        legacy.default = Arc::downgrade(&stream);
        Ok(Self(stream))
    }

    /// The unfinished work of the streams that this one follows without being asked.
    fn implicit_waits(&self, legacy: &LegacyStreams) -> impl Iterator<Item = Point> {
        let streams = match self.0.kind {
            StreamKind::LegacyDefault => &legacy.blocking[..],
            _ => std::slice::from_ref(&legacy.default),
        };
        streams.iter().filter_map(Weak::upgrade).map(|stream| stream.tail()).filter(|point| !point.is_reached())
    }

    /// Appends `item`, if any, behind the implicit waits. Gives the number of items so far.
    #[inline]
    pub(crate) fn enqueue(&self, item: Option<Item>) -> Result<u64> {
        let push = |item: Option<Item>| {
            item.map_or_else(|| self.0.device.check().map(|()| self.0.submitted()), |item| self.0.push(item))
        };
        if self.0.kind == StreamKind::NonBlocking {
            return push(item);
        }
        let legacy = lock(&self.0.device.legacy);
        self.implicit_waits(&legacy).try_for_each(|point| self.0.push(Item::Wait(point)).map(drop))?;
        push(item)
    }

    /// Appends work, and then lets the stream catch up if it is far behind.
    #[inline]
    pub(crate) fn submit(&self, work: Work) -> Result<()> {
        let before = self.0.submitted();
        let count = self.enqueue(Some(Item::Work(work)))?;
        let looks = !self.0.is_throttled_by_core && count / LOOK_EVERY != before / LOOK_EVERY;
        if looks && count - self.0.completed().min(count) > MOST_QUEUED {
            self.0.device.scheduler.throttle(&Point { stream: self.0.clone(), count: count - MOST_QUEUED / 2 })?;
        }
        Ok(())
    }

    /// All that a synchronize covers.
    fn sync_scope(&self) -> SmallVec<[Point; 1]> {
        let mut points = SmallVec::from([self.0.tail()]);
        if self.0.kind == StreamKind::LegacyDefault {
            points.extend(self.implicit_waits(&lock(&self.0.device.legacy)));
        }
        points
    }
}

impl Stream for CpuStream {
    type Event = CpuEvent;

    fn id(&self) -> StreamId {
        self.0.id
    }

    fn ordinal(&self) -> usize {
        self.0.device.info.ordinal
    }

    fn kind(&self) -> StreamKind {
        self.0.kind
    }

    fn priority(&self) -> i32 {
        self.0.priority
    }

    fn sibling(&self) -> Result<Self> {
        let options =
            StreamOptions::new(format!("{} (aux)", self.0.name)).priority(Priority::Absolute(self.0.priority));
        Self::new(&self.0.device, &options)
    }

    fn event(&self, kind: EventKind) -> Result<CpuEvent> {
        CpuEvent::new(&self.0.device, kind)
    }

    #[inline]
    fn record(&self, event: &CpuEvent) -> Result<()> {
        self.0.device.owns(&event.device, "event")?;
        let time = (event.kind == EventKind::Timing).then(|| Arc::new(OnceLock::new()));
        let stamp = time.clone().map(|time| Item::Work(Work::Stamp(time)));
        event.set(&self.0, time, || self.enqueue(stamp))
    }

    fn wait(&self, event: &CpuEvent) -> Result<()> {
        let Some(point) = event.point() else { return self.0.device.check() };
        // A host that waits for this stream advances no other emulator's schedule.
        let scheduler = &point.stream.device.scheduler;
        if let Some(seeded) = scheduler.seeded().filter(|_| !Arc::ptr_eq(scheduler, &self.0.device.scheduler)) {
            while !point.is_reached() && seeded.step() {}
        }
        self.enqueue((!point.is_reached()).then_some(Item::Wait(point))).map(drop)
    }

    fn is_done(&self) -> Result<bool> {
        self.0.device.scheduler.poll(|| self.peek())
    }

    fn synchronize(&self) -> Result<()> {
        self.sync_scope().iter().try_for_each(|point| self.0.device.scheduler.block(point))
    }

    fn peek(&self) -> Result<bool> {
        self.sync_scope().iter().try_fold(true, |all, point| Ok(all && point.peek()?))
    }
}

impl fmt::Debug for CpuStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CpuStream").field("name", &self.0.name).field("id", &self.0.id).finish_non_exhaustive()
    }
}
