//! The records of one kind of access, in an interval tree.
//!
//! It is a treap, ordered by extent and then by queue. Each subtree has a summary, with which a search can take or skip
//! it whole. Nothing is removed from a tree: a sweep builds a new one.

use std::{cell::Cell, ops::Range, sync::Arc};

use smallvec::SmallVec;

use super::AccessRecord;
use crate::{
    base::{Extent, StreamId},
    order::Position,
};

/// A summary lists at most this many queues, which bounds the cost of updating it.
const MOST_QUEUES: usize = 64;

/// What the order of records goes by.
pub(super) type Key = (Extent, StreamId);

/// What is known of all records in a subtree.
pub(super) struct Summary<Q> {
    /// It contains them all.
    bounds: Extent,
    /// These two are of the records' first rows.
    greatest_start: usize,
    least_end: usize,
    /// The greatest [`AccessRecord::time`].
    pub(super) newest: u64,
    /// Each queue's latest position; `None` if there are too many queues.
    pub(super) latest: Option<SmallVec<[Position<Q>; 1]>>,
    /// What a search has learnt, for subtrees that have too many queues.
    pub(super) follower: Cell<Option<Follower>>,
}

/// An operation that follows each unsettled record of a subtree, up to a time.
#[derive(Clone, Copy)]
pub(super) struct Follower {
    pub(super) position: (StreamId, u64),
    pub(super) newest: u64,
}

impl<Q> Summary<Q> {
    fn of(record: &AccessRecord<Q>) -> Self {
        let Range { start, end } = record.extent.first_row();
        let latest = Position { queue: record.queue.clone(), seq: record.seq };
        Self {
            bounds: record.extent,
            greatest_start: start,
            least_end: end,
            newest: record.time,
            latest: Some([latest].into()),
            follower: Cell::new(None),
        }
    }

    #[inline]
    pub(super) fn none_overlaps(&self, extent: &Extent) -> bool {
        !self.bounds.overlaps(extent)
    }

    /// It may say no although they do, where rows after the first overlap.
    #[inline]
    pub(super) fn all_overlap(&self, extent: &Extent) -> bool {
        let row = extent.first_row();
        self.greatest_start < row.end && row.start < self.least_end
    }

    #[inline]
    fn add_position(&mut self, queue: &Arc<Q>, seq: u64) {
        let Some(latest) = &mut self.latest else { return };
        match latest.iter_mut().find(|known| Arc::ptr_eq(&known.queue, queue)) {
            Some(known) => known.seq = known.seq.max(seq),
            None => self.add_queue(queue, seq),
        }
    }

    #[cold]
    fn add_queue(&mut self, queue: &Arc<Q>, seq: u64) {
        self.latest.take_if(|latest| latest.len() == MOST_QUEUES);
        self.latest.iter_mut().for_each(|latest| latest.push(Position { queue: queue.clone(), seq }));
    }

    fn add(&mut self, other: &Self) {
        self.bounds = self.bounds.enclosing(&other.bounds);
        self.greatest_start = self.greatest_start.max(other.greatest_start);
        self.least_end = self.least_end.min(other.least_end);
        self.newest = self.newest.max(other.newest);
        match &other.latest {
            Some(latest) => latest.iter().for_each(|position| self.add_position(&position.queue, position.seq)),
            None => self.latest = None,
        }
    }
}

/// A record, and the subtree below it.
pub(super) struct Node<Q> {
    pub(super) record: AccessRecord<Q>,
    pub(super) summary: Summary<Q>,
    /// Random, and no less than its children's, which keeps the tree balanced.
    priority: u64,
    pub(super) children: [Tree<Q>; 2],
}

impl<Q> Node<Q> {
    fn summarise(&mut self) {
        self.summary = Summary::of(&self.record);
        self.children.iter().filter_map(Tree::root).for_each(|child| self.summary.add(&child.summary));
    }
}

pub(super) struct Tree<Q>(Option<Box<Node<Q>>>);

impl<Q> Default for Tree<Q> {
    fn default() -> Self {
        Self(None)
    }
}

impl<Q> Tree<Q> {
    #[inline]
    pub(super) fn root(&self) -> Option<&Node<Q>> {
        self.0.as_deref()
    }

    /// Gives the record with `key` a later position and time. If there is none, the caller must insert one with those.
    #[inline(always)]
    pub(super) fn renew(&mut self, key: Key, (queue, seq): (&Arc<Q>, u64), time: u64) -> Option<&mut AccessRecord<Q>> {
        let mut node = self.0.as_deref_mut()?;
        loop {
            node.summary.newest = time;
            node.summary.add_position(queue, seq);
            if key == node.record.key() {
                break;
            }
            node = node.children[usize::from(key > node.record.key())].0.as_deref_mut()?;
        }
        (node.record.seq, node.record.time, node.record.is_superseded) = (seq, time, false);
        Some(&mut node.record)
    }

    /// Adds a record whose key is new.
    pub(super) fn insert(&mut self, record: AccessRecord<Q>, priority: u64) {
        let summary = Summary::of(&record);
        self.insert_node(Box::new(Node { record, summary, priority, children: Default::default() }));
    }

    fn insert_node(&mut self, new: Box<Node<Q>>) {
        let Some(node) = &mut self.0 else { return self.0 = Some(new) };
        node.summary.add(&new.summary);
        let side = usize::from(new.record.key() > node.record.key());
        node.children[side].insert_node(new);
        let priority = node.priority;
        if let Some(mut child) = node.children[side].0.take_if(|child| child.priority > priority) {
            node.children[side] = std::mem::take(&mut child.children[1 - side]);
            std::mem::swap(&mut node.summary, &mut child.summary);
            node.summarise();
            child.children[1 - side].0 = self.0.take();
            self.0 = Some(child);
        }
    }

    /// Visits at most `budget` of the records that have exactly this extent, those of the newest queues first.
    pub(super) fn for_each_equal(
        &mut self,
        extent: &Extent,
        budget: &mut u64,
        visit: &mut impl FnMut(&mut AccessRecord<Q>),
    ) {
        let Some(node) = self.0.as_deref_mut().filter(|_| *budget > 0) else { return };
        let order = extent.cmp(&node.record.extent);
        if order.is_ge() {
            node.children[1].for_each_equal(extent, budget, visit);
        }
        if order.is_eq() && *budget > 0 {
            *budget -= 1;
            visit(&mut node.record);
        }
        if order.is_le() {
            node.children[0].for_each_equal(extent, budget, visit);
        }
    }

    /// Visits the records that overlap `extent`, and some others.
    pub(super) fn for_each_near<'a>(&'a self, extent: &Extent, visit: &mut impl FnMut(&'a AccessRecord<Q>)) {
        if let Some(node) = self.root().filter(|node| !node.summary.none_overlaps(extent)) {
            visit(&node.record);
            node.children.iter().for_each(|child| child.for_each_near(extent, visit));
        }
    }

    pub(super) fn for_each<'a>(&'a self, visit: &mut impl FnMut(&'a AccessRecord<Q>)) {
        if let Some(node) = self.root() {
            visit(&node.record);
            node.children.iter().for_each(|child| child.for_each(visit));
        }
    }

    /// Moves all records to `records`, in order.
    pub(super) fn drain_into(&mut self, records: &mut Vec<AccessRecord<Q>>) {
        if let Some(mut node) = self.0.take() {
            node.children[0].drain_into(records);
            records.push(node.record);
            node.children[1].drain_into(records);
        }
    }
}
