//! Handles to running work.

mod holds;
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

use holds::Holds;
use state::{Parts, Progress, State};
pub(crate) use work::{Task, Watchlist, Work};

use crate::{
    Error, Idle, Lease, Result, StreamId, SyncToken, TimingProblem,
    backend::Backoff,
    completion::{Next, Patience},
    sync,
    user_code::{Awaited, UserCode, contain},
};

type Timer = Box<dyn Fn() -> Result<Duration> + Send + Sync>;

/// What a token's own work is.
#[derive(Clone, Copy)]
enum Origin {
    Stream(StreamId),
    Host,
    Finished,
}

/// A handle to work on a stream, to a host task, or to work that has finished: one type for all three.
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
    state: Arc<State>,
    origin: Origin,
    timer: Option<Timer>,
    synchronized: AtomicBool,
    patience: Patience,
}

impl Token {
    fn new(origin: Origin, works: Vec<Work>, outcome: Result<()>) -> Self {
        let state = State::new(Parts { works, holds: Holds::default(), outcome });
        Self { state, origin, timer: None, synchronized: AtomicBool::new(false), patience: Patience::default() }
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

    pub(crate) fn of_task(task: Arc<Task>) -> Self {
        Self::of_works(vec![Work::Host(task.clone())]).timed_by(move || task.took())
    }

    /// A token for work that has finished with `outcome`, and took no time.
    pub fn finished(outcome: Result<()>) -> Self {
        Self::new(Origin::Finished, Vec::new(), outcome).timed_by(|| Ok(Duration::ZERO))
    }

    /// Runs `task` on a thread of its own. Its error or panic is the token's outcome.
    pub fn spawn(task: impl FnOnce() -> Result<()> + Send + 'static) -> Result<Self> {
        let shared = Arc::new(Task::default());
        let token = Self::of_task(shared.clone());
        sync::spawn("gpu-stream-task", move || {
            let start = Instant::now();
            shared.finish(contain(task).and_then(|result| result), start.elapsed());
        })?;
        Ok(token)
    }

    /// A token that covers this one's work and `child`'s, and holds what both held.
    ///
    /// Add children before leases: a token with a lease releases as soon as the work it has so far is done.
    #[must_use]
    pub fn with_child(mut self, mut child: Token) -> Self {
        let (mut parts, mut newer) = (self.state.take_parts(), child.state.take_parts());
        parts.works.append(&mut newer.works);
        parts.holds.append(newer.holds);
        parts.outcome = parts.outcome.and(newer.outcome);
        let has_lease = !parts.holds.leases.is_empty();
        self.state.set_waker(None);
        self.state = State::new(parts);
        self.synchronized = AtomicBool::new(false);
        if has_lease {
            self.state.watch();
        }
        self
    }

    /// Holds an access guard, such as an owned host guard or a lock's. Guards are released first.
    pub fn hold_guard(&self, guard: impl Send + 'static) {
        self.state.hold(|holds| holds.guards.push(Box::new(guard)));
    }

    /// Keeps a value alive. For a [`Lease`] use [`hold_lease`](Self::hold_lease), which does not wait to be asked.
    pub fn keep(&self, value: impl Send + 'static) {
        self.state.hold(|holds| holds.values.push(Box::new(value)));
    }

    /// Returns `lease` to its pool as soon as the work is done, which caps the work in flight.
    ///
    /// Unless it is a stream, whoever gets the item next has thereby observed this token's work.
    pub fn hold_lease<T: Send + 'static>(&self, lease: Lease<T>) {
        self.state.hold(|holds| holds.leases.push(Box::new(lease)));
        self.state.watch();
    }

    /// The stream that the token's own work is on, if it is on one.
    pub fn stream(&self) -> Option<StreamId> {
        match self.origin {
            Origin::Stream(stream) => Some(stream),
            Origin::Host | Origin::Finished => None,
        }
    }

    /// How long the token's own work took: device time for [`Completions::timed`](crate::Completions::timed),
    /// wall time for host code.
    pub fn elapsed(&self) -> Result<Duration> {
        self.timer.as_ref().ok_or(Error::NoElapsedTime(TimingProblem::Untimed))?()
    }

    fn advance(&self) -> Progress {
        match self.state.advance() {
            Progress::Waiting(index) if index > 0 && self.state.outcome_so_far().is_err() => {
                self.state.works[index - 1].catch_up();
                self.state.advance()
            }
            progress => progress,
        }
    }

    /// Hands the outcome to the program, which has then observed the work.
    fn report(&self, outcome: Result<()>) -> Result<()> {
        if !self.is_synchronized() {
            self.state.works.iter().for_each(Work::observe);
        }
        outcome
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
            Progress::Settled(outcome) => return self.report(outcome).map(|()| true),
            Progress::Waiting(index) => self.state.works[index].nudge(),
            Progress::Releasing => {}
        }
        Ok(false)
    }

    fn synchronize(&self) -> Result<()> {
        let mut backoff = None;
        loop {
            match self.advance() {
                Progress::Settled(outcome) => return self.report_synchronized(outcome),
                Progress::Waiting(index) => self.state.pass(index, self.state.works[index].block()?),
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
            Progress::Settled(outcome) => {
                if let ([work], Some(waited)) = (&self.state.works[..], std::mem::take(&mut self.patience).waited()) {
                    work.note_wait(waited);
                }
                return Poll::Ready(self.report_synchronized(outcome));
            }
            Progress::Waiting(index) => self.state.works[index].pending(context.waker(), &mut self.patience)?,
            Progress::Releasing => Next::Sleep,
        };
        match next {
            Next::Sleep if self.state.set_waker(Some(context.waker().clone())) => self.state.watch(),
            Next::Sleep | Next::PollAgain => context.waker().wake_by_ref(),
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
        if self.state.set_waker(None) && self.state.held() > 0 {
            self.state.watch();
        }
    }
}

/// For example `token for stream 3: running, 2 children, holds 1`. Printing it observes nothing.
impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let own_works = match self.origin {
            Origin::Stream(stream) => write!(f, "token for {stream}: ").map(|()| 1),
            Origin::Host => write!(f, "token for host code: ").map(|()| 1),
            Origin::Finished => write!(f, "token for finished work: ").map(|()| 0),
        }?;
        match (self.state.first_unfinished(), self.state.outcome_so_far()) {
            (Some(_), _) => write!(f, "running"),
            (None, Err(error)) => write!(f, "failed ({error})"),
            (None, Ok(())) if self.is_synchronized() => write!(f, "synchronized"),
            (None, Ok(())) => write!(f, "done"),
        }?;
        match self.state.works.len().saturating_sub(own_works) {
            0 => {}
            1 => write!(f, ", 1 child")?,
            children => write!(f, ", {children} children")?,
        }
        match self.state.held() {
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
