//! A queue as a [`Stream`], with completions.

use std::sync::Arc;

use super::{Mode, Queue, QueueEvent, event::Recorded};
use crate::{
    backend::Backend,
    base::{Error, Priority, Result, StreamId, StreamKind, StreamOptions},
    order::Waits,
    sync::{Callbacks, Completions, HasCallbacks, Internal, Token},
    traits::{Event, EventKind, FinishedEvent, Stream},
};

impl<B: Backend> Stream for Queue<B> {
    type Event = QueueEvent<B>;

    fn id(&self) -> StreamId {
        self.frontier().id
    }

    fn ordinal(&self) -> usize {
        self.device_core().backend.info().ordinal
    }

    fn kind(&self) -> StreamKind {
        match &self.mode {
            Mode::Direct(core) => core.timeline.kind,
            Mode::Recording(_) => StreamKind::NonBlocking,
        }
    }

    fn priority(&self) -> i32 {
        match &self.mode {
            Mode::Direct(core) => core.stream.raw.priority(),
            Mode::Recording(recording) => recording.priority,
        }
    }

    fn sibling(&self) -> Result<Self> {
        let options =
            StreamOptions::new(format!("{} (aux)", self.name())).priority(Priority::Absolute(self.priority()));
        match &self.mode {
            Mode::Direct(_) => self.device().queue(options),
            Mode::Recording(recording) => recording.recorder.queue(options).map(Self::recording),
        }
    }

    fn event(&self, kind: EventKind) -> Result<QueueEvent<B>> {
        QueueEvent::new(self.device_core(), kind)
    }

    fn record(&self, event: &QueueEvent<B>) -> Result<()> {
        self.device_core().owns(&event.device, "event")?;
        match &self.mode {
            Mode::Direct(core) => core.record_with(event.timer.as_ref(), |op| event.set(Recorded::Submitted(op))),
            Mode::Recording(_) if event.timer.is_some() => Err(Error::NotRecordable { operation: "a timing event" }),
            Mode::Recording(recording) => recording.record().map(|point| event.set(Recorded::InGraph(point))),
        }
    }

    fn wait(&self, event: &QueueEvent<B>) -> Result<()> {
        match (&self.mode, event.current()) {
            (_, Recorded::Never) => Ok(()),
            (Mode::Direct(core), Recorded::Submitted(op)) => core.wait(&op),
            (Mode::Direct(_), Recorded::InGraph(_)) => Err(Error::OutsideRecording { what: "event" }),
            (Mode::Recording(recording), Recorded::InGraph(point)) => recording.wait(&point),
            (Mode::Recording(_), Recorded::Submitted(_)) => {
                Err(Error::NotRecordable { operation: "a wait for work outside the graph" })
            }
        }
    }

    fn is_done(&self) -> Result<bool> {
        self.direct("a poll")?.is_done()
    }

    #[track_caller]
    fn synchronize(&self) -> Result<()> {
        self.direct("a synchronize")?.synchronize()
    }

    fn peek(&self) -> Result<bool> {
        self.direct("a poll")?.peek()
    }

    /// Which stream a lease gets depends on timing, so Strict's verdict must not.
    fn begin_lease(&mut self) {
        if let Mode::Direct(core) = &mut self.mode
            && core.device().waits == Waits::Strict
            && core.timeline.kind != StreamKind::LegacyDefault
        {
            *core = core.for_new_lease();
        }
    }
}

impl<B: Backend> HasCallbacks for Queue<B> {
    fn callbacks(&self, _: Internal) -> &Callbacks {
        match &self.mode {
            Mode::Direct(core) => &core.stream.callbacks,
            Mode::Recording(recording) => &recording.recorder.callbacks,
        }
    }

    fn tail_event(&self, _: Internal, call: &'static str) -> Result<Arc<dyn Event>> {
        Ok(self.direct(call)?.record()?)
    }

    /// The event itself would keep the device, and so the reactor, from ever being dropped.
    fn adopt_event(&self, _: Internal, event: QueueEvent<B>) -> Arc<dyn Event> {
        match event.op() {
            Ok(Some(op)) => op,
            outcome => Arc::new(FinishedEvent(outcome.map(drop))),
        }
    }
}

impl<B: Backend> Completions for Queue<B> {
    fn token(&self) -> Result<Token> {
        Ok(Token::of_stream(self.id(), self.direct("a token")?.record()?.into_work()))
    }
}
