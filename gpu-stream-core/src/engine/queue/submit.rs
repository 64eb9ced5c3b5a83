//! The one path by which work reaches a stream. `README.md` beside this file has the protocol.

use std::sync::{Arc, atomic::Ordering};

use super::{QueueCore, defer::BatchState};
use crate::{
    backend::{Backend, LaunchContext},
    base::{
        Backoff, Idle, Result, Site, bookkeeping, contain,
        locks::{TriedGuard, atomic::AtomicBool},
    },
    engine::{
        BufferAccess, OperationContext,
        graph::StepTracer,
        timeline::{OpHandle, OpStatus, PublishedOp, Timeline},
        trace::{TracePoint, WHOLE},
    },
    order::{Clock, Hazards, Position, follow_producers},
    traits::{Event, Stream},
};

/// A queue that only ever waits must not grow its list of traced waits without bound.
const MOST_TRACED_WAITS: usize = 1024;

/// What is being submitted.
pub(crate) struct Operation<'a, B: Backend> {
    pub(crate) site: Site<'a>,
    pub(crate) accesses: &'a [BufferAccess<'a, B>],
}

impl<B: Backend> Clone for Operation<'_, B> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<B: Backend> Copy for Operation<'_, B> {}

/// What the queue's lock guards.
pub(super) struct QueueState<B: Backend> {
    /// All that the stream follows at this point.
    pub(super) clock: Clock,
    /// The sequence number of the last operation, which may be deferred.
    pub(super) seq: u64,
    /// How many operations were no markers.
    work_count: u64,
    /// The stream has waits, or an earlier lease's work, that the last operation's event does not cover.
    pub(super) has_unrecorded_work: bool,
    /// A finished operation, to reuse for the next one.
    spare: Option<OpHandle<B>>,
    /// These two are empty between submissions, and kept for their capacity.
    pub(super) hazards: Hazards<Timeline<B>>,
    producers: Vec<OpHandle<B>>,
    /// What the stream has waited for since the last operation.
    pub(super) traced_waits: Vec<TracePoint>,
    pub(super) batch: BatchState<B>,
}

impl<B: Backend> Default for QueueState<B> {
    fn default() -> Self {
        Self {
            clock: Clock::default(),
            seq: 0,
            work_count: 0,
            has_unrecorded_work: false,
            spare: None,
            hazards: Hazards::default(),
            producers: Vec::new(),
            traced_waits: Vec::new(),
            batch: BatchState::default(),
        }
    }
}

impl<B: Backend> QueueState<B> {
    pub(super) fn is_new(&self) -> bool {
        self.seq == 0
    }
}

/// Sets [`QueueCore::is_submitting`] back when it is dropped.
pub(super) struct Submitting<'a> {
    flag: &'a AtomicBool,
    was_set: bool,
}

impl Drop for Submitting<'_> {
    #[inline]
    fn drop(&mut self) {
        self.flag.store(self.was_set, Ordering::Relaxed);
    }
}

impl<B: Backend> QueueCore<B> {
    /// Orders `operation` after its hazards, and calls `body` to put it on the stream. Gives its sequence number.
    #[inline]
    pub(crate) fn submit(
        &self,
        operation: Operation<'_, B>,
        body: impl FnOnce(&B::Stream) -> Result<()>,
    ) -> Result<u64> {
        let state = &mut *self.lock_with_room(operation.site)?;
        self.submit_locked(state, Some(&operation), |state| self.run(state, operation.site, body))
    }

    /// [`submit`](Self::submit) for an operation that has steps, which `body` traces one by one.
    pub(crate) fn submit_steps(
        &self,
        operation: Operation<'_, B>,
        body: impl FnOnce(&B::Stream, Option<StepTracer<'_, B>>) -> Result<()>,
    ) -> Result<u64> {
        let state = &mut *self.lock_with_room(operation.site)?;
        self.submit_locked(state, Some(&operation), |state| body(&self.stream.raw, self.step_tracer(state)))
    }

    pub(super) fn step_tracer(&self, state: &mut QueueState<B>) -> Option<StepTracer<'_, B>> {
        let (tracer, position) = (self.device.tracer.as_ref()?, (self.timeline.frontier.id, state.seq));
        Some(StepTracer {
            tracer,
            origin: self.stream.raw.id(),
            position,
            waits: std::mem::take(&mut state.traced_waits),
        })
    }

    /// What the backend may learn of an operation on this queue.
    #[inline(always)]
    pub(crate) fn context<'a>(
        &'a self,
        site: Site<'_>,
        accesses: &'a [BufferAccess<'a, B>],
    ) -> impl LaunchContext + use<'a, B> {
        let queue = &self.timeline.frontier.name;
        OperationContext { queue, location: site.location, accesses: accesses.iter().copied() }
    }

    pub(super) fn submit_with_handle(
        &self,
        operation: Operation<'_, B>,
        body: impl FnOnce(&B::Stream) -> Result<()>,
    ) -> Result<OpHandle<B>> {
        let mut state = self.lock_with_room(operation.site)?;
        self.submit_locked(&mut state, Some(&operation), |state| self.run(state, operation.site, body))?;
        Ok(self.last())
    }

    #[inline]
    fn lock_with_room(&self, site: Site<'_>) -> Result<TriedGuard<'_, QueueState<B>>> {
        self.make_room()?;
        self.lock(|| site.into())
    }

    #[inline]
    pub(super) fn begin_submitting(&self) -> Submitting<'_> {
        let (flag, was_set) = (&self.is_submitting, self.is_submitting.load(Ordering::Relaxed));
        flag.store(true, Ordering::Relaxed);
        Submitting { flag, was_set }
    }

    #[inline]
    pub(super) fn submit_locked(
        &self,
        state: &mut QueueState<B>,
        operation: Option<&Operation<'_, B>>,
        body: impl FnOnce(&mut QueueState<B>) -> Result<()>,
    ) -> Result<u64> {
        let (timeline, _submitting) = (&self.timeline, self.begin_submitting());
        timeline.check()?;
        self.check_not_capturing()?;
        let legacy = self.enter_legacy_order(state, || operation.map_or("a record".into(), |it| it.site.into()))?;
        let handle = self.claim_next(state, operation)?;
        let (seq, outcome) = (state.seq, contain(|| body(state)));
        self.record_and_publish(state, handle, 0)?;
        if legacy.is_some() {
            self.device.legacy.note(timeline.kind, &state.clock);
        }
        drop(legacy);
        timeline.reclaim_after(seq);
        outcome?.map(|()| seq)
    }

    /// Takes the next position, and makes the stream follow the operation's hazards. The result must be published.
    #[inline(always)]
    pub(super) fn claim_next(
        &self,
        state: &mut QueueState<B>,
        operation: Option<&Operation<'_, B>>,
    ) -> Result<OpHandle<B>> {
        let (handle, seq) = (self.unshared_op(state)?, state.seq + 1);
        if let Some(operation) = operation
            && let Err(refusal) = self.claim(state, operation, seq)
        {
            state.hazards = Hazards::default();
            state.spare = Some(handle);
            return Err(refusal);
        }
        (state.seq, state.work_count) = (seq, state.work_count + u64::from(operation.is_some()));
        operation.map_or(Ok(()), |operation| self.follow_hazards(state, operation)).map(|()| handle)
    }

    #[inline(always)]
    pub(super) fn follow_hazards(&self, state: &mut QueueState<B>, operation: &Operation<'_, B>) -> Result<()> {
        match state.hazards.positions.is_empty() {
            true => Ok(()),
            false => self.or_fail(|| self.wait_for_hazards(state, operation.site)),
        }
    }

    /// The marker of a queue that is being dropped. Nothing follows it, so it needs no place in the legacy order.
    pub(super) fn submit_last_marker(&self) -> Result<()> {
        self.device.reactor_core().process.check()?;
        self.timeline.check()?;
        self.check_not_capturing()?;
        // Unlike a record, a query does not wait for another thread's module load.
        if self.stream.raw.peek()? {
            return Ok(());
        }
        let mut state = self.state.lock();
        let prepared = self.last_marker.lock().take();
        let handle = prepared.map_or_else(|| self.unshared_op(&mut state), Ok)?;
        state.seq += 1;
        self.record_and_publish(&mut state, handle, 0)
    }

    /// Without this step a claimed position cannot be published, so its error or panic fails the timeline.
    #[inline(always)]
    fn or_fail(&self, step: impl FnOnce() -> Result<()>) -> Result<()> {
        match contain(step) {
            Ok(Ok(())) => Ok(()),
            Ok(Err(error)) | Err(error) => Err(self.timeline.fail(error)),
        }
    }

    /// A stretch that has put `extra` more operations on the stream takes as many more numbers, which count as room.
    #[inline(always)]
    pub(super) fn record_and_publish(
        &self,
        state: &mut QueueState<B>,
        mut handle: OpHandle<B>,
        extra: u64,
    ) -> Result<()> {
        let op = Arc::get_mut(&mut handle).expect("`unshared_op` gave the only reference");
        self.or_fail(|| self.stream.raw.record(&op.event))?;
        (state.seq, state.work_count) = (state.seq + extra, state.work_count + extra);
        state.clock.tick(&self.timeline.frontier, state.seq);
        state.has_unrecorded_work = false;
        (op.seq, op.work_count, op.extra) = (state.seq, state.work_count, extra);
        op.clock.copy_from(&state.clock);
        state.spare = self.timeline.publish(handle);
        self.last_seq.store(state.seq, Ordering::Relaxed);
        Ok(())
    }

    #[inline]
    fn unshared_op(&self, state: &mut QueueState<B>) -> Result<OpHandle<B>> {
        match state.spare.take() {
            // There are no weak references, and only a holder can make another strong one.
            Some(op) if Arc::strong_count(&op) == 1 => Ok(op),
            _ => self.new_op(),
        }
    }

    #[cold]
    pub(super) fn new_op(&self) -> Result<OpHandle<B>> {
        let event = self.device().cached_event()?;
        Ok(Arc::new(PublishedOp {
            timeline: self.timeline.clone(),
            seq: 0,
            work_count: 0,
            extra: 0,
            event,
            clock: Clock::default(),
        }))
    }

    #[inline]
    fn run(
        &self,
        state: &mut QueueState<B>,
        site: Site<'_>,
        body: impl FnOnce(&B::Stream) -> Result<()>,
    ) -> Result<()> {
        let (device, raw) = (self.device(), &self.stream.raw);
        let submit = || device.backend.annotate(site.name.as_str(), || body(raw));
        match &device.tracer {
            None => submit(),
            Some(tracer) => {
                let waits = std::mem::take(&mut state.traced_waits);
                let frontier = &self.timeline.frontier;
                tracer.around((raw, raw.id()), ((frontier.id, state.seq, WHOLE), &frontier.name), site, waits, submit)
            }
        }
    }

    #[inline(never)]
    fn wait_for_hazards(
        &self,
        QueueState { clock, hazards, producers, traced_waits, .. }: &mut QueueState<B>,
        site: Site<'_>,
    ) -> Result<()> {
        while let Some(Position { queue, seq }) = hazards.positions.pop() {
            producers.extend(published(&queue, seq, site)?);
        }
        let (found, mut added) = (producers.len() as u64, 0);
        follow_producers(clock, producers, |op| {
            // Nothing else polls queues that have few operations, so a clock would grow with each of a chain of them.
            if op.clock.is_wide() && matches!(bookkeeping(|| op.peek()), Ok(true)) {
                return Ok(false);
            }
            self.stream.raw.wait(&op.event)?;
            self.trace_wait(traced_waits, op);
            added += 1;
            Ok(true)
        })?;
        self.count_waits(added, found - added);
        Ok(())
    }

    #[inline]
    pub(super) fn trace_wait(&self, traced_waits: &mut Vec<TracePoint>, op: &PublishedOp<B>) {
        if self.device().tracer.is_some() && traced_waits.len() < MOST_TRACED_WAITS {
            traced_waits.push((op.timeline.frontier.id, op.seq, WHOLE));
        }
    }

    /// Only the holder of the queue's lock writes these, so they need no atomic add.
    #[inline]
    pub(super) fn count_waits(&self, added: u64, skipped: u64) {
        for (count, more) in [(&self.timeline.waits.added, added), (&self.timeline.waits.skipped, skipped)] {
            if more > 0 {
                count.store(count.load(Ordering::Relaxed) + more, Ordering::Relaxed);
            }
        }
    }
}

/// The operation at a claimed position, once its event is recorded; `None` if it has finished. `site` needs it.
#[inline]
fn published<B: Backend>(timeline: &Timeline<B>, seq: u64, site: Site<'_>) -> Result<Option<OpHandle<B>>> {
    let mut backoff = None;
    loop {
        match timeline.find(seq)? {
            OpStatus::Unpublished if timeline.try_submit_deferred(seq, &site.into()) => {}
            OpStatus::Unpublished => backoff.get_or_insert_with(|| Backoff::new(Idle::Sleep)).pause(),
            OpStatus::InFlight(op) => return Ok(Some(op)),
            OpStatus::Finished => return Ok(None),
        }
    }
}
