//! A block's sixteen barriers. As on a GPU they count warps, and a warp arrives once all of its live lanes have.

use super::{
    block::BlockState,
    fault::{Fault, Outcome},
    grid::Grid,
    order::Clock,
    warp::{Group, State, Warp},
};
use crate::{
    Check, Problem, Report,
    program::{Barrier, BarrierKind, Op, Pc, RareOp, Tally},
    registers::{LANES, Mask, lanes},
};

const BARRIERS: usize = 16;

#[derive(Default)]
struct BarrierState {
    /// How many warps it waits for, if not for all.
    expected: Option<u32>,
    arrived: u32,
    /// A bit for each warp that has arrived and waits.
    waiting: Mask,
    /// Of the lanes that have brought a predicate, how many there are, and in how many it holds.
    voters: u32,
    ayes: u32,
    /// The first thread that came with the promise that all run the same instruction.
    aligned: Option<(usize, Group)>,
    /// What the warps that have arrived follow, if only some take part.
    clock: Option<Box<Clock>>,
}

#[derive(Default)]
pub(super) struct Barriers {
    all: [BarrierState; BARRIERS],
    /// A bit for each that some lane has come to since it last completed.
    in_use: Mask,
    /// A bit for each warp that has not finished.
    live_warps: Mask,
}

impl Barriers {
    pub(super) fn reset(&mut self, warps: usize) {
        lanes(std::mem::take(&mut self.in_use)).for_each(|id| self.all[id] = BarrierState::default());
        self.live_warps = Mask::MAX >> (LANES - warps);
    }

    pub(super) fn live_warps(&self) -> u32 {
        self.live_warps.count_ones()
    }
}

fn kind_at(grid: &Grid<'_>, pc: Pc) -> Option<BarrierKind> {
    let Op::Rare(op) = &grid.program.code[pc as usize].op else { return None };
    if let RareOp::Barrier(barrier) = **op { Some(barrier.kind) } else { None }
}

impl Warp {
    pub(super) fn wait_at_barrier(
        &mut self,
        grid: &Grid<'_>,
        block: &mut BlockState<'_>,
        group: Group,
        barrier: &Barrier,
    ) -> Outcome {
        let (registers, lane) = (self.storage.registers(grid, &group.frame), group.first_lane());
        let (id, threads) =
            (registers.row(barrier.id)[lane] as usize, barrier.threads.map(|threads| registers.row(threads)[lane]));
        let Some(state) = block.barriers.all.get_mut(id) else {
            return Err(Fault::bad_operand(format!("named barrier {id}, and a block has {BARRIERS}"), lane));
        };
        if let Some(threads) = threads.filter(|threads| !threads.is_multiple_of(LANES as u32)) {
            return Err(Fault::bad_operand(
                format!("gave a barrier {threads} threads, which is no multiple of {LANES}"),
                lane,
            ));
        }
        state.expected = threads.map(|threads| threads / LANES as u32).filter(|warps| *warps > 0);
        if barrier.is_aligned && threads.is_none() && grid.launch.checks.has(Check::Barrier) {
            let (thread, first) = *state.aligned.get_or_insert((LANES * self.index + lane, group));
            if (first.pc, first.frame.call_site) != (group.pc, group.frame.call_site) {
                let near = |thread, group| grid.thread_near(block.index, thread, group);
                let fault =
                    || Box::new(Fault { other: Some(near(thread, &first)), ..*Fault::new(Problem::Barrier, lane) });
                grid.found(Check::Barrier, fault, |fault| {
                    fault.into_report(grid, near(LANES * self.index + lane, &group))
                })?;
            }
        }
        if let BarrierKind::Reduce { predicate, .. } = barrier.kind {
            state.voters += group.lanes.count_ones();
            state.ayes += (group.lanes & registers.mask(predicate)).count_ones();
        }
        block.barriers.in_use |= 1 << id;
        self.groups.add(Group { state: State::AtBarrier(id as u8), ..group });
        Ok(())
    }

    /// The barrier at which all of its live lanes are, if there is one.
    fn common_barrier(&self) -> Option<usize> {
        let State::AtBarrier(id) = self.groups.0.first()?.state else { return None };
        self.groups.0.iter().all(|group| group.state == State::AtBarrier(id)).then_some(id.into())
    }

    /// Lets all lanes go on. Those at a reduction get the result from `ayes` of `voters`.
    fn pass_barrier(&mut self, grid: &Grid<'_>, ayes: u32, voters: u32) {
        for group in &mut self.groups.0 {
            if let Some(BarrierKind::Reduce { tally, result, .. }) = kind_at(grid, group.pc) {
                let value = match tally {
                    Tally::Count => ayes,
                    Tally::All => u32::from(ayes == voters).wrapping_neg(),
                    Tally::Any => u32::from(ayes > 0).wrapping_neg(),
                };
                self.storage.registers(grid, &group.frame).set_row(result, &[value; LANES], group.lanes);
            }
            *group = group.next(group.lanes);
        }
    }
}

impl BlockState<'_> {
    /// Counts the warp at `index`, whose time slice has just ended, if it has arrived or finished.
    pub(super) fn release_barriers(
        &mut self,
        grid: &Grid<'_>,
        warps: &mut [Warp],
        index: usize,
    ) -> Result<(), Box<Report>> {
        let warp = &mut warps[index];
        if warp.live == 0 {
            self.barriers.live_warps &= !(1 << index);
        } else if let Some(id) = warp.common_barrier() {
            let state = &mut self.barriers.all[id];
            state.arrived += 1;
            if let Some(order) = self.order.as_mut().filter(|_| state.expected.is_some()) {
                order.release(index, state.clock.get_or_insert_default());
            }
            match warp.groups.0.iter().all(|group| matches!(kind_at(grid, group.pc), Some(BarrierKind::Arrive))) {
                true => warp.pass_barrier(grid, 0, 0),
                false => state.waiting |= 1 << index,
            }
        }
        lanes(self.barriers.in_use).try_for_each(|id| self.complete_barrier(grid, warps, id))
    }

    fn complete_barrier(&mut self, grid: &Grid<'_>, warps: &mut [Warp], id: usize) -> Result<(), Box<Report>> {
        let (live, state) = (self.barriers.live_warps, &mut self.barriers.all[id]);
        // Warps that have exited count as arrived, but a count that the block never had is not reached.
        let has_all = state.waiting == live && state.expected.is_none_or(|expected| expected as usize <= warps.len());
        if !has_all && state.arrived < state.expected.unwrap_or(live.count_ones()) {
            return Ok(());
        }
        let BarrierState { waiting, voters, ayes, clock, .. } = std::mem::take(state);
        self.barriers.in_use &= !(1 << id);
        lanes(waiting).for_each(|index| warps[index].pass_barrier(grid, ayes, voters));
        match (&mut self.order, clock) {
            (Some(order), Some(clock)) if !has_all => lanes(waiting).for_each(|index| order.acquire(index, &clock)),
            (Some(order), _) => order.sync_block(),
            (None, _) => {}
        }
        grid.found_early_load(self.early_load.take())
    }
}
