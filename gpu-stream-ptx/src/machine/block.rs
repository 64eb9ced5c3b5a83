//! A block: its warps take turns, until it finishes or waits for another.

use std::sync::atomic::Ordering::Relaxed;

use super::{
    barrier::Barriers,
    grid::{Grid, coordinates},
    memory::{Recorder, SharedMemory, SpanCache},
    order::Order,
    probe::Trace,
    schedule::lock,
    warp::{Storage, Warp},
};
use crate::{Check, Problem, Report};

/// In a round each warp that can runs for one time slice.
const ROUNDS_IN_TURN: u64 = 8;

/// A block that polls and also writes lets others run after this many turns. So does any block of a cooperative launch.
const TURNS_BEFORE_WAITING: u64 = 64;

/// A block is first probed after this many turns, and again whenever their number has doubled.
const TURNS_BEFORE_PROBE: u64 = 4;

/// A probe copies a block's registers and stacks, so one with more bytes of them gets none.
const LARGEST_PROBED: usize = 256 << 20;

pub(super) enum Turn {
    Finished,
    Continues,
    /// It seems to wait for another block.
    Waits,
    /// In all of this turn it changed no memory, and it came back to a state that it had been in.
    Stuck,
}

/// What has happened since the turn, or the probe, began.
#[derive(Clone, Copy, Default)]
pub(super) struct Activity {
    pub(super) has_polled_global: bool,
    pub(super) has_written_global: bool,
    /// These two are exact only in a probe. A change is one of any memory's contents, or of a clock that was read.
    pub(super) has_read_global: bool,
    pub(super) has_changed: bool,
}

/// What a block's warps share.
pub(super) struct BlockState<'a> {
    pub(super) index: u64,
    pub(super) id: [u32; 3],
    pub(super) shared: SharedMemory,
    /// `None` if no check needs it.
    pub(super) order: Option<Order>,
    pub(super) barriers: Barriers,
    pub(super) spans: SpanCache<'a>,
    /// In a turn of an observed launch, that of the host thread.
    pub(super) recorder: Option<Box<Recorder>>,
    pub(super) has_fenced: bool,
    pub(super) activity: Activity,
    /// While it is probed.
    pub(super) probe: Option<Trace>,
    /// Whether lanes give way to the others of their warp after each time slice, and not only if they poll.
    pub(super) is_fair: bool,
    /// A load of unwritten shared memory. If a store to it comes before the next barrier, the race is the better report.
    pub(super) early_load: Option<Box<Report>>,
    /// What `%clock` gives: the instructions that all warps have run.
    pub(super) instructions: u64,
    /// That of finished warps. With no barrier, one serves them all and stays in the cache.
    pub(super) spare_storage: Vec<Storage>,
}

pub(super) struct Block<'a>(Box<BlockParts<'a>>);

struct BlockParts<'a> {
    state: BlockState<'a>,
    warps: Vec<Warp>,
    /// The indices of the warps, in the order of the next round.
    sequence: Vec<usize>,
    rng: Option<fastrand::Rng>,
    turns: u64,
    longest_probe: u64,
    /// Its next turn is a probe, whatever it is told.
    seems_stuck: bool,
    counted_instructions: u64,
}

impl<'a> Block<'a> {
    pub(super) fn new(grid: &Grid<'a>) -> Self {
        let (shared, warps) = (SharedMemory::new(grid), grid.thread_ids.len());
        let state = BlockState {
            index: 0,
            id: [0; 3],
            order: (shared.is_checked() || grid.global_shadow.is_some()).then(|| Order::new(warps)),
            shared,
            barriers: Barriers::default(),
            spans: SpanCache::default(),
            recorder: None,
            has_fenced: false,
            activity: Activity::default(),
            probe: None,
            is_fair: false,
            early_load: None,
            instructions: 0,
            spare_storage: Vec::new(),
        };
        let (sequence, warps) = ((0..warps).collect(), (0..warps).map(Warp::new).collect());
        Self(Box::new(BlockParts {
            state,
            warps,
            sequence,
            rng: None,
            turns: 0,
            longest_probe: 0,
            seems_stuck: false,
            counted_instructions: 0,
        }))
    }

    /// Makes a new or a finished block the one at `index`.
    pub(super) fn start(&mut self, grid: &Grid<'a>, index: u64) {
        let parts = &mut *self.0;
        let state = &mut parts.state;
        (state.index, state.id, state.is_fair) = (index, coordinates(index, grid.launch.blocks), false);
        state.has_fenced = false;
        state.barriers.reset(parts.warps.len());
        parts.warps.iter_mut().for_each(|warp| warp.start(grid));
        parts.rng = grid.launch.seed.map(|seed| fastrand::Rng::with_seed(seed ^ index.rotate_right(24)));
        (parts.turns, parts.longest_probe, parts.seems_stuck) = (0, ROUNDS_IN_TURN, grid.has_stuck_block.load(Relaxed));
        parts.with_launch_time(grid, |parts| parts.state.order.iter_mut().for_each(Order::start_block));
        parts.state.shared.zero(grid.program.reserved_shared.clone(), parts.state.order.as_ref());
    }

    pub(super) fn index(&self) -> u64 {
        self.0.state.index
    }

    /// How many instructions its warps have run since the last call.
    pub(super) fn take_instruction_count(&mut self) -> u64 {
        let parts = &mut *self.0;
        parts.state.instructions - std::mem::replace(&mut parts.counted_instructions, parts.state.instructions)
    }

    /// Runs it for a while. Unless `probe_rounds` is zero, that is to see whether it is stuck.
    pub(super) fn turn(
        &mut self,
        grid: &Grid<'a>,
        probe_rounds: u64,
        recorder: &mut Option<Box<Recorder>>,
    ) -> Result<Turn, Box<Report>> {
        self.0.state.recorder = recorder.take();
        let turn = self.0.with_launch_time(grid, |parts| match probe_rounds {
            0 if !parts.seems_stuck => parts.plain_turn(grid),
            _ => parts.probe(grid, probe_rounds),
        });
        *recorder = self.0.state.recorder.take();
        // The store that makes it a race may be late, but the junk may also have made a loop endless.
        if matches!(turn, Ok(Turn::Continues)) && !self.0.turns.is_multiple_of(TURNS_BEFORE_WAITING) {
            return turn;
        }
        match (turn, self.0.state.early_load.take()) {
            (Err(race), _) if matches!(race.problem, Problem::SharedRace { .. }) => Err(race),
            // Whatever else went wrong may have come from the junk.
            (turn, early_load) => grid.found_early_load(early_load).and(turn),
        }
    }

    /// Of a thread that can run, if there is one.
    pub(super) fn report(&self, grid: &Grid<'_>, problem: Problem) -> Box<Report> {
        self.0.report(grid, problem)
    }
}

impl<'a> BlockParts<'a> {
    /// Races between blocks need one time for them all. They then run on one thread, and pass it on.
    fn with_launch_time<R>(&mut self, grid: &Grid<'_>, work: impl FnOnce(&mut Self) -> R) -> R {
        let share = |parts: &mut Self| {
            if let (Some(shadow), Some(order)) = (&grid.global_shadow, &mut parts.state.order) {
                order.share_time(&mut lock(shadow).time);
            }
        };
        share(self);
        let result = work(self);
        share(self);
        result
    }

    /// Says whether the block has finished.
    fn round(&mut self, grid: &Grid<'a>) -> Result<bool, Box<Report>> {
        if let Some(rng) = self.rng.as_mut().filter(|_| self.state.probe.is_none()) {
            // Unlike `shuffle`, this draws alike on every platform.
            (1..self.sequence.len()).for_each(|last| self.sequence.swap(last, rng.u32(..=last as u32) as usize));
        }
        let mut has_run_any = false;
        for &index in &self.sequence {
            if self.warps[index].can_run() {
                has_run_any = true;
                self.warps[index].run_slice(grid, &mut self.state)?;
                self.state.release_barriers(grid, &mut self.warps, index)?;
            }
        }
        match self.state.barriers.live_warps() {
            0 => Ok(true),
            _ if has_run_any => Ok(false),
            _ => Err(self.stuck_at_barriers(grid)),
        }
    }

    fn plain_turn(&mut self, grid: &Grid<'a>) -> Result<Turn, Box<Report>> {
        self.state.activity = Activity::default();
        for _ in 0..ROUNDS_IN_TURN {
            if self.round(grid)? {
                return Ok(Turn::Finished);
            }
        }
        self.turns += 1;
        let Activity { has_polled_global, has_written_global, .. } = self.state.activity;
        let has_run_long = self.turns.is_multiple_of(TURNS_BEFORE_WAITING);
        if (has_polled_global && !has_written_global)
            || (has_run_long && (has_polled_global || grid.launch.is_cooperative))
        {
            return Ok(Turn::Waits);
        }
        if self.turns >= TURNS_BEFORE_PROBE && self.turns.is_power_of_two() && grid.launch.checks.has(Check::Deadlock) {
            // It has not been stuck for all of this turn.
            return self
                .probe(grid, self.turns * ROUNDS_IN_TURN)
                .map(|turn| if matches!(turn, Turn::Stuck) { Turn::Waits } else { turn });
        }
        Ok(Turn::Continues)
    }

    /// Runs on, and looks for a cycle: the same registers again, with no change to memory in between.
    fn probe(&mut self, grid: &Grid<'a>, rounds: u64) -> Result<Turn, Box<Report>> {
        (self.longest_probe, self.seems_stuck) = (self.longest_probe.max(rounds), false);
        if self.warps.iter().map(|warp| warp.storage.bytes()).sum::<usize>() > LARGEST_PROBED {
            return Ok(Turn::Continues);
        }
        let turn = self.find_cycle(grid)?;
        self.state.probe = None;
        self.seems_stuck = matches!(turn, Turn::Stuck);
        match turn {
            // Lanes that have not had their turn may be what the others wait for.
            Turn::Stuck if !std::mem::replace(&mut self.state.is_fair, true) => return Ok(Turn::Continues),
            Turn::Stuck if !self.state.activity.has_read_global => return Err(self.report(grid, Problem::Deadlock)),
            Turn::Stuck => grid.has_stuck_block.store(true, Relaxed),
            _ => {}
        }
        Ok(turn)
    }

    fn find_cycle(&mut self, grid: &Grid<'a>) -> Result<Turn, Box<Report>> {
        let mut before = Vec::new();
        (self.state.activity, self.state.probe) = (Activity::default(), Some(Trace::new(grid.program)));
        for round in 0..self.longest_probe {
            if self.round(grid)? {
                return Ok(Turn::Finished);
            }
            if self.state.activity.has_changed {
                break;
            }
            // The first round may only lead into the cycle.
            if round == 0 {
                (before, self.state.probe) = (self.warps.clone(), Some(Trace::new(grid.program)));
                self.state.activity.has_read_global = false;
            } else if self.state.probe.as_ref().is_some_and(|trace| trace.repeats(grid.program, &self.warps, &before)) {
                return Ok(Turn::Stuck);
            }
        }
        Ok(Turn::Continues)
    }

    fn report(&self, grid: &Grid<'_>, problem: Problem) -> Box<Report> {
        let threads = self.warps.iter().flat_map(|warp| warp.threads(grid, self.state.index));
        let spinning = threads.min_by_key(|(_, can_run)| !can_run);
        grid.report(problem, spinning.unwrap_or_default().0)
    }

    fn stuck_at_barriers(&self, grid: &Grid<'_>) -> Box<Report> {
        let mut threads =
            self.warps.iter().flat_map(|warp| warp.threads(grid, self.state.index)).map(|(thread, _)| thread);
        let mut report = grid.report(Problem::Barrier, threads.next().unwrap_or_default());
        report.other =
            threads.find(|other| (other.ptx_line, &other.source) != (report.thread.ptx_line, &report.thread.source));
        report
    }
}
