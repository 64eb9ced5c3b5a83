//! The library's [`Pool`], for streams, queues, events, pinned memory and anything else.

mod state;
mod waiter;

use std::{
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use state::{PoolCore, StreamHooks};
use waiter::Waiter;

use super::Reactor;
use crate::{
    base::{Result, bookkeeping},
    traits::{Acquire, Lease, Pool, Stream},
};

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
    core: Arc<PoolCore<T>>,
    /// Counts as a handle, so that a manual reactor stays manual while the pool lives.
    _reactor: Reactor,
}

impl<T: Send + 'static> FixedPool<T> {
    /// A pool of `items`. Its waiters drive `reactor` if nobody else does, and get the fault of its device.
    pub fn new(items: impl IntoIterator<Item = T>, reactor: &Reactor) -> Self {
        Self { core: PoolCore::new(items, reactor.core(), None), _reactor: reactor.clone() }
    }
}

impl<S: Stream> FixedPool<S> {
    /// Like [`new`](Self::new), but it hands out an idle stream before a busy one, and two leases are unordered.
    pub fn of_streams(streams: impl IntoIterator<Item = S>, reactor: &Reactor) -> Self {
        let hooks = StreamHooks {
            is_idle: |stream: &S| matches!(bookkeeping(|| stream.peek()), Ok(true)),
            begin_lease: S::begin_lease,
        };
        Self { core: PoolCore::new(streams, reactor.core(), Some(hooks)), _reactor: reactor.clone() }
    }
}

impl<T: Send + 'static> Pool for FixedPool<T> {
    type Item = T;

    fn capacity(&self) -> usize {
        self.core.capacity
    }

    fn available(&self) -> usize {
        self.core.available()
    }

    fn try_acquire(&self) -> Result<Option<Lease<T>>> {
        let lease = self.core.take(&mut None, None)?;
        if lease.is_none() {
            self.core.reactor.poll_missed();
        }
        Ok(lease)
    }

    fn acquire(&self) -> Result<Lease<T>> {
        Ok(Waiter::new(&self.core).block(None)?.expect("only a deadline ends the wait without a lease"))
    }

    fn acquire_timeout(&self, timeout: Duration) -> Result<Option<Lease<T>>> {
        Waiter::new(&self.core).block(Instant::now().checked_add(timeout))
    }

    fn acquire_async(&self) -> Acquire<T> {
        Acquire::new(Waiter::new(&self.core))
    }
}

impl<T> Clone for FixedPool<T> {
    fn clone(&self) -> Self {
        Self { core: self.core.clone(), _reactor: self._reactor.clone() }
    }
}

impl<T> fmt::Debug for FixedPool<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FixedPool")
            .field("capacity", &self.core.capacity)
            .field("available", &self.core.available())
            .finish()
    }
}
