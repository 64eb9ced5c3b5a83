use std::collections::BTreeSet;

use super::*;
use crate::{
    base::extent::tests::random_extent,
    order::{Frontier, Waits},
};

thread_local! {
    static LOOKS: Cell<usize> = const { Cell::new(0) };
}

/// A queue that counts how often a history looks at it: a measure of cost that no machine's speed changes.
pub(in crate::order) struct Counted(pub(in crate::order) Arc<Frontier>);

impl HasFrontier for Counted {
    fn frontier(&self) -> &Frontier {
        LOOKS.set(LOOKS.get() + 1);
        &self.0
    }
}

pub(in crate::order) struct TestQueue {
    pub(in crate::order) handle: Arc<Counted>,
    pub(in crate::order) frontier: Arc<Frontier>,
    pub(in crate::order) clock: Clock,
    pub(in crate::order) seq: u64,
}

impl TestQueue {
    pub(in crate::order) fn new() -> Self {
        let frontier = Frontier::new("q".into(), Waits::Strict);
        Self { handle: Arc::new(Counted(frontier.clone())), frontier, clock: Clock::default(), seq: 0 }
    }

    pub(in crate::order) fn new_access(&self, extent: impl Into<Extent>, access: Access) -> NewAccess<'_> {
        let site = Site { name: &OpName::Builtin("test"), location: Location::caller() };
        NewAccess { extent: extent.into(), access, site, clock: &self.clock }
    }

    /// Makes the access, and gives the positions that it had yet to follow.
    pub(in crate::order) fn touch(
        &mut self,
        history: &mut History<Counted>,
        extent: impl Into<Extent>,
        access: Access,
    ) -> Vec<(StreamId, u64)> {
        let (new, mut hazards) = (self.new_access(extent, access), Vec::new());
        history.for_each_conflict(&new, Some((&self.handle, self.seq + 1)), |queue, seq, is_followed| {
            hazards.extend((!is_followed).then_some((queue.0.id, seq)));
        });
        history.insert(&new, (&self.handle, self.seq + 1));
        self.seq += 1;
        self.clock.tick(&self.frontier, self.seq);
        hazards
    }
}

/// An access that was made, with its position and its clock.
type Made = (Extent, Access, Arc<Frontier>, u64, Clock);

#[test]
fn following_what_a_search_finds_follows_every_conflict_and_nothing_else() {
    for seed in 0..90 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (len, width) = ([8, 100, 3000][seed as usize % 3], [3, 40, 300][seed as usize / 3 % 3]);
        let (mut history, mut queues) = (History::default(), Vec::from_iter((0..width).map(|_| TestQueue::new())));
        let mut all: Vec<Made> = Vec::new();
        for _ in 0..500 + 2 * width {
            let (start, access) = (rng.usize(..len), KINDS[rng.usize(..4) % 3]);
            let range = if rng.u8(..8) == 0 { 0..len } else { start..start + rng.usize(..=(len - start).min(12)) };
            let extent = if seed >= 60 && rng.u8(..8) > 0 { random_extent(&mut rng, len).0 } else { range.into() };
            let queue = &mut queues[rng.usize(..width)];
            let conflicts = all.iter().filter(|old| old.0.overlaps(&extent) && old.1.conflicts_with(access));
            let conflicts: BTreeMap<_, _> = conflicts.map(|old| ((old.2.id, old.3), old)).collect();
            let is_followed = |clock: &Clock| {
                conflicts.values().all(|(_, _, other, seq, _)| other.has_settled(*seq) || clock.covers(other.id, *seq))
            };
            let races = history.racing_record(&queue.new_access(extent, access)).is_some();
            assert_eq!(races, !is_followed(&queue.clock), "seed {seed}");
            let mut clock = queue.clock.clone();
            for hazard in queue.touch(&mut history, extent, access) {
                clock.join(&conflicts.get(&hazard).unwrap_or_else(|| panic!("seed {seed}: no such conflict")).4);
            }
            assert!(is_followed(&clock), "seed {seed}");
            clock.tick(&queue.frontier, queue.seq);
            queue.clock = clock.clone();
            if rng.u8(..100) == 0 {
                clock.observe();
            }
            all.push((extent, access, queue.frontier.clone(), queue.seq, clock));
        }
    }
}

/// Ten times the size may take 20 times the looks: a logarithm more than linear, and far from quadratic.
#[track_caller]
fn assert_scales(program: impl Fn(&mut History<Counted>, usize)) {
    let [small, large] = [400, 4000].map(|size| {
        LOOKS.set(0);
        program(&mut History::default(), size);
        LOOKS.get()
    });
    assert!(large <= 20 * small, "{small} looks, and then {large}");
}

#[test]
fn a_decoder_that_appends_on_one_queue_and_reads_all_on_another_scales() {
    assert_scales(|history, rows| {
        let (mut writer, mut reader) = (TestQueue::new(), TestQueue::new());
        for row in 0..rows {
            assert!(writer.touch(history, row..row + 1, Access::Write).is_empty());
            assert_eq!(reader.touch(history, 0..row + 1, Access::Read), [(writer.frontier.id, writer.seq)]);
            reader.clock.join(&writer.clock);
        }
    });
}

#[test]
fn a_decoder_that_appends_on_a_new_queue_each_time_scales() {
    assert_scales(|history, rows| {
        let mut reader = TestQueue::new();
        for row in 0..rows {
            let mut writer = TestQueue::new();
            writer.touch(history, row..row + 1, Access::Write);
            reader.clock.join(&writer.clock);
            assert!(reader.touch(history, 0..row + 1, Access::Read).is_empty());
        }
    });
}

#[test]
fn a_decoder_with_several_layers_in_one_buffer_and_a_new_queue_for_each_step_scales() {
    assert_scales(|history, rows| {
        let mut before = Clock::default();
        for row in 0..rows {
            let mut step = TestQueue::new();
            step.clock.join(&before);
            for layer in [0, rows, 2 * rows] {
                assert!(step.touch(history, layer + row..layer + row + 1, Access::Write).is_empty());
                assert!(step.touch(history, layer..layer + row + 1, Access::Read).is_empty());
            }
            before = step.clock;
        }
    });
}

#[test]
fn many_readers_of_what_many_wrote_scale_if_all_wait_for_one_event() {
    assert_scales(|history, count| {
        let mut gather = TestQueue::new();
        for shard in 0..count {
            let mut writer = TestQueue::new();
            writer.touch(history, shard..shard + 1, Access::Write);
            gather.clock.join(&writer.clock);
        }
        gather.clock.tick(&gather.frontier, 1);
        for _ in 0..count {
            let mut reader = TestQueue::new();
            reader.clock.join(&gather.clock);
            assert!(reader.touch(history, 0..count, Access::Read).is_empty());
        }
    });
}

#[test]
fn what_a_search_has_learnt_hides_no_later_write_and_helps_no_stranger() {
    const COUNT: usize = 500;
    let (mut history, mut gather) = (History::default(), TestQueue::new());
    let mut writers = Vec::from_iter((0..COUNT).map(|_| TestQueue::new()));
    for (shard, writer) in writers.iter_mut().enumerate() {
        writer.touch(&mut history, shard..shard + 1, Access::Write);
        gather.clock.join(&writer.clock);
    }
    assert!(gather.touch(&mut history, 0..COUNT, Access::Read).is_empty());
    assert_eq!(TestQueue::new().touch(&mut history, 0..COUNT, Access::Read).len(), COUNT);
    writers[7].touch(&mut history, 7..8, Access::Write);
    assert_eq!(gather.touch(&mut history, 0..COUNT, Access::Read), [(writers[7].frontier.id, 2)]);
}

#[test]
fn a_race_report_looks_only_near_its_range() {
    assert_scales(|history, count| {
        let (mut writer, other) = (TestQueue::new(), TestQueue::new());
        (0..count).for_each(|at| _ = writer.touch(history, at..at + 1, Access::Write));
        assert!((0..count).all(|at| history.racing_record(&other.new_access(at..at + 1, Access::Read)).is_some()));
    });
}

#[test]
fn random_reads_of_what_a_few_queues_wrote_in_fragments_scale() {
    assert_scales(|history, len| {
        let (mut writers, mut rng) = ([(); 8].map(|()| TestQueue::new()), fastrand::Rng::with_seed(1));
        (0..len)
            .map(|index| index * 7919 % len)
            .for_each(|at| _ = writers[at % 8].touch(history, at..at + 1, Access::Write));
        for _ in 0..len {
            let start = rng.usize(..len / 2);
            let hazards = TestQueue::new().touch(history, start..start + len / 2, Access::Read);
            assert_eq!(BTreeSet::from_iter(hazards.iter().map(|(id, _)| id)).len(), 8);
        }
    });
}

#[test]
fn many_readers_and_then_many_small_writes_scale() {
    assert_scales(|history, count| {
        let mut writer = TestQueue::new();
        for _ in 0..count {
            let mut reader = TestQueue::new();
            reader.touch(history, 0..count, Access::Read);
            writer.clock.join(&reader.clock);
        }
        (0..count).for_each(|at| assert!(writer.touch(history, at..at + 1, Access::Write).is_empty()));
    });
}

#[test]
fn column_tiles_on_many_queues_and_then_reads_of_the_whole_image_scale() {
    assert_scales(|history, columns| {
        let mut reader = TestQueue::new();
        for column in (0..columns).map(|index| index * 7919 % columns) {
            let mut writer = TestQueue::new();
            assert!(writer.touch(history, Extent::pitched(7 + column, 1, 1000, columns), Access::Write).is_empty());
            reader.clock.join(&writer.clock);
        }
        (0..columns).for_each(|_| assert!(reader.touch(history, 7..7 + 1000 * columns, Access::Read).is_empty()));
    });
}

#[test]
fn a_search_among_column_tiles_passes_over_nearly_all() {
    const COLUMNS: usize = 4000;
    let (mut history, mut writer) = (History::default(), TestQueue::new());
    let column = |index| Extent::pitched(index, 1, 1000, COLUMNS);
    (0..COLUMNS).for_each(|index| _ = writer.touch(&mut history, column(index), Access::Write));
    let mut visited = 0;
    history.trees[Access::Write as usize].for_each_near(&column(1234), &mut |_| visited += 1);
    assert!((1..60).contains(&visited), "{visited}");
}

#[test]
fn records_that_have_settled_are_swept() {
    let (mut history, mut queue) = (History::default(), TestQueue::new());
    for index in 0..10_000 {
        queue.touch(&mut history, index..index + 1, Access::Write);
        queue.clock.observe();
    }
    assert!(history.len <= SMALL + 1);
}

#[test]
fn random_ranges_of_one_queue_do_not_add_up() {
    let (mut history, mut queue, mut rng) = (History::default(), TestQueue::new(), fastrand::Rng::with_seed(1));
    for _ in 0..10_000 {
        let start = rng.usize(..100);
        queue.touch(&mut history, start..start + rng.usize(..100), KINDS[rng.usize(..3)]);
    }
    assert!(history.len <= 200, "{}", history.len);
}

#[test]
fn reads_that_later_reads_follow_do_not_add_up() {
    let (mut history, mut before) = (History::default(), Clock::default());
    for _ in 0..300 {
        let mut readers = [(); 20].map(|()| TestQueue::new());
        for reader in &mut readers {
            reader.clock.join(&before);
            (0..3).for_each(|part| _ = reader.touch(&mut history, part..part + 1, Access::Read));
        }
        readers.iter().for_each(|reader| before.join(&reader.clock));
    }
    assert!(history.len <= 400, "{}", history.len);
}
