//! A cap on the bytes of copies in flight.

use std::{collections::VecDeque, fmt};

use crate::{
    base::{Error, Result, bookkeeping, locks::Mutex},
    traits::Event,
};

/// Keeps the bytes in flight on one stream within a limit.
///
/// A [`Queue`](crate::Queue) has one built in: see [`StreamOptions::copy_budget`](crate::StreamOptions::copy_budget).
/// For a raw stream, get an [`Admission`], submit the copy, and hand over an event recorded after it
/// (in an `Arc`, if it is not `Clone`). One oversize copy is admitted when nothing is in flight.
pub struct CopyBudget<E> {
    limit: usize,
    state: Mutex<BudgetState<E>>,
}

struct BudgetState<E> {
    /// Admitted bytes: those of `copies`, and those of admissions not yet handed over.
    bytes: usize,
    copies: VecDeque<(usize, E)>,
    /// How many copies have been removed, so that a poll made without the lock can tell whether it is stale.
    ended: u64,
}

impl<E: Event + Clone> CopyBudget<E> {
    /// A budget of `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self { limit, state: Mutex::new(BudgetState { bytes: 0, copies: VecDeque::new(), ended: 0 }) }
    }

    /// The bytes that were admitted and have neither finished nor failed.
    pub fn in_flight(&self) -> usize {
        self.reclaim();
        self.state.lock().bytes
    }

    /// Whether a copy of `bytes` would be admitted now.
    pub fn has_room(&self, bytes: usize) -> bool {
        self.fits(self.in_flight(), bytes)
    }

    /// Takes `bytes` from the budget, or gives [`Error::OverBudget`].
    pub fn try_admit(&self, bytes: usize) -> Result<Admission<'_, E>> {
        self.reclaim();
        let mut state = self.state.lock();
        if !self.fits(state.bytes, bytes) {
            return Err(Error::OverBudget { bytes, in_flight: state.bytes, budget: self.limit });
        }
        state.bytes += bytes;
        Ok(Admission { budget: self, bytes })
    }

    /// The event of the copy whose end makes room for `bytes`; `None` if there is none to wait for.
    pub fn blocker(&self, bytes: usize) -> Option<E> {
        let mut last = None;
        self.for_each_blocker(bytes, |event| last = Some(event.clone()));
        last
    }

    /// Visits the events of all the copies that must end to make room for `bytes`, under the budget's lock.
    pub(crate) fn for_each_blocker(&self, bytes: usize, mut visit: impl FnMut(&E)) {
        self.reclaim();
        let state = self.state.lock();
        let mut left = state.bytes;
        for (size, event) in &state.copies {
            if self.fits(left, bytes) {
                return;
            }
            left -= size;
            visit(event);
        }
    }

    /// Whether `bytes` more would be admitted now, in any number of copies.
    pub(crate) fn is_within_limit(&self, bytes: usize) -> bool {
        self.in_flight().saturating_add(bytes) <= self.limit
    }

    fn fits(&self, in_flight: usize, bytes: usize) -> bool {
        in_flight == 0 || bytes == 0 || in_flight.checked_add(bytes).is_some_and(|total| total <= self.limit)
    }

    fn reclaim(&self) {
        loop {
            let state = self.state.lock();
            let (Some((bytes, event)), ended) = (state.copies.front().cloned(), state.ended) else { return };
            drop(state);
            // A copy that failed is no longer in flight either.
            if matches!(bookkeeping(|| event.peek()), Ok(false)) {
                return;
            }
            let mut state = self.state.lock();
            if state.ended == ended {
                state.ended += 1;
                state.bytes -= bytes;
                let finished = state.copies.pop_front();
                drop((state, finished));
            }
        }
    }
}

impl<E> fmt::Debug for CopyBudget<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CopyBudget").field("limit", &self.limit).finish_non_exhaustive()
    }
}

/// Room for one copy. Dropping it gives the room back.
#[derive(Debug)]
#[must_use = "dropping the admission gives the room back"]
pub struct Admission<'a, E> {
    budget: &'a CopyBudget<E>,
    bytes: usize,
}

impl<E> Admission<'_, E> {
    /// Keeps the room until `event` is done.
    pub fn until(self, event: E) {
        self.budget.state.lock().copies.push_back((self.bytes, event));
        std::mem::forget(self);
    }
}

impl<E> Drop for Admission<'_, E> {
    fn drop(&mut self) {
        self.budget.state.lock().bytes -= self.bytes;
    }
}
