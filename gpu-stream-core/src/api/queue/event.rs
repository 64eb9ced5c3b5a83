//! The events of queues.

use std::{
    fmt,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use crate::{
    backend::Backend,
    base::{Error, Result, TimingProblem, locks::SpinLock},
    engine::{DeviceCore, OpHandle, RecordedPoint},
    traits::{Event, EventKind},
};

/// The [`Event`] of a [`Queue`](crate::Queue). It carries a clock, so a wait for it orders accesses.
///
/// A plain one costs no driver event: it refers to the event of the operation before its record.
///
/// ```
/// # use gpu_stream::{cpu::Cpu, prelude::*, EventKind};
/// # let device = Device::<Cpu>::open(0)?;
/// let (producer, consumer) = (device.queue("producer")?, device.queue("consumer")?);
/// let ready = device.event(EventKind::Plain)?;
/// let x = producer.upload(&[1, 2, 3])?;
/// producer.record(&ready)?;
/// consumer.wait(&ready)?;
/// assert_eq!(consumer.download(&x)?.synchronize()?, [1, 2, 3]);
/// assert_eq!(device.counters().waits_added, 0);
/// # gpu_stream::Result::<()>::Ok(())
/// ```
pub struct QueueEvent<B: Backend> {
    record: SpinLock<Recorded<B>>,
    pub(super) timer: Option<B::Event>,
    pub(super) device: Arc<DeviceCore<B>>,
}

/// What the latest record stands for.
pub(super) enum Recorded<B: Backend> {
    Never,
    Submitted(OpHandle<B>),
    InGraph(RecordedPoint),
}

impl<B: Backend> QueueEvent<B> {
    pub(crate) fn new(device: &Arc<DeviceCore<B>>, kind: EventKind) -> Result<Self> {
        let timer = (kind == EventKind::Timing).then(|| device.backend.event(kind)).transpose()?;
        device.held_events.fetch_add(1, Ordering::Relaxed);
        Ok(Self { record: SpinLock::new(Recorded::Never), timer, device: device.clone() })
    }

    #[inline]
    pub(super) fn set(&self, record: Recorded<B>) {
        let old = std::mem::replace(&mut *self.record.lock(), record);
        drop(old);
    }

    #[inline]
    pub(super) fn current(&self) -> Recorded<B> {
        match &*self.record.lock() {
            Recorded::Never => Recorded::Never,
            Recorded::Submitted(op) => Recorded::Submitted(op.clone()),
            Recorded::InGraph(point) => Recorded::InGraph(*point),
        }
    }

    pub(super) fn op(&self) -> Result<Option<OpHandle<B>>> {
        match self.current() {
            Recorded::Never => self.device.backend.check().map(|()| None),
            Recorded::Submitted(op) => Ok(Some(op)),
            Recorded::InGraph(_) => Err(Error::OutsideRecording { what: "event" }),
        }
    }
}

impl<B: Backend> Event for QueueEvent<B> {
    fn is_done(&self) -> Result<bool> {
        self.op()?.map_or(Ok(true), |op| self.device.reactor_core().poll(|| Ok(op.peek()? && op.is_done()?)))
    }

    fn synchronize(&self) -> Result<()> {
        self.op()?.map_or(Ok(()), |op| op.synchronize())
    }

    fn elapsed_since(&self, start: &Self) -> Result<Duration> {
        self.device.owns(&start.device, "event")?;
        match (&self.timer, &start.timer) {
            (Some(end), Some(start)) => end.elapsed_since(start),
            _ => Err(Error::NoElapsedTime(TimingProblem::Untimed)),
        }
    }

    fn peek(&self) -> Result<bool> {
        self.op()?.map_or(Ok(true), |op| op.peek())
    }
}

impl<B: Backend> Drop for QueueEvent<B> {
    fn drop(&mut self) {
        self.device.held_events.fetch_sub(1, Ordering::Relaxed);
    }
}

impl<B: Backend> fmt::Debug for QueueEvent<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.timer.is_some() { EventKind::Timing } else { EventKind::Plain };
        f.debug_struct("QueueEvent").field("kind", &kind).finish_non_exhaustive()
    }
}
