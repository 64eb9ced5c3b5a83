use std::{sync::Arc, time::Duration};

use crate::base::{Error, Result, TimingProblem};

/// Whether an event notes the time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EventKind {
    /// It only orders work, and is the cheaper one.
    #[default]
    Plain,
    /// It also serves [`Event::elapsed_since`].
    Timing,
}

/// A point in a stream's work, set by [`Stream::record`](crate::Stream::record).
///
/// An event that was never recorded is done. Short of a fault, done stays done until the next record.
pub trait Event: Send + Sync + 'static {
    /// Whether the work before the latest record has finished. Never blocks; a fault is an error.
    ///
    /// A yes orders all that the host submits afterwards behind that work.
    fn is_done(&self) -> Result<bool>;

    /// Blocks until the work before the latest record has finished.
    fn synchronize(&self) -> Result<()>;

    /// The device time from `start` to this event. Both must be finished timing events of one device.
    fn elapsed_since(&self, start: &Self) -> Result<Duration>
    where
        Self: Sized,
    {
        let _ = start;
        Err(Error::NoElapsedTime(TimingProblem::Untimed))
    }

    /// [`is_done`](Self::is_done) for bookkeeping: the answer orders nothing, and no schedule advances.
    fn peek(&self) -> Result<bool> {
        self.is_done()
    }
}

impl<E: Event> Event for Arc<E> {
    fn is_done(&self) -> Result<bool> {
        E::is_done(self)
    }

    fn synchronize(&self) -> Result<()> {
        E::synchronize(self)
    }

    fn elapsed_since(&self, start: &Self) -> Result<Duration> {
        E::elapsed_since(self, start)
    }

    fn peek(&self) -> Result<bool> {
        E::peek(self)
    }
}

/// An event that has its outcome from the start.
pub(crate) struct FinishedEvent(pub(crate) Result<()>);

impl Event for FinishedEvent {
    fn is_done(&self) -> Result<bool> {
        self.0.clone().map(|()| true)
    }

    fn synchronize(&self) -> Result<()> {
        self.0.clone()
    }
}
