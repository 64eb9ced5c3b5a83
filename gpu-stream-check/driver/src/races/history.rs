//! The accesses to one allocation that a later one may still race with.

use std::sync::Arc;

use super::{ByteSet, byte_set::Lines, shadow::Shadow};
use crate::engine::Operation;

/// A history with at most this many segments is not worth sweeping.
const SMALL: usize = 64;

/// What an operation does to some bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Access {
    Read,
    Write,
    /// An atomic update or a volatile store.
    Atomic,
    /// The same by an operation that signals: another's `Atomic` or `Poll` of these bytes then follows it.
    Release,
    /// A volatile or acquiring load.
    Poll,
}

impl Access {
    const ALL: [Self; 5] = [Self::Read, Self::Write, Self::Atomic, Self::Release, Self::Poll];
    pub(crate) const WRITES: [Self; 3] = [Self::Write, Self::Atomic, Self::Release];

    fn conflicts(self) -> &'static [Self] {
        match self {
            Self::Read => &Self::WRITES,
            Self::Write => &Self::ALL,
            Self::Atomic | Self::Release => &[Self::Read, Self::Write],
            Self::Poll => &[Self::Write],
        }
    }
}

/// It resembles a race detector's shadow memory, kept for runs of lines.
#[derive(Default)]
pub(crate) struct History {
    /// One for each kind of access, so that a read never looks at other reads.
    shadows: [Shadow; Access::ALL.len()],
    len_when_swept: usize,
    /// How often accesses have met settled records since then.
    settled_met: usize,
}

impl History {
    /// Gives `visit` the operations that have made one of `accesses` to some of `bytes`. It may get each many times.
    pub(super) fn for_each_in(
        &self,
        accesses: &[Access],
        bytes: &ByteSet,
        mut visit: impl FnMut(Access, &Arc<Operation>, Lines),
    ) {
        for &access in accesses {
            for lines in bytes.lines() {
                self.shadows[access as usize].for_each_in(lines, |operation, shared| visit(access, operation, shared));
            }
        }
    }

    /// Gives `on_race` the accesses that race with one of an operation that has finished.
    pub(super) fn find_races(
        &mut self,
        (operation, access): (&Arc<Operation>, Access),
        bytes: &ByteSet,
        mut on_race: impl FnMut(Access, &Arc<Operation>, Lines),
    ) {
        let mut settled_met = self.settled_met;
        self.for_each_in(access.conflicts(), bytes, |other_access, other, shared| {
            settled_met += usize::from(other.has_settled());
            let polls_flag = (access == Access::Poll && other.is_flag_write())
                || (other_access == Access::Poll && operation.is_flag_write());
            // The other can follow this one if it ran during it, and saw its signal.
            if !(operation.follows(other) || other.follows(operation) || polls_flag) {
                on_race(other_access, other, shared);
            }
        });
        self.settled_met = settled_met;
    }

    /// Finds the races of an access, and adds it.
    pub(super) fn add(
        &mut self,
        (operation, access): (&Arc<Operation>, Access),
        bytes: &ByteSet,
        on_race: impl FnMut(Access, &Arc<Operation>, Lines),
    ) {
        self.find_races((operation, access), bytes, on_race);
        for lines in bytes.lines() {
            // A write follows each earlier access to its bytes, or has just been reported. But a race with an allocation
            // gives way to one with the work after it.
            if access == Access::Write && !operation.is_allocation() {
                self.shadows.iter_mut().for_each(|shadow| shadow.remove(lines));
            }
            self.shadows[access as usize].add(lines, operation);
        }
        if self.len().max(self.settled_met) > SMALL.max(2 * self.len_when_swept) {
            self.shadows.iter_mut().for_each(Shadow::remove_settled);
            (self.len_when_swept, self.settled_met) = (self.len(), 0);
        }
    }

    fn len(&self) -> usize {
        self.shadows.iter().map(Shadow::len).sum()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::{
        engine::TestStream,
        races::byte_set::tests::{addresses, random_rows},
    };

    #[test]
    fn the_first_race_is_found_when_and_where_a_comparison_of_all_pairs_finds_it() {
        let mut rng = fastrand::Rng::with_seed(2);
        let mut outcomes = [0; 2];
        for _ in 0..300 {
            let (mut history, mut streams) = (History::default(), [(); 3].map(|()| TestStream::default()));
            let mut all: Vec<(Arc<Operation>, Access, BTreeSet<u64>)> = Vec::new();
            let has_raced = (0..25).any(|_| {
                let access = [Access::Read, Access::Read, Access::Write, Access::Atomic, Access::Poll][rng.usize(..5)];
                let bytes = ByteSet::from_iter(random_rows(&mut rng));
                let waits = all.iter().rev().take(4).filter(|_| rng.u8(..4) > 0).map(|(operation, ..)| &**operation);
                let operation = streams[all.len() * all.len() / 3 % 3].finish_next(waits);
                let (own, mut found) = (addresses(bytes.lines()), BTreeSet::new());
                history.add((&operation, access), &bytes, |_, _, shared| found.extend(addresses(&[shared])));
                let racing = all
                    .iter()
                    .filter(|(other, kind, _)| access.conflicts().contains(kind) && !operation.follows(other));
                assert_eq!(found, racing.flat_map(|(.., bytes)| bytes & &own).collect());
                all.push((operation, access, own));
                !found.is_empty()
            });
            outcomes[usize::from(has_raced)] += 1;
        }
        assert!(outcomes.iter().all(|count| *count > 30), "{outcomes:?}");
    }

    #[test]
    fn what_the_host_has_observed_is_forgotten() {
        let (mut history, mut stream) = (History::default(), TestStream::default());
        for index in 0..10_000 {
            let operation = stream.finish_next([]);
            history
                .add((&operation, Access::Write), &(128 * index..128 * index + 4).into(), |_, _, _| panic!("a race"));
            operation.clock().expect("it has finished").observe();
        }
        assert!(history.len() <= SMALL + 1, "{}", history.len());
    }

    #[test]
    fn settled_records_of_many_streams_are_not_met_again_and_again() {
        let (mut history, bytes) = (History::default(), ByteSet::from(0..4));
        let mut add = |access| {
            let operation = TestStream::default().finish_next([]);
            history.add((&operation, access), &bytes, |_, _, _| panic!("a race"));
            operation
        };
        let updates = Vec::from_iter((0..200).map(|_| add(Access::Atomic)));
        updates.iter().for_each(|update| update.clock().expect("it has finished").observe());
        add(Access::Read);
        assert_eq!(history.shadows[Access::Atomic as usize].len(), 0);
    }

    #[test]
    fn unordered_readers_keep_a_few_records_each_and_all_race_with_a_write() {
        let (mut history, mut readers) = (History::default(), [(); 20].map(|()| TestStream::default()));
        let bytes = ByteSet::from(0..64);
        for index in 0..2000 {
            history.add((&readers[index % 20].finish_next([]), Access::Read), &bytes, |_, _, _| panic!("a race"));
        }
        let mut raced = Vec::new();
        let writer = TestStream::default().finish_next([]);
        history.add((&writer, Access::Write), &bytes, |_, reader, _| raced.push(reader.stream_id()));
        assert!(raced.len() <= 41, "{}", raced.len());
        assert_eq!(BTreeSet::from_iter(raced).len(), 20);
    }
}
