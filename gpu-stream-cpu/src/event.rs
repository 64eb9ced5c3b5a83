use std::{
    fmt,
    sync::{Arc, Mutex, OnceLock},
    time::{Duration, Instant},
};

use gpu_stream_core::{Error, Event, EventKind, Result, TimingProblem};

use crate::{
    device::DeviceState,
    lock,
    runner::{Point, StreamState},
};

type Time = Arc<OnceLock<Instant>>;

/// A raw emulated [`Event`].
pub struct CpuEvent {
    pub(crate) device: Arc<DeviceState>,
    pub(crate) kind: EventKind,
    record: Mutex<Option<(Point, Option<Time>)>>,
}

impl CpuEvent {
    pub(crate) fn new(device: &Arc<DeviceState>, kind: EventKind) -> Result<Self> {
        device.check().map(|()| Self { device: device.clone(), kind, record: Mutex::default() })
    }

    /// `enqueue` gives the point's count. It runs under the lock, so that of two threads' records the later one stays.
    #[inline]
    pub(crate) fn set(
        &self,
        stream: &Arc<StreamState>,
        time: Option<Time>,
        enqueue: impl FnOnce() -> Result<u64>,
    ) -> Result<()> {
        let mut record = lock(&self.record);
        let count = enqueue()?;
        match &mut *record {
            Some((point, old_time)) if Arc::ptr_eq(&point.stream, stream) => (point.count, *old_time) = (count, time),
            record => *record = Some((Point { stream: stream.clone(), count }, time)),
        }
        Ok(())
    }

    pub(crate) fn point(&self) -> Option<Point> {
        lock(&self.record).as_ref().map(|(point, _)| point.clone())
    }

    fn time(&self) -> Result<Time, TimingProblem> {
        lock(&self.record).as_ref().and_then(|(_, time)| time.clone()).ok_or(TimingProblem::Unrecorded)
    }
}

impl Event for CpuEvent {
    fn is_done(&self) -> Result<bool> {
        self.device.scheduler.poll(|| self.peek())
    }

    fn synchronize(&self) -> Result<()> {
        self.point().map_or_else(|| self.device.check(), |point| self.device.scheduler.block(&point))
    }

    fn elapsed_since(&self, start: &Self) -> Result<Duration> {
        self.device.owns(&start.device, "event")?;
        self.device.check()?;
        let elapsed = || {
            if [self.kind, start.kind] != [EventKind::Timing; 2] {
                return Err(TimingProblem::Untimed);
            }
            let (start, end) = (start.time()?, self.time()?);
            let (start, end) = start.get().zip(end.get()).ok_or(TimingProblem::Pending)?;
            end.checked_duration_since(*start).ok_or(TimingProblem::Reversed)
        };
        elapsed().map_err(Error::NoElapsedTime)
    }

    fn peek(&self) -> Result<bool> {
        lock(&self.record).as_ref().map_or_else(|| self.device.check().map(|()| true), |(point, _)| point.peek())
    }
}

impl fmt::Debug for CpuEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CpuEvent").field("kind", &self.kind).finish_non_exhaustive()
    }
}
