//! The order that one queue's operations must keep, found from their accesses. Each is a *step*, numbered from zero.

use std::cell::OnceCell;

use smallvec::SmallVec;

use crate::base::{Access, Extent, RangeSet};

/// An access is compared with at most this many earlier ones. Past that it follows them all, and takes their place.
const MOST_COMPARED: usize = 1024;

/// Bytes that a step touches, by address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StepAccess {
    pub(crate) extent: Extent,
    pub(crate) step: u32,
    /// Accesses in different address spaces never overlap.
    pub(crate) space: u16,
    pub(crate) access: Access,
}

/// For each step, those that it follows directly.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Edges {
    before: Vec<u32>,
    /// Where each step's part of `before` ends.
    ends: Vec<u32>,
}

impl Edges {
    pub(crate) fn step_count(&self) -> usize {
        self.ends.len()
    }

    pub(crate) fn before(&self, step: usize) -> &[u32] {
        let start = step.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.before[start as usize..self.ends[step] as usize]
    }

    pub(crate) fn add_step(&mut self, before: impl IntoIterator<Item = u32>) {
        self.before.extend(before);
        self.ends.push(self.before.len() as u32);
    }
}

/// All that some steps may write. It is worked out when it is first needed.
#[derive(Default)]
pub(crate) struct WrittenBytes(OnceCell<RangeSet>);

impl WrittenBytes {
    /// Whether `new` has the conflicts of `old`, as far as that shows without finding them: the two may differ only in
    /// reads of bytes that no step writes, such as the row of an embedding. `old` is a part of `all`, which has the
    /// same writes in each call.
    pub(crate) fn keeps_conflicts(&self, all: &[StepAccess], old: &[StepAccess], new: &[StepAccess]) -> bool {
        let find_written = || {
            let mut written = RangeSet::default();
            all.iter().filter(|it| it.access != Access::Read).for_each(|it| written.insert(it.extent.hull()));
            written
        };
        let is_unwritten = |it: &StepAccess| !self.0.get_or_init(find_written).overlaps(&it.extent.hull());
        // Where a write has moved, this ends before the written bytes are worked out.
        let mut moved_reads = SmallVec::<[_; 32]>::new();
        for (old, new) in old.iter().zip(new).filter(|(old, new)| old != new) {
            if [old.access, new.access] != [Access::Read; 2] {
                return false;
            }
            moved_reads.extend([old, new]);
        }
        old.len() == new.len() && moved_reads.into_iter().all(is_unwritten)
    }
}

/// The fewest edges that order all conflicts, and what they imply. It keeps its memory from one use to the next.
///
/// Overlapping shared accesses conflict here, as they keep their order on one queue.
#[derive(Default)]
pub(crate) struct Dependencies {
    edges: Edges,
    /// A row for each step, with a bit for each step that it follows.
    follows: Vec<u64>,
    row_len: usize,
    /// The space, start and index of each access.
    by_address: Vec<(u16, usize, u32)>,
    /// The accesses of one run of overlapping ones that no later write has covered.
    reads: Vec<(Extent, u32)>,
    writes: Vec<(Extent, u32)>,
}

impl Dependencies {
    /// `accesses` are in the order of their steps, and none is empty.
    pub(crate) fn find(&mut self, step_count: usize, accesses: &[StepAccess]) {
        self.row_len = step_count.div_ceil(64);
        self.follows.clear();
        self.follows.resize(step_count * self.row_len, 0);
        let mut by_address = std::mem::take(&mut self.by_address);
        by_address.clear();
        by_address.extend(accesses.iter().zip(0..).map(|(it, index)| (it.space, it.extent.hull().start, index)));
        by_address.sort_unstable();
        let mut rest = &mut by_address[..];
        while let Some(&(space, start, first)) = rest.first() {
            let end_of = |index: u32| accesses[index as usize].extent.hull().end;
            let (mut len, mut end) = (1, end_of(first));
            while let Some(next) = rest.get(len).filter(|next| next.0 == space && next.1 < end) {
                (len, end) = (len + 1, end.max(end_of(next.2)));
            }
            let (overlapping, after) = rest.split_at_mut(len);
            overlapping.sort_unstable_by_key(|(_, _, index)| *index);
            self.mark_conflicts((start..end).into(), overlapping.iter().map(|it| &accesses[it.2 as usize]));
            rest = after;
        }
        self.by_address = by_address;
        self.reduce(step_count);
    }

    pub(crate) fn edges(&self) -> &Edges {
        &self.edges
    }

    /// Whether `step` follows `earlier`, directly or not.
    pub(crate) fn follows(&self, step: u32, earlier: u32) -> bool {
        self.follows[step as usize * self.row_len + earlier as usize / 64] >> (earlier % 64) & 1 == 1
    }

    /// `accesses` are in order, and are all those within `hull`.
    fn mark_conflicts<'a>(&mut self, hull: Extent, accesses: impl Iterator<Item = &'a StepAccess>) {
        let Self { follows, row_len, reads, writes, .. } = self;
        reads.clear();
        writes.clear();
        for &StepAccess { extent, step, access, .. } in accesses {
            let compared = writes.len() + if access == Access::Read { 0 } else { reads.len() };
            let (extent, access) = if compared > MOST_COMPARED { (hull, Access::Write) } else { (extent, access) };
            let row = &mut follows[step as usize * *row_len..];
            let mut follow = |&(other, earlier): &(Extent, u32)| {
                if earlier != step && extent.overlaps(&other) {
                    row[earlier as usize / 64] |= 1 << (earlier % 64);
                }
            };
            writes.iter().for_each(&mut follow);
            if access == Access::Read {
                reads.push((extent, step));
                continue;
            }
            reads.iter().for_each(follow);
            [&mut *reads, &mut *writes].into_iter().for_each(|live| live.retain(|(other, _)| !extent.covers(other)));
            writes.push((extent, step));
        }
    }

    /// Turns each row's conflicts into all that the step follows, and keeps as edges those that no other implies.
    fn reduce(&mut self, step_count: usize) {
        let (Edges { before, ends }, len) = (&mut self.edges, self.row_len);
        before.clear();
        ends.clear();
        let mut implied = vec![0_u64; len];
        for step in 0..step_count {
            let (earlier_rows, row) = self.follows.split_at_mut(step * len);
            implied.fill(0);
            // Latest first, as only a later step can imply an earlier one.
            for word in (0..=step / 64).rev() {
                while let Some(bit) = (row[word] & !implied[word]).checked_ilog2() {
                    let earlier = word * 64 + bit as usize;
                    before.push(earlier as u32);
                    implied[word] |= 1 << bit;
                    implied[..=word].iter_mut().zip(&earlier_rows[earlier * len..]).for_each(|(all, its)| *all |= its);
                }
            }
            row[..len].copy_from_slice(&implied);
            ends.push(before.len() as u32);
        }
    }
}

#[cfg(all(test, not(gpu_stream_loom)))]
pub(super) mod tests {
    use super::*;
    use crate::base::extent::tests::random_extent;

    pub(in crate::order) fn random_accesses(rng: &mut fastrand::Rng, step_count: usize) -> Vec<StepAccess> {
        let (mut accesses, len) = (Vec::new(), 40 << rng.u32(..6));
        for step in 0..step_count as u32 {
            for _ in 0..rng.usize(..4) {
                let access = [Access::Read, Access::Read, Access::Write, Access::Shared][rng.usize(..4)];
                accesses.push(StepAccess { extent: random_extent(rng, len).0, step, space: rng.u16(..2), access });
            }
        }
        accesses.retain(|access| !access.extent.is_empty());
        accesses
    }

    fn conflict(a: &StepAccess, b: &StepAccess) -> bool {
        a.space == b.space && a.extent.overlaps(&b.extent) && [a.access, b.access] != [Access::Read; 2]
    }

    #[test]
    fn steps_follow_just_what_their_conflicts_imply_with_no_edge_to_spare() {
        let (mut rng, mut found) = (fastrand::Rng::with_seed(1), Dependencies::default());
        for _ in 0..60 {
            let count = rng.usize(..140);
            let accesses = random_accesses(&mut rng, count);
            found.find(count, &accesses);
            let mut follows = vec![vec![false; count]; count];
            for later in &accesses {
                for earlier in accesses.iter().filter(|it| it.step < later.step && conflict(it, later)) {
                    let (step, earlier) = (later.step as usize, earlier.step as usize);
                    (0..count).for_each(|it| follows[step][it] |= it == earlier || follows[earlier][it]);
                }
            }
            for (step, row) in follows.iter().enumerate() {
                assert!((0..count).all(|it| found.follows(step as u32, it as u32) == row[it]));
                let is_direct =
                    |&it: &usize| row[it] && !(0..count).any(|between| row[between] && follows[between][it]);
                assert!(
                    found.edges().before(step).iter().map(|it| *it as usize).eq((0..count).rev().filter(is_direct))
                );
            }
        }
    }

    #[test]
    fn accesses_that_are_said_to_keep_their_conflicts_have_the_same_edges() {
        let (mut rng, mut found, mut kept) = (fastrand::Rng::with_seed(2), Dependencies::default(), 0);
        for _ in 0..3000 {
            let (old, other) = (random_accesses(&mut rng, 5), random_accesses(&mut rng, 5));
            let mut new = old.clone();
            if let (Some(changed), Some(other)) = (rng.choice(&mut new), other.first()) {
                (changed.extent, changed.access) = (other.extent, other.access);
            }
            if WrittenBytes::default().keeps_conflicts(&old, &old, &new) {
                kept += usize::from(old != new);
                found.find(5, &old);
                let edges = found.edges().clone();
                found.find(5, &new);
                assert_eq!(*found.edges(), edges, "{old:?} and {new:?}");
            }
        }
        assert!(kept > 30, "{kept}");
    }

    #[test]
    fn conflicts_are_kept_past_the_limit_on_comparisons() {
        let part = |step: usize, access| StepAccess {
            extent: (step % 1500..step % 1500 + 1).into(),
            step: step as u32,
            space: 0,
            access,
        };
        let whole = StepAccess { extent: (0..1500).into(), ..part(0, Access::Read) };
        let accesses: Vec<_> = [whole].into_iter().chain((1..4000).map(|step| part(step, Access::Write))).collect();
        let mut found = Dependencies::default();
        found.find(4000, &accesses);
        assert!((1..4000).all(|step| found.follows(step, 0)));
        assert!((1501..4000).all(|step| found.follows(step, step - 1500)));
        assert!((2..1000).all(|step| found.edges().before(step) == [0]));
    }
}
