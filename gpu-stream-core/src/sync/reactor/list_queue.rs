//! The order in which a worker polls its lists.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering},
};

use super::CompletionList;

/// A FIFO from which a list can also leave early, without a search.
#[derive(Default)]
pub(super) struct ListQueue {
    /// By [`CompletionList::ticket`].
    lists: BTreeMap<u64, Arc<CompletionList>>,
    last_ticket: u64,
}

impl ListQueue {
    pub(super) fn len(&self) -> usize {
        self.lists.len()
    }

    pub(super) fn push_back(&mut self, list: Arc<CompletionList>) {
        self.last_ticket += 1;
        list.ticket.store(self.last_ticket, Ordering::Relaxed);
        self.lists.insert(self.last_ticket, list);
    }

    pub(super) fn pop_front(&mut self) -> Option<Arc<CompletionList>> {
        self.lists.pop_first().map(|(_, list)| list)
    }

    /// No ticket is given twice, so that of a list which has left finds nothing.
    pub(super) fn remove(&mut self, list: &CompletionList) -> Option<Arc<CompletionList>> {
        self.lists.remove(&list.ticket.load(Ordering::Relaxed))
    }

    pub(super) fn to_vec(&self) -> Vec<Arc<CompletionList>> {
        self.lists.values().cloned().collect()
    }
}
