//! All allocations, by address. Freed ones stay for a while, so that a late use is told from a wild pointer.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    sync::{Arc, Mutex, Weak},
};

use super::{Allocation, Free};
use crate::{engine::Operation, lock, races::History, report::CallSite};

/// How many freed allocations keep their addresses, and how many bytes of addresses they may have in all.
const QUARANTINE: (usize, u64) = (4096, 256 << 30);

struct Table {
    by_start: BTreeMap<u64, Arc<Allocation>>,
    /// The starts and lengths of those that are freed, the oldest first.
    quarantine: VecDeque<(u64, u64)>,
    quarantined_bytes: u64,
    /// Frees that may have overtaken a use, with the allocations whose histories that use needs. The oldest first.
    unsettled_frees: VecDeque<(Arc<Operation>, Weak<Allocation>)>,
}

static TABLE: Mutex<Table> = Mutex::new(Table {
    by_start: BTreeMap::new(),
    quarantine: VecDeque::new(),
    quarantined_bytes: 0,
    unsettled_frees: VecDeque::new(),
});

pub(crate) fn insert(allocation: Allocation) -> Arc<Allocation> {
    let allocation = Arc::new(allocation);
    lock(&TABLE).by_start.insert(allocation.addresses.start, allocation.clone());
    allocation
}

/// The allocation that has `address`. It may be freed.
pub(crate) fn find(address: u64) -> Option<Arc<Allocation>> {
    overlapping(address..address.saturating_add(1))
}

/// The last allocation that has any of `addresses`. It may be freed.
pub(crate) fn overlapping(addresses: Range<u64>) -> Option<Arc<Allocation>> {
    let table = lock(&TABLE);
    let (_, last) = table.by_start.range(..addresses.end).next_back()?;
    (last.addresses.end > addresses.start).then(|| last.clone())
}

/// The last allocation that starts at or before `address`, and the first that starts after it.
pub(crate) fn around(address: u64) -> [Option<Arc<Allocation>>; 2] {
    let by_start = &lock(&TABLE).by_start;
    [by_start.range(..=address).next_back(), by_start.range(address.saturating_add(1)..).next()]
        .map(|found| found.map(|(_, allocation)| allocation.clone()))
}

pub(crate) fn all_where(matches: impl Fn(&Allocation) -> bool) -> Vec<Arc<Allocation>> {
    lock(&TABLE).by_start.values().filter(|allocation| matches(allocation)).cloned().collect()
}

/// Frees it and forgets it at once, as its addresses are the program's to use again.
pub(crate) fn remove(allocation: &Allocation) {
    allocation.mark_freed(Free { site: CallSite::capture(), operation: None });
    lock(&TABLE).by_start.remove(&allocation.addresses.start);
}

/// Frees it for good. Call it once.
pub(crate) fn retire(allocation: &Allocation, free: Free) {
    quarantine(allocation, free);
    *lock(&allocation.history) = History::default();
}

/// The same for a free that has been checked as `operation`. The history stays until all work that is left follows that.
pub(crate) fn retire_by(operation: &Arc<Operation>, allocation: &Arc<Allocation>, free: Free) {
    quarantine(allocation, free);
    let frees = &mut lock(&TABLE).unsettled_frees;
    frees.push_back((operation.clone(), Arc::downgrade(allocation)));
    while frees.len() > QUARANTINE.0 || frees.front().is_some_and(|(oldest, _)| oldest.has_settled()) {
        if let Some(allocation) = frees.pop_front().and_then(|(_, allocation)| allocation.upgrade()) {
            *lock(&allocation.history) = History::default();
        }
    }
}

fn quarantine(allocation: &Allocation, free: Free) {
    _ = allocation.request_free();
    allocation.mark_freed(free);
    let mut table = lock(&TABLE);
    table.quarantine.push_back((allocation.addresses.start, allocation.len()));
    table.quarantined_bytes += allocation.len();
    while table.quarantine.len() > QUARANTINE.0 || table.quarantined_bytes > QUARANTINE.1 {
        let (start, bytes) = table.quarantine.pop_front().expect("it is over a limit");
        table.quarantined_bytes -= bytes;
        table.by_start.remove(&start);
    }
}
