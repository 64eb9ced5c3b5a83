//! Finding what an access conflicts with.

use std::{ops::Range, sync::Arc};

use super::{
    AccessRecord, History, KINDS, NewAccess, SMALL,
    tree::{Node, Summary},
};
use crate::{
    base::{Access, StreamId, overlap},
    order::{HasFrontier, Position},
};

const MOST_PAST_ACCESSES: usize = 16;

/// A recent access. Whoever follows it also follows each older record that it conflicted with.
pub(super) struct PastAccess {
    position: (StreamId, u64),
    access: Access,
    range: Range<usize>,
    time: u64,
}

/// One search of one tree.
struct Search<'a, Q, F> {
    history: &'a History<Q>,
    kind: Access,
    new: &'a NewAccess<'a>,
    queue: Option<&'a Arc<Q>>,
    visit: F,
}

impl<Q: HasFrontier, F: FnMut(&Arc<Q>, u64)> Search<'_, Q, F> {
    #[inline]
    fn is_unsettled_elsewhere(&self, queue: &Arc<Q>, seq: u64) -> bool {
        !self.queue.is_some_and(|own| Arc::ptr_eq(own, queue)) && !queue.frontier().has_settled(seq)
    }

    #[inline]
    fn report(&mut self, queue: &Arc<Q>, seq: u64) {
        if self.is_unsettled_elsewhere(queue, seq) {
            (self.visit)(queue, seq);
        }
    }

    #[inline]
    fn subtree(&mut self, node: &Node<Q>) {
        match &node.summary.latest {
            _ if node.summary.none_overlaps(&self.new.range) => {}
            Some(latest) if node.summary.all_overlap(&self.new.range) => {
                latest.iter().for_each(|position| self.report(&position.queue, position.seq));
            }
            _ => self.descend(node),
        }
    }

    #[inline(never)]
    fn descend(&mut self, node: &Node<Q>) {
        // A small history is searched in full, so that the count of skipped waits is exact.
        if self.history.len > SMALL && self.follows_all(&node.summary) {
            return;
        }
        if node.summary.all_overlap(&self.new.range) {
            self.history.search_cost.set(self.history.search_cost.get() + 1);
        }
        if overlap(&node.record.range, &self.new.range) {
            self.report(&node.record.queue, node.record.seq);
        }
        node.children.iter().filter_map(|child| child.root()).for_each(|child| self.subtree(child));
    }

    fn follows_all(&self, summary: &Summary<Q>) -> bool {
        let clock = self.new.clock;
        match &summary.latest {
            Some(latest) => latest.iter().all(|position| {
                !self.is_unsettled_elsewhere(&position.queue, position.seq)
                    || clock.covers(position.queue.frontier().id, position.seq)
            }),
            None => self.history.past_accesses.iter().any(|past| {
                past.access.conflicts_with(self.kind)
                    && summary.newest < past.time
                    && summary.all_overlap(&past.range)
                    && clock.covers(past.position.0, past.position.1)
            }),
        }
    }
}

impl<Q: HasFrontier> History<Q> {
    /// The records of `kind`, if there are any and `access` would conflict with them.
    #[inline(always)]
    fn conflicting(&self, kind: Access, access: Access) -> Option<&Node<Q>> {
        self.trees[kind as usize].root().filter(|_| kind.conflicts_with(access))
    }

    /// Whether such an access of `queue` has no conflict to look for, whatever its range.
    #[inline(always)]
    pub(crate) fn is_private(&self, access: Access, queue: &Arc<Q>) -> bool {
        // Spelt out, as the compiler leaves a loop rolled, and this is on the path of every launch.
        let [reads, writes, shared] = KINDS;
        self.is_private_in(writes, access, queue)
            && self.is_private_in(reads, access, queue)
            && self.is_private_in(shared, access, queue)
    }

    #[inline(always)]
    fn is_private_in(&self, kind: Access, access: Access, queue: &Arc<Q>) -> bool {
        let is_harmless =
            |other: &Position<Q>| Arc::ptr_eq(&other.queue, queue) || other.queue.frontier().has_settled(other.seq);
        match self.conflicting(kind, access).map(|root| root.summary.latest.as_deref()) {
            None => true,
            Some(Some([only])) => is_harmless(only),
            Some(latest) => latest.is_some_and(|latest| latest.iter().all(is_harmless)),
        }
    }

    /// Visits unsettled positions of other queues that `new` conflicts with. Whoever follows those, and all that its
    /// clock covers, follows every conflict.
    #[inline]
    pub(in crate::order) fn for_each_conflict(
        &self,
        new: &NewAccess<'_>,
        queue: Option<&Arc<Q>>,
        mut visit: impl FnMut(&Arc<Q>, u64),
    ) {
        if !new.range.is_empty() {
            for kind in KINDS {
                if let Some(root) = self.conflicting(kind, new.access) {
                    Search { history: self, kind, new, queue, visit: &mut visit }.subtree(root);
                }
            }
        }
    }

    /// The access that a race report names, with a run of elements on which it conflicts. It reads every record.
    ///
    /// Of the conflicts that `new` does not follow, it is the newest on the highest element.
    pub(in crate::order) fn racing_record(&self, new: &NewAccess<'_>) -> Option<(&AccessRecord<Q>, Range<usize>)> {
        let mut racing = Vec::new();
        self.for_each_record(|record| {
            let is_followed =
                record.queue.frontier().has_settled(record.seq) || new.clock.covers(record.queue_id, record.seq);
            if !is_followed && record.access.conflicts_with(new.access) && overlap(&record.range, &new.range) {
                racing.push(record);
            }
        });
        let named = *racing.iter().max_by_key(|record| (record.range.end.min(new.range.end), record.time))?;
        let overwritten = racing.iter().filter(|record| record.access == Access::Write && record.time > named.time);
        let start = overwritten.map(|record| record.range.end).fold(named.range.start.max(new.range.start), usize::max);
        Some((named, start..named.range.end.min(new.range.end)))
    }

    /// Keeps the latest access of each kind for the most recent queues.
    pub(super) fn remember(&mut self, new: &NewAccess<'_>, position: (StreamId, u64)) {
        self.past_accesses.retain(|past| (past.position.0, past.access) != (position.0, new.access));
        self.past_accesses.truncate(MOST_PAST_ACCESSES - 1);
        let past = PastAccess { position, access: new.access, range: new.range.clone(), time: self.time };
        self.past_accesses.insert(0, past);
    }
}
