//! Accesses that are going on now, such as the live guards on a buffer.

use std::{collections::BTreeMap, ops::Range};

use super::{Access, Extent};

/// Accesses of one kind and size class are sorted by start, so a search can begin just before its range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Key<T> {
    access: Access,
    /// It has fewer than two to the power of this many elements.
    size_class: u32,
    start: usize,
    end: usize,
    /// `None` only in the bounds of a search.
    tag: Option<T>,
}

impl<T> Key<T> {
    fn new(range: &Range<usize>, access: Access, tag: T) -> Self {
        let size_class = usize::BITS - range.len().leading_zeros();
        Self { access, size_class, start: range.start, end: range.end, tag: Some(tag) }
    }

    fn first(access: Access, size_class: u32, start: usize) -> Self {
        Self { access, size_class, start, end: 0, tag: None }
    }
}

/// A multiset of accesses, each with a tag, that finds a conflict without looking at them all.
#[derive(Debug)]
#[doc(hidden)]
pub struct AccessSet<T>(BTreeMap<Key<T>, usize>);

impl<T> Default for AccessSet<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Ord + Copy> AccessSet<T> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn insert(&mut self, range: &Range<usize>, access: Access, tag: T) {
        *self.0.entry(Key::new(range, access, tag)).or_default() += 1;
    }

    pub fn remove(&mut self, range: &Range<usize>, access: Access, tag: T) {
        let key = Key::new(range, access, tag);
        match self.0.get_mut(&key) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = self.0.remove(&key),
        }
    }

    /// The kind and the tag of an access that conflicts with this one.
    #[inline]
    pub fn conflict(&self, extent: &Extent, access: Access) -> Option<(Access, T)> {
        if self.is_empty() { None } else { self.search(extent, access) }
    }

    #[inline(never)]
    fn search(&self, extent: &Extent, access: Access) -> Option<(Access, T)> {
        let hull = extent.hull();
        let key = self.candidates(&hull, access).find(|key| extent.overlaps(&(key.start..key.end).into()))?;
        Some((key.access, key.tag?))
    }

    /// The accesses of a conflicting kind that start near enough to reach `range`.
    fn candidates(&self, range: &Range<usize>, access: Access) -> impl Iterator<Item = &Key<T>> {
        let next_group =
            |last: &&Key<T>| Some(self.0.range(Key::first(last.access, last.size_class + 1, 0)..).next()?.0);
        let groups = std::iter::successors(self.0.keys().next(), next_group)
            .filter(move |first| first.access.conflicts_with(access));
        groups.flat_map(move |&Key { access, size_class, .. }| {
            let longest = 1_usize.unbounded_shl(size_class).wrapping_sub(1);
            let [from, to] =
                [range.start.saturating_sub(longest), range.end].map(|at| Key::first(access, size_class, at));
            self.0.range(from..to).rev().map(|(key, _)| key)
        })
    }
}

#[cfg(all(test, not(gpu_stream_loom)))]
mod tests {
    use super::*;
    use crate::base::overlap;

    #[test]
    fn a_guard_on_one_part_looks_at_few_of_the_others() {
        const PARTS: usize = 3000;
        for len in [1, 5, 64] {
            let mut set = AccessSet::default();
            // One long access must not widen the search among the short ones.
            set.insert(&(PARTS * len..3 * PARTS * len), Access::Read, ());
            for part in (0..PARTS).map(|index| index * 7919 % PARTS) {
                let range = part * len..(part + 1) * len;
                assert!(set.candidates(&range, Access::Write).count() <= 2);
                set.insert(&range, Access::Write, ());
            }
        }
    }

    #[test]
    fn a_conflict_is_found_exactly_if_a_live_access_has_one() {
        let (mut rng, mut set, mut live) = (fastrand::Rng::with_seed(1), AccessSet::default(), Vec::new());
        for _ in 0..5000 {
            let (start, longest) = (rng.usize(..300), 1 << rng.u32(..7));
            let (range, access) = (start..start + rng.usize(..longest), [Access::Read, Access::Write][rng.usize(..2)]);
            let conflicts =
                |(other, kind): &(Range<usize>, Access)| overlap(other, &range) && kind.conflicts_with(access);
            assert_eq!(set.conflict(&range.clone().into(), access).is_some(), live.iter().any(conflicts));
            set.insert(&range, access, ());
            live.push((range, access));
            if live.len() > 12 {
                let (range, access) = live.swap_remove(rng.usize(..live.len()));
                set.remove(&range, access, ());
            }
        }
    }
}
