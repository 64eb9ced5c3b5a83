//! Reuse of events, which cost more to create than to record.

use std::{
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use crate::{
    base::{Result, locks::Mutex},
    traits::Event,
};

/// More spare events than this are destroyed, unless the device's options say otherwise.
pub(crate) const MOST_SPARE_EVENTS: usize = 4096;

/// Spare plain events of one device. A pending event may be reused, as waits bind at the call.
pub(crate) struct EventCache<E> {
    spare: Mutex<Vec<E>>,
    live: AtomicUsize,
    most_spare: usize,
}

impl<E> EventCache<E> {
    pub(crate) fn new(most_spare: usize) -> Arc<Self> {
        Arc::new(Self { spare: Mutex::new(Vec::new()), live: AtomicUsize::new(0), most_spare })
    }

    pub(crate) fn take(self: &Arc<Self>, create: impl FnOnce() -> Result<E>) -> Result<CachedEvent<E>> {
        let spare = self.spare.lock().pop();
        let event = match spare {
            Some(event) => event,
            None => {
                let event = create()?;
                self.live.fetch_add(1, Ordering::Relaxed);
                event
            }
        };
        Ok(CachedEvent { event: Some(event), cache: self.clone() })
    }

    /// Events that exist, in use or spare.
    pub(crate) fn live(&self) -> usize {
        self.live.load(Ordering::Relaxed)
    }

    pub(crate) fn spare(&self) -> usize {
        self.spare.lock().len()
    }

    pub(crate) fn clear(&self) {
        let spare = std::mem::take(&mut *self.spare.lock());
        self.live.fetch_sub(spare.len(), Ordering::Relaxed);
    }
}

/// An event that returns to its cache.
pub(crate) struct CachedEvent<E> {
    event: Option<E>,
    cache: Arc<EventCache<E>>,
}

impl<E> Deref for CachedEvent<E> {
    type Target = E;

    fn deref(&self) -> &E {
        self.event.as_ref().expect("only drop takes the event")
    }
}

impl<E> Drop for CachedEvent<E> {
    fn drop(&mut self) {
        let mut spare = self.cache.spare.lock();
        if spare.len() < self.cache.most_spare {
            spare.extend(self.event.take());
        } else {
            self.cache.live.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

impl<E: Event> Event for CachedEvent<E> {
    fn is_done(&self) -> Result<bool> {
        E::is_done(self)
    }

    fn synchronize(&self) -> Result<()> {
        E::synchronize(self)
    }

    fn peek(&self) -> Result<bool> {
        E::peek(self)
    }
}
