//! A pool's item, while it is lent and while it is not.

use std::{
    fmt,
    ops::{Deref, DerefMut},
    sync::Arc,
};

use super::Stream;

/// The finished work of a token that held a lease.
pub(crate) trait FinishedWork: Send + Sync {
    /// Notes that the program now knows this work to be finished.
    fn observe(&self);
}

/// An item as its pool keeps it between leases. It derefs to the item.
///
/// If a [token held](crate::Token::hold_lease) its last lease, it remembers that token's work. The next lease then
/// counts as having observed that work, so [`Waits::Strict`](crate::Waits::Strict) lets its holder reuse the memory.
pub struct Pooled<T> {
    item: T,
    finished: Option<Arc<dyn FinishedWork>>,
}

impl<T> Pooled<T> {
    /// An item that has not been lent yet.
    pub fn new(item: T) -> Self {
        Self { item, finished: None }
    }

    /// Takes the item out of its pool for good.
    pub fn into_inner(self) -> T {
        self.item
    }
}

impl<T> Deref for Pooled<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.item
    }
}

impl<T: fmt::Debug> fmt::Debug for Pooled<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pooled").field(&self.item).finish()
    }
}

type GiveBack<T> = Box<dyn FnOnce(Pooled<T>) + Send + Sync>;

/// The exclusive use of one of a pool's items. It returns itself on drop, and may outlive the pool's handle.
#[must_use = "dropping the lease returns the item at once"]
pub struct Lease<T> {
    /// `None` only during the drop.
    parts: Option<(Pooled<T>, GiveBack<T>)>,
}

impl<T> Lease<T> {
    /// Lends `item`, for a pool of your own. For a stream or a queue use [`of_stream`](Self::of_stream).
    ///
    /// `give_back` gets the item exactly once, on whichever thread drops the lease. If a token holds the lease, that may
    /// be the reactor's, where it runs as a callback. Call this with no lock held that `give_back` takes.
    ///
    /// ```
    /// # use gpu_stream::{cpu::Cpu, prelude::*, Lease, Pooled};
    /// # let device = Device::new(Cpu::open(0)?, Waits::Strict);
    /// # let queue = device.queue("copy")?;
    /// # let mut x = queue.zeros::<u8>(4)?;
    /// let (give_back, free) = std::sync::mpsc::channel();
    /// give_back.send(Pooled::new(device.pinned::<u8>(4)?)).unwrap();
    /// for round in 0..3 {
    ///     let give_back = give_back.clone();
    ///     let mut staging = Lease::new(free.recv().unwrap(), move |item| drop(give_back.send(item)));
    ///     staging.write()?.fill(round); // the last round's copy has finished, and Strict knows it
    ///     queue.copy(&staging, &mut x)?;
    ///     queue.token()?.hold_lease(staging);
    /// }
    /// # gpu_stream::Result::<()>::Ok(())
    /// ```
    pub fn new(mut item: Pooled<T>, give_back: impl FnOnce(Pooled<T>) + Send + Sync + 'static) -> Self {
        let finished = item.finished.take();
        // The lease comes first, so that a panic cannot lose the item.
        let lease = Self { parts: Some((item, Box::new(give_back))) };
        if let Some(work) = finished {
            work.observe();
        }
        lease
    }

    /// Returns the item, which remembers `finished` until its next lease.
    pub(crate) fn give_back_after(mut self, finished: Arc<dyn FinishedWork>) {
        self.pooled_mut().finished = Some(finished);
    }

    fn pooled_mut(&mut self) -> &mut Pooled<T> {
        &mut self.parts.as_mut().expect("only drop takes the item").0
    }
}

impl<S: Stream> Lease<S> {
    /// [`new`](Self::new) for a stream or a queue. It calls [`Stream::begin_lease`], and observes nothing.
    ///
    /// Which stream a lease gets depends on timing, so no lease may rely on what an earlier one did.
    pub fn of_stream(stream: Pooled<S>, give_back: impl FnOnce(Pooled<S>) + Send + Sync + 'static) -> Self {
        let mut lease = Self::new(Pooled::new(stream.into_inner()), give_back);
        lease.begin_lease();
        lease
    }
}

impl<T> Deref for Lease<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.parts.as_ref().expect("only drop takes the item").0
    }
}

impl<T> DerefMut for Lease<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.pooled_mut().item
    }
}

impl<T> Drop for Lease<T> {
    fn drop(&mut self) {
        if let Some((item, give_back)) = self.parts.take() {
            give_back(item);
        }
    }
}

impl<T: fmt::Debug> fmt::Debug for Lease<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lease").field(&**self).finish()
    }
}
