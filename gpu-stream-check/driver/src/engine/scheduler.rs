//! When work runs. The emulator picks which stream goes next; this decides whether any does.
//!
//! One thread, the *runner*, takes the emulator's steps. No thread of the program does, as a kernel may spin until that
//! very thread has returned from its call.

use std::{
    sync::{
        Condvar, LazyLock, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use gpu_stream_cpu::tasks::TaskScheduler;

use super::{Submitted, order::order};
use crate::{
    abi::is_forked,
    lock,
    memory::Allocation,
    races::doubtful,
    report::{self, settings},
};

/// Work runs unasked once nothing has been submitted for this long. While a program relies on that, it halves.
const LONGEST_IDLE: Duration = Duration::from_millis(50);
const SHORTEST_IDLE: Duration = Duration::from_micros(200);
/// All work runs at least this often, however busy the program is.
const LONGEST_DELAY: Duration = Duration::from_secs(1);
/// Between looks at memory that a stream waits for.
const WATCH_INTERVAL: Duration = Duration::from_millis(1);
/// How long a query lets the work run that it has found pending.
const QUERY_TIME: Duration = Duration::from_millis(5);
/// A kernel that spins is deadlocked once the host waits, and nothing has happened for this long.
const PATIENCE: Duration = Duration::from_secs(3);
/// A wait for the host is never a finding, but after this long the user is told why nothing happens.
const LONG_WAIT: Duration = Duration::from_secs(20);
/// How long an exit or a doubtful finding waits for kernels that run on and on.
const FINISH_TIME: Duration = Duration::from_secs(10);
const SPIN: Duration = Duration::from_micros(20);
const RUNNER_STACK_BYTES: usize = 8 << 20;

struct State {
    /// What the host has asked about, the latest last.
    wanted: Vec<Submitted>,
    /// The runner goes on until nothing is ready.
    runs_all: bool,
    /// The latest value of `requests` since which the runner has found nothing ready.
    served: u64,
    /// A runner that sees another number here ends.
    runner: u64,
    idle: Duration,
    /// The last submission, or the end of what the host last waited for.
    idle_since: Instant,
    last_ran_all: Instant,
    last_progress: Instant,
    last_query: Instant,
    waiting_hosts: usize,
    host_functions: usize,
    /// Former runners, each in a kernel that was overtaken.
    overtaken: usize,
}

impl State {
    fn quiet_for(&self) -> Duration {
        self.last_progress.max(self.idle_since).elapsed()
    }

    fn has_work_beside_runner(&self) -> bool {
        self.overtaken > 0 || self.host_functions > 0
    }

    fn is_work_overdue(&self) -> bool {
        self.idle_since.elapsed() >= self.idle || self.last_ran_all.elapsed() >= LONGEST_DELAY
    }
}

pub(super) struct Scheduler {
    pub(super) emulator: TaskScheduler,
    state: Mutex<State>,
    /// Counts the reasons to look for ready work again. It changes only under the lock.
    requests: AtomicU64,
    for_runner: Condvar,
    for_hosts: Condvar,
}

pub(super) fn scheduler() -> &'static Scheduler {
    static SCHEDULER: LazyLock<Scheduler> = LazyLock::new(Scheduler::start);
    &SCHEDULER
}

/// Exit handlers that the program registers from now on run before the driver shuts down.
pub(crate) fn start() {
    scheduler();
}

static HAS_SHUT_DOWN: AtomicBool = AtomicBool::new(false);

pub(crate) fn has_shut_down() -> bool {
    HAS_SHUT_DOWN.load(SeqCst)
}

fn start_runner(number: u64) {
    let builder = thread::Builder::new().name("cuda-runner".to_owned()).stack_size(RUNNER_STACK_BYTES);
    builder.spawn(move || scheduler().serve(number)).expect("the system has a thread to spare");
}

fn wait<'a>(condition: &Condvar, state: MutexGuard<'a, State>, most: Duration) -> MutexGuard<'a, State> {
    condition.wait_timeout(state, most).unwrap_or_else(PoisonError::into_inner).0
}

/// Spares short work a sleep and a wake-up. It does not yield, which on a busy machine costs a whole time slice.
fn spin_briefly_until(is_over: impl Fn() -> bool) -> bool {
    let since = Instant::now();
    while !is_over() {
        if since.elapsed() > SPIN {
            return false;
        }
        std::hint::spin_loop();
    }
    true
}

extern "C" fn at_exit() {
    if !is_forked() {
        HAS_SHUT_DOWN.store(true, SeqCst);
        if !scheduler().finish_work() {
            report::notice("a kernel was still running when the program ended, so it was not checked");
        }
        crate::kernel::flush_output();
    }
}

impl Scheduler {
    fn start() -> Self {
        start_runner(0);
        // SAFETY: the library is never unloaded.
        unsafe { libc::atexit(at_exit) };
        let now = Instant::now();
        let state = State {
            wanted: Vec::new(),
            runs_all: false,
            served: 0,
            runner: 0,
            idle: LONGEST_IDLE,
            idle_since: now,
            last_ran_all: now,
            last_progress: now,
            last_query: now,
            waiting_hosts: 0,
            host_functions: 0,
            overtaken: 0,
        };
        Self {
            emulator: TaskScheduler::new(settings().seed.unwrap_or(0)),
            state: Mutex::new(state),
            requests: AtomicU64::new(0),
            for_runner: Condvar::new(),
            for_hosts: Condvar::new(),
        }
    }

    /// A runner's whole life.
    fn serve(&self, number: u64) {
        let (mut reviewed, mut has_warned) = (u64::MAX, false);
        let mut state = lock(&self.state);
        while state.runner == number {
            while state.wanted.pop_if(|wanted| wanted.operation.is_done()).is_some() {
                state.idle_since = Instant::now();
            }
            let (request, wanted) = (self.requests.load(SeqCst), state.wanted.last().cloned());
            let is_asked = wanted.is_some() || state.runs_all;
            if !is_asked && !state.is_work_overdue() {
                state.served = request;
                self.for_hosts.notify_all();
                state = self.sleep(state, request);
                continue;
            }
            state.runs_all |= !is_asked;
            let is_alone = !state.has_work_beside_runner();
            drop(state);
            // The host may have written memory that the wanted stream waits for.
            if std::mem::replace(&mut reviewed, request) != request {
                order().review_watchers(|_| true);
            }
            let has_run =
                self.emulator.step(wanted.as_ref().map(Submitted::point)) || order().review_watchers(|_| true);
            if !has_run && is_alone {
                doubtful::report();
            }
            state = lock(&self.state);
            if has_run {
                state.last_progress = Instant::now();
                if !is_asked {
                    state.idle = SHORTEST_IDLE.max(state.idle / 2);
                }
            } else if self.requests.load(SeqCst) == request {
                state.wanted.retain(|wanted| !wanted.operation.is_done());
                (state.runs_all, state.served, state.last_ran_all) = (false, request, Instant::now());
                self.for_hosts.notify_all();
                if state.waiting_hosts > 0 && state.quiet_for() > LONG_WAIT && !std::mem::replace(&mut has_warned, true)
                {
                    report::notice(
                        "the program has long been waiting for work that itself waits for memory or a host function",
                    );
                }
                state = self.sleep(state, request);
            }
        }
        // Its kernel was overtaken, and other work may have waited for that.
        state.overtaken -= 1;
        self.request(state);
    }

    fn sleep<'a>(&'a self, state: MutexGuard<'a, State>, request: u64) -> MutexGuard<'a, State> {
        let quiet = state.idle_since.elapsed();
        let until_overdue = state.idle.checked_sub(quiet).unwrap_or((quiet / 2).min(LONGEST_IDLE));
        drop(state);
        let most = if order().watchers.is_empty() { until_overdue } else { until_overdue.min(WATCH_INTERVAL) };
        let is_requested = || self.requests.load(SeqCst) != request;
        if quiet < WATCH_INTERVAL {
            spin_briefly_until(is_requested);
        }
        let state = lock(&self.state);
        if is_requested() { state } else { wait(&self.for_runner, state, most) }
    }

    /// Makes the runner look again, and gives the value that `served` reaches once it has nothing to do.
    fn request(&self, state: MutexGuard<'_, State>) -> u64 {
        let request = self.requests.fetch_add(1, SeqCst) + 1;
        drop(state);
        self.for_runner.notify_all();
        request
    }

    fn want(&self, mut state: MutexGuard<'_, State>, submitted: &Submitted) -> u64 {
        submitted.operation.is_wanted.store(true, SeqCst);
        state.wanted.push(submitted.clone());
        self.request(state)
    }

    pub(super) fn hasten(&self, submitted: &Submitted) {
        self.want(lock(&self.state), submitted);
        self.take_turns();
    }

    /// With a seed the host waits until the runner rests, or timing would decide which streams a step picks from.
    fn take_turns(&self) {
        if settings().seed.is_some() {
            self.wait_until_served(self.requests.load(SeqCst));
        }
    }

    fn wait_until_served(&self, request: u64) {
        drop(self.for_hosts.wait_while(lock(&self.state), |state| state.served < request));
    }

    pub(super) fn wake_hosts(&self) {
        drop(lock(&self.state));
        self.for_hosts.notify_all();
    }

    /// Blocks until `submitted` is done, or `gives_up`.
    pub(super) fn block(&self, submitted: &Submitted, gives_up: impl Fn() -> bool) {
        let is_over = || submitted.operation.is_done() || gives_up();
        if !is_over() {
            let mut state = lock(&self.state);
            state.idle = LONGEST_IDLE;
            self.want(state, submitted);
            if !spin_briefly_until(is_over) {
                let mut state = lock(&self.state);
                state.waiting_hosts += 1;
                let waited = self.for_hosts.wait_while(state, |_| !is_over());
                waited.unwrap_or_else(PoisonError::into_inner).waiting_hosts -= 1;
            }
            self.take_turns();
        }
        // Before the host goes on, and perhaps aborts on the junk that it has read.
        if doubtful::is_any_held() {
            self.finish_work();
        }
    }

    /// The host has found `submitted` pending. It runs now, so that a loop of queries ends.
    pub(super) fn note_query(&self, submitted: &Submitted) {
        // The host may just have written the memory that it waits for.
        let has_released = order().review_watchers(Allocation::is_visible_to_host);
        let mut state = lock(&self.state);
        state.last_query = Instant::now();
        if submitted.operation.is_wanted.load(SeqCst) && !has_released {
            return;
        }
        let request = self.want(state, submitted);
        let is_running = |state: &mut State| !submitted.operation.is_done() && state.served < request;
        drop(self.for_hosts.wait_timeout_while(lock(&self.state), QUERY_TIME, is_running));
        self.take_turns();
    }

    /// Runs all that is ready, and returns once nothing is. Overtaken kernels and host functions may still be running.
    pub(super) fn run_all(&self) {
        let mut state = lock(&self.state);
        state.runs_all = true;
        self.wait_until_served(self.request(state));
    }

    pub(super) fn note_submission(&self) {
        lock(&self.state).idle_since = Instant::now();
    }

    pub(super) fn note_progress(&self) {
        lock(&self.state).last_progress = Instant::now();
    }

    /// With a seed the runner waits for the function that `start` hands over, unless that blocks or is behind one that does.
    pub(super) fn start_host_function(&self, start: impl FnOnce()) {
        let mut state = lock(&self.state);
        state.host_functions += 1;
        start();
        if settings().seed.is_some() && state.host_functions == 1 {
            drop(self.for_runner.wait_timeout_while(state, LONGEST_IDLE, |state| state.host_functions > 0));
        }
    }

    pub(super) fn note_host_function_ended(&self) {
        let mut state = lock(&self.state);
        (state.host_functions, state.last_progress) = (state.host_functions - 1, Instant::now());
        self.request(state);
    }

    /// Leaves the runner to the kernel that it is in, and starts another.
    pub(super) fn run_others_beside(&self) {
        let mut state = lock(&self.state);
        (state.runner, state.last_progress) = (state.runner + 1, Instant::now());
        state.overtaken += 1;
        start_runner(state.runner);
    }

    /// Whether the host waits, and nothing has run or been submitted for a long time.
    pub(super) fn has_stalled(&self) -> bool {
        let state = lock(&self.state);
        (state.waiting_hosts > 0 || state.last_query.elapsed() < PATIENCE / 2)
            && state.host_functions == 0
            && state.quiet_for() > PATIENCE
    }

    /// Runs all work but that which waits for the host, so that it is checked. Says whether there was time for that.
    fn finish_work(&self) -> bool {
        let since = Instant::now();
        let has_finished = loop {
            self.run_all();
            let state = lock(&self.state);
            let is_busy = state.has_work_beside_runner() || state.served < self.requests.load(SeqCst);
            if !is_busy || state.last_progress.max(since).elapsed() > 10 * LONGEST_IDLE {
                break true;
            }
            drop(wait(&self.for_hosts, state, WATCH_INTERVAL));
            if since.elapsed() > FINISH_TIME {
                break false;
            }
        };
        doubtful::report();
        has_finished
    }
}
