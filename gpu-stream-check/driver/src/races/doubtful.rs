//! Findings that are held back, as they may only be an effect of a mistake that is yet to be found.
//!
//! A kernel that reads unwritten memory may have won a race with its writer. What is not ordered after a stream-ordered
//! allocation is seldom ordered after the uses that follow it, and a finding with one of those has the better fix.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use crate::{
    lock,
    memory::Allocation,
    report::{self, Finding},
};

struct Doubtful {
    held: Vec<(Arc<Allocation>, Finding)>,
    /// Of those that are held or have been reported, so that a loop holds one.
    keys: BTreeSet<String>,
}

static DOUBTFUL: Mutex<Doubtful> = Mutex::new(Doubtful { held: Vec::new(), keys: BTreeSet::new() });

pub(crate) fn hold(allocation: &Arc<Allocation>, finding: Finding) {
    let mut doubtful = lock(&DOUBTFUL);
    if !allocation.has_raced() && doubtful.keys.insert(finding.key.clone()) {
        doubtful.held.push((allocation.clone(), finding));
    }
}

pub(crate) fn is_any_held() -> bool {
    !lock(&DOUBTFUL).held.is_empty()
}

/// Reports those that nothing has explained. The lock is kept meanwhile, so that no other thread goes on to end the process.
pub(crate) fn report() {
    let Doubtful { held, keys } = &mut *lock(&DOUBTFUL);
    for (allocation, finding) in held.drain(..) {
        match allocation.has_raced() {
            true => _ = keys.remove(&finding.key),
            false => report::finding(finding),
        }
    }
}
