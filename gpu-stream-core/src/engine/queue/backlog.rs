//! The work that a stream's earlier queues have left on it. It takes up room that the present queue lacks.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering},
    },
};

use crate::{
    backend::Backend,
    base::locks::Mutex,
    engine::timeline::{QueuePosition, Timeline},
    order::Position,
};

/// What a backlog's lock guards.
struct BacklogState<B: Backend> {
    present: Weak<Timeline<B>>,
    /// Oldest first: each earlier queue's last operation, and how many it had that were no markers.
    earlier: VecDeque<(QueuePosition<B>, u64)>,
}

/// A stream has several queues in turn if it is leased under Strict, or if it is the default stream.
pub(super) struct Backlog<B: Backend> {
    state: Mutex<BacklogState<B>>,
    /// The sum of the counts in `earlier`, for use without the lock.
    work_count: AtomicU64,
}

impl<B: Backend> Backlog<B> {
    pub(super) fn new() -> Self {
        let state = BacklogState { present: Weak::new(), earlier: VecDeque::new() };
        Self { state: Mutex::new(state), work_count: AtomicU64::new(0) }
    }

    /// No less than the number of operations that earlier queues still have on the stream.
    #[inline]
    pub(super) fn work_count(&self) -> u64 {
        self.work_count.load(Ordering::Relaxed)
    }

    /// Makes `timeline` that of the present queue.
    pub(super) fn begin(&self, timeline: &Arc<Timeline<B>>) {
        let mut state = self.state.lock();
        let before = std::mem::replace(&mut state.present, Arc::downgrade(timeline)).upgrade();
        if let Some(last) = before.and_then(|before| before.last()).filter(|last| last.work_count > 0) {
            state.earlier.push_back((Position { queue: last.timeline.clone(), seq: last.seq }, last.work_count));
            self.work_count.fetch_add(last.work_count, Ordering::Relaxed);
        }
        self.forget_finished(&mut state);
    }

    /// An earlier queue's operation that must finish before those queues have fewer than `room` on the stream.
    pub(super) fn blocker(&self, room: u64) -> Option<QueuePosition<B>> {
        let mut state = self.state.lock();
        self.forget_finished(&mut state);
        let (oldest, count) = state.earlier.front()?;
        let seq = match room.saturating_sub(self.work_count() - count) {
            0 => oldest.seq,
            room => oldest.queue.blocker(room)?,
        };
        (!oldest.queue.frontier.has_completed(seq)).then(|| Position { queue: oldest.queue.clone(), seq })
    }

    fn forget_finished(&self, state: &mut BacklogState<B>) {
        while let Some((last, count)) = state.earlier.front()
            && !last.is_pending()
        {
            self.work_count.fetch_sub(*count, Ordering::Relaxed);
            state.earlier.pop_front();
        }
    }
}
