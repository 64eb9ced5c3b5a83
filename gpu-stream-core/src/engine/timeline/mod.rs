//! A queue's operations in flight, and the memory that waits for them.
//!
//! A timeline outlives its queue for as long as its work runs or a buffer's history names it. Its one
//! lock is held only to move entries: events are polled, and memory is freed, outside it.

mod operation;
mod registry;

use std::{
    collections::VecDeque,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicU64, Ordering},
    },
};

pub(crate) use operation::{OpHandle, PublishedOp, QueuePosition};
pub(crate) use registry::Registry;

use super::memory::Block;
use crate::{
    backend::Backend,
    base::{
        Error, Result, StreamKind,
        locks::{SpinGuard, SpinLock},
    },
    order::{Frontier, HasFrontier},
    sync::TokenList,
    traits::Event,
};

/// Submission polls once for this many operations.
const BATCH: u64 = 32;

/// Memory whose buffer is gone, kept until an operation has finished.
pub(crate) enum DeferredFree<B: Backend> {
    /// This queue follows every access to it.
    OneQueue(Block<B>),
    /// Other queues keep it too, and the last to finish frees it.
    SeveralQueues(Arc<Block<B>>),
}

impl<B: Backend> DeferredFree<B> {
    fn block(&self) -> &Block<B> {
        match self {
            Self::OneQueue(block) => block,
            Self::SeveralQueues(block) => block,
        }
    }
}

/// What a timeline's lock guards.
struct InFlightOps<B: Backend> {
    /// Consecutive. The newest stays even when it has finished: it stands for the queue's state.
    ops: VecDeque<OpHandle<B>>,
    /// The sequence number of the newest.
    published: u64,
    /// Finished operations, whose events can be recorded again.
    spare: VecDeque<OpHandle<B>>,
    /// Device memory that can also be freed early, in this queue's order. Sorted by the operation it waits for.
    stream_ordered_frees: VecDeque<(u64, DeferredFree<B>)>,
    /// Memory that can be freed only once its operation has finished. Sorted likewise.
    other_frees: VecDeque<(u64, DeferredFree<B>)>,
    /// How many threads have taken memory out of those two lists, and are releasing it outside the lock.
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
            stream_ordered_frees: VecDeque::new(),
            other_frees: VecDeque::new(),
            releasing: 0,
            listed: false,
            closed: false,
        };
        let waits = WaitCounts::default();
        Self { frontier, kind, tokens, waits, registry, failure: OnceLock::new(), in_flight: SpinLock::new(in_flight) }
    }

    pub(crate) fn shares_device_with(&self, other: &Self) -> bool {
        self.registry.ptr_eq(&other.registry)
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |error| Err(cold_clone(error)))
    }

    /// Makes the next operation's position usable, and gives a finished operation to reuse, if there is one.
    #[inline]
    pub(crate) fn publish(&self, op: OpHandle<B>) -> Option<OpHandle<B>> {
        let mut in_flight = self.in_flight.lock();
        in_flight.published = op.seq;
        in_flight.ops.push_back(op);
        in_flight.spare.pop_front()
    }

    /// Reclaims what has finished, at the price of about one query for each batch.
    #[inline]
    pub(crate) fn reclaim_after(&self, seq: u64) {
        if seq.is_multiple_of(BATCH) {
            loop {
                let probe = self.in_flight.lock().ops.get(BATCH as usize).map(|op| op.seq - 1);
                if !probe.is_some_and(|probe| matches!(self.poll(probe), Ok(true))) {
                    return;
                }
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
        Ok(in_flight
            .ops
            .len()
            .checked_sub(1 + age as usize)
            .map(|index| in_flight.ops[index].clone())
            .map_or(OpStatus::Finished, OpStatus::InFlight))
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
        let finished = |(seq, _): &(u64, DeferredFree<B>)| self.frontier.has_completed(*seq);
        loop {
            let mut guard = self.in_flight.lock();
            let in_flight = &mut *guard;
            while in_flight.ops.len() > 1 && self.frontier.has_completed(in_flight.ops[0].seq) {
                in_flight.ops.pop_front().into_iter().for_each(|op| in_flight.spare.push_back(op));
            }
            let due = [&mut in_flight.stream_ordered_frees, &mut in_flight.other_frees]
                .into_iter()
                .find(|list| list.front().is_some_and(finished));
            let Some(memory) = due.and_then(VecDeque::pop_front) else { return };
            let _releasing = self.start_releasing(guard);
            drop(memory);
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
        let memory = [std::mem::take(&mut in_flight.stream_ordered_frees), std::mem::take(&mut in_flight.other_frees)];
        let _releasing = self.start_releasing(in_flight);
        memory.into_iter().flatten().for_each(|(_, memory)| self.abandon(memory));
        error
    }

    /// Releases memory whose work failed, if a fault is known to have stopped that work. Otherwise it is leaked.
    fn abandon(&self, memory: DeferredFree<B>) {
        if !matches!(self.tokens.reactor.check(), Err(Error::Fault { .. })) || memory.block().crosses_devices() {
            tracing::warn!("memory is leaked, as work that failed may still be using it");
            std::mem::forget(memory);
        }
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
        let is_stream_ordered = matches!(&memory, DeferredFree::OneQueue(block) if block.can_be_freed_on_a_queue());
        let list = if is_stream_ordered { &mut in_flight.stream_ordered_frees } else { &mut in_flight.other_frees };
        list.insert(list.partition_point(|(other, _)| *other <= seq), (seq, memory));
        self.ask_for_sweep(in_flight);
    }

    /// Frees what it can in `stream`'s order, so that an allocation there can reuse it at once.
    pub(crate) fn free_in_order_on(&self, stream: &B::Stream) {
        loop {
            let next = self.in_flight.lock().stream_ordered_frees.pop_front();
            let Some((_, DeferredFree::OneQueue(mut block))) = next else { return };
            // SAFETY: `stream` is this timeline's, and it follows every access to these blocks.
            unsafe { block.free_on(stream) };
        }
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

    fn keeps_memory(&self) -> bool {
        let in_flight = self.in_flight.lock();
        !in_flight.stream_ordered_frees.is_empty() || !in_flight.other_frees.is_empty()
    }

    /// Releases what it can, and lets other threads finish what they are releasing.
    fn sweep(&self) -> SweepResult {
        loop {
            let mut in_flight = self.in_flight.lock();
            if in_flight.releasing > 0 {
                drop(in_flight);
                std::thread::yield_now();
                continue;
            }
            let for_memory = [&in_flight.stream_ordered_frees, &in_flight.other_frees]
                .iter()
                .filter_map(|list| Some(list.front()?.0))
                .min();
            let is_running = !self.frontier.has_completed(in_flight.published) && self.failure.get().is_none();
            match for_memory.or((in_flight.closed && is_running).then_some(in_flight.published)) {
                Some(seq) => {
                    drop(in_flight);
                    if matches!(self.poll(seq), Ok(false)) {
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

    /// Histories may keep an ended timeline for long, so it gives up its events.
    fn release_ops(&self) {
        let mut in_flight = self.in_flight.lock();
        let ops = (std::mem::take(&mut in_flight.ops), std::mem::take(&mut in_flight.spare));
        drop((in_flight, ops));
    }
}

/// Keeps the error's long clone out of each submission's code.
#[cold]
fn cold_clone(error: &Error) -> Error {
    error.clone()
}

enum SweepResult {
    /// It still keeps memory, or its queue is gone and its work still runs.
    Busy,
    /// It keeps no memory, and its queue is alive.
    Clean,
    /// Its queue is gone, and its work has finished or failed.
    Ended,
}
