//! Handles to running work.

mod external;
mod finished;
mod held;
mod host_task;
mod state;
mod work;

use std::{
    fmt,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll},
    time::{Duration, Instant},
};

use external::ExternalToken;
use held::HeldResources;
pub(crate) use host_task::HostTask;
use state::{Progress, TokenCore};
pub(crate) use work::{TokenList, Work};

use super::reactor::{NextPoll, Reactor, RunningTask, WaitTimer};
use crate::{
    base::{Awaited, Backoff, Error, Idle, Result, StreamId, TimingProblem, UserCode, bookkeeping, contain, locks},
    traits::{Lease, SyncToken},
};

type Timer = Box<dyn Fn() -> Result<Duration> + Send + Sync>;

/// What a token's own work is.
#[derive(Clone, Copy)]
enum Origin {
    Stream(StreamId),
    Host,
    External,
    Finished,
}

/// A handle to work on a stream, to a host task, to work of your own, or to work that has finished: one type for all.
///
/// Poll it, synchronize it, or await it on any executor. Dropping or forgetting it neither blocks nor cancels the work.
///
/// What it holds is released only after its work and all its children are done: guards first, then
/// values, then leases, each newest first. That happens when the program learns the outcome; or, if
/// the token was dropped, is awaited or holds a lease, as soon as the work is done.
///
/// ```
/// # use gpu_stream::{cpu::Cpu, prelude::*};
/// # let device = Device::<Cpu>::open(0)?;
/// let queue = device.queue("compute")?;
/// let _buffer = queue.zeros::<f32>(1024)?;
/// let token = queue.token()?.with_child(Token::spawn(|| Ok(()))?);
/// token.keep(vec![0_u8; 64]);
/// token.synchronize()?; // the fill and the task are done, and the `Vec` is dropped
/// assert!(token.is_synchronized());
/// # gpu_stream::Result::<()>::Ok(())
/// ```
pub struct Token {
    core: Arc<TokenCore>,
    origin: Origin,
    timer: Option<Timer>,
    /// Its own work, and that of each child.
    work_count: usize,
    has_external_work: bool,
    synchronized: AtomicBool,
    wait_timer: WaitTimer,
}

impl Token {
    fn new(origin: Origin, works: Vec<Work>, outcome: Result<()>) -> Self {
        Self {
            origin,
            timer: None,
            work_count: works.len(),
            has_external_work: works.iter().any(Work::is_external),
            core: TokenCore::new(works.into(), HeldResources::default(), outcome),
            synchronized: AtomicBool::new(false),
            wait_timer: WaitTimer::default(),
        }
    }

    pub(crate) fn of_stream(stream: StreamId, work: Work) -> Self {
        Self::new(Origin::Stream(stream), vec![work], Ok(()))
    }

    pub(crate) fn of_works(works: Vec<Work>) -> Self {
        Self::new(Origin::Host, works, Ok(()))
    }

    pub(crate) fn timed_by(mut self, timer: impl Fn() -> Result<Duration> + Send + Sync + 'static) -> Self {
        self.timer = Some(Box::new(timer));
        self
    }

    pub(crate) fn of_task(task: Arc<HostTask>) -> Self {
        Self::of_works(vec![Work::Host(task.clone())]).timed_by(move || task.took())
    }

    /// A token for work that has finished with `outcome`, and took no time.
    pub fn finished(outcome: Result<()>) -> Self {
        Self::new(Origin::Finished, Vec::new(), outcome).timed_by(|| Ok(Duration::ZERO))
    }

    /// Runs `task` on a thread of its own. Its error or panic is the token's outcome.
    pub fn spawn(task: impl FnOnce() -> Result<()> + Send + 'static) -> Result<Self> {
        Self::spawn_awaiting(Awaited::Host, task)
    }

    /// [`spawn`](Self::spawn) for a task that is known to wait for nothing but `awaited`.
    pub(crate) fn spawn_awaiting(awaited: Awaited, task: impl FnOnce() -> Result<()> + Send + 'static) -> Result<Self> {
        let (host_task, running) = (HostTask::new(awaited), RunningTask::spawned_here());
        let token = Self::of_task(host_task.clone());
        locks::spawn("gpu-stream-task", move || {
            let start = Instant::now();
            running.run(|| host_task.finish(contain(task).and_then(|result| result), start.elapsed()));
        })?;
        Ok(token)
    }

    /// Makes a token of your own, such as an MPI request, a `Token`: it can then be a child, and hold things.
    ///
    /// Whoever waits for the result calls `token`'s [`is_done`](SyncToken::is_done), and so does `reactor` where no
    /// thread of the program would. Once that says yes or fails, `token` is synchronized and dropped, and not before.
    /// These calls come one at a time and count as a callback, and their panic is the outcome. A reactor makes them for
    /// all its wrapped tokens on one thread, so a slow one delays the others.
    ///
    /// A token's works are polled in order, its own first. So make `token` the parent if it advances only when polled.
    /// If it asks one of the library's events, it should `peek`: an `is_done` that says yes would observe work at a
    /// moment that depends on timing. A `Token` itself needs no wrapping.
    ///
    /// ```
    /// # use std::task::{Context, Poll};
    /// # use gpu_stream::{cpu::Cpu, prelude::*, Result};
    /// # struct Request;
    /// # impl SyncToken for Request {
    /// #     fn is_done(&self) -> Result<bool> { Ok(true) }
    /// #     fn synchronize(&self) -> Result<()> { Ok(()) }
    /// #     fn is_synchronized(&self) -> bool { false }
    /// #     fn poll_done(&mut self, _: &mut Context<'_>) -> Poll<Result<()>> { Poll::Ready(Ok(())) }
    /// # }
    /// # let start_send = || Request;
    /// # let device = Device::<Cpu>::open(0)?;
    /// let queue = device.queue("compute")?;
    /// let _interior = queue.zeros::<f32>(1024)?;
    /// let both = Token::wrap(start_send(), device.reactor()).with_child(queue.token()?);
    /// pollster::block_on(both)?;
    /// # Result::<()>::Ok(())
    /// ```
    pub fn wrap(token: impl SyncToken + 'static, reactor: &Reactor) -> Self {
        // A list of its own, as such tokens finish in no known order.
        let work = TokenList::external(reactor.core()).work(0, Arc::new(ExternalToken::new(token)));
        Self::new(Origin::External, vec![work], Ok(()))
    }

    /// A token that covers this one's work and `child`'s, and holds what both held.
    ///
    /// Add children before leases: a token with a lease releases as soon as the work it has so far is done.
    #[must_use]
    pub fn with_child(mut self, child: Token) -> Self {
        self.core = TokenCore::merge(&self.core, &child.core);
        self.work_count += child.work_count;
        self.has_external_work |= child.has_external_work;
        self.synchronized = AtomicBool::new(false);
        self
    }

    /// Holds an access guard, such as an owned host guard or a lock's. Guards are released first.
    pub fn hold_guard(&self, guard: impl Send + 'static) {
        self.core.hold(|held| held.guards.push_back(Box::new(guard)));
    }

    /// Keeps a value alive. For a [`Lease`] use [`hold_lease`](Self::hold_lease), which does not wait to be asked.
    pub fn keep(&self, value: impl Send + 'static) {
        self.core.hold(|held| held.values.push_back(Box::new(value)));
    }

    /// Returns `lease` to its pool as soon as the work is done, which caps the work in flight.
    ///
    /// Unless it is a stream, whoever gets the item next has thereby observed this token's work.
    pub fn hold_lease<T: Send + 'static>(&self, lease: Lease<T>) {
        self.core.hold(|held| held.leases.push_back(Box::new(lease)));
        self.core.watch();
    }

    /// The stream that the token's own work is on, if it is on one.
    pub fn stream(&self) -> Option<StreamId> {
        match self.origin {
            Origin::Stream(stream) => Some(stream),
            Origin::Host | Origin::External | Origin::Finished => None,
        }
    }

    /// How long the token's own work took: device time for [`Completions::timed`](crate::Completions::timed),
    /// wall time for host code.
    pub fn elapsed(&self) -> Result<Duration> {
        self.timer.as_ref().ok_or(Error::NoElapsedTime(TimingProblem::Untimed))?()
    }

    fn advance(&self) -> Progress {
        let progress = self.core.advance();
        match matches!(progress, Progress::Waiting(_)).then(|| self.core.last_before_failure()).flatten() {
            // Its failure ends the host steps behind it.
            Some(failed) => {
                failed.reactor().into_iter().for_each(|reactor| reactor.wait_ended());
                self.core.advance()
            }
            None => progress,
        }
    }

    /// Hands the outcome to the program, which has then observed the work.
    fn report(&self, outcome: Result<()>) -> Result<()> {
        // A fault that is not the outcome is not this token's news.
        bookkeeping(|| self.core.observe());
        // Its failure was met in bookkeeping. Asked again, the backend learns that the program has it.
        outcome.inspect_err(|_| _ = self.core.failed_work().map(|work| work.peek()))
    }

    fn report_synchronized(&self, outcome: Result<()>) -> Result<()> {
        let outcome = self.report(outcome);
        self.synchronized.store(true, Ordering::Release);
        outcome
    }
}

impl SyncToken for Token {
    fn is_done(&self) -> Result<bool> {
        match self.advance() {
            Progress::Done(outcome) => return self.report(outcome).map(|()| true),
            Progress::Waiting(work) => {
                work.reactor().map_or(Ok(false), |reactor| reactor.poll(|| Ok(false))).map(drop)?
            }
            Progress::Releasing => {}
        }
        Ok(false)
    }

    fn synchronize(&self) -> Result<()> {
        let mut backoff = None;
        loop {
            match self.advance() {
                Progress::Done(outcome) => return self.report_synchronized(outcome),
                Progress::Waiting(work) => self.core.note_outcome(&work, work.block()?),
                Progress::Releasing => {
                    UserCode::permit("waiting for a token", Awaited::Host)?;
                    backoff.get_or_insert_with(|| Backoff::new(Idle::Sleep)).pause();
                }
            }
        }
    }

    fn is_synchronized(&self) -> bool {
        self.synchronized.load(Ordering::Acquire)
    }

    fn poll_done(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        let next = match self.advance() {
            Progress::Done(outcome) => return Poll::Ready(self.report_synchronized(outcome)),
            Progress::Waiting(work) => work.next_poll(&mut self.wait_timer)?,
            Progress::Releasing => NextPoll::WhenWoken,
        };
        match next {
            NextPoll::WhenWoken if self.core.set_waker(Some(context.waker().clone())) => self.core.watch(),
            NextPoll::WhenWoken | NextPoll::Now => context.waker().wake_by_ref(),
        }
        Poll::Pending
    }
}

impl Future for Token {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.get_mut().poll_done(context)
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        // The drop of a user's token might block or cancel its work, so that is kept to the end too.
        if self.core.set_waker(None) && (self.core.held_count() > 0 || self.has_external_work) {
            self.core.watch_after_drop();
        }
    }
}

/// For example `token for stream 3: running, 2 children, holds 1`. Printing it observes nothing.
impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let own_works = match self.origin {
            Origin::Stream(stream) => write!(f, "token for {stream}: ").map(|()| 1),
            Origin::Host => write!(f, "token for host code: ").map(|()| 1),
            Origin::External => write!(f, "token for external work: ").map(|()| 1),
            Origin::Finished => write!(f, "token for finished work: ").map(|()| 0),
        }?;
        match (self.core.first_unfinished(Work::peek_unless_external), self.core.outcome_so_far()) {
            (Some(_), _) => write!(f, "running"),
            (None, Err(error)) => write!(f, "failed ({error})"),
            (None, Ok(())) if self.is_synchronized() => write!(f, "synchronized"),
            (None, Ok(())) => write!(f, "done"),
        }?;
        match self.work_count.saturating_sub(own_works) {
            0 => {}
            1 => write!(f, ", 1 child")?,
            children => write!(f, ", {children} children")?,
        }
        match self.core.held_count() {
            0 => Ok(()),
            held => write!(f, ", holds {held}"),
        }
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
