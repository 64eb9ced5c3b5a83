//! A queue's operations in flight, and the memory that waits for them.
//!
//! A timeline outlives its queue for as long as its work runs or a buffer's history names it. Its one
//! lock is held only to move entries: events are polled, and memory is freed, outside it.

mod deferred;
mod frees;
mod operation;
mod registry;

use std::{
    collections::{BTreeSet, VecDeque},
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicU64, Ordering},
    },
};

use deferred::DeferredStretch;
pub(crate) use frees::DeferredFree;
use frees::DeferredFrees;
pub(crate) use operation::{OpHandle, PublishedOp, QueuePosition};
pub(crate) use registry::Registry;

use crate::{
    backend::Backend,
    base::{
        Error, Place, Result, StreamKind, bookkeeping,
        locks::{SpinGuard, SpinLock, thread},
    },
    engine::memory::Block,
    order::{Frontier, HasFrontier},
    sync::TokenList,
    traits::Event,
};

/// Submission polls once for this many operations.
const POLL_EVERY: u64 = 32;

/// A timeline keeps this many finished operations for reuse. The events of the others go to the device's cache.
const MOST_SPARE: usize = 128;

/// What a timeline's lock guards.
struct InFlightOps<B: Backend> {
    /// In order, with no number left out. The newest stays even when it has finished: it stands for the queue's state.
    ops: VecDeque<OpHandle<B>>,
    /// The sequence number of the newest.
    published: u64,
    /// Finished operations, whose events can be recorded again.
    spare: VecDeque<OpHandle<B>>,
    frees: DeferredFrees<B>,
    /// The operations that stall the queue until the host acts.
    stalls: BTreeSet<u64>,
    /// How many threads have taken memory out of `frees`, and are releasing it outside the lock.
    releasing: usize,
    /// The registry has this timeline on its list of those to sweep.
    listed: bool,
    /// Its queue was dropped.
    closed: bool,
}

/// What became of a position.
pub(crate) enum OpStatus<B: Backend> {
    /// Its submitter has claimed it, and has yet to record its event.
    Unpublished,
    InFlight(OpHandle<B>),
    Finished,
}

/// One queue's numbered operations, each with an event. It resembles a timeline semaphore in Vulkan.
///
/// If a wait, a record or a poll fails, the timeline fails for good: its later positions are never seen to finish.
pub(crate) struct Timeline<B: Backend> {
    pub(crate) frontier: Arc<Frontier>,
    pub(crate) kind: StreamKind,
    pub(crate) tokens: Arc<TokenList>,
    pub(crate) waits: WaitCounts,
    registry: Weak<Registry<B>>,
    failure: OnceLock<Error>,
    deferred: DeferredStretch<B>,
    in_flight: SpinLock<InFlightOps<B>>,
}

/// One count in [`InFlightOps::releasing`]. A sweep waits for it, so that counters are exact afterwards.
struct ReleaseInProgress<'a, B: Backend>(&'a Timeline<B>);

impl<B: Backend> Drop for ReleaseInProgress<'_, B> {
    fn drop(&mut self) {
        self.0.in_flight.lock().releasing -= 1;
    }
}

/// Counted for each queue, so that submitting threads share no cache line.
#[derive(Default)]
pub(crate) struct WaitCounts {
    pub(crate) added: AtomicU64,
    pub(crate) skipped: AtomicU64,
}

impl WaitCounts {
    pub(crate) fn read(&self) -> (u64, u64) {
        (self.added.load(Ordering::Relaxed), self.skipped.load(Ordering::Relaxed))
    }
}

impl<B: Backend> HasFrontier for Timeline<B> {
    #[inline]
    fn frontier(&self) -> &Frontier {
        &self.frontier
    }
}

impl<B: Backend> Timeline<B> {
    fn new(frontier: Arc<Frontier>, kind: StreamKind, tokens: Arc<TokenList>, registry: Weak<Registry<B>>) -> Self {
        let in_flight = InFlightOps {
            ops: VecDeque::new(),
            published: 0,
            spare: VecDeque::new(),
            frees: DeferredFrees::default(),
            stalls: BTreeSet::new(),
            releasing: 0,
            listed: false,
            closed: false,
        };
        let (waits, failure, deferred) = Default::default();
        Self { frontier, kind, tokens, waits, registry, failure, deferred, in_flight: SpinLock::new(in_flight) }
    }

    pub(crate) fn shares_device_with(&self, other: &Self) -> bool {
        self.registry.ptr_eq(&other.registry)
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |error| Err(self.returned(error)))
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failure.get().is_some()
    }

    #[cold]
    fn returned(&self, error: &Error) -> Error {
        self.tokens.reactor.error_returned();
        error.clone()
    }

    /// Makes the next operation's position usable, and gives a finished operation to reuse, if there is one.
    #[inline]
    pub(crate) fn publish(&self, op: OpHandle<B>) -> Option<OpHandle<B>> {
        let mut in_flight = self.in_flight.lock();
        in_flight.published = op.seq;
        in_flight.ops.push_back(op);
        in_flight.spare.pop_front()
    }

    /// Reclaims what has finished, at the price of about one query for each [`POLL_EVERY`] operations.
    #[inline]
    pub(crate) fn reclaim_after(&self, seq: u64) {
        if seq.is_multiple_of(POLL_EVERY) {
            self.reclaim();
        }
    }

    pub(crate) fn reclaim(&self) {
        loop {
            let probe = self.in_flight.lock().ops.get(POLL_EVERY as usize).map(|op| op.seq - op.extra - 1);
            if !probe.is_some_and(|probe| matches!(bookkeeping(|| self.poll(probe)), Ok(true))) {
                return;
            }
        }
    }

    #[inline]
    pub(crate) fn find(&self, seq: u64) -> Result<OpStatus<B>> {
        if self.frontier.has_completed(seq) {
            return Ok(OpStatus::Finished);
        }
        let in_flight = self.in_flight.lock();
        // Under the lock, as a failed timeline drops its operations when it ends.
        self.check()?;
        let Some(age) = in_flight.published.checked_sub(seq) else { return Ok(OpStatus::Unpublished) };
        let (ops, has_number) = (&in_flight.ops, |op: &&OpHandle<B>| (op.seq - op.extra..=op.seq).contains(&seq));
        // Unless a later one is a stretch, its age gives its place.
        let by_age = ops.len().checked_sub(1 + age as usize).map(|index| &ops[index]).filter(has_number);
        let found = by_age.or_else(|| ops.get(ops.partition_point(|op| op.seq < seq)).filter(has_number));
        Ok(found.cloned().map_or(OpStatus::Finished, OpStatus::InFlight))
    }

    /// The newest operation.
    pub(crate) fn last(&self) -> Option<OpHandle<B>> {
        self.in_flight.lock().ops.back().cloned()
    }

    /// Whether the position has finished. It observes nothing.
    pub(crate) fn poll(&self, seq: u64) -> Result<bool> {
        match self.find(seq)? {
            OpStatus::Unpublished => Ok(false),
            OpStatus::InFlight(op) => self.query(&op),
            OpStatus::Finished => {
                self.retire();
                Ok(true)
            }
        }
    }

    fn query(&self, op: &PublishedOp<B>) -> Result<bool> {
        let is_done = op.event.peek().map_err(|error| self.fail(error))?;
        if is_done {
            op.clock.complete();
            self.retire();
        }
        Ok(is_done)
    }

    /// Recycles the operations that have completed, and releases the memory that waited for them.
    fn retire(&self) {
        loop {
            let mut guard = self.in_flight.lock();
            let (in_flight, completed) = (&mut *guard, self.frontier.completed());
            while in_flight.ops.len() > 1 && in_flight.ops[0].seq <= completed {
                in_flight.ops.pop_front().into_iter().for_each(|op| in_flight.spare.push_back(op));
            }
            let surplus = (in_flight.spare.len() > MOST_SPARE).then(|| in_flight.spare.split_off(MOST_SPARE));
            let memory = in_flight.frees.pop_due(completed);
            if memory.is_none() && surplus.is_none() {
                return;
            }
            let _releasing = self.start_releasing(guard);
            drop((memory, surplus));
        }
    }

    fn start_releasing(&self, mut in_flight: SpinGuard<'_, InFlightOps<B>>) -> ReleaseInProgress<'_, B> {
        in_flight.releasing += 1;
        ReleaseInProgress(self)
    }

    /// Gives up on the timeline, and hands back the error.
    pub(crate) fn fail(&self, error: Error) -> Error {
        self.failure.get_or_init(|| error.clone());
        let mut in_flight = self.in_flight.lock();
        let mut frees = std::mem::take(&mut in_flight.frees);
        let _releasing = self.start_releasing(in_flight);
        std::iter::from_fn(|| frees.pop_due(u64::MAX)).for_each(|memory| self.abandon(memory));
        error
    }

    /// Gives up memory whose work failed. It is released only if a fault of this device has stopped that work.
    fn abandon(&self, memory: DeferredFree<B>) {
        let Some(block) = memory.block() else { return };
        if matches!(bookkeeping(|| self.tokens.reactor.check()), Err(Error::Fault { .. })) && !block.crosses_devices() {
            return block.note_fault();
        }
        tracing::warn!("memory is leaked, as work that failed may still be using it");
        block.leak();
    }

    /// Releases `memory` once the position has finished.
    pub(crate) fn free_after(self: &Arc<Self>, seq: u64, memory: DeferredFree<B>) {
        let mut in_flight = self.in_flight.lock();
        if self.failure.get().is_some() {
            drop(in_flight);
            return self.abandon(memory);
        }
        if self.frontier.has_completed(seq) {
            return drop((in_flight, memory));
        }
        in_flight.frees.insert(seq, memory);
        self.ask_for_sweep(in_flight);
    }

    /// A dropped block of `bytes` that this queue follows every access to, so that its next work can use it.
    pub(crate) fn recycle(&self, bytes: usize) -> Option<Block<B>> {
        let mut in_flight = self.in_flight.lock();
        let published = in_flight.published;
        let mut block = in_flight.frees.take_recent(bytes, published)?;
        drop(in_flight);
        block.count_as_wanted();
        Some(block)
    }

    /// Frees what it can in `stream`'s order, for an allocation of `bytes` there to reuse at once.
    pub(crate) fn free_in_order_on(self: &Arc<Self>, stream: &B::Stream, bytes: usize) {
        loop {
            let mut in_flight = self.in_flight.lock();
            let published = in_flight.published;
            let next = in_flight.frees.pop_stream_ordered(published);
            drop(in_flight);
            let Some((seq, DeferredFree::OneQueue(mut block))) = next else { break };
            // SAFETY: `stream` is this timeline's, and it follows every access to these blocks.
            if let Some(freed) = unsafe { block.free_on(stream) } {
                self.free_after(seq, DeferredFree::Freed(freed));
            }
        }
        self.in_flight.lock().frees.note_reuse(bytes);
    }

    /// The operation that must finish before the stream has fewer than `depth` pieces of work queued.
    pub(crate) fn blocker(&self, depth: u64) -> Option<u64> {
        let in_flight = self.in_flight.lock();
        let oldest_allowed = in_flight.ops.back()?.work_count.checked_sub(depth)? + 1;
        let first = &in_flight.ops[in_flight.ops.partition_point(|op| op.work_count < oldest_allowed)];
        (first.work_count - first.extra <= oldest_allowed).then_some(first.seq)
    }

    /// Notes whether the operation `seq` stalls the queue until the host acts.
    pub(crate) fn set_stall(&self, seq: u64, is_stalling: bool) {
        let stalls = &mut self.in_flight.lock().stalls;
        let _ = if is_stalling { stalls.insert(seq) } else { stalls.remove(&seq) };
        self.frontier.set_first_stall(stalls.first().copied());
    }

    /// The queue is gone. The registry keeps the timeline until its work is done.
    pub(crate) fn close(self: &Arc<Self>) {
        let mut in_flight = self.in_flight.lock();
        in_flight.closed = true;
        self.ask_for_sweep(in_flight);
    }

    fn ask_for_sweep(self: &Arc<Self>, mut in_flight: SpinGuard<'_, InFlightOps<B>>) {
        if !std::mem::replace(&mut in_flight.listed, true) {
            drop(in_flight);
            self.registry.upgrade().into_iter().for_each(|registry| registry.list_for_sweep(self.clone()));
        }
    }

    /// The first operation that memory of this kind waits for.
    fn first_free(&self, place: Place) -> Option<u64> {
        self.in_flight.lock().frees.first(place)
    }

    /// Releases what it can, and lets other threads finish what they are releasing.
    fn sweep(&self) -> SweepResult {
        loop {
            let mut in_flight = self.in_flight.lock();
            if in_flight.releasing > 0 {
                drop(in_flight);
                thread::yield_now();
                continue;
            }
            let for_memory = in_flight.frees.first_of_any();
            let is_running = !self.frontier.has_completed(in_flight.published) && self.failure.get().is_none();
            match for_memory.or((in_flight.closed && is_running).then_some(in_flight.published)) {
                Some(seq) => {
                    drop(in_flight);
                    if matches!(bookkeeping(|| self.poll(seq)), Ok(false)) {
                        return SweepResult::Busy;
                    }
                }
                None if in_flight.closed => return SweepResult::Ended,
                None => {
                    in_flight.listed = false;
                    return SweepResult::Clean;
                }
            }
        }
    }

    fn release_spare_ops(&self) {
        let spare = std::mem::take(&mut self.in_flight.lock().spare);
        drop(spare);
    }

    /// Histories may keep an ended timeline for long, so it gives up its events.
    fn release_ops(&self) {
        let mut in_flight = self.in_flight.lock();
        let ops = (std::mem::take(&mut in_flight.ops), std::mem::take(&mut in_flight.spare));
        drop((in_flight, ops));
    }
}

enum SweepResult {
    /// It still keeps memory, or its queue is gone and its work still runs.
    Busy,
    /// It keeps no memory, and its queue is alive.
    Clean,
    /// Its queue is gone, and its work has finished or failed.
    Ended,
}
