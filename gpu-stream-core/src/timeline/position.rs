//! Two ways to refer to an operation.

use std::sync::Arc;

use super::Timeline;
use crate::{Backend, Event, Result, event_cache::CachedEvent, order::Clock, token::Work, user_code::Awaited};

/// One operation. It does not change once published, and is reused only when nobody else refers to it.
pub(crate) struct Op<B: Backend> {
    /// A cycle, until the timeline ends and sheds its operations.
    pub(crate) timeline: Arc<Timeline<B>>,
    pub(crate) seq: u64,
    pub(crate) event: CachedEvent<B::Event>,
    /// It covers the operation itself.
    pub(crate) clock: Clock,
}

/// An operation with its event and clock, so it can be waited for and observed at any later time.
pub(crate) type Mark<B> = Arc<Op<B>>;

impl<B: Backend> Op<B> {
    pub(crate) fn into_work(self: Arc<Self>) -> Work {
        self.timeline.tokens.clone().work(self.seq, self)
    }

    /// Blocks until it has finished, and observes nothing.
    pub(crate) fn block(&self, call: &'static str) -> Result<()> {
        self.timeline.tokens.hub.block(call, Awaited::Device, || self.peek())
    }
}

impl<B: Backend> Event for Op<B> {
    fn is_done(&self) -> Result<bool> {
        // Tokens and callbacks come here to observe what they have just seen finish, which needs no second query.
        let is_done = self.timeline.frontier.has_completed(self.seq) || self.peek()?;
        if is_done {
            self.clock.observe();
        }
        Ok(is_done)
    }

    fn synchronize(&self) -> Result<()> {
        self.block("waiting for an event")?;
        self.clock.observe();
        Ok(())
    }

    fn peek(&self) -> Result<bool> {
        self.timeline.check()?;
        if !self.timeline.frontier.has_completed(self.seq) {
            return self.timeline.query(self);
        }
        // As with the driver's events, a fault shows even on work that had finished.
        self.timeline.tokens.hub.check()?;
        self.timeline.retire();
        Ok(true)
    }
}

/// An operation by number alone. It keeps no event from reuse, and polling it observes nothing.
pub(crate) struct Position<B: Backend> {
    pub(crate) timeline: Arc<Timeline<B>>,
    pub(crate) seq: u64,
}

impl<B: Backend> Clone for Position<B> {
    fn clone(&self) -> Self {
        Self { timeline: self.timeline.clone(), seq: self.seq }
    }
}

impl<B: Backend> Position<B> {
    pub(crate) fn into_work(self) -> Work {
        self.timeline.tokens.clone().work(self.seq, Arc::new(self))
    }

    /// Adds a position to a set that keeps the latest of each timeline. Far back in a long set it may
    /// leave an earlier one, which is harmless.
    #[inline]
    pub(crate) fn add_to(set: &mut impl Positions<B>, timeline: &Arc<Timeline<B>>, seq: u64) {
        match set.as_mut().iter_mut().rev().take(16).find(|known| Arc::ptr_eq(&known.timeline, timeline)) {
            Some(known) => known.seq = known.seq.max(seq),
            None => set.extend([Self { timeline: timeline.clone(), seq }]),
        }
    }
}

/// A `Vec` or `SmallVec` of positions.
pub(crate) trait Positions<B: Backend>: AsMut<[Position<B>]> + Extend<Position<B>> {}
impl<B: Backend, T: AsMut<[Position<B>]> + Extend<Position<B>>> Positions<B> for T {}

impl<B: Backend> Event for Position<B> {
    fn is_done(&self) -> Result<bool> {
        self.timeline.poll(self.seq)
    }

    fn synchronize(&self) -> Result<()> {
        self.timeline.tokens.hub.block("waiting for a queue", Awaited::Device, || self.is_done())
    }
}
