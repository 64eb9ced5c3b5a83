//! One submission to a stream, as histories and events refer to it.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Instant,
};

use gpu_stream_core::{
    StreamId, Waits,
    backend::{Clock, Frontier},
};

use super::{OperationName, Origin};
use crate::abi::Result;

/// What findings and traces call a stream. The lanes of a graph have the label of the stream that it is launched on.
pub(crate) struct StreamLabel {
    /// As in "stream 3" or "the default stream".
    pub(crate) name: String,
    pub(crate) device: usize,
}

pub(super) struct Finished {
    /// All that happens before it, and itself.
    pub(super) clock: Clock,
    pub(super) at: Instant,
    /// The fault that it ran into, or that kept it from running.
    pub(super) result: Result,
    /// It is a copy or a fill of one word. Another that polls that word follows it.
    pub(super) is_flag_write: bool,
}

pub(crate) struct Operation {
    pub(crate) origin: Origin,
    pub(crate) stream: Arc<StreamLabel>,
    /// Counts the submissions of the whole process.
    pub(crate) number: u64,
    frontier: Arc<Frontier>,
    /// The position of its end. The one before stands for its accesses alone, which others can follow while it runs.
    end: u64,
    pub(super) finished: OnceLock<Finished>,
    /// The host has asked about it.
    pub(super) is_wanted: AtomicBool,
    /// It has been checked too, so the host may learn of it.
    pub(super) is_done: AtomicBool,
}

/// Only what the host has observed settles under `Strict`, however long ago it finished.
pub(super) fn new_frontier() -> Arc<Frontier> {
    Frontier::new("".into(), Waits::Strict)
}

impl Operation {
    pub(super) fn new(
        origin: Origin,
        stream: Arc<StreamLabel>,
        number: u64,
        (frontier, seq): (Arc<Frontier>, u64),
    ) -> Self {
        let (is_wanted, is_done) = Default::default();
        Self { origin, stream, number, frontier, end: 2 * seq, finished: OnceLock::new(), is_wanted, is_done }
    }

    /// That of its timeline, so each lane of a graph has its own.
    pub(crate) fn stream_id(&self) -> StreamId {
        self.frontier.id
    }

    pub(crate) fn is_done(&self) -> bool {
        self.is_done.load(SeqCst)
    }

    pub(crate) fn clock(&self) -> Option<&Clock> {
        self.finished.get().map(|finished| &finished.clock)
    }

    pub(crate) fn finished_at(&self) -> Option<Instant> {
        self.finished.get().map(|finished| finished.at)
    }

    pub(crate) fn is_allocation(&self) -> bool {
        self.origin.name == OperationName::ALLOCATION
    }

    pub(crate) fn is_flag_write(&self) -> bool {
        self.finished.get().is_some_and(|finished| finished.is_flag_write)
    }

    /// Whether all work that has yet to finish follows it. Clocks may forget it then.
    pub(crate) fn has_settled(&self) -> bool {
        self.frontier.was_observed(self.end)
    }

    /// Whether `clock` has all that its own has.
    pub(super) fn is_covered_by(&self, clock: &Clock) -> bool {
        clock.covers(self.frontier.id, self.end) || self.has_settled()
    }

    /// Whether it has finished, and the accesses of `other` happen before it or are its own.
    pub(crate) fn follows(&self, other: &Self) -> bool {
        let accesses = other.end - 1;
        self.clock()
            .is_some_and(|clock| clock.covers(other.frontier.id, accesses) || other.frontier.was_observed(accesses))
    }

    /// Makes `clock` follow it, if it has finished.
    pub(crate) fn join_into(&self, clock: &mut Clock) {
        if let Some(own) = self.clock().filter(|_| !self.is_covered_by(clock)) {
            clock.join(own);
        }
    }

    pub(super) fn tick(&self, clock: &mut Clock) {
        clock.tick(&self.frontier, self.end);
    }

    /// While it runs, when it may yet come to follow more than `clock` has.
    pub(super) fn tick_accesses(&self, clock: &mut Clock) {
        clock.tick(&self.frontier, self.end - 1);
    }
}

/// Makes finished operations, with no scheduler.
#[cfg(test)]
#[derive(Default)]
pub(crate) struct TestStream(Option<Arc<Operation>>);

#[cfg(test)]
impl TestStream {
    pub(crate) fn finish_next<'a>(&mut self, after: impl IntoIterator<Item = &'a Operation>) -> Arc<Operation> {
        let mut clock = self.0.as_ref().and_then(|last| last.clock()).cloned().unwrap_or_default();
        after.into_iter().for_each(|other| other.join_into(&mut clock));
        let position = self.0.as_ref().map_or((new_frontier(), 1), |last| (last.frontier.clone(), last.end / 2 + 1));
        let label = StreamLabel { name: String::new(), device: 0 };
        let operation = Operation::new(Origin::of(&super::Command::Marker), label.into(), 0, position);
        operation.tick(&mut clock);
        operation.finished.get_or_init(|| Finished { clock, at: Instant::now(), result: Ok(()), is_flag_write: false });
        self.0.insert(operation.into()).clone()
    }
}
