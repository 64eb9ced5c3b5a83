//! A pool's items and its line of waiters.
//!
//! An item that comes back goes straight to the first waiter, so there are waiters only while nothing is
//! free, and nobody can overtake them. A waiter that leaves passes on the item it was given.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, atomic::Ordering},
    task::Waker,
};

use super::Lease;
use crate::{
    Error, Event, Result,
    completion::{Hub, Lane},
    sync::Mutex,
    token::Work,
    user_code::contain_and_warn,
};

pub(super) struct Slot<T> {
    pub(super) item: T,
    /// Work that is known to be done because the item came back.
    pub(super) finished: Option<Arc<[Work]>>,
}

/// What a pool of streams does beyond a plain one.
pub(super) struct StreamHooks<T> {
    pub(super) is_idle: fn(&T) -> bool,
    pub(super) begin_lease: fn(&mut T),
}

/// A place in the line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(u64);

struct State<T> {
    free: VecDeque<Slot<T>>,
    waiting: BTreeMap<Ticket, Waker>,
    /// Items whose waiter has yet to collect them.
    given: BTreeMap<Ticket, Slot<T>>,
    tickets: u64,
    /// The worker is checking the device for the waiters.
    watched: bool,
}

pub(super) struct Shelf<T> {
    pub(super) capacity: usize,
    pub(super) hub: Arc<Hub>,
    hooks: Option<StreamHooks<T>>,
    fault_watch: Arc<Lane>,
    state: Mutex<State<T>>,
}

impl<T> Shelf<T> {
    pub(super) fn available(&self) -> usize {
        self.state.lock().free.len()
    }

    pub(super) fn put_back(&self, slot: Slot<T>) {
        let mut state = self.state.lock();
        let Some((ticket, waker)) = state.waiting.pop_first() else { return state.free.push_back(slot) };
        state.given.insert(ticket, slot);
        drop(state);
        contain_and_warn("a waker", || waker.wake());
    }

    pub(super) fn leave(&self, ticket: Ticket) {
        let mut state = self.state.lock();
        let (waker, given) = (state.waiting.remove(&ticket), state.given.remove(&ticket));
        drop((state, waker));
        given.into_iter().for_each(|slot| self.put_back(slot));
    }
}

impl<T: Send + 'static> Shelf<T> {
    pub(super) fn new(items: impl IntoIterator<Item = T>, hub: &Arc<Hub>, hooks: Option<StreamHooks<T>>) -> Arc<Self> {
        let free: VecDeque<_> = items.into_iter().map(|item| Slot { item, finished: None }).collect();
        let capacity = free.len();
        let state = State { free, waiting: BTreeMap::new(), given: BTreeMap::new(), tickets: 0, watched: false };
        Arc::new(Self {
            capacity,
            hub: hub.clone(),
            hooks,
            fault_watch: hub.background_lane(),
            state: Mutex::new(state),
        })
    }

    /// A lease if there is one for this caller. If not, and there is a `waker`, the caller is in line.
    pub(super) fn take(
        self: &Arc<Self>,
        ticket: &mut Option<Ticket>,
        waker: Option<&Waker>,
    ) -> Result<Option<Lease<T>>> {
        if self.capacity == 0 {
            return Err(Error::EmptyPool);
        }
        self.hub.check()?;
        let waker = waker.cloned();
        let mut state = self.state.lock();
        let slot = match *ticket {
            Some(ticket) => state.given.remove(&ticket),
            None => state.free.pop_front(),
        };
        if let Some(slot) = slot {
            let others = state.free.len();
            drop(state);
            *ticket = None;
            return Ok(Some(self.lend(slot, others)));
        }
        if let Some(waker) = waker {
            state.tickets += 1;
            let ticket = *ticket.get_or_insert(Ticket(state.tickets));
            let old = state.waiting.insert(ticket, waker);
            drop((state, old));
        }
        Ok(None)
    }

    fn lend(self: &Arc<Self>, mut slot: Slot<T>, others: usize) -> Lease<T> {
        let finished = slot.finished.take();
        self.hub.leases.fetch_add(1, Ordering::Relaxed);
        // From here the lease owns the item, so a hook that panics cannot lose it.
        let mut lease = Lease::new(slot.item, self.clone());
        let Some(hooks) = &self.hooks else {
            finished.iter().flat_map(|works| works.iter()).for_each(Work::observe);
            return lease;
        };
        // Streams are polled under no lock, so a busy one is traded for the next free one.
        for _ in 0..others {
            if (hooks.is_idle)(&lease) {
                break;
            }
            let mut state = self.state.lock();
            let Some(mut other) = state.free.pop_front() else { break };
            std::mem::swap(&mut other.item, &mut lease);
            state.free.push_back(other);
        }
        (hooks.begin_lease)(&mut lease);
        lease
    }

    /// Has the worker wake the waiters if the device faults, as then no lease may ever come back.
    pub(super) fn watch_for_fault(self: &Arc<Self>) {
        if !self.hub.has_device() || std::mem::replace(&mut self.state.lock().watched, true) {
            return;
        }
        let shelf = self.clone();
        self.fault_watch.push(Arc::new(NobodyWaits(self.clone())), move |outcome| {
            let mut state = shelf.state.lock();
            state.watched = false;
            if outcome.is_err() {
                let waiting = std::mem::take(&mut state.waiting);
                drop(state);
                waiting.into_values().for_each(|waker| contain_and_warn("a waker", || waker.wake()));
            } else if !state.waiting.is_empty() {
                drop(state);
                shelf.watch_for_fault();
            }
        });
    }
}

/// Done when the line is empty; fails when the device does.
struct NobodyWaits<T>(Arc<Shelf<T>>);

impl<T: Send + 'static> Event for NobodyWaits<T> {
    fn is_done(&self) -> Result<bool> {
        self.0.hub.check()?;
        Ok(self.0.state.lock().waiting.is_empty())
    }

    fn synchronize(&self) -> Result<()> {
        crate::backend::poll_until(|| self.is_done())
    }
}
