//! A stream as a thread that runs steps in order.

use std::{
    sync::{Arc, atomic::Ordering, mpsc},
    time::Instant,
};

use gpu_stream::{
    Error, EventKind, Result, Stream, StreamId,
    StreamKind::{self, Blocking, LegacyDefault, NonBlocking},
    backend::{contain, poll_until},
};

use crate::{
    context::{Context, Signal},
    event::ThreadEvent,
};

#[derive(Clone)]
pub struct ThreadStream {
    id: StreamId,
    kind: StreamKind,
    priority: i32,
    context: Arc<Context>,
    steps: mpsc::Sender<Box<dyn FnOnce() + Send>>,
}

impl ThreadStream {
    pub fn new(context: &Arc<Context>, kind: StreamKind, priority: i32) -> Result<Self> {
        context.check()?;
        let (steps, inbox) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        // Nobody joins the thread, so a drop does not block, and the steps still run.
        std::thread::Builder::new().spawn(|| inbox.into_iter().for_each(|step| step())).map_err(Error::other)?;
        Ok(Self { id: StreamId::unique(), kind, priority, context: context.clone(), steps })
    }

    /// Submits `step` behind `signal`, and gives the signal of its end. It runs even after a fault, as a free must.
    pub fn push(&self, signal: Option<Signal>, step: impl FnOnce() + Send + 'static) -> Signal {
        // Locked until the step is sent, so that `ends` and the thread agree on which step is the latest.
        let mut ends = self.context.ends.lock().unwrap();
        ends.retain(|_, (_, end)| end.get().is_none());
        let is_linked = |other| matches!((self.kind, other), (Blocking, LegacyDefault) | (LegacyDefault, Blocking));
        let linked = ends.values().filter(|(kind, _)| is_linked(*kind)).map(|(_, end)| end.clone());
        let (signals, end) = (Vec::from_iter(linked.chain(signal)), Signal::default());
        ends.insert(self.id, (self.kind, end.clone()));
        let finished = end.clone();
        let step = move || {
            signals.iter().for_each(|signal| _ = signal.wait());
            step();
            finished.get_or_init(Instant::now);
        };
        self.steps.send(Box::new(step)).expect("the thread outlives its senders");
        end
    }

    /// Submits work that a fault skips, and whose panic is a fault.
    pub fn submit(&self, work: impl FnOnce() + Send + 'static) -> Result<()> {
        let context = self.context.clone();
        context.check()?;
        self.push(None, move || context.run(|| contain(work)));
        Ok(())
    }

    /// What a synchronize covers. A step of its own would link blocking streams through the default one.
    fn ends(&self) -> Vec<Signal> {
        let ends = self.context.ends.lock().unwrap();
        let covers = |id, kind| id == self.id || (self.kind, kind) == (LegacyDefault, Blocking);
        ends.iter().filter(|(id, (kind, _))| covers(**id, *kind)).map(|(_, (_, end))| end.clone()).collect()
    }
}

impl Stream for ThreadStream {
    type Event = ThreadEvent;

    fn id(&self) -> StreamId {
        self.id
    }

    fn ordinal(&self) -> usize {
        self.context.ordinal
    }

    fn kind(&self) -> StreamKind {
        self.kind
    }

    fn priority(&self) -> i32 {
        self.priority
    }

    fn sibling(&self) -> Result<Self> {
        Self::new(&self.context, NonBlocking, self.priority)
    }

    fn event(&self, kind: EventKind) -> Result<ThreadEvent> {
        Ok(ThreadEvent::new(&self.context, kind))
    }

    fn record(&self, event: &ThreadEvent) -> Result<()> {
        if !Arc::ptr_eq(&event.context, &self.context) {
            return Err(Error::WrongDevice { what: "event" });
        }
        *event.record.lock().unwrap() = Some(self.push(None, || ()));
        Ok(())
    }

    fn wait(&self, event: &ThreadEvent) -> Result<()> {
        let (own, other) = (self.context.clone(), event.context.clone());
        own.has_waited_for_peer.fetch_or(!Arc::ptr_eq(&own, &other), Ordering::SeqCst);
        // A fault spreads to the waiter, which would otherwise read memory that skipped work never wrote.
        self.push(event.signal(), move || own.run(|| other.check()));
        Ok(())
    }

    fn is_done(&self) -> Result<bool> {
        self.context.has_finished(&self.ends())
    }

    fn synchronize(&self) -> Result<()> {
        let ends = self.ends();
        poll_until(|| self.context.has_finished(&ends))
    }
}
