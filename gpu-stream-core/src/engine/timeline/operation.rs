//! Two ways to refer to a submitted operation: by handle, and by position.

use std::sync::Arc;

use super::{OpStatus, Timeline};
use crate::{
    backend::Backend,
    base::{Awaited, Result, StreamId, bookkeeping},
    engine::batch::Call,
    order::{Clock, Position, Producer},
    sync::{CachedEvent, Work},
    traits::Event,
};

/// One operation. It does not change once published, and is reused only when nobody else refers to it.
pub(crate) struct PublishedOp<B: Backend> {
    /// A reference cycle, which the timeline breaks when it ends.
    pub(crate) timeline: Arc<Timeline<B>>,
    pub(crate) seq: u64,
    /// Counts its queue's operations up to this one, but not the markers, which take no room on a stream.
    pub(crate) work_count: u64,
    /// For a batch's stretch, how many numbers before `seq` are its own too. It was claimed under the first.
    pub(crate) extra: u64,
    pub(crate) event: CachedEvent<B::Event>,
    /// It covers the operation itself.
    pub(crate) clock: Clock,
}

/// It keeps the operation's event and clock, so that the operation can be waited for and observed at any later time.
pub(crate) type OpHandle<B> = Arc<PublishedOp<B>>;

impl<B: Backend> PublishedOp<B> {
    pub(crate) fn into_work(self: Arc<Self>) -> Work {
        self.timeline.tokens.clone().work(self.seq, self)
    }

    /// Blocks until it has finished, and observes nothing.
    pub(crate) fn block(&self, call: &'static str) -> Result<()> {
        self.timeline.tokens.reactor.block(call, Awaited::Device, || self.peek())
    }
}

impl<B: Backend> Event for PublishedOp<B> {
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
        self.timeline.tokens.reactor.check()?;
        self.timeline.retire();
        Ok(true)
    }
}

impl<B: Backend> Producer for OpHandle<B> {
    #[inline]
    fn position(&self) -> (StreamId, u64) {
        (self.timeline.frontier.id, self.seq)
    }

    #[inline]
    fn clock(&self) -> &Clock {
        &self.clock
    }
}

/// An operation by number alone. Unlike a handle it lets the event be reused, and polling it observes nothing.
pub(crate) type QueuePosition<B> = Position<Timeline<B>>;

impl<B: Backend> QueuePosition<B> {
    /// Whether it has neither been seen to finish, nor failed. It polls nothing.
    pub(crate) fn is_pending(&self) -> bool {
        !self.queue.frontier.has_completed(self.seq) && !self.queue.has_failed()
    }

    /// Whether it will finish without the host: it is submitted, and follows no shut gate and no host step.
    pub(crate) fn will_finish(&self, is_any_gate_shut: bool) -> bool {
        match bookkeeping(|| self.queue.find(self.seq)) {
            Ok(OpStatus::InFlight(op)) => {
                !op.clock.follows_any(|frontier, seq| frontier.may_be_stalled(seq, is_any_gate_shut))
            }
            Ok(OpStatus::Finished) => true,
            Ok(OpStatus::Unpublished) | Err(_) => false,
        }
    }

    /// If a batch has deferred it, submits that batch so far, as `call` is about to wait for it.
    pub(crate) fn submit_if_deferred(&self, call: Call) -> Result<()> {
        if self.queue.deferred() == Some(self.seq) { self.queue.submit_deferred(call) } else { Ok(()) }
    }

    pub(crate) fn into_work(self) -> Work {
        self.queue.tokens.clone().work(self.seq, Arc::new(self))
    }
}

impl<B: Backend> Event for QueuePosition<B> {
    fn is_done(&self) -> Result<bool> {
        self.queue.poll(self.seq)
    }

    fn synchronize(&self) -> Result<()> {
        self.queue.tokens.reactor.block("waiting for a queue", Awaited::Device, || self.is_done())
    }
}
