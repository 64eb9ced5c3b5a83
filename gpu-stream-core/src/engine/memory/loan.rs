//! Memory that the library uses but does not own, and giving it back.
//!
//! A block can be dropped under a queue's lock, where no user code may run. So it only puts its loan on a list.

use std::sync::{
    Arc, Weak,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use super::Heap;
use crate::{
    backend::{Address, Backend},
    base::{Place, contain_and_warn, locks::Mutex},
    engine::{DeviceCore, timeline::Registry},
    sync::ReactorCore,
};

/// What keeps memory valid that is not the library's.
pub(crate) struct Loan {
    /// The range that the backend was told of. A module's global needs none.
    pub(crate) registered: Option<(Address, usize)>,
    /// Its drop gives the memory up.
    pub(crate) owner: Box<dyn Send>,
}

/// The loans of one heap.
#[derive(Default)]
pub(crate) struct Loans {
    /// Those whose work has finished, of each kind of memory.
    ended_device: Mutex<Vec<Loan>>,
    ended_pinned: Mutex<Vec<Loan>>,
    /// The registered bytes that have yet to be given back.
    bytes: AtomicUsize,
}

impl Loans {
    pub(super) fn begin(&self, loan: &Loan) {
        self.bytes.fetch_add(loan.registered.map_or(0, |(_, bytes)| bytes), Relaxed);
    }

    /// No work uses the memory any more.
    pub(super) fn end(&self, place: Place, loan: Loan) {
        self.ended(place).lock().push(loan);
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub(crate) fn has_ended(&self, place: Place) -> bool {
        !self.ended(place).lock().is_empty()
    }

    fn ended(&self, place: Place) -> &Mutex<Vec<Loan>> {
        match place {
            Place::Device => &self.ended_device,
            Place::Pinned => &self.ended_pinned,
        }
    }
}

impl<B: Backend> Heap<B> {
    /// Drops the owners of loans that have ended. For pinned memory it may block until the device is idle.
    pub(crate) fn return_loans(&self, place: Place) {
        let ended = std::mem::take(&mut *self.loans.ended(place).lock());
        if place == Place::Pinned {
            self.unpin_count.fetch_add(ended.len(), Relaxed);
        }
        for Loan { registered, owner } in ended {
            if let Some((address, bytes)) = registered {
                // SAFETY: the loan registered this range, and its block was kept until all work on it had finished.
                unsafe { self.backend.unregister(place, address, bytes) };
            }
            contain_and_warn("the owner of borrowed memory", || drop(owner));
            self.loans.bytes.fetch_sub(registered.map_or(0, |(_, bytes)| bytes), Relaxed);
        }
    }
}

/// A token keeps this for the last work on borrowed device memory, so that the owner gets it back unasked.
pub(super) struct ReturnOnDrop<B: Backend> {
    timelines: Weak<Registry<B>>,
    heap: Weak<Heap<B>>,
    reactor: Weak<ReactorCore>,
}

impl<B: Backend> ReturnOnDrop<B> {
    pub(super) fn new(device: &DeviceCore<B>) -> Self {
        Self {
            timelines: Arc::downgrade(&device.timelines),
            heap: Arc::downgrade(&device.heap),
            reactor: Arc::downgrade(device.reactor_core()),
        }
    }
}

/// A token whose work has finished drops this at once, inside the buffer's drop, which must not wait for the owner's.
impl<B: Backend> Drop for ReturnOnDrop<B> {
    fn drop(&mut self) {
        let Some(reactor) = self.reactor.upgrade() else { return };
        let (timelines, heap) = (self.timelines.clone(), self.heap.clone());
        reactor.defer_release(move || {
            if let (Some(timelines), Some(heap)) = (timelines.upgrade(), heap.upgrade()) {
                timelines.sweep_all();
                heap.return_loans(Place::Device);
            }
        });
    }
}
