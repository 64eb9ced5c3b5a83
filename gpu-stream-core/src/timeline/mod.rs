//! A queue's operations in flight, and the memory that waits for them.
//!
//! A timeline outlives its queue for as long as its work runs or a buffer's history names it. Its one
//! lock is held only to move entries: events are polled, and memory is freed, outside it.

mod position;
mod registry;

use std::{
    collections::VecDeque,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicU64, Ordering, fence},
    },
};

pub(crate) use position::{Mark, Op, Position};
pub(crate) use registry::Registry;

use crate::{
    Backend, Error, Event, Result, StreamKind,
    memory::Block,
    order::{Author, Frontier},
    sync::{BriefGuard, BriefLock},
    token::Watchlist,
};

/// Submission polls once for this many operations.
const BATCH: u64 = 32;

/// Memory whose buffer is gone, kept until an operation has finished.
pub(crate) enum Remains<B: Backend> {
    /// This queue follows every access to it.
    Own(Block<B>),
    /// Other queues keep it too.
    Shared(Arc<Block<B>>),
}

impl<B: Backend> Remains<B> {
    fn block(&self) -> &Block<B> {
        match self {
            Self::Own(block) => block,
            Self::Shared(block) => block,
        }
    }
}

struct Flight<B: Backend> {
    /// Consecutive. The newest stays even when it has finished: it stands for the queue's state.
    ops: VecDeque<Mark<B>>,
    published: u64,
    spare: VecDeque<Mark<B>>,
    /// Device memory that may be freed in this queue's order, by sequence number.
    garbage: VecDeque<(u64, Remains<B>)>,
    /// Other memory, by sequence number.
    kept: VecDeque<(u64, Remains<B>)>,
    /// The registry has this timeline on its list of those to sweep.
    listed: bool,
    closed: bool,
}

/// What became of a position.
pub(crate) enum Found<B: Backend> {
    /// Its submitter has claimed it, and has yet to record its event.
    Unpublished,
    InFlight(Mark<B>),
    Finished,
}

pub(crate) struct Timeline<B: Backend> {
    pub(crate) frontier: Arc<Frontier>,
    pub(crate) kind: StreamKind,
    pub(crate) tokens: Arc<Watchlist>,
    pub(crate) waits: WaitCounts,
    registry: Weak<Registry<B>>,
    /// Once set, no more of the timeline will be seen to finish.
    failure: OnceLock<Error>,
    flight: BriefLock<Flight<B>>,
    /// Cloned under the lock by a thread that takes memory out to release it, so that a sweep can wait for that.
    releasing: Arc<()>,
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

impl<B: Backend> Author for Timeline<B> {
    #[inline]
    fn frontier(&self) -> &Frontier {
        &self.frontier
    }
}

impl<B: Backend> Timeline<B> {
    fn new(frontier: Arc<Frontier>, kind: StreamKind, tokens: Arc<Watchlist>, registry: Weak<Registry<B>>) -> Self {
        let flight = Flight {
            ops: VecDeque::new(),
            published: 0,
            spare: VecDeque::new(),
            garbage: VecDeque::new(),
            kept: VecDeque::new(),
            listed: false,
            closed: false,
        };
        let waits = WaitCounts::default();
        Self {
            frontier,
            kind,
            tokens,
            waits,
            registry,
            failure: OnceLock::new(),
            flight: BriefLock::new(flight),
            releasing: Arc::new(()),
        }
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
    pub(crate) fn publish(&self, op: Mark<B>) -> Option<Mark<B>> {
        let mut flight = self.flight.lock();
        flight.published = op.seq;
        flight.ops.push_back(op);
        flight.spare.pop_front()
    }

    /// Reclaims what has finished, at the price of about one query for each batch.
    #[inline]
    pub(crate) fn tidy_after(&self, seq: u64) {
        if seq.is_multiple_of(BATCH) {
            loop {
                let probe = self.flight.lock().ops.get(BATCH as usize).map(|op| op.seq - 1);
                if !probe.is_some_and(|probe| matches!(self.poll(probe), Ok(true))) {
                    return;
                }
            }
        }
    }

    #[inline]
    pub(crate) fn find(&self, seq: u64) -> Result<Found<B>> {
        if self.frontier.has_completed(seq) {
            return Ok(Found::Finished);
        }
        let flight = self.flight.lock();
        // Under the lock, as a failed timeline's operations go when it departs.
        self.check()?;
        let Some(age) = flight.published.checked_sub(seq) else { return Ok(Found::Unpublished) };
        Ok(flight
            .ops
            .len()
            .checked_sub(1 + age as usize)
            .map(|index| flight.ops[index].clone())
            .map_or(Found::Finished, Found::InFlight))
    }

    /// The newest operation.
    pub(crate) fn last(&self) -> Option<Mark<B>> {
        self.flight.lock().ops.back().cloned()
    }

    /// Whether the position has finished. It observes nothing.
    pub(crate) fn poll(&self, seq: u64) -> Result<bool> {
        match self.find(seq)? {
            Found::Unpublished => Ok(false),
            Found::InFlight(op) => self.query(&op),
            Found::Finished => {
                self.retire();
                Ok(true)
            }
        }
    }

    fn query(&self, op: &Op<B>) -> Result<bool> {
        let is_done = op.event.peek().map_err(|error| self.fail(error))?;
        if is_done {
            op.clock.complete();
            self.retire();
        }
        Ok(is_done)
    }

    fn retire(&self) {
        let finished = |(seq, _): &(u64, Remains<B>)| self.frontier.has_completed(*seq);
        loop {
            let mut guard = self.flight.lock();
            let flight = &mut *guard;
            while flight.ops.len() > 1 && self.frontier.has_completed(flight.ops[0].seq) {
                flight.ops.pop_front().into_iter().for_each(|op| flight.spare.push_back(op));
            }
            let due =
                [&mut flight.garbage, &mut flight.kept].into_iter().find(|list| list.front().is_some_and(finished));
            let Some(remains) = due.and_then(VecDeque::pop_front) else { return };
            let releasing = self.releasing.clone();
            drop((guard, remains, releasing));
        }
    }

    /// Gives up on the timeline, and hands back the error.
    pub(crate) fn fail(&self, error: Error) -> Error {
        self.failure.get_or_init(|| error.clone());
        let mut flight = self.flight.lock();
        let remains = [std::mem::take(&mut flight.garbage), std::mem::take(&mut flight.kept)];
        let _releasing = self.releasing.clone();
        drop(flight);
        remains.into_iter().flatten().for_each(|(_, remains)| self.abandon(remains));
        error
    }

    /// A fault of this device has stopped all its work. Short of that knowledge, memory may still be in use.
    fn abandon(&self, remains: Remains<B>) {
        if !matches!(self.tokens.hub.check(), Err(Error::Fault { .. })) || remains.block().crosses_devices() {
            tracing::warn!("memory is leaked, as work that failed may still be using it");
            std::mem::forget(remains);
        }
    }

    /// Keeps memory until the position has finished.
    pub(crate) fn keep(self: &Arc<Self>, seq: u64, remains: Remains<B>) {
        let mut flight = self.flight.lock();
        if self.failure.get().is_some() {
            drop(flight);
            return self.abandon(remains);
        }
        if self.frontier.has_completed(seq) {
            return drop((flight, remains));
        }
        let is_garbage = matches!(&remains, Remains::Own(block) if block.can_be_freed_on_a_queue());
        let list = if is_garbage { &mut flight.garbage } else { &mut flight.kept };
        list.insert(list.partition_point(|(other, _)| *other <= seq), (seq, remains));
        self.ask_for_sweep(flight);
    }

    /// Frees the garbage in `stream`'s order, so that an allocation there can reuse it at once.
    pub(crate) fn free_garbage_on(&self, stream: &B::Stream) {
        loop {
            let next = self.flight.lock().garbage.pop_front();
            let Some((_, Remains::Own(block))) = next else { return };
            // SAFETY: `stream` is this timeline's, and it follows every access to its garbage.
            unsafe { block.free_on(stream) };
        }
    }

    /// The queue is gone. The registry keeps the timeline until its work is done.
    pub(crate) fn close(self: &Arc<Self>) {
        let mut flight = self.flight.lock();
        flight.closed = true;
        self.ask_for_sweep(flight);
    }

    fn ask_for_sweep(self: &Arc<Self>, mut flight: BriefGuard<'_, Flight<B>>) {
        if !std::mem::replace(&mut flight.listed, true) {
            drop(flight);
            self.registry.upgrade().into_iter().for_each(|registry| registry.list_for_sweep(self.clone()));
        }
    }

    fn keeps_memory(&self) -> bool {
        let flight = self.flight.lock();
        !flight.garbage.is_empty() || !flight.kept.is_empty()
    }

    /// Releases what it can, and lets other threads finish what they are releasing.
    fn sweep(&self) -> Swept {
        loop {
            let mut flight = self.flight.lock();
            if Arc::strong_count(&self.releasing) > 1 {
                drop(flight);
                std::thread::yield_now();
                continue;
            }
            fence(Ordering::Acquire);
            let for_memory = [&flight.garbage, &flight.kept].iter().filter_map(|list| Some(list.front()?.0)).min();
            let is_running = !self.frontier.has_completed(flight.published) && self.failure.get().is_none();
            match for_memory.or((flight.closed && is_running).then_some(flight.published)) {
                Some(seq) => {
                    drop(flight);
                    if matches!(self.poll(seq), Ok(false)) {
                        return Swept::Busy;
                    }
                }
                None if flight.closed => return Swept::Ended,
                None => {
                    flight.listed = false;
                    return Swept::Clean;
                }
            }
        }
    }

    /// Histories may keep an ended timeline for long, so it gives up its events.
    fn shed_ops(&self) {
        let mut flight = self.flight.lock();
        let ops = (std::mem::take(&mut flight.ops), std::mem::take(&mut flight.spare));
        drop((flight, ops));
    }
}

/// Keeps the error's long clone out of each submission's code.
#[cold]
fn cold_clone(error: &Error) -> Error {
    error.clone()
}

enum Swept {
    Busy,
    Clean,
    Ended,
}
