//! The one path by which work reaches a stream. `README.md` beside this file has the protocol.

use std::sync::{Arc, atomic::Ordering};

use super::Live;
use crate::{
    Backend, Event, Idle, Result, Stream,
    backend::{Backoff, contain},
    memory::Use,
    order::{Clock, Site},
    timeline::{Found, Mark, Op, Position, Timeline},
    trace::TracePoint,
};

/// A queue that only ever waits must not grow its list of arrows for the trace.
const MOST_TRACED_WAITS: usize = 1024;

/// What is being submitted.
pub(crate) struct Operation<'a, B: Backend> {
    pub(crate) site: Site<'a>,
    pub(crate) uses: &'a [Use<'a, B>],
}

/// What the queue's lock guards.
pub(super) struct Submitter<B: Backend> {
    pub(super) clock: Clock,
    seq: u64,
    /// The stream has waits, or an earlier lease's work, behind the last operation.
    pub(super) has_unmarked_work: bool,
    spare: Option<Mark<B>>,
    /// These two are empty between submissions, and kept for their capacity.
    pub(super) hazards: Vec<Position<B>>,
    producers: Vec<Mark<B>>,
    traced_waits: Vec<TracePoint>,
}

impl<B: Backend> Default for Submitter<B> {
    fn default() -> Self {
        Self {
            clock: Clock::default(),
            seq: 0,
            has_unmarked_work: false,
            spare: None,
            hazards: Vec::new(),
            producers: Vec::new(),
            traced_waits: Vec::new(),
        }
    }
}

impl<B: Backend> Submitter<B> {
    pub(super) fn is_new(&self) -> bool {
        self.seq == 0
    }
}

impl<B: Backend> Live<B> {
    /// Orders `operation` after its hazards, and calls `body` to put it on the stream. Gives its sequence number.
    #[inline]
    pub(crate) fn submit(
        &self,
        operation: Operation<'_, B>,
        body: impl FnOnce(&B::Stream) -> Result<()>,
    ) -> Result<u64> {
        self.submit_locked(&mut *self.lock()?, Some(operation), body)
    }

    pub(super) fn submit_marked(
        &self,
        operation: Operation<'_, B>,
        body: impl FnOnce(&B::Stream) -> Result<()>,
    ) -> Result<Mark<B>> {
        let mut submitter = self.lock()?;
        self.submit_locked(&mut submitter, Some(operation), body)?;
        Ok(self.last())
    }

    #[inline]
    pub(super) fn submit_locked(
        &self,
        submitter: &mut Submitter<B>,
        operation: Option<Operation<'_, B>>,
        body: impl FnOnce(&B::Stream) -> Result<()>,
    ) -> Result<u64> {
        let (timeline, raw) = (&self.timeline, &self.channel.raw);
        timeline.check()?;
        let mut legacy = self.has_legacy_order().then(|| self.device().legacy.lock());
        if let Some(legacy) = &legacy {
            submitter.clock.join(legacy.before(timeline.kind));
        }
        let mut node = self.unshared_op(submitter)?;
        let seq = submitter.seq + 1;
        if let Some(operation) = &operation
            && let Err(refusal) = self.claim(submitter, operation, seq)
        {
            submitter.hazards.clear();
            submitter.spare = Some(node);
            return Err(refusal);
        }
        submitter.seq = seq;
        if !submitter.hazards.is_empty() {
            self.wait_for_hazards(submitter).map_err(|error| timeline.fail(error))?;
        }
        let outcome = contain(|| match operation {
            Some(operation) => self.run(submitter, operation.site, body),
            None => body(raw),
        });
        let op = Arc::get_mut(&mut node).expect("`unshared_op` gave the only reference");
        raw.record(&op.event).map_err(|error| timeline.fail(error))?;
        submitter.clock.tick(&timeline.frontier, seq);
        submitter.has_unmarked_work = false;
        op.seq = seq;
        op.clock.copy_from(&submitter.clock);
        if let Some(legacy) = &mut legacy {
            legacy.note(timeline.kind, &op.clock);
        }
        submitter.spare = timeline.publish(node);
        drop(legacy);
        timeline.tidy_after(seq);
        outcome?.map(|()| seq)
    }

    #[inline]
    fn unshared_op(&self, submitter: &mut Submitter<B>) -> Result<Mark<B>> {
        match submitter.spare.take() {
            // There are no weak references, and only a holder can make another strong one.
            Some(op) if Arc::strong_count(&op) == 1 => Ok(op),
            _ => self.new_op(),
        }
    }

    #[cold]
    fn new_op(&self) -> Result<Mark<B>> {
        let event = self.device().cached_event()?;
        Ok(Arc::new(Op { timeline: self.timeline.clone(), seq: 0, event, clock: Clock::default() }))
    }

    #[inline]
    fn run(
        &self,
        submitter: &mut Submitter<B>,
        site: Site<'_>,
        body: impl FnOnce(&B::Stream) -> Result<()>,
    ) -> Result<()> {
        let (device, raw) = (self.device(), &self.channel.raw);
        let submit = || device.backend.annotate(site.name.as_str(), || body(raw));
        match &device.tracer {
            None => submit(),
            Some(tracer) => {
                let waits = std::mem::take(&mut submitter.traced_waits);
                tracer.around(raw, (&self.timeline.frontier, submitter.seq), site, waits, submit)
            }
        }
    }

    #[inline(never)]
    fn wait_for_hazards(&self, submitter: &mut Submitter<B>) -> Result<()> {
        while let Some(Position { timeline, seq }) = submitter.hazards.pop() {
            submitter.producers.extend(published(&timeline, seq)?);
        }
        submitter.producers.sort_unstable_by_key(|op| op.clock.depth());
        let (found, mut added) = (submitter.producers.len() as u64, 0);
        while let Some(op) = submitter.producers.pop() {
            // Nothing else polls queues that have few operations, so a chain through many would widen for ever.
            let has_finished = op.clock.is_wide() && matches!(op.peek(), Ok(true));
            if !has_finished && !submitter.clock.covers(op.timeline.frontier.id, op.seq) {
                self.channel.raw.wait(&op.event)?;
                self.follow(submitter, &op);
                added += 1;
            }
        }
        self.count_waits(added, found - added);
        Ok(())
    }

    /// Notes that the stream now follows `op`.
    #[inline]
    pub(super) fn follow(&self, submitter: &mut Submitter<B>, op: &Op<B>) {
        submitter.clock.join(&op.clock);
        if self.device().tracer.is_some() && submitter.traced_waits.len() < MOST_TRACED_WAITS {
            submitter.traced_waits.push((op.timeline.frontier.id, op.seq));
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

/// The operation at a claimed position, once its event is recorded; `None` if it has finished.
#[inline]
fn published<B: Backend>(timeline: &Timeline<B>, seq: u64) -> Result<Option<Mark<B>>> {
    let mut backoff = None;
    loop {
        match timeline.find(seq)? {
            Found::Unpublished => backoff.get_or_insert_with(|| Backoff::new(Idle::Sleep)).pause(),
            Found::InFlight(op) => return Ok(Some(op)),
            Found::Finished => return Ok(None),
        }
    }
}
