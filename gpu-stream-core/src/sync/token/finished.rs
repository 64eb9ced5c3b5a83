//! A token's finished works, until the program has observed them.
//!
//! A lease vouches for all the work that its token has finished, and a token that gathers others returns leases again and
//! again. So what one lease got is shared with the next, and each work is neither copied nor observed for every lease.

use std::{collections::VecDeque, mem::take, sync::Arc};

use super::{Work, held::concat};
use crate::{
    base::{bookkeeping, limit_nesting, locks::Mutex},
    traits::FinishedWork,
};

/// Works that have an outcome.
#[derive(Clone, Default)]
pub(super) struct Finished {
    /// Those that no lease knows of, oldest first.
    works: VecDeque<Work>,
    shared: VecDeque<Arc<SharedWorks>>,
}

/// Works that leases vouch for. Whoever observes them first empties this.
pub(super) struct SharedWorks(Mutex<Finished>);

impl Finished {
    pub(super) fn push(&mut self, work: Work) {
        self.works.push_back(work);
    }

    /// The newest work that is not shared.
    pub(super) fn last(&self) -> Option<&Work> {
        self.works.back()
    }

    pub(super) fn followed_by(self, newer: Self) -> Self {
        Self { works: concat(self.works, newer.works), shared: concat(self.shared, newer.shared) }
    }

    /// All the works so far, for a lease.
    pub(super) fn share(&mut self) -> Arc<SharedWorks> {
        if !self.works.is_empty() || self.shared.len() != 1 {
            self.shared = [Arc::new(SharedWorks(Mutex::new(take(self))))].into();
        }
        self.shared[0].clone()
    }

    /// Tells the streams that the program knows these works to be finished.
    pub(super) fn observe(self) {
        let Self { works, mut shared } = self;
        works.iter().for_each(Work::observe);
        let mut next = 0;
        while let Some(inner) = shared.get(next).map(|part| part.0.lock().clone()) {
            inner.works.iter().for_each(Work::observe);
            shared.extend(inner.shared);
            next += 1;
        }
        // Only now, as another thread that finds a part empty takes all that was in it for observed.
        for part in &shared {
            let observed = take(&mut *part.0.lock());
            drop(observed);
        }
    }
}

impl FinishedWork for SharedWorks {
    fn observe(&self) {
        let finished = self.0.lock().clone();
        bookkeeping(|| finished.observe());
        let observed = take(&mut *self.0.lock());
        drop(observed);
    }
}

impl Drop for SharedWorks {
    fn drop(&mut self) {
        // Each may own the one before it.
        let earlier = take(&mut self.0.lock().shared);
        if !earlier.is_empty() {
            limit_nesting(move || drop(earlier));
        }
    }
}
