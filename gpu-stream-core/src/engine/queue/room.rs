//! Room on a stream. A full one would block inside the driver, under locks that others need, so the wait comes first.

use std::sync::atomic::Ordering;

use super::QueueCore;
use crate::{
    backend::Backend,
    base::{Result, bookkeeping},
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
        if self.queued() >= self.device.stream_depth { self.wait_for_room() } else { Ok(()) }
    }

    /// Whether the stream takes `count` more operations now.
    pub(super) fn has_room_for(&self, count: usize) -> bool {
        let Some(depth) = self.device.stream_depth.checked_sub(count as u64) else { return false };
        let has_finished = |seq| matches!(bookkeeping(|| self.timeline.poll(seq)), Ok(true));
        self.queued() <= depth || self.timeline.blocker(depth + 1).is_none_or(has_finished)
    }

    #[cold]
    fn wait_for_room(&self) -> Result<()> {
        self.check_usable()?;
        const CALL: &str = "waiting for room on a stream";
        let (depth, reactor) = (self.device.stream_depth, self.device.reactor_core());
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
