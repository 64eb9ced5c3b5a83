//! Completions for a raw stream.

use std::{fmt, sync::Arc};

use super::{Callbacks, Completions, EventCache, HasCallbacks, Internal, MOST_SPARE_EVENTS, Reactor, Token, TokenList};
use crate::{
    base::{Result, StreamId, StreamKind, locks::Mutex},
    traits::{Event, EventKind, Stream},
};

/// Gives any [`Stream`] callbacks and tokens, with pooled events.
///
/// ```
/// # use gpu_stream::{cpu::Cpu, prelude::*, Watched};
/// # let device = Device::<Cpu>::open(0)?;
/// let raw = device.backend().stream(&StreamOptions::new("raw"))?;
/// Watched::new(raw, device.reactor()).token()?.synchronize()?;
/// # gpu_stream::Result::<()>::Ok(())
/// ```
pub struct Watched<S: Stream> {
    stream: S,
    reactor: Reactor,
    events: Arc<EventCache<S::Event>>,
    callbacks: Callbacks,
    tokens: Arc<TokenList>,
    /// Locked across the record, so that ranks are in the order of the work.
    last_rank: Mutex<u64>,
}

impl<S: Stream> Watched<S> {
    /// Puts `stream` under `reactor`.
    pub fn new(stream: S, reactor: &Reactor) -> Self {
        Self {
            stream,
            reactor: reactor.clone(),
            events: EventCache::new(MOST_SPARE_EVENTS),
            callbacks: Callbacks::new(reactor),
            tokens: TokenList::new(reactor.core()),
            last_rank: Mutex::new(0),
        }
    }

    /// The stream itself.
    pub fn stream(&self) -> &S {
        &self.stream
    }
}

impl<S: Stream> HasCallbacks for Watched<S> {
    fn callbacks(&self, _: Internal) -> &Callbacks {
        &self.callbacks
    }

    fn tail_event(&self, _: Internal, _call: &'static str) -> Result<Arc<dyn Event>> {
        let event = self.events.take(|| self.stream.event(EventKind::Plain))?;
        self.stream.record(&event)?;
        Ok(Arc::new(event))
    }
}

impl<S: Stream> Completions for Watched<S> {
    fn token(&self) -> Result<Token> {
        let mut rank = self.last_rank.lock();
        let event = self.tail_event(Internal, "a token")?;
        *rank += 1;
        Ok(Token::of_stream(self.id(), self.tokens.work(*rank, event)))
    }
}

impl<S: Stream> Stream for Watched<S> {
    type Event = S::Event;

    fn id(&self) -> StreamId {
        self.stream.id()
    }

    fn ordinal(&self) -> usize {
        self.stream.ordinal()
    }

    fn kind(&self) -> StreamKind {
        self.stream.kind()
    }

    fn priority(&self) -> i32 {
        self.stream.priority()
    }

    fn sibling(&self) -> Result<Self> {
        Ok(Self::new(self.stream.sibling()?, &self.reactor))
    }

    fn event(&self, kind: EventKind) -> Result<S::Event> {
        self.stream.event(kind)
    }

    fn record(&self, event: &S::Event) -> Result<()> {
        self.stream.record(event)
    }

    fn wait(&self, event: &S::Event) -> Result<()> {
        self.stream.wait(event)
    }

    fn is_done(&self) -> Result<bool> {
        self.stream.is_done()
    }

    fn synchronize(&self) -> Result<()> {
        let outcome = self.stream.synchronize();
        self.reactor.core().wait_ended();
        outcome
    }

    fn peek(&self) -> Result<bool> {
        self.stream.peek()
    }

    fn begin_lease(&mut self) {
        self.stream.begin_lease();
    }
}

impl<S: Stream + fmt::Debug> fmt::Debug for Watched<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Watched").field(&self.stream).finish()
    }
}
