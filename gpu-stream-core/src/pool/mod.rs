//! The one implementation of [`Pool`], for streams, queues, events, pinned memory and anything else.

mod acquire;
mod lease;
mod shelf;

use std::{
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

pub use acquire::Acquire;
pub use lease::Lease;
use shelf::{Shelf, StreamHooks};

use crate::{Pool, Reactor, Result, Stream};

/// A [`Pool`] of the items it was made with. Clones share them.
///
/// [`Device`](crate::Device) makes pools of queues, events and pinned memory in one call.
///
/// ```
/// # use gpu_stream::{cpu::Cpu, prelude::*};
/// # let device = Device::<Cpu>::open(0)?;
/// let pool = device.queue_pool(2, "worker")?;
/// for _ in 0..10 {
///     let queue = pool.acquire()?; // blocks while two batches are in flight
///     let _batch = queue.zeros::<f32>(1024)?;
///     queue.token()?.hold_lease(queue);
/// }
/// device.reactor().synchronize()?;
/// assert_eq!(pool.available(), 2);
/// # gpu_stream::Result::<()>::Ok(())
/// ```
pub struct FixedPool<T> {
    shelf: Arc<Shelf<T>>,
    _reactor: Reactor,
}

impl<T: Send + 'static> FixedPool<T> {
    /// A pool of `items`. Its waiters drive `reactor` if nobody else does, and get the fault of its device.
    pub fn new(items: impl IntoIterator<Item = T>, reactor: &Reactor) -> Self {
        Self { shelf: Shelf::new(items, reactor.hub(), None), _reactor: reactor.clone() }
    }
}

impl<S: Stream> FixedPool<S> {
    /// Like [`new`](Self::new), but it hands out an idle stream before a busy one, and two leases are unordered.
    pub fn of_streams(streams: impl IntoIterator<Item = S>, reactor: &Reactor) -> Self {
        let hooks =
            StreamHooks { is_idle: |stream: &S| matches!(stream.peek(), Ok(true)), begin_lease: S::begin_lease };
        Self { shelf: Shelf::new(streams, reactor.hub(), Some(hooks)), _reactor: reactor.clone() }
    }
}

impl<T: Send + 'static> Pool for FixedPool<T> {
    type Item = T;

    fn capacity(&self) -> usize {
        self.shelf.capacity
    }

    fn available(&self) -> usize {
        self.shelf.available()
    }

    fn try_acquire(&self) -> Result<Option<Lease<T>>> {
        let lease = self.shelf.take(&mut None, None)?;
        if lease.is_none() {
            self.shelf.hub.nudge();
        }
        Ok(lease)
    }

    fn acquire(&self) -> Result<Lease<T>> {
        Ok(self.acquire_async().block(None)?.expect("only a deadline ends the wait without a lease"))
    }

    fn acquire_timeout(&self, timeout: Duration) -> Result<Option<Lease<T>>> {
        self.acquire_async().block(Instant::now().checked_add(timeout))
    }

    fn acquire_async(&self) -> Acquire<T> {
        Acquire::new(&self.shelf)
    }
}

impl<T> Clone for FixedPool<T> {
    fn clone(&self) -> Self {
        Self { shelf: self.shelf.clone(), _reactor: self._reactor.clone() }
    }
}

impl<T> fmt::Debug for FixedPool<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FixedPool")
            .field("capacity", &self.shelf.capacity)
            .field("available", &self.shelf.available())
            .finish()
    }
}
