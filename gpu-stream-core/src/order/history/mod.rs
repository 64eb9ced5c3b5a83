//! Which operations have touched which ranges of a buffer.
//!
//! An access is one record, however it overlaps others and however many rows it has, so adding it takes logarithmic time. A record that a later one
//! supersedes stays until the next sweep. That is harmless: whoever follows the later one follows it too.
//!
//! A search takes logarithmic time too, unless its range has the unsettled work of very many queues. It then visits each
//! record that no earlier search has shown it to follow.

mod search;
#[cfg(all(test, not(gpu_stream_loom)))]
pub(super) mod tests;
mod tree;

use std::{cell::Cell, cmp::Reverse, collections::BTreeMap, hash::BuildHasher, panic::Location, sync::Arc};

use foldhash::quality::FixedState;
use tree::{Key, Tree};

use super::{Clock, HasFrontier};
use crate::base::{Access, Extent, OpName, RangeSet, Site, StreamId};

/// A history with at most this many records is not worth sweeping.
const SMALL: usize = 64;

/// The kinds of access, in the order of their trees.
const KINDS: [Access; 3] = [Access::Read, Access::Write, Access::Shared];

/// An earlier access, which a later one may have to follow.
pub(crate) struct AccessRecord<Q> {
    pub(crate) queue: Arc<Q>,
    pub(crate) seq: u64,
    pub(super) access: Access,
    pub(super) name: OpName,
    pub(super) location: &'static Location<'static>,
    extent: Extent,
    queue_id: StreamId,
    /// Counts the accesses to this buffer.
    time: u64,
    /// A later access of the same kind and extent follows it.
    is_superseded: bool,
}

impl<Q> AccessRecord<Q> {
    #[inline]
    fn key(&self) -> Key {
        (self.extent, self.queue_id)
    }
}

/// An access that is about to be made.
pub(crate) struct NewAccess<'a> {
    pub(crate) extent: Extent,
    pub(crate) access: Access,
    pub(crate) site: Site<'a>,
    /// All that it follows already. It covers the earlier work of its own queue.
    pub(crate) clock: &'a Clock,
}

/// The accesses to one buffer that a later access may still have to follow.
///
/// It resembles a race detector's shadow memory, kept by range rather than for each address.
pub(crate) struct History<Q> {
    /// One for each of [`KINDS`], so that a read never looks at other reads.
    trees: [Tree<Q>; 3],
    time: u64,
    len: usize,
    len_when_swept: usize,
    /// How many records searches have visited one by one since the last sweep.
    search_cost: Cell<usize>,
}

impl<Q> Default for History<Q> {
    fn default() -> Self {
        let trees = Default::default();
        Self { trees, time: 0, len: 0, len_when_swept: 0, search_cost: Cell::new(0) }
    }
}

/// The same in every run, so that no cost depends on chance.
fn random_for(time: u64) -> u64 {
    FixedState::default().hash_one(time)
}

impl<Q: HasFrontier> History<Q> {
    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(crate) fn for_each_record<'a>(&'a self, mut visit: impl FnMut(&'a AccessRecord<Q>)) {
        self.trees.iter().for_each(|tree| tree.for_each(&mut visit));
    }

    /// Adds an access. The caller orders it after all that it conflicts with.
    #[inline(always)]
    pub(crate) fn insert(&mut self, new: &NewAccess<'_>, (queue, seq): (&Arc<Q>, u64)) {
        if new.extent.is_empty() {
            return;
        }
        self.time += 1;
        let key = (new.extent, queue.frontier().id);
        match self.trees[new.access as usize].renew(key, (queue, seq), self.time) {
            Some(record) => {
                record.location = new.site.location;
                record.name.set(new.site.name);
            }
            None => self.add_record(new, (queue, seq)),
        }
        // The searches have cost as much as a sweep will, which may spare the next ones.
        if self.search_cost.get() > 16 * self.len {
            self.sweep();
        }
    }

    #[inline(never)]
    fn add_record(&mut self, new: &NewAccess<'_>, (queue, seq): (&Arc<Q>, u64)) {
        let (tree, random) = (&mut self.trees[new.access as usize], random_for(self.time));
        // Half the time it looks at four records, a quarter of the time at eight, and so on. That costs a logarithm on
        // average, and reaches every record in the end.
        let mut budget = 4 << random.trailing_zeros().min(32);
        tree.for_each_equal(&new.extent, &mut budget, &mut |old| {
            old.is_superseded = old.is_superseded || new.clock.covers(old.queue_id, old.seq);
        });
        let record = AccessRecord {
            queue: queue.clone(),
            seq,
            access: new.access,
            name: new.site.name.clone(),
            location: new.site.location,
            extent: new.extent,
            queue_id: queue.frontier().id,
            time: self.time,
            is_superseded: false,
        };
        tree.insert(record, random);
        self.len += 1;
        if self.len > SMALL.max(2 * self.len_when_swept) {
            self.sweep();
        }
    }

    /// Drops the records that have settled, or that later ones supersede.
    #[inline(never)]
    fn sweep(&mut self) {
        let mut records = Vec::with_capacity(self.len);
        self.trees.iter_mut().for_each(|tree| tree.drain_into(&mut records));
        records.retain(|record| !record.is_superseded && !record.queue.frontier().has_settled(record.seq));
        let mut newest_first: Vec<_> = records.iter_mut().collect();
        newest_first.sort_unstable_by_key(|record| Reverse(record.time));
        // A write follows every earlier access to its bytes. Any other access follows those of its own queue.
        let mut later: BTreeMap<Option<(StreamId, Access)>, RangeSet> = BTreeMap::new();
        for record in newest_first {
            let alike = (record.access != Access::Write).then_some((record.queue_id, record.access));
            record.is_superseded =
                [None, alike].iter().any(|key| later.get(key).is_some_and(|set| set.contains(&record.extent.hull())));
            if record.extent.is_contiguous() {
                later.entry(alike).or_default().insert(record.extent.hull());
            }
        }
        records.retain(|record| !record.is_superseded);
        (self.len, self.len_when_swept) = (records.len(), records.len());
        self.search_cost.set(0);
        for record in records {
            let priority = random_for(record.time);
            self.trees[record.access as usize].insert(record, priority);
        }
    }
}
