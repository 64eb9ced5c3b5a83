use std::{
    fmt,
    pin::Pin,
    sync::{Mutex, PoisonError},
    task::{Context, Poll},
    time::Duration,
};

use super::Lease;
use crate::base::Result;

/// A fixed set of items, each lent to one holder at a time. Waiters are served in order.
///
/// Every way to acquire gives [`Error::EmptyPool`](crate::Error::EmptyPool) at once if the capacity is zero,
/// and the device's fault if it has one.
///
/// [`FixedPool`](crate::FixedPool) is the library's. A pool of your own makes its leases with [`Lease::new`], and its
/// futures with [`Acquire::new`], and learns of a fault from [`Reactor::check`](crate::Reactor::check).
pub trait Pool: Send + Sync {
    /// What the pool lends.
    type Item: Send + 'static;

    /// How many items there are, free or leased.
    fn capacity(&self) -> usize;

    /// How many items are free now.
    fn available(&self) -> usize;

    /// Whether the pool can never give a lease. A pool that is merely exhausted is not empty.
    fn is_empty(&self) -> bool {
        self.capacity() == 0
    }

    /// A lease, or `None` if no item is free.
    fn try_acquire(&self) -> Result<Option<Lease<Self::Item>>>;

    /// Blocks until there is a lease.
    fn acquire(&self) -> Result<Lease<Self::Item>>;

    /// Blocks until there is a lease, or gives `None` after `timeout`.
    fn acquire_timeout(&self, timeout: Duration) -> Result<Option<Lease<Self::Item>>>;

    /// A future for a lease. It joins the line when first polled, and leaves it when dropped.
    fn acquire_async(&self) -> Acquire<Self::Item>;
}

type LeaseFuture<T> = Pin<Box<dyn Future<Output = Result<Lease<T>>> + Send>>;

/// The future of [`Pool::acquire_async`]. Dropping it at any point loses no item.
#[must_use = "a future does nothing unless it is awaited"]
pub struct Acquire<T> {
    /// The mutex is never locked. It makes this type `Sync` without asking that of the future.
    future: Mutex<LeaseFuture<T>>,
}

impl<T> Acquire<T> {
    /// For a pool of your own. If `future` is dropped after an item was set aside for it, it must pass that item on.
    pub fn new(future: impl Future<Output = Result<Lease<T>>> + Send + 'static) -> Self {
        Self { future: Mutex::new(Box::pin(future)) }
    }
}

impl<T> Future for Acquire<T> {
    type Output = Result<Lease<T>>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.get_mut().future.get_mut().unwrap_or_else(PoisonError::into_inner).as_mut().poll(context)
    }
}

impl<T> fmt::Debug for Acquire<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acquire").finish_non_exhaustive()
    }
}
