//! A queue that submits to a stream, and its waits and records. `README.md` beside this file has the protocol.

mod alloc;
mod backlog;
mod claim;
mod copy;
mod defer;
mod download;
mod foreign;
mod host_step;
mod legacy;
mod room;
mod staging;
mod stream;
mod submit;
mod synchronize;
mod upload;
mod upload_thread;

use std::sync::{
    Arc,
    atomic::{AtomicU64, AtomicUsize, Ordering},
};

pub(crate) use claim::MOST_PARAMS;
pub(crate) use copy::{WhenFull, is_between_pinned, submit_blockers};
pub(crate) use download::DownloadSlot;
pub(super) use legacy::LegacyOrder;
pub(super) use stream::{StreamCore, synchronize_raw};
pub(crate) use submit::Operation;
use submit::QueueState;

use super::{
    DeviceCore, GateCore,
    batch::Call,
    timeline::{OpHandle, PublishedOp, QueuePosition, Timeline},
};
use crate::{
    backend::Backend,
    base::{
        Awaited, Result, Site, StreamKind, StreamOptions, UserCode, bookkeeping,
        locks::{SpinLock, TriedGuard, TriedMutex, atomic::AtomicBool},
    },
    order::{Frontier, Position},
    sync::TokenList,
    traits::Stream,
};

/// What the clones of a `Queue` share: a stream, the timeline of its operations, and the vector clock of the next one.
pub(crate) struct QueueCore<B: Backend> {
    pub(crate) timeline: Arc<Timeline<B>>,
    /// The queue's lock, which a submitter holds across its driver calls.
    state: TriedMutex<QueueState<B>>,
    /// The holder of that lock is in a call that may block.
    is_submitting: AtomicBool,
    /// A copy of the last sequence number, for use without the lock.
    last_seq: AtomicU64,
    /// How many threads are inside a batch on it.
    open_batches: AtomicUsize,
    /// How many there have been.
    batch_count: AtomicU64,
    /// A copy of the pending stretch's number of operations, for use without the lock.
    deferred_count: AtomicU64,
    /// For the marker that the drop of an exposed queue submits. Making its event then could block.
    last_marker: SpinLock<Option<OpHandle<B>>>,
    pub(crate) stream: Arc<StreamCore<B>>,
    device: Arc<DeviceCore<B>>,
}

impl<B: Backend> QueueCore<B> {
    pub(crate) fn open(device: &Arc<DeviceCore<B>>, raw: B::Stream, options: StreamOptions) -> Arc<Self> {
        Self::on(device, StreamCore::new(&device.reactor, raw, options))
    }

    pub(super) fn on(device: &Arc<DeviceCore<B>>, stream: Arc<StreamCore<B>>) -> Arc<Self> {
        let frontier = Frontier::new(stream.name.clone(), device.waits);
        // A blocking stream follows the default stream, which anyone can hold.
        if stream.raw.kind() == StreamKind::Blocking {
            frontier.note_unknown_stalls();
        }
        let queue = Arc::new(Self {
            timeline: device.timelines.open(frontier, stream.raw.kind(), TokenList::new(device.reactor_core())),
            state: TriedMutex::new(QueueState::default()),
            is_submitting: AtomicBool::new(false),
            last_seq: AtomicU64::new(0),
            open_batches: AtomicUsize::new(0),
            batch_count: AtomicU64::new(0),
            deferred_count: AtomicU64::new(0),
            last_marker: SpinLock::new(None),
            stream,
            device: device.clone(),
        });
        queue.stream.backlog.begin(&queue.timeline);
        if queue.stream.is_exposed() {
            queue.expose();
        }
        queue
    }

    /// A queue on the same stream that knows nothing of this one's work, though its synchronize waits for it.
    pub(crate) fn for_new_lease(self: &Arc<Self>) -> Arc<Self> {
        // A clone's batch gets its own error.
        let _ = self.timeline.submit_deferred("a new lease".into());
        let queue = Self::on(&self.device, self.stream.clone());
        queue.state.lock().has_unrecorded_work = true;
        // A clone of an earlier lease can still put a hold on the stream, or get behind one.
        if Arc::strong_count(self) > 1 {
            self.timeline.frontier.note_unknown_stalls();
            self.stream.has_several_queues.store(true, Ordering::Relaxed);
        }
        if self.device.backend.is_any_gate_shut() || self.stream.has_several_queues.load(Ordering::Relaxed) {
            queue.timeline.frontier.note_unknown_stalls();
        }
        queue
    }

    /// Notes that the program has the raw stream, and may put work or a hold on it.
    pub(crate) fn expose(&self) {
        self.timeline.frontier.note_unknown_stalls();
        self.stream.expose(&self.device);
        if self.needs_last_marker() && self.last_marker.lock().is_none() {
            // If there is no event now, the drop tries again.
            let marker = bookkeeping(|| self.new_op()).ok();
            let unused = std::mem::replace(&mut *self.last_marker.lock(), marker);
            drop(unused);
        }
    }

    /// The stream goes with the queue, so only an event can tell a later synchronize of work put on it directly.
    fn needs_last_marker(&self) -> bool {
        self.stream.is_exposed() && self.timeline.kind != StreamKind::LegacyDefault
    }

    #[inline]
    pub(crate) fn device(&self) -> &Arc<DeviceCore<B>> {
        &self.device
    }

    /// Refuses a call that could hang, and any call once the timeline has failed.
    #[inline]
    fn check_usable(&self) -> Result<()> {
        self.device.reactor_core().process.check()?;
        UserCode::permit("using a queue", Awaited::Device)?;
        self.timeline.check()
    }

    /// What is put on a stream that is being captured does not run, and might later, when nothing orders it.
    #[inline]
    fn check_not_capturing(&self) -> Result<()> {
        if self.stream.is_exposed() { self.device.backend.check_not_capturing(&self.stream.raw) } else { Ok(()) }
    }

    /// For a call that is not deferred, and so first submits what is.
    #[inline]
    fn lock(&self, call: impl FnOnce() -> Call) -> Result<TriedGuard<'_, QueueState<B>>> {
        self.check_usable()?;
        let mut state = self.state.lock();
        if state.batch.is_unfinished() {
            self.submit_pending(&mut state, Some(call()))?;
        }
        Ok(state)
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
        self.submit_locked(state, None, |_| body(&self.stream.raw)).map(drop)
    }

    /// The operation that the holder of the lock has just submitted.
    fn last(&self) -> OpHandle<B> {
        self.timeline.last().expect("only a closed timeline gives up its newest operation")
    }

    /// Gives `keep` the operation that a record made now stands for. The newest serves if nothing has come since.
    ///
    /// The queue is still locked then, so that threads which record one event cannot leave it at the older record.
    pub(crate) fn record_with<R>(&self, timer: Option<&B::Event>, keep: impl FnOnce(OpHandle<B>) -> R) -> Result<R> {
        let mut state = self.lock(|| "a record, token or callback".into())?;
        let is_stale = state.is_new() || state.has_unrecorded_work || self.stream.is_exposed();
        // On these streams a record is work, which the driver orders.
        if is_stale || self.has_legacy_order() || timer.is_some() {
            self.submit_marker(&mut state, |raw| timer.map_or(Ok(()), |timer| raw.record(timer)))?;
        }
        Ok(keep(self.last()))
    }

    pub(crate) fn record(&self) -> Result<OpHandle<B>> {
        self.record_with(None, |op| op)
    }

    pub(crate) fn wait(&self, op: &PublishedOp<B>) -> Result<()> {
        let mut state = self.lock(|| "a wait".into())?;
        self.check_not_capturing()?;
        if self.has_legacy_order() {
            self.device.batches.submit("a wait", |other| other.kind.is_ordered_with(self.timeline.kind))?;
        }
        let (frontier, seq) = (&op.timeline.frontier, op.seq);
        if state.clock.covers(frontier.id, seq) {
            // It is followed already.
        } else if frontier.was_observed(seq) {
            // The thread that observed it may still be marking what it follows, and the next claim needs that done.
            op.clock.observe();
        } else {
            if !frontier.has_completed(seq) {
                op.timeline.check()?;
                let _submitting = self.begin_submitting();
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

    /// Stalls the queue until `gate` is open.
    pub(crate) fn hold(&self, site: Site<'_>, gate: &GateCore<B>) -> Result<()> {
        let seq = self.submit(Operation { site, accesses: &[] }, |raw| self.device.backend.hold(raw, &gate.raw))?;
        gate.note_hold(self.position(seq));
        Ok(())
    }

    /// Keeps `value` until the operation `seq` has finished or failed, and then drops it where that may block.
    pub(crate) fn keep_until(&self, seq: u64, value: impl Send + 'static) {
        self.stream.host_steps.lock().push(Arc::new(self.position(seq)), |_| drop(value));
    }
}

impl<B: Backend> Drop for QueueCore<B> {
    fn drop(&mut self) {
        if self.needs_last_marker() {
            // A failure is the timeline's, and shows there.
            let _ = bookkeeping(|| self.submit_last_marker());
        }
        self.timeline.close();
    }
}
