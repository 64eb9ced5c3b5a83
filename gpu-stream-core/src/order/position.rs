//! An operation's place in the order.

use std::sync::Arc;

use smallvec::SmallVec;

/// How far back `Positions::add` looks for the same queue, so that adding to a long set takes constant time.
const LOOK_BACK: usize = 16;

/// The operation number `seq` of `queue`. Numbers start at one.
pub(crate) struct Position<Q> {
    pub(crate) queue: Arc<Q>,
    pub(crate) seq: u64,
}

impl<Q> Clone for Position<Q> {
    fn clone(&self) -> Self {
        Self { queue: self.queue.clone(), seq: self.seq }
    }
}

/// Positions to wait for. Of each queue only the latest is needed; a long set may keep an earlier one too.
pub(crate) struct Positions<Q>(SmallVec<[Position<Q>; 4]>);

impl<Q> Default for Positions<Q> {
    fn default() -> Self {
        Self(SmallVec::new())
    }
}

impl<Q> Positions<Q> {
    #[inline]
    pub(crate) fn add(&mut self, queue: &Arc<Q>, seq: u64) {
        match self.0.iter_mut().rev().take(LOOK_BACK).find(|known| Arc::ptr_eq(&known.queue, queue)) {
            Some(known) => known.seq = known.seq.max(seq),
            None => self.0.push(Position { queue: queue.clone(), seq }),
        }
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<Position<Q>> {
        self.0.pop()
    }
}

impl<Q> std::ops::Deref for Positions<Q> {
    type Target = [Position<Q>];

    #[inline]
    fn deref(&self) -> &[Position<Q>] {
        &self.0
    }
}
