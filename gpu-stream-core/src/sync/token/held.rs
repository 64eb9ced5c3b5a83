//! What a token keeps until its work is done.

use std::{collections::VecDeque, sync::Arc};

use super::finished::SharedWorks;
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

/// Puts `newer` behind `older`, at the cost of the shorter one. So gathering many takes linear time, from either side.
pub(super) fn concat<T>(mut older: VecDeque<T>, mut newer: VecDeque<T>) -> VecDeque<T> {
    if older.len() >= newer.len() {
        older.append(&mut newer);
        return older;
    }
    older.into_iter().rev().for_each(|item| newer.push_front(item));
    newer
}

/// What a token releases once its work is done. Each list is oldest first.
#[derive(Default)]
pub(super) struct HeldResources {
    pub(super) guards: VecDeque<Box<dyn Send>>,
    pub(super) values: VecDeque<Box<dyn Send>>,
    pub(super) leases: VecDeque<Box<dyn HeldLease>>,
}

impl HeldResources {
    pub(super) fn len(&self) -> usize {
        self.guards.len() + self.values.len() + self.leases.len()
    }

    /// Whether the release would run drops that the user wrote.
    pub(super) fn has_user_values(&self) -> bool {
        self.len() > self.leases.len()
    }

    pub(super) fn followed_by(self, newer: Self) -> Self {
        Self {
            guards: concat(self.guards, newer.guards),
            values: concat(self.values, newer.values),
            leases: concat(self.leases, newer.leases),
        }
    }

    /// Guards, then values, then leases, each newest first. A drop that panics does not stop the rest.
    pub(super) fn release(self, vouched: Option<Arc<SharedWorks>>) {
        fn contained(release: impl FnOnce()) {
            contain_and_warn("the drop of a token's value", || UserCode::Callback.run(release));
        }
        for held in self.guards.into_iter().rev().chain(self.values.into_iter().rev()) {
            contained(|| drop(held));
        }
        for lease in self.leases.into_iter().rev() {
            contained(|| match &vouched {
                Some(works) => lease.give_back(works.clone()),
                None => drop(lease),
            });
        }
    }
}
