//! Which block runs when, and on which thread.

use std::{
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use super::{
    block::{Block, Turn},
    grid::Grid,
    memory::Recorder,
};
use crate::{Check, Problem, Progress, Report};

/// A launch stays on its own thread for this many instructions of warps, which take longer than waking others does.
const SOLO_INSTRUCTIONS: u64 = 10_000;

/// Between looks at memory that only something outside the launch can change.
const NAP: Duration = Duration::from_millis(1);

/// Only the user's `print` can panic, and not while a lock is held.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The `index`-th of a shuffle of `0..count`, which may be too many to list.
fn shuffled(mut index: u64, count: u64, seed: u64) -> u64 {
    let bits = u64::BITS - (count - 1).leading_zeros();
    let mask = (1 << bits) - 1;
    // Each step is a bijection on numbers of that many bits, so following it leads back into the range.
    loop {
        let mut rng = fastrand::Rng::with_seed(seed);
        for _ in 0..4 {
            index = index.wrapping_mul(rng.u64(..) | 1).wrapping_add(rng.u64(..)) & mask;
            index ^= index >> (bits / 2).max(1);
        }
        if index < count {
            return index;
        }
    }
}

/// One go over the blocks that wait, and then over new ones for as long as there is room.
struct Pass<'g, 'a> {
    grid: &'g Grid<'a>,
    blocks: u64,
    started: AtomicU64,
    /// The blocks that waited at the start of this pass, and those that wait at its end.
    to_resume: Mutex<Vec<Block<'a>>>,
    waiting: Mutex<Vec<Block<'a>>>,
    waiting_count: AtomicU32,
    /// Finished blocks, for their memory.
    spare: Mutex<Vec<Block<'a>>>,
    /// If it is not zero, each block that waits is probed for at least this many rounds.
    probe_rounds: u64,
    has_finished_any: AtomicBool,
    are_all_stuck: AtomicBool,
    /// The lowest block's, so that the report does not depend on the threads' timing.
    failure: Mutex<Option<Box<Report>>>,
    failed_block: AtomicU64,
}

pub(super) fn run(grid: &Grid<'_>) -> Result<(), Box<Report>> {
    let mut pass = Pass {
        grid,
        blocks: grid.launch.blocks.iter().map(|blocks| u64::from(*blocks)).product(),
        started: AtomicU64::new(0),
        to_resume: Mutex::default(),
        waiting: Mutex::default(),
        waiting_count: AtomicU32::new(0),
        spare: Mutex::default(),
        probe_rounds: 0,
        has_finished_any: AtomicBool::new(false),
        are_all_stuck: AtomicBool::new(true),
        failure: Mutex::default(),
        failed_block: AtomicU64::new(u64::MAX),
    };
    let mut fruitless_passes = 0_u64;
    loop {
        pass.run();
        if let Some(report) = lock(&pass.failure).take() {
            return Err(report);
        }
        let mut waiting = std::mem::take(&mut *lock(&pass.waiting));
        let Some(lowest) = waiting.iter().min_by_key(|block| block.index()) else {
            if pass.started.load(Relaxed) >= pass.blocks {
                return Ok(());
            }
            continue;
        };
        if pass.are_all_stuck.swap(true, Relaxed) {
            if (grid.launch.supervise)(Progress::Stuck).is_break() {
                return Err(lowest.report(grid, Problem::Deadlock));
            }
            std::thread::sleep(NAP);
        } else {
            fruitless_passes = if pass.has_finished_any.swap(false, Relaxed) { 0 } else { fruitless_passes + 1 };
            let probes = fruitless_passes.is_power_of_two() && grid.launch.checks.has(Check::Deadlock);
            pass.probe_rounds = if probes { fruitless_passes } else { 0 };
        }
        waiting.reverse();
        *lock(&pass.to_resume) = waiting;
    }
}

impl<'a> Pass<'_, 'a> {
    fn run(&self) {
        let launch = self.grid.launch;
        if self.blocks == 1 || launch.host_threads <= 1 || launch.seed.is_some() || self.grid.global_shadow.is_some() {
            return self.work(&mut |_| {});
        }
        rayon::in_place_scope(|scope| {
            let mut instructions_left = Some(SOLO_INSTRUCTIONS);
            self.work(&mut |instructions| {
                let Some(left) = instructions_left else { return };
                instructions_left = left.checked_sub(instructions);
                if instructions_left.is_none() {
                    (1..self.blocks.min(rayon::current_num_threads().min(launch.host_threads) as u64))
                        .for_each(|_| scope.spawn(|_| self.work(&mut |_| {})));
                }
            });
        });
    }

    /// `after_turn` gets the number of instructions that each turn of a block ran.
    fn work(&self, after_turn: &mut dyn FnMut(u64)) {
        let recorders = self.grid.observer.map(|observer| &observer.recorders);
        let mut recorder = recorders.map(|recorders| lock(recorders).pop().unwrap_or_default());
        let next_to_resume = || lock(&self.to_resume).pop();
        while let Some(block) = next_to_resume() {
            self.waiting_count.fetch_sub(1, Relaxed);
            let finished = self.advance(block, self.probe_rounds, &mut recorder, after_turn);
            lock(&self.spare).extend(finished);
        }
        let mut spare = None;
        while let Some(index) = self.next_block() {
            let mut block = spare.or_else(|| lock(&self.spare).pop()).unwrap_or_else(|| Block::new(self.grid));
            block.start(self.grid, index);
            spare = self.advance(block, 0, &mut recorder, after_turn);
        }
        lock(&self.spare).extend(spare);
        if let Some(recorders) = recorders {
            lock(recorders).extend(recorder);
        }
    }

    fn next_block(&self) -> Option<u64> {
        let launch = self.grid.launch;
        let has_room = launch.is_cooperative || self.waiting_count.load(Relaxed) < launch.resident_blocks.max(1);
        if !has_room || self.failed_block.load(Relaxed) != u64::MAX {
            return None;
        }
        let index = Some(self.started.fetch_add(1, Relaxed)).filter(|index| *index < self.blocks)?;
        Some(launch.seed.map_or(index, |seed| shuffled(index, self.blocks, seed)))
    }

    /// Runs `block` until it waits or fails, or else gives it back finished.
    fn advance(
        &self,
        mut block: Block<'a>,
        mut probe_rounds: u64,
        recorder: &mut Option<Box<Recorder>>,
        after_turn: &mut dyn FnMut(u64),
    ) -> Option<Block<'a>> {
        while block.index() < self.failed_block.load(Relaxed) {
            let mut turn = block.turn(self.grid, std::mem::take(&mut probe_rounds), recorder);
            after_turn(block.take_instruction_count());
            if !matches!(turn, Ok(Turn::Stuck)) && self.are_all_stuck.load(Relaxed) {
                self.are_all_stuck.store(false, Relaxed);
            }
            if matches!(turn, Ok(Turn::Continues | Turn::Waits | Turn::Finished))
                && (self.grid.launch.supervise)(Progress::Running).is_break()
            {
                turn = Err(block.report(self.grid, Problem::Stopped));
            }
            match turn {
                Ok(Turn::Continues) => {}
                Ok(Turn::Finished) => {
                    if !self.has_finished_any.load(Relaxed) {
                        self.has_finished_any.store(true, Relaxed);
                    }
                    return Some(block);
                }
                Ok(Turn::Waits | Turn::Stuck) => {
                    self.waiting_count.fetch_add(1, Relaxed);
                    lock(&self.waiting).push(block);
                    return None;
                }
                Err(report) => {
                    let mut failure = lock(&self.failure);
                    if block.index() < self.failed_block.fetch_min(block.index(), Relaxed) {
                        *failure = Some(report);
                    }
                }
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shuffle_has_each_block_once_and_seeds_give_each_order() {
        for count in [1, 2, 3, 8, 100, 1025] {
            let mut order: Vec<_> = (0..count).map(|index| shuffled(index, count, count)).collect();
            order.sort_unstable();
            assert!(order.into_iter().eq(0..count));
        }
        let orders: std::collections::HashSet<_> =
            (0..100).map(|seed| [0, 1, 2].map(|index| shuffled(index, 3, seed))).collect();
        assert_eq!(orders.len(), 6);
    }
}
