//! One operation, from its start to its check.

use std::{
    ops::ControlFlow,
    sync::{
        Arc,
        atomic::{
            AtomicBool,
            Ordering::{Relaxed, SeqCst},
        },
    },
    time::{Duration, Instant},
};

use gpu_stream_core::backend::{Clock, contain};
use gpu_stream_ptx::Progress;
use smallvec::SmallVec;

use super::{
    ContextFault, Operation, Work,
    operation::Finished,
    order::{Order, order},
    scheduler::scheduler,
};
use crate::{
    abi::Result,
    memory::Allocation,
    races::{Access, ByteSet, Footprint, doubtful},
    report::{self, Finding, settings},
};

/// Other work starts beside a kernel that has run this long, as the kernel may be waiting for it.
const LONGEST_TURN: Duration = Duration::from_millis(200);

/// An operation that has been submitted.
pub(super) struct Pending {
    pub(super) operation: Arc<Operation>,
    pub(super) previous: Option<Arc<Operation>>,
    /// Those of other streams that it waits for.
    pub(super) after: SmallVec<[Arc<Operation>; 1]>,
    /// What the host knew then.
    pub(super) host: Arc<Clock>,
    pub(super) fault: Arc<ContextFault>,
}

impl Pending {
    /// All that it waits for has finished.
    pub(super) fn start(self) -> Started {
        let Self { operation, previous, after, host, fault } = self;
        // A copy of a wide clock is cheap, but to merge it with an older one is not, as on each lane of a wide graph.
        let covers_previous = |clock: &Clock| previous.as_ref().is_none_or(|previous| previous.is_covered_by(clock));
        let covering = after.iter().filter_map(|other| other.clock()).find(|clock| covers_previous(clock));
        let mut clock = covering.or_else(|| previous.as_ref()?.clock()).cloned().unwrap_or_default();
        clock.join(&host);
        for other in &after {
            other.join_into(&mut clock);
            if let Some(Finished { result: Err(status), .. }) = other.finished.get() {
                fault.raise(*status);
            }
        }
        Started { operation, clock, after, fault, at: Instant::now(), _host: host }
    }
}

/// An operation that its stream has got to.
pub(super) struct Started {
    pub(super) operation: Arc<Operation>,
    /// All that happens before it.
    pub(super) clock: Clock,
    pub(super) fault: Arc<ContextFault>,
    after: SmallVec<[Arc<Operation>; 1]>,
    at: Instant,
    /// Keeps the work that it may race with from settling.
    _host: Arc<Clock>,
}

impl Started {
    pub(super) fn has_faulted(&self) -> bool {
        self.fault.check_work().is_err()
    }

    /// Fixes its clock.
    fn seal(&mut self, order: &Order, result: Result, is_flag_write: bool) {
        let (mut clock, at) = (std::mem::take(&mut self.clock), Instant::now());
        order.follow_signals(self.operation.number, &mut clock);
        self.operation.tick(&mut clock);
        self.operation.finished.get_or_init(|| Finished { clock, at, result, is_flag_write });
        if settings().is_tracing {
            report::trace(&self.operation, self.at..at, &self.after);
        }
    }

    fn publish(self) {
        self.operation.is_done.store(true, SeqCst);
        if self.operation.is_wanted.load(SeqCst) {
            scheduler().wake_hosts();
        }
    }

    /// Ends an operation that touches no memory.
    pub(super) fn finish_plain(mut self, order: &Order) {
        self.seal(order, self.fault.check_work(), false);
        self.publish();
    }

    pub(super) fn run(mut self, work: &dyn Work) {
        if self.has_faulted() {
            return self.finish_plain(&order());
        }
        let submissions = {
            let mut order = order();
            order.note_start(&self.operation, self.clock.clone());
            order.submissions
        };
        let supervisor = Supervisor { started: &self, is_overtaken: false.into(), has_spun: false.into() };
        let mut run = Run { supervisor, effects: Effects::default() };
        let result = contain(|| work.run(&mut run));
        let result = result.unwrap_or_else(|panic| Err(report::internal_error(&self.operation.origin.name, panic)));
        let Run { supervisor: Supervisor { has_spun, .. }, effects } = run;
        let Effects { footprint, is_flag_write, has_fenced, after_check } = effects;

        let mut order = order();
        order.note_end(&self.operation);
        let polls: &[_] =
            if has_spun.into_inner() { &[Access::Poll, Access::Atomic, Access::Release] } else { &[Access::Poll] };
        footprint.acquire(&mut self.clock);
        if footprint.has(polls, |_| true) {
            order.follow_running(&mut self.clock);
        }
        if footprint.has(polls, |memory| memory.is_visible_to_host()) {
            self.clock.join(order.host());
        }
        self.seal(&order, result, is_flag_write);
        let signalling: &[_] = if has_fenced || is_flag_write { &Access::WRITES } else { &[Access::Release] };
        let signals_to_host = footprint.has(signalling, |memory| memory.is_visible_to_host());
        footprint.check(&self.operation, |other| signals_to_host && other.number >= submissions);
        after_check.into_iter().for_each(|action| action(&self.operation));
        order.review_watchers(|watched| footprint.has_written(|written| written.number == watched.number));
        if signals_to_host {
            order.signal_to_host(&self.operation, submissions);
        }
        drop(order);
        // After the findings, as the program may end as soon as it learns of the fault.
        if let Err(status) = result {
            self.fault.raise(status);
            scheduler().wake_hosts();
        }
        self.publish();
    }
}

type AfterCheck = Box<dyn FnOnce(&Arc<Operation>)>;

#[derive(Default)]
struct Effects {
    footprint: Footprint,
    is_flag_write: bool,
    has_fenced: bool,
    after_check: Option<AfterCheck>,
}

/// What running [`Work`] tells the engine.
pub(crate) struct Run<'a> {
    pub(crate) supervisor: Supervisor<'a>,
    effects: Effects,
}

impl<'a> Run<'a> {
    pub(crate) fn operation(&self) -> &'a Arc<Operation> {
        &self.supervisor.started.operation
    }

    /// Call it once for each allocation and kind of access.
    pub(crate) fn touch(&mut self, allocation: &Arc<Allocation>, access: Access, bytes: impl Into<ByteSet>) {
        self.effects.footprint.add(allocation, access, bytes.into());
    }

    /// A copy or a fill has written one word, which may be a flag that a kernel or the host polls.
    pub(crate) fn note_flag_write(&mut self) {
        self.effects.is_flag_write = true;
    }

    /// A kernel has run a fence, so the host may take any of its writes for a flag.
    pub(crate) fn note_fence(&mut self) {
        self.effects.has_fenced = true;
    }

    /// A stream-ordered allocation. Each use must follow it.
    pub(crate) fn allocate(&mut self, allocation: &Arc<Allocation>) {
        self.touch(allocation, Access::Write, allocation.addresses.clone());
    }

    /// A stream-ordered free, which must follow each use. `release` runs once that is checked.
    pub(crate) fn free(&mut self, allocation: &Arc<Allocation>, release: impl FnOnce(&Arc<Operation>) + 'static) {
        self.effects.footprint.add_free(allocation);
        self.effects.after_check = Some(Box::new(release));
    }

    /// Reports a read of unwritten bytes, unless the work that is pending turns out to race on `allocation`.
    pub(crate) fn report_uninitialised(&self, allocation: &Arc<Allocation>, finding: Finding) {
        doubtful::hold(allocation, finding);
    }
}

/// Decides whether a running kernel goes on. Its blocks may ask from several threads.
pub(crate) struct Supervisor<'a> {
    started: &'a Started,
    is_overtaken: AtomicBool,
    has_spun: AtomicBool,
}

impl Supervisor<'_> {
    /// To end a kernel that is stuck is a deadlock, unless its context [has stopped](Self::has_stopped).
    ///
    /// `can_host_write` says whether the kernel has reached memory that the host can write.
    pub(crate) fn judge(&self, progress: Progress, can_host_write: impl FnOnce() -> bool) -> ControlFlow<()> {
        let is_stuck = progress == Progress::Stuck;
        if is_stuck {
            self.has_spun.store(true, Relaxed);
        }
        if self.is_overtaken.load(Relaxed) {
            if !is_stuck {
                scheduler().note_progress();
            }
        } else if (is_stuck || self.started.at.elapsed() > LONGEST_TURN) && !self.is_overtaken.swap(true, Relaxed) {
            scheduler().run_others_beside();
        }
        let is_deadlocked =
            || is_stuck && scheduler().has_stalled() && !can_host_write() && order().watchers.is_empty();
        if self.has_stopped() || is_deadlocked() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    /// Whether other work has faulted its context, or the program has destroyed that.
    pub(crate) fn has_stopped(&self) -> bool {
        self.started.has_faulted()
    }
}
