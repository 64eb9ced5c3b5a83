use super::{Event, EventKind};
use crate::base::{Result, StreamId, StreamKind};

/// A sequence of device work that runs in submission order.
///
/// Three verbs, never mixed: `wait` orders device work and returns at once, `synchronize` blocks
/// the host, and `is_done` polls. Dropping a busy stream does not block, and its work completes.
pub trait Stream: Send + Sync + Sized + 'static {
    /// The events that this stream records and waits for.
    type Event: Event;

    /// Clones have the same id, and two handles with one id are the same stream.
    fn id(&self) -> StreamId;

    /// The ordinal of the stream's device.
    fn ordinal(&self) -> usize;

    /// How the stream relates to the legacy default stream.
    fn kind(&self) -> StreamKind;

    /// The priority in effect, after clamping. Lower is more urgent.
    fn priority(&self) -> i32;

    /// A new non-blocking stream with this one's device and priority, and not ordered with it.
    fn sibling(&self) -> Result<Self>;

    /// A new event of this stream's device.
    fn event(&self, kind: EventKind) -> Result<Self::Event>;

    /// Makes `event` stand for all that was submitted here so far. It must be of this device.
    fn record(&self, event: &Self::Event) -> Result<()>;

    /// Orders later work here after `event`'s current record, which may be on another device.
    ///
    /// Recording the event again, or dropping it, does not change this wait.
    fn wait(&self, event: &Self::Event) -> Result<()>;

    /// Whether all that was submitted so far has finished. Never blocks; a fault is an error.
    fn is_done(&self) -> Result<bool>;

    /// Blocks until all that was submitted so far has finished.
    fn synchronize(&self) -> Result<()>;

    /// Orders later work here after all that was submitted so far to each of `others`.
    ///
    /// The set may be empty, and this stream is skipped if it is in it.
    fn wait_for<'a>(&self, others: impl IntoIterator<Item = &'a Self>) -> Result<()> {
        let mut others = others.into_iter().filter(|other| other.id() != self.id());
        others.try_for_each(|other| stream_sync(other, self, &other.event(EventKind::Plain)?))
    }

    /// [`is_done`](Self::is_done) for bookkeeping: the answer orders nothing, and no schedule advances.
    fn peek(&self) -> Result<bool> {
        self.is_done()
    }

    /// Called by a stream pool before each lease, so that a lease can forget the one before it.
    fn begin_lease(&mut self) {}
}

/// Orders later work on `second` after all that was submitted so far to `first`.
///
/// `event` is recorded on `first`, and is free for other uses as soon as this returns.
pub fn stream_sync<S: Stream>(first: &S, second: &S, event: &S::Event) -> Result<()> {
    first.record(event)?;
    second.wait(event)
}
