//! A pool that shares no code with the library's. Items stay in it until a waiter takes one.

use std::{
    collections::{BTreeSet, VecDeque},
    future::poll_fn,
    sync::{Arc, Mutex},
    task::Poll,
    time::{Duration, Instant},
};

use gpu_stream::{Acquire, Error, Lease, Pool, Pooled, Reactor, Result, Stream, backend::poll_until};

type GiveBack<T> = Box<dyn FnOnce(Pooled<T>) + Send + Sync>;

struct State<T> {
    free: VecDeque<Pooled<T>>,
    /// The waiters, by order of arrival.
    line: BTreeSet<u64>,
    arrivals: u64,
}

pub(super) struct OutsidePool<T> {
    state: Arc<Mutex<State<T>>>,
    capacity: usize,
    is_preferred: fn(&T) -> bool,
    lend: fn(Pooled<T>, GiveBack<T>) -> Lease<T>,
    reactor: Reactor,
}

/// One call to acquire. Dropping it leaves the line.
struct Waiter<T> {
    pool: OutsidePool<T>,
    place: Option<u64>,
}

impl<T: Send + 'static> Waiter<T> {
    /// Under `Drive::Manual` or a seeded schedule, only a reap makes tokens give their leases back.
    fn reap_and_take(&mut self) -> Result<Option<Lease<T>>> {
        self.pool.reactor.reap(Instant::now());
        self.take()
    }

    /// Takes an item if that leaves one for each waiter ahead, and otherwise waits in line.
    fn take(&mut self) -> Result<Option<Lease<T>>> {
        let OutsidePool { state: shared, capacity, is_preferred, lend, .. } = &self.pool;
        if *capacity == 0 {
            return Err(Error::EmptyPool);
        }
        self.pool.reactor.check()?;
        let mut state = shared.lock().unwrap();
        state.arrivals += 1;
        let place = *self.place.get_or_insert(state.arrivals);
        state.line.insert(place);
        if state.line.range(..place).count() >= state.free.len() {
            return Ok(None);
        }
        state.line.remove(&place);
        let index = state.free.iter().position(|item| is_preferred(item)).unwrap_or(0);
        let (item, shared) = (state.free.remove(index).expect("one is free"), shared.clone());
        drop(state);
        Ok(Some(lend(item, Box::new(move |item| shared.lock().unwrap().free.push_back(item)))))
    }
}

impl<T> Drop for Waiter<T> {
    fn drop(&mut self) {
        if let Some(place) = self.place {
            self.pool.state.lock().unwrap().line.remove(&place);
        }
    }
}

impl<T: Send + 'static> OutsidePool<T> {
    pub(super) fn new(items: Vec<T>, reactor: &Reactor) -> Self {
        let capacity = items.len();
        let state = State { free: items.into_iter().map(Pooled::new).collect(), line: BTreeSet::new(), arrivals: 0 };
        let state = Arc::new(Mutex::new(state));
        Self { state, capacity, is_preferred: |_| true, lend: Lease::new, reactor: reactor.clone() }
    }

    fn waiter(&self) -> Waiter<T> {
        Waiter { pool: Self { state: self.state.clone(), reactor: self.reactor.clone(), ..*self }, place: None }
    }
}

impl<S: Stream> OutsidePool<S> {
    pub(super) fn of_streams(streams: Vec<S>, reactor: &Reactor) -> Self {
        let is_idle = |stream: &S| matches!(stream.peek(), Ok(true));
        Self { is_preferred: is_idle, lend: Lease::of_stream, ..Self::new(streams, reactor) }
    }
}

impl<T: Send + 'static> Pool for OutsidePool<T> {
    type Item = T;

    fn capacity(&self) -> usize {
        self.capacity
    }

    fn available(&self) -> usize {
        self.state.lock().unwrap().free.len()
    }

    fn try_acquire(&self) -> Result<Option<Lease<T>>> {
        self.waiter().take()
    }

    fn acquire(&self) -> Result<Lease<T>> {
        Ok(self.acquire_timeout(Duration::MAX)?.expect("there is no deadline"))
    }

    fn acquire_timeout(&self, timeout: Duration) -> Result<Option<Lease<T>>> {
        let (mut waiter, mut lease, start) = (self.waiter(), None, Instant::now());
        poll_until(|| {
            lease = waiter.reap_and_take()?;
            Ok(lease.is_some() || start.elapsed() >= timeout)
        })?;
        Ok(lease)
    }

    fn acquire_async(&self) -> Acquire<T> {
        let mut waiter = self.waiter();
        Acquire::new(poll_fn(move |context| {
            // Neither a fault nor a manual reactor would wake it, so it keeps polling.
            context.waker().wake_by_ref();
            waiter.reap_and_take().transpose().map_or(Poll::Pending, Poll::Ready)
        }))
    }
}
