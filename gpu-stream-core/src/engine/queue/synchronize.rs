//! Waiting for a queue, and polling it.

use std::sync::atomic::Ordering;

use super::{QueueCore, QueueState, synchronize_raw};
use crate::{
    backend::Backend,
    base::{Result, StreamKind, locks::thread},
    engine::{OpHandle, batch::Call},
    order::Clock,
    traits::{Event, Stream},
};

/// All that a `synchronize` or `is_done` of a queue covers.
struct SyncScope<B: Backend> {
    /// The queue's newest operation.
    own: Option<OpHandle<B>>,
    /// For the default queue, the blocking queues' newest operations.
    others: Vec<OpHandle<B>>,
    /// What has finished once those have, beyond the clock of `own`.
    implied: Option<Clock>,
}

impl<B: Backend> SyncScope<B> {
    fn ops(&self) -> impl Iterator<Item = &OpHandle<B>> {
        self.own.iter().chain(&self.others)
    }

    fn observe(&self) {
        self.own.iter().map(|op| &op.clock).chain(&self.implied).for_each(Clock::observe);
    }
}

impl<B: Backend> QueueCore<B> {
    /// `None` if the stream is still at waits that no operation's event covers.
    ///
    /// Unlike a record, it adds no order between the default stream and blocking streams.
    fn sync_scope(&self, state: &QueueState<B>) -> Result<Option<SyncScope<B>>> {
        let (mut others, mut implied) = (Vec::new(), None);
        if self.timeline.kind == StreamKind::LegacyDefault {
            // In this order, so that the operations cover the clock.
            implied = Some(self.device.legacy.all());
            others = self.device.timelines.newest_ops(|kind| kind != StreamKind::NonBlocking).0;
        } else if state.has_unrecorded_work && !self.has_legacy_order() {
            if !self.stream.raw.peek()? {
                return Ok(None);
            }
            implied = Some(state.clock.clone());
        }
        let own = self.timeline.last();
        if own.is_none() {
            self.device.backend.check()?;
        }
        Ok(Some(SyncScope { own, others, implied }))
    }

    /// Like `sync_scope`, but also `None` while another thread is submitting, which may keep the lock for long.
    fn try_sync_scope(&self) -> Result<Option<SyncScope<B>>> {
        loop {
            match self.state.try_lock() {
                Some(mut state) => {
                    if state.batch.is_unfinished() {
                        self.submit_pending(&mut state, Some("a poll".into()))?;
                    }
                    return self.sync_scope(&state);
                }
                None if self.is_submitting.load(Ordering::Relaxed) => return Ok(None),
                None => thread::yield_now(),
            }
        }
    }

    /// The default queue is done only when the blocking queues are.
    fn submit_covered_batches(&self, call: &'static str) -> Result<()> {
        match self.timeline.kind {
            StreamKind::LegacyDefault => self.device.batches.submit(call, |other| other.kind == StreamKind::Blocking),
            _ => Ok(()),
        }
    }

    /// Polls the raw stream, and observes nothing.
    pub(crate) fn peek(&self) -> Result<bool> {
        self.submit_covered_batches("a poll")?;
        self.submit_deferred("a poll")?;
        self.stream.raw.peek()
    }

    pub(crate) fn is_done(&self) -> Result<bool> {
        self.check_usable()?;
        self.submit_covered_batches("a poll")?;
        self.device.reactor_core().poll(|| {
            let Some(scope) = self.try_sync_scope()? else { return self.device.backend.check().map(|()| false) };
            for op in scope.ops() {
                if !op.peek()? {
                    return Ok(false);
                }
            }
            let is_done = !self.stream.is_exposed() || self.stream.raw.peek()?;
            if is_done {
                scope.observe();
            }
            Ok(is_done)
        })
    }

    #[track_caller]
    pub(crate) fn synchronize(&self) -> Result<()> {
        let call = Call::of_caller("synchronize");
        self.submit_covered_batches("a synchronize")?;
        let mut state = self.lock(|| call)?;
        let scope = loop {
            match self.sync_scope(&state)? {
                Some(scope) => break scope,
                None => self.submit_marker(&mut state, |_| Ok(()))?,
            }
        };
        drop(state);
        scope.ops().try_for_each(|op| op.block("synchronizing a queue"))?;
        if self.stream.is_exposed() {
            synchronize_raw(&self.stream.raw)?;
        }
        scope.observe();
        Ok(())
    }
}
