//! A pool's items and its line of waiters.
//!
//! An item that comes back goes straight to the first waiter, so there are waiters only while nothing is
//! free, and nobody can overtake them. A waiter that leaves passes on the item that was set aside for it.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, atomic::Ordering},
    task::Waker,
};

use crate::{
    base::{Error, Result, contain_and_warn, locks::Mutex, poll_until},
    sync::{CompletionList, ReactorCore},
    traits::{Event, Lease, Pooled},
};

/// What a pool of streams does beyond a plain one.
pub(super) struct StreamHooks<T> {
    pub(super) is_idle: fn(&T) -> bool,
    pub(super) begin_lease: fn(&mut T),
}

/// A waiter's place in the line. Lower ones came first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct WaiterId(u64);

/// What a pool's lock guards.
struct PoolState<T> {
    free: VecDeque<Pooled<T>>,
    waiting: BTreeMap<WaiterId, Waker>,
    /// Items whose waiter has yet to collect them.
    set_aside: BTreeMap<WaiterId, Pooled<T>>,
    last_waiter: u64,
    /// The worker is checking the device for the waiters.
    watched: bool,
}

/// What a [`FixedPool`](super::FixedPool)'s handles, leases and waiters share.
pub(super) struct PoolCore<T> {
    pub(super) capacity: usize,
    pub(super) reactor: Arc<ReactorCore>,
    hooks: Option<StreamHooks<T>>,
    fault_watch: Arc<CompletionList>,
    state: Mutex<PoolState<T>>,
}

impl<T> PoolCore<T> {
    pub(super) fn available(&self) -> usize {
        self.state.lock().free.len()
    }

    pub(super) fn put_back(&self, item: Pooled<T>) {
        let mut state = self.state.lock();
        let Some((waiter, waker)) = state.waiting.pop_first() else { return state.free.push_back(item) };
        state.set_aside.insert(waiter, item);
        drop(state);
        contain_and_warn("a waker", || waker.wake());
    }

    pub(super) fn leave(&self, waiter: WaiterId) {
        let mut state = self.state.lock();
        let (waker, set_aside) = (state.waiting.remove(&waiter), state.set_aside.remove(&waiter));
        drop((state, waker));
        set_aside.into_iter().for_each(|item| self.put_back(item));
    }
}

impl<T: Send + 'static> PoolCore<T> {
    pub(super) fn new(
        items: impl IntoIterator<Item = T>,
        reactor: &Arc<ReactorCore>,
        hooks: Option<StreamHooks<T>>,
    ) -> Arc<Self> {
        let free: VecDeque<_> = items.into_iter().map(Pooled::new).collect();
        let capacity = free.len();
        let state =
            PoolState { free, waiting: BTreeMap::new(), set_aside: BTreeMap::new(), last_waiter: 0, watched: false };
        Arc::new(Self {
            capacity,
            reactor: reactor.clone(),
            hooks,
            fault_watch: reactor.new_background_list(),
            state: Mutex::new(state),
        })
    }

    /// A lease if there is one for this caller. If not, and there is a `waker`, the caller is in line.
    pub(super) fn take(
        self: &Arc<Self>,
        waiter: &mut Option<WaiterId>,
        waker: Option<&Waker>,
    ) -> Result<Option<Lease<T>>> {
        if self.capacity == 0 {
            return Err(Error::EmptyPool);
        }
        self.reactor.check()?;
        let waker = waker.cloned();
        let mut state = self.state.lock();
        let item = match *waiter {
            Some(waiter) => state.set_aside.remove(&waiter),
            None => state.free.pop_front(),
        };
        if let Some(item) = item {
            let others = state.free.len();
            drop(state);
            *waiter = None;
            return Ok(Some(self.lend(item, others)));
        }
        if let Some(waker) = waker {
            state.last_waiter += 1;
            let waiter = *waiter.get_or_insert(WaiterId(state.last_waiter));
            let old = state.waiting.insert(waiter, waker);
            drop((state, old));
        }
        Ok(None)
    }

    /// `others` is the number of items that are still free.
    fn lend(self: &Arc<Self>, item: Pooled<T>, others: usize) -> Lease<T> {
        self.reactor.leases.fetch_add(1, Ordering::Relaxed);
        let pool = self.clone();
        let give_back = move |item| {
            pool.reactor.leases.fetch_sub(1, Ordering::Relaxed);
            pool.put_back(item);
        };
        let Some(hooks) = &self.hooks else { return Lease::new(item, give_back) };
        // As in `Lease::of_stream`, nothing is observed. The lease comes first, so a hook that panics loses no stream.
        let mut lease = Lease::new(Pooled::new(item.into_inner()), give_back);
        // Streams are polled under no lock, so a busy one is swapped for the next free one.
        for _ in 0..others {
            if (hooks.is_idle)(&lease) {
                break;
            }
            let mut state = self.state.lock();
            let Some(other) = state.free.pop_front() else { break };
            state.free.push_back(Pooled::new(std::mem::replace(&mut *lease, other.into_inner())));
        }
        (hooks.begin_lease)(&mut lease);
        lease
    }

    /// Has the worker wake the waiters if the device faults, as then no lease may ever come back.
    pub(super) fn watch_for_fault(self: &Arc<Self>) {
        if !self.reactor.has_device() || std::mem::replace(&mut self.state.lock().watched, true) {
            return;
        }
        let pool = self.clone();
        self.fault_watch.push(Arc::new(NobodyWaits(self.clone())), move |outcome| {
            let mut state = pool.state.lock();
            state.watched = false;
            if outcome.is_err() {
                let waiting = std::mem::take(&mut state.waiting);
                drop(state);
                waiting.into_values().for_each(|waker| contain_and_warn("a waker", || waker.wake()));
            } else if !state.waiting.is_empty() {
                drop(state);
                pool.watch_for_fault();
            }
        });
    }
}

/// Done when the line is empty; fails when the device does.
struct NobodyWaits<T>(Arc<PoolCore<T>>);

impl<T: Send + 'static> Event for NobodyWaits<T> {
    fn is_done(&self) -> Result<bool> {
        self.0.reactor.check()?;
        Ok(self.0.state.lock().waiting.is_empty())
    }

    fn synchronize(&self) -> Result<()> {
        poll_until(|| self.is_done())
    }
}
