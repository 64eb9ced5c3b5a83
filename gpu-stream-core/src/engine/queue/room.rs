//! Room on a stream. A full one would block inside the driver, under locks that others need, so the wait comes first.

use std::sync::atomic::Ordering;

use super::QueueCore;
use crate::{
    backend::Backend,
    base::{Result, Site, bookkeeping},
    order::Position,
};

impl<B: Backend> QueueCore<B> {
    /// No less than the number of operations on the stream.
    #[inline]
    pub(super) fn queued(&self) -> u64 {
        let own = self.last_seq.load(Ordering::Relaxed).saturating_sub(self.timeline.frontier.completed());
        own + self.stream.backlog.work_count()
    }

    /// Blocks until the stream takes another operation. The queue is not locked.
    #[inline]
    pub(super) fn make_room(&self) -> Result<()> {
        if self.queued() >= self.device.stream_depth { self.wait_for_room(0) } else { Ok(()) }
    }

    /// [`make_room`](Self::make_room) for an operation that is to be deferred, as its stretch may run directly.
    #[inline]
    pub(super) fn make_room_to_defer(&self, site: Site<'_>) -> Result<()> {
        match self.deferred_count.load(Ordering::Relaxed) {
            deferred if self.queued() + deferred < self.device.stream_depth => Ok(()),
            deferred => self.make_room_behind(deferred, site),
        }
    }

    #[cold]
    fn make_room_behind(&self, deferred: u64, site: Site<'_>) -> Result<()> {
        self.check_usable()?;
        let device = &self.device;
        let is_cacheable = self.state.lock().batch.pending.as_ref().is_some_and(|(stretch, _)| !stretch.is_uncacheable);
        if is_cacheable
            && device.runs_batches_as_graphs()
            && device.batches.keeps_graphs()
            && device.backend.may_build_graphs()
        {
            // If the stretch does not fit, it becomes a graph.
            return Ok(());
        }
        if deferred + 1 < device.stream_depth {
            return self.wait_for_room(deferred);
        }
        drop(self.lock(|| site.into())?);
        self.make_room()
    }

    /// Whether the stream takes `count` more operations now.
    pub(super) fn has_room_for(&self, count: usize) -> bool {
        let Some(depth) = self.device.stream_depth.checked_sub(count as u64) else { return false };
        let has_finished = |seq| matches!(bookkeeping(|| self.timeline.poll(seq)), Ok(true));
        self.queued() <= depth || self.timeline.blocker(depth + 1).is_none_or(has_finished)
    }

    /// Blocks until the stream takes `reserved` operations and one more.
    #[cold]
    fn wait_for_room(&self, reserved: u64) -> Result<()> {
        self.check_usable()?;
        const CALL: &str = "waiting for room on a stream";
        let (depth, reactor) = (self.device.stream_depth - reserved, self.device.reactor_core());
        let room = depth.saturating_sub(self.timeline.last().map_or(0, |last| last.work_count));
        while let Some(Position { queue, seq }) = self.stream.backlog.blocker(room) {
            // An earlier queue's failure is not this one's.
            reactor.hold_back(CALL, || bookkeeping(|| queue.poll(seq)).or(Ok(true)))?;
            if !queue.frontier.has_completed(seq) {
                break;
            }
        }
        self.timeline.blocker(depth).map_or(Ok(()), |seq| reactor.hold_back(CALL, || self.timeline.poll(seq)))
    }
}
