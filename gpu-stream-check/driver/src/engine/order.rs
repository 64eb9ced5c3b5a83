//! What the host knows, and the order that passes through memory.

use std::{
    collections::VecDeque,
    ops::Range,
    sync::{Arc, LazyLock, Mutex, MutexGuard},
};

use gpu_stream_core::backend::Clock;

use super::{
    MemoryWait, MemoryWord, Operation,
    memory_wait::{Parked, Watchers},
};
use crate::{lock, memory::Allocation, races::Footprint};

/// A kernel that has signalled to the host, and the submissions that were made while it ran.
struct Signal {
    kernel: Arc<Operation>,
    may_follow: Range<u64>,
}

/// Its lock also makes an operation's check atomic with the publishing of its clock.
#[derive(Default)]
pub(super) struct Order {
    /// Each submission keeps the version that it saw until it is checked.
    host: Arc<Clock>,
    /// Versions that unchecked work may still have, the oldest first.
    older_hosts: VecDeque<Arc<Clock>>,
    older_hosts_when_swept: usize,
    pub(super) submissions: u64,
    pub(super) submissions_when_caught_up: u64,
    signals: VecDeque<Signal>,
    /// Work that has started and is not checked yet, by its number, with its clock so far.
    running: Vec<(u64, Clock)>,
    pub(super) watchers: Watchers,
}

pub(super) fn order() -> MutexGuard<'static, Order> {
    static ORDER: LazyLock<Mutex<Order>> = LazyLock::new(Mutex::default);
    lock(&ORDER)
}

/// Whether unchecked work has this version of the host's clock.
fn is_in_use(version: &Arc<Clock>) -> bool {
    Arc::strong_count(version) > 1
}

impl Order {
    pub(super) fn host(&self) -> &Arc<Clock> {
        &self.host
    }

    pub(super) fn note_start(&mut self, operation: &Operation, mut clock: Clock) {
        operation.tick_accesses(&mut clock);
        self.running.push((operation.number, clock));
        if self.older_hosts.front().is_some_and(|oldest| !is_in_use(oldest)) {
            self.settle();
        }
    }

    pub(super) fn note_end(&mut self, operation: &Operation) {
        self.running.retain(|(number, _)| *number != operation.number);
    }

    /// The host has learnt that `operation` has finished.
    pub(super) fn observe(&mut self, operation: &Operation) {
        if let Some(clock) = operation.clock().filter(|_| !operation.is_covered_by(&self.host)) {
            self.observe_clock(clock);
        }
    }

    pub(super) fn observe_clock(&mut self, clock: &Clock) {
        // A write that the host has made already follows only what it knew then.
        self.review_watchers(Allocation::is_visible_to_host);
        if is_in_use(&self.host) {
            self.older_hosts.push_back(self.host.clone());
        }
        Arc::make_mut(&mut self.host).join(clock);
        self.settle();
    }

    /// Lets clocks and histories forget what the oldest unchecked submission follows.
    fn settle(&mut self) {
        while self.older_hosts.front().is_some_and(|oldest| !is_in_use(oldest)) {
            self.older_hosts.pop_front();
        }
        if self.older_hosts.len() > 2 * self.older_hosts_when_swept {
            self.older_hosts.retain(is_in_use);
            self.older_hosts_when_swept = self.older_hosts.len();
        }
        self.older_hosts.front().unwrap_or(&self.host).observe();
        while self.signals.front().is_some_and(|signal| signal.kernel.has_settled()) {
            self.signals.pop_front();
        }
    }

    /// The host may have seen what `operation` wrote, at any time since submission number `since`.
    pub(super) fn signal_to_host(&mut self, operation: &Arc<Operation>, since: u64) {
        if since < self.submissions {
            self.signals.push_back(Signal { kernel: operation.clone(), may_follow: since..self.submissions });
        }
        self.observe(operation);
    }

    /// Makes `clock` follow the signals that the host may have seen before submission number `number`.
    pub(super) fn follow_signals(&self, number: u64, clock: &mut Clock) {
        let later = self.signals.range(self.signals.partition_point(|signal| signal.may_follow.end <= number)..);
        later.filter(|signal| signal.may_follow.contains(&number)).for_each(|signal| signal.kernel.join_into(clock));
    }

    /// Makes `clock` follow the work that still runs, whose writes no history has yet.
    pub(super) fn follow_running(&self, clock: &mut Clock) {
        self.running.iter().for_each(|(_, running)| clock.join(running));
    }

    /// The clock of all that may have written `word`.
    fn writers_of(&self, word: &MemoryWord) -> Clock {
        let mut clock = Clock::default();
        Footprint::follow_writers(&word.allocation, &word.bytes(), &mut clock);
        self.follow_running(&mut clock);
        if word.allocation.is_visible_to_host() {
            clock.join(&self.host);
        }
        clock
    }

    /// Submission number `number` is `wait`, which may be satisfied already.
    pub(super) fn watch(&mut self, number: u64, wait: &MemoryWait) {
        let satisfied_by = wait.is_satisfied().then(|| self.writers_of(&wait.word));
        self.watchers.add(number, wait.clone(), satisfied_by);
    }

    /// A stream has got to `wait`.
    pub(super) fn park(&mut self, wait: &MemoryWait, parked: Parked) {
        self.release_with(|watchers, order| Vec::from_iter(watchers.park(wait, parked, |word| order.writers_of(word))));
    }

    /// Looks again at the waits on memory for which `may_have_changed`. Says whether that has let a stream go on.
    pub(super) fn review_watchers(&mut self, may_have_changed: impl Fn(&Allocation) -> bool) -> bool {
        !self.watchers.is_empty()
            && self.release_with(|watchers, order| watchers.review(may_have_changed, |word| order.writers_of(word)))
    }

    fn release_with(&mut self, take_released: impl FnOnce(&mut Watchers, &Self) -> Vec<Parked>) -> bool {
        let mut watchers = std::mem::take(&mut self.watchers);
        let released = take_released(&mut watchers, self);
        self.watchers = watchers;
        let has_any = !released.is_empty();
        released.into_iter().for_each(|parked| parked.release(self));
        has_any
    }
}
