//! Findings of unwritten memory that are held back, as the kernel may only have won a race with its writer.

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

pub(super) fn hold(allocation: &Arc<Allocation>, finding: Finding) {
    let mut doubtful = lock(&DOUBTFUL);
    if !allocation.has_raced() && doubtful.keys.insert(finding.key.clone()) {
        doubtful.held.push((allocation.clone(), finding));
    }
}

pub(super) fn is_any_held() -> bool {
    !lock(&DOUBTFUL).held.is_empty()
}

/// Reports those that no race has explained. The lock is kept meanwhile, so that no other thread goes on to end the process.
pub(super) fn report() {
    let Doubtful { held, keys } = &mut *lock(&DOUBTFUL);
    for (allocation, finding) in held.drain(..) {
        match allocation.has_raced() {
            true => _ = keys.remove(&finding.key),
            false => report::finding(finding),
        }
    }
}
