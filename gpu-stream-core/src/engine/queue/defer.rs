//! Batches: operations that are claimed at once, and submitted later as one. `README.md` beside this file has the protocol.

use std::{
    cell::RefCell,
    panic::Location,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use super::{Operation, QueueCore, QueueState, claim::Claim};
use crate::{
    backend::Backend,
    base::{Error, Result, StreamId, bookkeeping, contain, locks::thread_local},
    engine::{
        Command, LoadedKernel, OpHandle,
        batch::{Call, Launched, MOST_OPERATIONS, Origin, Split, StreamBatches, Stretch, Target},
    },
};

/// A batch whose closure is running.
#[derive(Clone, Copy)]
pub(super) struct RunningBatch {
    queue: StreamId,
    /// Tells it from other threads' batches on its queue.
    id: u64,
    pub(super) location: &'static Location<'static>,
}

thread_local! {
    /// This thread's, one for each queue at most.
    #[allow(clippy::missing_const_for_thread_local, reason = "loom's macro has no const form")]
    static RUNNING: RefCell<Vec<RunningBatch>> = RefCell::new(Vec::new());
}

/// The part of a queue's state that batches use.
pub(super) struct BatchState<B: Backend> {
    /// What is claimed and not yet submitted, with the handle that it will be published by.
    pub(super) pending: Option<(Box<Stretch<B>>, OpHandle<B>)>,
    /// The batch that it is of.
    owner: u64,
    /// The driver's error for a stretch of each of these batches. Whoever submits a stretch, only its batch gets that.
    rejections: Vec<(u64, Error)>,
    /// What ended the last stretch. It is worth a warning only if the batch goes on.
    ended_by: Option<(Call, Split)>,
    stretch_count: usize,
    /// The next operation gives a new buffer its first contents.
    pub(super) is_allocating: bool,
}

impl<B: Backend> Default for BatchState<B> {
    fn default() -> Self {
        Self { pending: None, owner: 0, rejections: Vec::new(), ended_by: None, stretch_count: 0, is_allocating: false }
    }
}

impl<B: Backend> BatchState<B> {
    /// Whether a call that is not deferred has something to submit or to return first.
    #[inline]
    pub(super) fn is_unfinished(&self) -> bool {
        self.pending.is_some() || !self.rejections.is_empty()
    }

    fn take_rejection(&mut self, batch: u64) -> Result<()> {
        let index = self.rejections.iter().position(|(owner, _)| *owner == batch);
        index.map_or(Ok(()), |index| Err(self.rejections.swap_remove(index).1))
    }
}

/// This thread's batch on a queue. Its drop submits what is pending, for the case of a panic.
struct OpenBatch<'a, B: Backend>(&'a QueueCore<B>);

impl<B: Backend> OpenBatch<'_, B> {
    fn close(&self) -> Result<()> {
        let queue = self.0;
        let submitted = queue.device.reactor_core().process.check().and_then(|()| {
            let mut state = queue.state.lock();
            let submitted = queue.submit_pending(&mut state, None);
            (state.batch.ended_by, state.batch.stretch_count) = (None, 0);
            queue.open_batches.fetch_sub(1, Relaxed);
            drop(state);
            queue.device.batches.note_closed(&queue.timeline);
            submitted
        });
        RUNNING.with(|running| running.borrow_mut().retain(|batch| batch.queue != queue.timeline.frontier.id));
        submitted.and_then(|()| queue.timeline.check())
    }
}

impl<B: Backend> Drop for OpenBatch<'_, B> {
    fn drop(&mut self) {
        if let Err(error) = bookkeeping(|| self.close()) {
            tracing::warn!(%error, "the work of a batch that panicked has failed");
        }
    }
}

impl<B: Backend> QueueCore<B> {
    /// Calls `work`, and defers what this thread submits here meanwhile. A batch within a batch is a part of it.
    pub(crate) fn batch<R>(
        self: &Arc<Self>,
        location: &'static Location<'static>,
        work: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        // Late in a thread's exit there is nowhere to note a batch, and direct calls give the same results.
        if self.is_batching() || RUNNING.try_with(|_| ()).is_err() {
            return work();
        }
        self.check_usable()?;
        self.timeline.set_queue(self);
        self.device.batches.note_opened(&self.timeline);
        self.open_batches.fetch_add(1, Relaxed);
        let (queue, id) = (self.timeline.frontier.id, self.batch_count.fetch_add(1, Relaxed));
        RUNNING.with(|running| running.borrow_mut().push(RunningBatch { queue, id, location }));
        let open = OpenBatch(self);
        let outcome = work();
        let closed = std::mem::ManuallyDrop::new(open).close();
        outcome.and_then(|result| closed.map(|()| result))
    }

    /// Whether this thread is inside a batch on this queue.
    #[inline]
    pub(crate) fn is_batching(&self) -> bool {
        self.open_batches.load(Relaxed) > 0 && self.running_batch().is_some()
    }

    #[inline(never)]
    pub(super) fn running_batch(&self) -> Option<RunningBatch> {
        let is_here = |batch: &&RunningBatch| batch.queue == self.timeline.frontier.id;
        RUNNING.try_with(|running| running.borrow().iter().find(is_here).copied()).ok().flatten()
    }

    pub(super) fn batch_location(&self) -> Option<&'static Location<'static>> {
        self.running_batch().map(|batch| batch.location)
    }

    pub(super) fn stream_batches(&self) -> &StreamBatches<B> {
        self.stream.batches.get_or_init(|| self.device.batches.for_new_stream(&self.device.backend))
    }

    /// Gives the sequence number, which all operations of a stretch share.
    ///
    /// # Safety
    /// - This thread [is batching](Self::is_batching). The command is valid here, and touches only the accesses.
    #[inline(never)]
    pub(crate) unsafe fn defer_command(
        &self,
        operation: Operation<'_, B>,
        command: &Command<'_, LoadedKernel<B>>,
    ) -> Result<u64> {
        let context = self.context(operation.site, operation.accesses);
        self.defer(&operation, |stretch| {
            stretch.add_command(&self.device.backend, (&operation, context), command);
            Ok(())
        })
    }

    /// Claims `operation` and orders the stream after its hazards, as a submission does. `add` then notes what it does.
    ///
    /// This thread is batching. If `add` fails, the operation stays as an empty one.
    #[inline(always)]
    pub(super) fn defer(
        &self,
        operation: &Operation<'_, B>,
        add: impl FnOnce(&mut Stretch<B>) -> Result<()>,
    ) -> Result<u64> {
        self.make_room_to_defer(operation.site)?;
        self.check_usable()?;
        let state = &mut *self.state.lock();
        let _submitting = self.begin_submitting();
        let is_allocating = std::mem::take(&mut state.batch.is_allocating);
        if !self.join_stretch(state, operation)? {
            self.begin_stretch(state, operation)?;
        }
        let (stretch, _) = state.batch.pending.as_mut().expect("joined or begun just now");
        (stretch.operation_count, stretch.is_allocating) = (stretch.operation_count + 1, is_allocating);
        self.deferred_count.store(stretch.operation_count as u64, Relaxed);
        add(stretch)?;
        if stretch.may_be_head() {
            self.launch_head(stretch)?;
        }
        Ok(state.seq)
    }

    /// The stretch stays pending, and is published as a whole. An error has failed the timeline.
    #[inline(never)]
    fn launch_head(&self, stretch: &mut Stretch<B>) -> Result<()> {
        let (device, stream, queue) = (&*self.device, &self.stream.raw, &self.timeline.frontier.name);
        let target = Target { device, stream, queue, tracer: None, has_room: &|_| true, bodies: &mut Vec::new() };
        // SAFETY: as in `submit_stretch`. Its memory waits for the whole stretch.
        let launched = contain(|| unsafe { self.stream_batches().launch_head(stretch, target) });
        launched.and_then(|launched| launched).map_err(|error| self.timeline.fail(error))
    }

    /// Claims `operation` as a part of the pending stretch, and says whether it could.
    #[inline(always)]
    fn join_stretch(&self, state: &mut QueueState<B>, operation: &Operation<'_, B>) -> Result<bool> {
        if state.batch.pending.as_ref().is_none_or(|(stretch, _)| stretch.operation_count >= MOST_OPERATIONS) {
            return Ok(false);
        }
        if self.open_batches.load(Relaxed) > 1 && self.running_batch().is_none_or(|batch| batch.id != state.batch.owner)
        {
            return Ok(false);
        }
        self.check_not_capturing()?;
        let claim = self.claim(state, operation, state.seq).inspect_err(|_| state.hazards = Default::default())?;
        if claim == Claim::WouldHoldBackStretch {
            (state.hazards, state.batch.ended_by) =
                (Default::default(), Some((operation.site.into(), Split::WaitsForStalledWork)));
            return Ok(false);
        }
        self.follow_hazards(state, operation).map(|()| true)
    }

    #[inline(never)]
    fn begin_stretch(&self, state: &mut QueueState<B>, operation: &Operation<'_, B>) -> Result<()> {
        let RunningBatch { id, location: batch, .. } = self.running_batch().expect("only a thread in a batch defers");
        self.submit_pending(state, None)?;
        if let Some((call, why)) = state.batch.ended_by.take() {
            self.device.batches.warnings.split(batch, call, why);
        }
        self.timeline.check()?;
        self.check_not_capturing()?;
        let legacy = self.enter_legacy_order(state, || operation.site.into())?;
        // Before the claim, so that whoever finds the position knows to ask for it.
        self.timeline.set_deferred(Some(state.seq + 1));
        let handle = self.claim_next(state, Some(operation)).inspect_err(|_| self.timeline.set_deferred(None))?;
        drop(legacy);
        // Later claims of the stretch follow this one.
        state.clock.tick(&self.timeline.frontier, state.seq);
        let stretch = self.stream_batches().new_stretch(Origin { batch, index: state.batch.stretch_count });
        state.batch.stretch_count += 1;
        (state.batch.pending, state.batch.owner) = (Some((stretch, handle)), id);
        Ok(())
    }

    /// Submits the pending stretch, if there is one, and gives the driver's error for this thread's batch, if it has one.
    #[inline(never)]
    pub(super) fn submit_pending(&self, state: &mut QueueState<B>, call: Option<Call>) -> Result<()> {
        let batch = state.batch.is_unfinished().then(|| self.running_batch()).flatten();
        let why = if batch.is_some() { Split::NotDeferred } else { Split::NeedsPendingWork };
        let submitted = self.end_stretch(state, call.map(|call| (call, why)));
        submitted.and(batch.map_or(Ok(()), |batch| state.batch.take_rejection(batch.id)))
    }

    /// Submits the pending stretch, if there is one, because of `call`. An error has failed the timeline.
    fn end_stretch(&self, state: &mut QueueState<B>, call: Option<(Call, Split)>) -> Result<()> {
        if let Some((stretch, handle)) = state.batch.pending.take() {
            state.batch.ended_by = call.or(state.batch.ended_by.take());
            let (_submitting, mut bodies) = (self.begin_submitting(), Vec::new());
            let submitted = self.submit_stretch(state, (stretch, handle), &mut bodies);
            // Only now may the default queue and blocking queues pass each other again.
            self.timeline.set_deferred(None);
            self.deferred_count.store(0, Relaxed);
            if !bodies.is_empty() {
                self.keep_until(state.seq, bodies);
            }
            submitted?;
            self.timeline.reclaim();
        }
        Ok(())
    }

    fn submit_stretch(
        &self,
        state: &mut QueueState<B>,
        (mut stretch, handle): (Box<Stretch<B>>, OpHandle<B>),
        bodies: &mut Vec<B::Function>,
    ) -> Result<()> {
        if let Err(error) = self.timeline.check().and_then(|()| self.check_not_capturing()) {
            *bodies = stretch.take_bodies();
            return Err(self.timeline.fail(error));
        }
        let (device, stream, queue) = (&*self.device, &self.stream.raw, &self.timeline.frontier.name);
        let has_room = &|count| self.has_room_for(count);
        let target = Target { device, stream, queue, tracer: self.step_tracer(state), has_room, bodies };
        // SAFETY: `defer` has claimed each operation and waited for its hazards, and memory outlives its claims.
        let launched =
            contain(|| unsafe { self.stream_batches().launch(stretch, target) }).and_then(|launched| launched);
        let Launched { work, rejection } = launched.map_err(|error| self.timeline.fail(error))?;
        // A batch has at most one, as its next stretch begins by returning it.
        state.batch.rejections.extend(rejection.map(|error| (state.batch.owner, error)));
        self.record_and_publish(state, handle, work.saturating_sub(1) as u64)?;
        if self.has_legacy_order() {
            self.device.legacy.note(self.timeline.kind, &state.clock);
        }
        Ok(())
    }

    /// Submits the stretch `seq` for whoever needs it, unless the queue is locked. Says whether it was free.
    pub(crate) fn try_submit_deferred(&self, seq: u64, call: &Call) -> bool {
        let Some(mut state) = self.state.try_lock() else { return false };
        if state.seq == seq && state.batch.pending.is_some() {
            // A failed timeline gives its own error.
            let _ = bookkeeping(|| self.end_stretch(&mut state, Some((call.clone(), Split::NeedsPendingWork))));
        }
        true
    }

    /// Submits what is pending before `call`, which takes no other part in the queue's order.
    #[inline]
    pub(crate) fn submit_deferred(&self, call: &'static str) -> Result<()> {
        if self.timeline.deferred().is_some() { self.lock(|| call.into()).map(drop) } else { Ok(()) }
    }
}
