//! Operations in a row, on one of the emulator's streams.

use std::sync::{Arc, Mutex};

use gpu_stream_core::backend::Frontier;
use gpu_stream_cpu::tasks::{TaskPoint, TaskStream};

use super::{
    Command, ContextFault, Operation, Origin, StreamLabel, host_functions, memory_wait::Parked,
    operation::new_frontier, order::order, run::Pending, scheduler::scheduler,
};
use crate::{abi::Result, lock};

/// All work runs once for this many submissions, so that what is pending stays bounded.
const MOST_DELAYED: u64 = 8192;

/// An operation, as something to wait for.
#[derive(Clone)]
pub(crate) struct Submitted {
    pub(crate) operation: Arc<Operation>,
    point: TaskPoint,
    fault: Arc<ContextFault>,
}

impl Submitted {
    pub(super) fn point(&self) -> &TaskPoint {
        &self.point
    }

    /// Blocks until it is done, and teaches the host nothing: the manual does not promise that the call blocks.
    pub(crate) fn block(&self) -> Result {
        scheduler().block(self, || self.fault.check().is_err());
        self.fault.check()
    }

    /// Blocks until it is done. What the host submits from then on follows it.
    pub(crate) fn synchronize(&self) -> Result {
        self.block().map(|()| order().observe(&self.operation))
    }

    /// Whether it is done. If so, what the host submits from then on follows it.
    pub(crate) fn query(&self) -> Result<bool> {
        if self.operation.is_done() {
            return self.synchronize().map(|()| true);
        }
        scheduler().note_query(self);
        self.fault.check().map(|()| false)
    }

    /// Lets it run now, and does not wait for what holds it up.
    pub(crate) fn hasten(&self) {
        scheduler().hasten(self);
    }

    /// Whether the host has learnt that it is done.
    pub(crate) fn is_known_to_host(&self) -> bool {
        self.operation.is_done() && self.operation.is_covered_by(order().host())
    }

    /// Call it now and then after submitting, under no lock.
    pub(crate) fn catch_up() {
        let mut order = order();
        if order.submissions >= order.submissions_when_caught_up + MOST_DELAYED {
            order.submissions_when_caught_up = order.submissions;
            drop(order);
            scheduler().run_all();
        }
    }
}

#[derive(Default)]
struct Tail {
    last: Option<Submitted>,
    seq: u64,
}

/// A stream's operations, or those of one lane of a graph. It follows no other timeline unless it is told to.
pub(crate) struct Timeline {
    frontier: Arc<Frontier>,
    fault: Arc<ContextFault>,
    emulated: TaskStream,
    tail: Mutex<Tail>,
}

impl Timeline {
    pub(crate) fn new(fault: &Arc<ContextFault>) -> Self {
        let emulated = scheduler().emulator.stream();
        Self { frontier: new_frontier(), fault: fault.clone(), emulated, tail: Mutex::default() }
    }

    pub(crate) fn last(&self) -> Option<Submitted> {
        lock(&self.tail).last.clone()
    }

    /// Appends `command`, behind `after` too. It never blocks.
    pub(crate) fn submit<'a>(
        &self,
        command: Command,
        (origin, label): (Origin, &Arc<StreamLabel>),
        after: impl IntoIterator<Item = &'a Submitted>,
    ) -> Submitted {
        let mut tail = lock(&self.tail);
        let previous = tail.last.take().map(|last| last.operation);
        let mut is_ready = previous.as_ref().is_none_or(|previous| previous.is_done());
        let wait_for = |other: &Submitted| {
            if !other.operation.is_done() {
                self.emulated.wait(&other.point);
                is_ready = false;
            }
            other.operation.clone()
        };
        let after = after.into_iter().filter(|other| !other.operation.has_settled()).map(wait_for).collect();

        let mut state = order();
        let (number, host) = (state.submissions, state.host().clone());
        state.submissions += 1;
        if let Command::Wait(wait) = &command {
            state.watch(number, wait);
        }
        drop(state);
        tail.seq += 1;
        let operation = Arc::new(Operation::new(origin, label.clone(), number, (self.frontier.clone(), tail.seq)));
        let pending = Pending { operation: operation.clone(), previous, after, host, fault: self.fault.clone() };
        scheduler().note_submission();
        self.enqueue(command, pending, is_ready);
        tail.last.insert(Submitted { operation, point: self.emulated.tail(), fault: self.fault.clone() }).clone()
    }

    fn enqueue(&self, command: Command, pending: Pending, is_ready: bool) {
        let gate = || scheduler().emulator.gate();
        match command {
            Command::Marker if is_ready => pending.start().finish_plain(&order()),
            Command::Marker => self.emulated.run(move || pending.start().finish_plain(&order())),
            Command::Work(work) => self.emulated.run(move || pending.start().run(&*work)),
            Command::Host(function) => {
                self.emulated.run_and_hold(gate(), move |gate| host_functions::call(function, pending.start(), gate));
            }
            Command::Wait(wait) => self.emulated.run_and_hold(gate(), move |gate| {
                let parked = Parked { started: pending.start(), gate };
                order().park(&wait, parked);
            }),
        }
    }
}
