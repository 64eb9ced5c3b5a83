//! A queue that submits to a stream, and its waits and records. `README.md` beside this file has the protocol.

mod alloc;
mod claim;
mod copy;
mod host_step;
mod legacy;
mod staging;
mod stream;
mod submit;

use std::sync::Arc;

pub(crate) use claim::MOST_PARAMS;
pub(crate) use copy::{WhenFull, is_between_pinned};
pub(super) use legacy::LegacyOrder;
pub(crate) use staging::{DownloadSlot, slot_len};
pub(super) use stream::{StreamCore, synchronize_raw};
pub(crate) use submit::Operation;
use submit::QueueState;

use super::{
    DeviceCore,
    timeline::{OpHandle, PublishedOp, QueuePosition, Timeline},
};
use crate::{
    backend::Backend,
    base::{
        Awaited, Result, StreamKind, StreamOptions, UserCode,
        locks::{Mutex, MutexGuard},
    },
    order::{Clock, Frontier, Position},
    sync::TokenList,
    traits::{Event, Stream},
};

/// What the clones of a `Queue` share: a stream, the timeline of its operations, and the vector clock of the next one.
pub(crate) struct QueueCore<B: Backend> {
    pub(crate) timeline: Arc<Timeline<B>>,
    /// The queue's lock, which a submitter holds across its driver calls.
    state: Mutex<QueueState<B>>,
    pub(crate) stream: Arc<StreamCore<B>>,
}

/// All that a `synchronize` or `is_done` of a queue covers.
struct SyncScope<B: Backend> {
    /// The queue's newest operation.
    own: Option<OpHandle<B>>,
    /// For the default queue, the blocking queues' newest operations.
    others: Vec<OpHandle<B>>,
    /// What has finished once those have, beyond the clock of `own`.
    implied: Option<Clock>,
}

impl<B: Backend> SyncScope<B> {
    fn ops(&self) -> impl Iterator<Item = &OpHandle<B>> {
        self.own.iter().chain(&self.others)
    }

    fn observe(&self) {
        self.own.iter().map(|op| &op.clock).chain(&self.implied).for_each(Clock::observe);
    }
}

impl<B: Backend> QueueCore<B> {
    pub(crate) fn open(device: &Arc<DeviceCore<B>>, raw: B::Stream, options: StreamOptions) -> Arc<Self> {
        Self::on(StreamCore::new(device, raw, options))
    }

    fn on(stream: Arc<StreamCore<B>>) -> Arc<Self> {
        let device = &stream.device;
        let frontier = Frontier::new(stream.name.clone(), device.waits);
        let timeline = device.timelines.open(frontier, stream.raw.kind(), TokenList::new(device.reactor_core()));
        Arc::new(Self { timeline, state: Mutex::new(QueueState::default()), stream })
    }

    /// A queue on the same stream that knows nothing of this one's work, though its synchronize waits for it.
    pub(crate) fn for_new_lease(&self) -> Arc<Self> {
        let queue = Self::on(self.stream.clone());
        queue.state.lock().has_unrecorded_work = true;
        queue
    }

    #[inline]
    pub(crate) fn device(&self) -> &Arc<DeviceCore<B>> {
        &self.stream.device
    }

    #[inline]
    fn lock(&self) -> Result<MutexGuard<'_, QueueState<B>>> {
        UserCode::permit("using a queue", Awaited::Device)?;
        Ok(self.state.lock())
    }

    #[inline]
    fn has_legacy_order(&self) -> bool {
        self.timeline.kind != StreamKind::NonBlocking
    }

    fn position(&self, seq: u64) -> QueuePosition<B> {
        Position { queue: self.timeline.clone(), seq }
    }

    /// An operation that touches nothing and shows in no trace. It is there for its event.
    fn submit_marker(&self, state: &mut QueueState<B>, body: impl FnOnce(&B::Stream) -> Result<()>) -> Result<()> {
        self.submit_locked(state, None, body).map(drop)
    }

    /// The operation that the holder of the lock has just submitted.
    fn last(&self) -> OpHandle<B> {
        self.timeline.last().expect("only a closed timeline gives up its newest operation")
    }

    /// The operation that a record made now stands for. The newest serves if nothing has come since.
    pub(crate) fn record(&self, timer: Option<&B::Event>) -> Result<OpHandle<B>> {
        let mut state = self.lock()?;
        self.timeline.check()?;
        let is_stale = state.is_new() || state.has_unrecorded_work || self.stream.is_exposed();
        // On these streams a record is work, which the driver orders.
        if is_stale || self.has_legacy_order() || timer.is_some() {
            self.submit_marker(&mut state, |raw| timer.map_or(Ok(()), |timer| raw.record(timer)))?;
        }
        Ok(self.last())
    }

    pub(crate) fn wait(&self, op: &PublishedOp<B>) -> Result<()> {
        let mut state = self.lock()?;
        self.timeline.check()?;
        let (frontier, seq) = (&op.timeline.frontier, op.seq);
        if !frontier.was_observed(seq) && !state.clock.covers(frontier.id, seq) {
            if !frontier.has_completed(seq) {
                op.timeline.check()?;
                self.stream.raw.wait(&op.event)?;
            }
            state.clock.join(&op.clock);
            self.trace_wait(&mut state.traced_waits, op);
            state.has_unrecorded_work = true;
        }
        // Other queues, or a synchronize of the device, must see such a wait without asking this queue.
        if self.has_legacy_order() || (state.has_unrecorded_work && !self.timeline.shares_device_with(&op.timeline)) {
            self.submit_marker(&mut state, |_| Ok(()))?;
        }
        Ok(())
    }

    /// Unlike a record, it adds no order between the default stream and blocking streams.
    fn sync_scope(&self) -> Result<SyncScope<B>> {
        let mut state = self.lock()?;
        self.timeline.check()?;
        let blocking = (self.timeline.kind == StreamKind::LegacyDefault).then(|| {
            let legacy = self.device().legacy.lock();
            (
                self.device().timelines.newest_ops(|kind| kind != StreamKind::NonBlocking).0,
                legacy.before(StreamKind::LegacyDefault).clone(),
            )
        });
        // An idle stream has passed its waits, which a marker recorded only now could not show at once.
        let mut passed = None;
        if state.has_unrecorded_work && !self.has_legacy_order() {
            if self.stream.raw.peek()? {
                passed = Some(state.clock.clone());
            } else {
                self.submit_marker(&mut state, |_| Ok(()))?;
            }
        }
        let own = self.timeline.last();
        if own.is_none() {
            self.device().backend.check()?;
        }
        let (others, implied) = blocking.map_or((Vec::new(), passed), |(ops, clock)| (ops, Some(clock)));
        Ok(SyncScope { own, others, implied })
    }

    pub(crate) fn is_done(&self) -> Result<bool> {
        UserCode::permit("using a queue", Awaited::Device)?;
        self.timeline.check()?;
        // Poll without the queue's lock first: a submitter that a full stream blocks may hold it for long.
        let last = self.timeline.last();
        if let Some(last) = &last
            && !self.device().reactor_core().poll(|| last.peek())?
        {
            return Ok(false);
        }
        let scope = self.sync_scope()?;
        let is_done = self.device().reactor_core().poll(|| {
            for op in scope.ops().filter(|op| last.as_ref().is_none_or(|polled| !Arc::ptr_eq(polled, op))) {
                if !op.peek()? {
                    return Ok(false);
                }
            }
            if self.stream.is_exposed() { self.stream.raw.peek() } else { Ok(true) }
        })?;
        if is_done {
            scope.observe();
        }
        Ok(is_done)
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        let scope = self.sync_scope()?;
        scope.ops().try_for_each(|op| op.block("synchronizing a queue"))?;
        if self.stream.is_exposed() {
            synchronize_raw(&self.stream.raw)?;
        }
        scope.observe();
        Ok(())
    }
}

impl<B: Backend> Drop for QueueCore<B> {
    fn drop(&mut self) {
        // The stream goes with the queue, so only an event can tell a later synchronize of work put on it directly.
        if self.stream.is_exposed() && self.timeline.kind != StreamKind::LegacyDefault {
            // A failure is the timeline's, and shows there.
            let _ = self.submit_marker(&mut self.state.lock(), |_| Ok(()));
        }
        self.timeline.close();
    }
}
