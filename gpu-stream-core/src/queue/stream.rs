//! A queue as a [`Stream`], with completions.

use std::sync::Arc;

use super::{Queue, QueueEvent, Role, event::Recorded};
use crate::{
    Backend, Completions, Error, Event, EventKind, Priority, Result, Stream, StreamId, StreamKind, StreamOptions,
    Token, Waits,
    completion::{Callbacks, HasCallbacks, Internal},
    traits::Known,
};

impl<B: Backend> Stream for Queue<B> {
    type Event = QueueEvent<B>;

    fn id(&self) -> StreamId {
        self.frontier().id
    }

    fn ordinal(&self) -> usize {
        self.shared().backend.info().ordinal
    }

    fn kind(&self) -> StreamKind {
        match &self.role {
            Role::Live(live) => live.timeline.kind,
            Role::Recording(_) => StreamKind::NonBlocking,
        }
    }

    fn priority(&self) -> i32 {
        match &self.role {
            Role::Live(live) => live.channel.raw.priority(),
            Role::Recording(track) => track.priority,
        }
    }

    fn sibling(&self) -> Result<Self> {
        let options =
            StreamOptions::new(format!("{} (aux)", self.name())).priority(Priority::Absolute(self.priority()));
        match &self.role {
            Role::Live(_) => self.device().queue(options),
            Role::Recording(track) => track.recording.queue(options),
        }
    }

    fn event(&self, kind: EventKind) -> Result<QueueEvent<B>> {
        QueueEvent::new(self.shared(), kind)
    }

    fn record(&self, event: &QueueEvent<B>) -> Result<()> {
        self.shared().owns(&event.device, "event")?;
        event.set(match &self.role {
            Role::Live(live) => Recorded::Live(live.record(event.timer.as_ref())?),
            Role::Recording(_) if event.timer.is_some() => {
                return Err(Error::NotRecordable { operation: "a timing event" });
            }
            Role::Recording(track) => Recorded::InGraph(track.record()?),
        });
        Ok(())
    }

    fn wait(&self, event: &QueueEvent<B>) -> Result<()> {
        match (&self.role, event.current()) {
            (_, Recorded::Never) => Ok(()),
            (Role::Live(live), Recorded::Live(mark)) => live.wait(&mark),
            (Role::Live(_), Recorded::InGraph(_)) => Err(Error::OutsideRecording { what: "event" }),
            (Role::Recording(track), Recorded::InGraph(point)) => track.wait(&point),
            (Role::Recording(_), Recorded::Live(_)) => {
                Err(Error::NotRecordable { operation: "a wait for work outside the graph" })
            }
        }
    }

    fn is_done(&self) -> Result<bool> {
        self.as_live("a poll")?.is_done()
    }

    fn synchronize(&self) -> Result<()> {
        self.as_live("a synchronize")?.synchronize()
    }

    fn peek(&self) -> Result<bool> {
        self.as_live("a poll")?.channel.raw.peek()
    }

    /// Which stream a lease gets depends on timing, so Strict's verdict must not.
    fn begin_lease(&mut self) {
        if let Role::Live(live) = &mut self.role
            && live.device().waits == Waits::Strict
            && live.timeline.kind != StreamKind::LegacyDefault
        {
            *live = live.renewed();
        }
    }
}

impl<B: Backend> HasCallbacks for Queue<B> {
    fn callbacks(&self, _: Internal) -> &Callbacks {
        match &self.role {
            Role::Live(live) => &live.channel.callbacks,
            Role::Recording(track) => &track.recording.callbacks,
        }
    }

    fn snapshot(&self, _: Internal, call: &'static str) -> Result<Arc<dyn Event>> {
        Ok(self.as_live(call)?.record(None)?)
    }

    /// The event itself would keep the device, and so the reactor, from ever being dropped.
    fn take_over(&self, _: Internal, event: QueueEvent<B>) -> Arc<dyn Event> {
        match event.mark() {
            Ok(Some(mark)) => mark,
            outcome => Arc::new(Known(outcome.map(drop))),
        }
    }
}

impl<B: Backend> Completions for Queue<B> {
    fn token(&self) -> Result<Token> {
        Ok(Token::of_stream(self.id(), self.as_live("a token")?.record(None)?.into_work()))
    }
}
