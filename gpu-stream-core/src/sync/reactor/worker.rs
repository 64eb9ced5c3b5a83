//! The thread that polls completion lists.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Drive, Panics, ReactorOptions, ScheduleHooks,
    list::{CompletionList, has_passed},
    list_queue::ListQueue,
};
use crate::base::{
    Backoff, Idle, Result,
    locks::{
        self, Condvar, Mutex, MutexGuard,
        atomic::{AtomicUsize, Ordering},
    },
};

/// An idle thread stays this long, asleep, as starting one costs more than a short kernel takes.
const LINGER: Duration = Duration::from_millis(20);
/// The pause between polls. Polling without one slows submitters down, as they share the driver's locks.
const POLL_GAP: Duration = Duration::from_micros(if cfg!(gpu_stream_loom) { 0 } else { 12 });
/// About how many lists a schedule may handle for each of its steps, so that a step costs the same however many there are.
const LISTS_PER_STEP: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
enum ThreadState {
    Absent,
    Awake,
    Asleep,
}

/// What a worker's thread does when it has finished its last entry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WhenEmpty {
    /// It polls a little longer, as entries come in quick succession and waking it would slow their submitter.
    Spin,
    Sleep,
}

/// What a worker's lock guards.
struct WorkerState {
    lists: ListQueue,
    drive: Drive,
    thread: ThreadState,
    /// There is a new entry that the thread has not looked for yet.
    notified: bool,
}

/// A queue of the completion lists that have entries, and at most one thread that polls them in turn.
pub(super) struct Worker {
    name: &'static str,
    idle: Idle,
    when_empty: WhenEmpty,
    pub(super) schedule: ScheduleHooks,
    /// Entries whose action has not returned.
    pending: AtomicUsize,
    /// Counts them too. Workers share one, so that an entry which one passes to another is never missed.
    total: Arc<AtomicUsize>,
    panics: Arc<Panics>,
    state: Mutex<WorkerState>,
    wake_up: Condvar,
}

impl Worker {
    pub(super) fn new(
        (name, when_empty): (&'static str, WhenEmpty),
        ReactorOptions { drive, idle }: ReactorOptions,
        schedule: ScheduleHooks,
        total: &Arc<AtomicUsize>,
        panics: &Arc<Panics>,
    ) -> Arc<Self> {
        let state = WorkerState { lists: ListQueue::default(), drive, thread: ThreadState::Absent, notified: false };
        Arc::new(Self {
            name,
            idle,
            when_empty,
            schedule,
            pending: AtomicUsize::new(0),
            total: total.clone(),
            panics: panics.clone(),
            state: Mutex::new(state),
            wake_up: Condvar::default(),
        })
    }

    pub(super) fn has_work(&self) -> bool {
        self.pending.load(Ordering::Acquire) > 0
    }

    pub(super) fn has_thread(&self) -> bool {
        self.state.lock().thread != ThreadState::Absent
    }

    /// Counts a new entry, and says whether it is the only one.
    pub(super) fn count_entry(&self) -> bool {
        self.total.fetch_add(1, Ordering::AcqRel);
        self.pending.fetch_add(1, Ordering::AcqRel) == 0
    }

    pub(super) fn finish_entry(&self, ran: Result<()>) {
        ran.unwrap_or_else(|error| self.panics.report(error));
        self.schedule.note_progress();
        self.pending.fetch_sub(1, Ordering::AcqRel);
        self.total.fetch_sub(1, Ordering::AcqRel);
    }

    /// Tells the thread of a new entry, and queues its list if that is given.
    pub(super) fn announce(self: &Arc<Self>, unqueued: Option<Arc<CompletionList>>) {
        let mut state = self.state.lock();
        unqueued.into_iter().for_each(|list| state.lists.push_back(list));
        self.notify(state);
    }

    /// Takes an emptied list out of the queue. If the program reaps stream by stream, nothing else would.
    pub(super) fn dequeue(&self, list: &CompletionList) {
        let taken = self.state.lock().lists.remove(list);
        taken.into_iter().for_each(|list| self.requeue(list));
    }

    fn requeue(&self, list: Arc<CompletionList>) {
        if list.stays_queued() {
            self.state.lock().lists.push_back(list);
        }
    }

    /// Nobody is left to reap, so a thread finishes what remains.
    pub(super) fn switch_to_thread(self: &Arc<Self>) {
        let mut state = self.state.lock();
        state.drive = Drive::Worker;
        if self.has_work() {
            self.notify(state);
        }
    }

    fn notify(self: &Arc<Self>, mut state: MutexGuard<'_, WorkerState>) {
        state.notified = true;
        match state.thread {
            ThreadState::Absent if state.drive == Drive::Worker => {
                state.thread = ThreadState::Awake;
                drop(state);
                let worker = self.clone();
                if let Err(error) = locks::spawn(self.name, move || worker.run()) {
                    tracing::warn!(%error, "no worker thread: callbacks wait for a blocking call or `reap`");
                    self.state.lock().thread = ThreadState::Absent;
                }
            }
            ThreadState::Asleep => {
                state.thread = ThreadState::Awake;
                drop(state);
                self.wake_up.notify_all();
            }
            ThreadState::Absent | ThreadState::Awake => {}
        }
    }

    /// Gives each queued list a turn, until `deadline`. Says whether any entry finished.
    pub(super) fn poll_lists(&self, deadline: Option<Instant>) -> bool {
        let mut progressed = false;
        let queued = self.state.lock().lists.len();
        for _ in 0..queued {
            let Some(list) = self.state.lock().lists.pop_front() else { break };
            progressed |= list.drain(deadline);
            self.requeue(list);
            if progressed && has_passed(deadline) {
                break;
            }
        }
        progressed
    }

    /// Whether `poll_lists` would finish an entry.
    pub(super) fn has_ready_entry(&self) -> bool {
        let lists = self.state.lock().lists.to_vec();
        lists.iter().any(|list| list.first_ready().is_some())
    }

    /// A schedule gives a turn after one in so many steps. A turn polls all lists, so more of them make it rarer.
    pub(super) fn steps_per_turn(&self) -> usize {
        2 + self.state.lock().lists.len() / LISTS_PER_STEP
    }

    /// Rotates the queue of lists, so that one of the first few goes first. `choose` gives an index for their number.
    pub(super) fn choose_first_list(&self, choose: impl FnOnce(usize) -> usize) {
        let lists = &mut self.state.lock().lists;
        let count = lists.len().min(LISTS_PER_STEP);
        if count > 1 {
            for _ in 0..choose(count) % count {
                lists.pop_front().into_iter().for_each(|list| lists.push_back(list));
            }
        }
    }

    /// The body of the worker's thread.
    fn run(&self) {
        let mut backoff = Backoff::new(self.idle);
        loop {
            let sleep = if self.schedule.takes_workers_turn(self, backoff.waited()) {
                Some(LINGER)
            } else if self.poll_lists(None) {
                backoff.restart();
                (self.when_empty == WhenEmpty::Sleep && !self.has_work()).then_some(LINGER)
            } else if self.idle == Idle::Spin && !self.has_work() {
                Some(LINGER)
            } else {
                backoff.next_sleep()
            };
            match sleep.map(|sleep| self.sleep_for(sleep)) {
                None => self.spin_between_polls(),
                Some(AfterSleep::Notified) => backoff.restart(),
                Some(AfterSleep::TimedOut) => {}
                Some(AfterSleep::Exit) => return,
            }
        }
    }

    fn spin_between_polls(&self) {
        let since = Instant::now();
        while self.idle == Idle::Sleep && since.elapsed() < POLL_GAP {
            std::hint::spin_loop();
        }
    }

    fn sleep_for(&self, sleep: Duration) -> AfterSleep {
        let mut state = self.state.lock();
        let was_idle = !self.has_work();
        // Loom's timed waits never time out, so there the thread leaves at once.
        if !(state.notified || was_idle && cfg!(gpu_stream_loom)) {
            state.thread = ThreadState::Asleep;
            state = self.wake_up.wait_timeout(state, if was_idle { LINGER } else { sleep });
            state.thread = ThreadState::Awake;
        }
        if std::mem::take(&mut state.notified) {
            AfterSleep::Notified
        } else if was_idle && !self.has_work() {
            state.thread = ThreadState::Absent;
            AfterSleep::Exit
        } else {
            AfterSleep::TimedOut
        }
    }
}

enum AfterSleep {
    Notified,
    TimedOut,
    Exit,
}
