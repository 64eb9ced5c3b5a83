use std::{
    fmt,
    ops::{Deref, DerefMut},
    sync::{Arc, atomic::Ordering},
};

use super::shelf::{Shelf, Slot};
use crate::token::Work;

/// The exclusive use of one of a pool's items. It returns itself on drop, and may outlive the pool's handle.
#[must_use = "dropping the lease returns the item at once"]
pub struct Lease<T> {
    slot: Option<Slot<T>>,
    shelf: Arc<Shelf<T>>,
}

impl<T> Lease<T> {
    pub(super) fn new(item: T, shelf: Arc<Shelf<T>>) -> Self {
        Self { slot: Some(Slot { item, finished: None }), shelf }
    }

    /// Returns the item, with the news that `finished` is done.
    pub(crate) fn return_after(mut self, finished: Arc<[Work]>) {
        self.slot.iter_mut().for_each(|slot| slot.finished = Some(finished.clone()));
    }
}

impl<T> Deref for Lease<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.slot.as_ref().expect("only drop takes the item").item
    }
}

impl<T> DerefMut for Lease<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.slot.as_mut().expect("only drop takes the item").item
    }
}

impl<T> Drop for Lease<T> {
    fn drop(&mut self) {
        self.shelf.hub.leases.fetch_sub(1, Ordering::Relaxed);
        self.slot.take().into_iter().for_each(|slot| self.shelf.put_back(slot));
    }
}

impl<T: fmt::Debug> fmt::Debug for Lease<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lease").field(&**self).finish()
    }
}
