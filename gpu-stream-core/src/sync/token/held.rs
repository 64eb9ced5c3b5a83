//! What a token keeps until its work is done.

use std::sync::Arc;

use super::Work;
use crate::{
    base::{UserCode, contain_and_warn},
    traits::{FinishedWork, Lease},
};

/// A lease of any item type.
pub(super) trait HeldLease: Send {
    /// Returns the item to its pool. Its next lease observes `finished`.
    fn give_back(self: Box<Self>, finished: Arc<dyn FinishedWork>);
}

impl<T: Send + 'static> HeldLease for Lease<T> {
    fn give_back(self: Box<Self>, finished: Arc<dyn FinishedWork>) {
        self.give_back_after(finished);
    }
}

impl FinishedWork for Vec<Work> {
    fn observe(&self) {
        self.iter().for_each(Work::observe);
    }
}

/// What a token releases once its work is done. Each list is oldest first.
#[derive(Default)]
pub(super) struct HeldResources {
    pub(super) guards: Vec<Box<dyn Send>>,
    pub(super) values: Vec<Box<dyn Send>>,
    pub(super) leases: Vec<Box<dyn HeldLease>>,
}

impl HeldResources {
    pub(super) fn len(&self) -> usize {
        self.guards.len() + self.values.len() + self.leases.len()
    }

    pub(super) fn append(&mut self, mut newer: Self) {
        self.guards.append(&mut newer.guards);
        self.values.append(&mut newer.values);
        self.leases.append(&mut newer.leases);
    }

    /// Guards, then values, then leases, each newest first. A drop that panics does not stop the rest.
    pub(super) fn release(self, finished: &[Work]) {
        let contained = |release: Box<dyn FnOnce() + '_>| {
            contain_and_warn("the drop of a token's value", || UserCode::Callback.run(release));
        };
        for held in self.guards.into_iter().rev().chain(self.values.into_iter().rev()) {
            contained(Box::new(|| drop(held)));
        }
        if !self.leases.is_empty() {
            let finished: Arc<dyn FinishedWork> = Arc::new(finished.to_vec());
            for lease in self.leases.into_iter().rev() {
                contained(Box::new(|| lease.give_back(finished.clone())));
            }
        }
    }
}
