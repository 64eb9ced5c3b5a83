use std::time::Duration;

use crate::{Acquire, Lease, Result};

/// A fixed set of items, each lent to one holder at a time. Waiters are served in order.
///
/// Every way to acquire gives [`Error::EmptyPool`](crate::Error::EmptyPool) at once if the
/// capacity is zero, and the device's fault if it has one.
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
