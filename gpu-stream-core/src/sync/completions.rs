//! Callbacks and tokens, the same for queues and for raw streams.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use sealed::Internal;

use super::{Backlog, CompletionList, Job, Reactor, Token};
use crate::{
    base::{Awaited, Result},
    traits::{Event, EventKind, FinishedEvent, Stream},
};

/// One stream's FIFO of callbacks.
#[allow(missing_debug_implementations, reason = "not reachable by name")]
pub struct Callbacks {
    reactor: Reactor,
    list: Arc<CompletionList>,
}

impl Callbacks {
    pub(crate) fn new(reactor: &Reactor) -> Self {
        Self { reactor: reactor.clone(), list: reactor.core().new_callback_list() }
    }

    fn push(&self, event: Arc<dyn Event>, callback: impl FnOnce(Result<()>) + Send + 'static) {
        let reactor = self.reactor.core().clone();
        if let Err(error) = reactor.process.check() {
            return callback(Err(error));
        }
        self.list.push(event.clone(), move |outcome| {
            // Running a callback is the program's observation of the work; the list's polling is not.
            let outcome = outcome.and_then(|()| event.is_done().map(drop)).inspect_err(|_| reactor.error_returned());
            drop(event);
            callback(outcome);
        });
    }
}

pub(crate) mod sealed {
    use super::*;

    /// A bound on `Completions` brings these methods into scope, but only this crate can make their argument.
    #[derive(Debug)]
    pub struct Internal;

    pub trait HasCallbacks: Stream {
        fn callbacks(&self, _: Internal) -> &Callbacks;

        /// An event for all that was submitted so far, which nobody records again.
        fn tail_event(&self, _: Internal, call: &'static str) -> Result<Arc<dyn Event>>;

        /// Turns an event of the caller's into the form that a completion list keeps.
        fn adopt_event(&self, _: Internal, event: Self::Event) -> Arc<dyn Event> {
            Arc::new(event)
        }
    }
}

/// A stream that can tell the host when its work has finished: a [`Queue`](crate::Queue), or a raw
/// stream in a [`Watched`](crate::Watched).
///
/// Each callback runs exactly once, after its work, in the order given and never two at a time. It does
/// not stall the stream. It may submit work, block on the device and drop anything; blocking on a pool,
/// a host task or other callbacks is refused. Its panic is contained: see [`Reactor::take_panics`].
///
/// ```
/// # use gpu_stream::{cpu::Cpu, prelude::*};
/// # let device = Device::<Cpu>::open(0)?;
/// let (queue, (sender, receiver)) = (device.queue("compute")?, std::sync::mpsc::channel());
/// let _buffer = queue.zeros::<f32>(1024)?;
/// queue.notify(move |outcome| sender.send(outcome).unwrap());
/// receiver.recv().unwrap()?;
/// # gpu_stream::Result::<()>::Ok(())
/// ```
pub trait Completions: Stream + sealed::HasCallbacks {
    /// A token for all that was submitted so far, and nothing later.
    fn token(&self) -> Result<Token>;

    /// Calls `submit`, and gives its value, with a token whose [`elapsed`](Token::elapsed) is the device time of what it submitted here.
    fn timed<R>(&self, submit: impl FnOnce() -> Result<R>) -> Result<(R, Token)> {
        let (start, end) = (self.event(EventKind::Timing)?, self.event(EventKind::Timing)?);
        self.record(&start)?;
        let value = submit()?;
        self.record(&end)?;
        Ok((value, self.token()?.timed_by(move || end.elapsed_since(&start))))
    }

    /// Runs `callback` after all that was submitted so far. Any failure, of this call too, goes to the callback.
    fn notify(&self, callback: impl FnOnce(Result<()>) + Send + 'static) {
        let event = self.tail_event(Internal, "a callback").unwrap_or_else(|error| Arc::new(FinishedEvent(Err(error))));
        self.callbacks(Internal).push(event, callback);
    }

    /// Takes over an event that the caller recorded, and runs `callback` after it, in this stream's FIFO.
    fn notify_after(&self, event: Self::Event, callback: impl FnOnce(Result<()>) + Send + 'static) {
        self.callbacks(Internal).push(self.adopt_event(Internal, event), callback);
    }

    /// Notes in `job` when the stream gets here, that is, when the work submitted next can begin.
    fn mark_start(&self, job: &Job) {
        let job = job.handle_on(self.callbacks(Internal).reactor.core());
        self.notify(move |outcome| job.start(outcome));
    }

    /// Holds `job` open until the stream gets here.
    fn fence(&self, job: &Job) {
        let job = job.handle_on(self.callbacks(Internal).reactor.core());
        self.notify(move |outcome| job.note_outcome(outcome));
    }

    /// Whether this stream has callbacks that have not finished, ready or not.
    fn has_work(&self) -> bool {
        self.callbacks(Internal).list.has_work()
    }

    /// [`Reactor::reap`] for this stream's callbacks alone.
    fn reap(&self, deadline: Instant) -> Backlog {
        let Callbacks { reactor, list } = self.callbacks(Internal);
        reactor.core().reap(deadline, |deadline| list.drain_in_place(deadline));
        Backlog::of(list.has_work())
    }

    /// Blocks until the callbacks given so far have run. [`Stream::synchronize`] waits for the device alone.
    fn synchronize_callbacks(&self) -> Result<()> {
        let Callbacks { reactor, list } = self.callbacks(Internal);
        let reached = Arc::new(AtomicBool::new(false));
        let (flag, waiter) = (reached.clone(), std::thread::current());
        list.push(Arc::new(FinishedEvent(Ok(()))), move |_| {
            flag.store(true, Ordering::Release);
            waiter.unpark();
        });
        reactor.core().block("waiting for callbacks", Awaited::Host, || Ok(reached.load(Ordering::Acquire)))
    }
}
