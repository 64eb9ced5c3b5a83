//! Shuffles, votes and their like. Lanes may run the two halves of one in different places, so each leaves its value with
//! the warp, and takes its result once all of its mask have come.

use std::array;

use super::{
    block::BlockState,
    grid::Grid,
    order::Order,
    warp::{Group, State, Warp},
};
use crate::{
    program::{Collective, CollectiveKind as Kind, Op, RareOp, Reduction},
    registers::{LANE_BITS, LANES, Lanes, Mask, Registers, Row, by_value, lanes, mask_where},
};

/// What lanes have brought to a collective.
#[derive(Clone, Default)]
pub(super) struct Exchange {
    /// The low and the high words.
    values: [Row; 2],
    members: Row,
}

impl Exchange {
    #[inline(always)]
    pub(super) fn deposit(&mut self, registers: &Registers<'_>, collective: &Collective, mask: Mask) {
        // A shuffle from a lane that takes no part is undefined, so it does not matter what the others hold.
        for (row, slot) in self.values.iter_mut().zip(collective.value) {
            row.set(registers.row(slot), mask);
        }
        let mut members = collective.members.map_or([mask; LANES], |members| *registers.row(members));
        // A lane that leaves itself out is undefined too.
        if mask_where(|lane| members[lane] & LANE_BITS[lane] == 0) & mask != 0 {
            members = array::from_fn(|lane| members[lane] | LANE_BITS[lane]);
        }
        self.members.set(&members, mask);
    }

    /// Whether those that have `arrived` need no other lane. One that has exited counts as arrived.
    #[inline(always)]
    pub(super) fn has_all(&self, arrived: Mask, live: Mask) -> bool {
        arrived & mask_where(|lane| self.members.0[lane] & live & !arrived != 0) == 0
    }

    /// Parts `mask` into the sets of lanes that name the same members, and gives each with its live members.
    fn teams(&self, mask: Mask, live: Mask) -> impl Iterator<Item = (Mask, Mask)> {
        by_value(&self.members.0, mask).map(move |(members, team)| (team, members & live))
    }

    /// The manual promises this only of `bar.warp.sync`, but on a GPU each collective brings its lanes together.
    pub(super) fn order(&self, order: &mut Order, warp: usize, mask: Mask, live: Mask) {
        self.teams(mask, live).for_each(|(_, members)| order.sync_lanes(warp, members, live));
    }

    /// Gives the lanes in `mask` their results.
    #[inline(always)]
    pub(super) fn finish(&self, registers: &mut Registers<'_>, collective: &Collective, mask: Mask, live: Mask) {
        let Some(result) = collective.result else { return };
        let (values, holds) = match collective.kind {
            Kind::ShuffleUp => self.shuffle(registers, collective, |lane, distance, _, _| lane - distance),
            Kind::ShuffleDown => self.shuffle(registers, collective, |lane, distance, _, _| lane + distance),
            Kind::ShuffleButterfly => self.shuffle(registers, collective, |lane, flips, _, _| lane ^ flips),
            Kind::ShuffleIndex => {
                self.shuffle(registers, collective, |_, index, first, segment| first | (index & !segment))
            }
            kind => self.combine(kind, mask, live),
        };
        registers.set_row(result, &values, mask);
        if let Some(predicate) = collective.predicate {
            registers.set_row(predicate, &LANE_BITS.map(|bit| u32::from(holds & bit != 0).wrapping_neg()), mask);
        }
    }

    /// `source` gets a lane, its operand, the first lane of its segment and the segment mask.
    #[inline(always)]
    fn shuffle(
        &self,
        registers: &Registers<'_>,
        collective: &Collective,
        source: impl Fn(i32, i32, i32, i32) -> i32,
    ) -> (Lanes<u32>, Mask) {
        let (operands, bounds) = (registers.row(collective.selectors[0]), registers.row(collective.selectors[1]));
        let (mut values, mut in_range, is_up) = ([0; LANES], 0, collective.kind == Kind::ShuffleUp);
        for lane in 0..LANES {
            let (own, clamp, segment) = (lane as i32, bounds[lane] as i32 & 31, (bounds[lane] >> 8) as i32 & 31);
            let (source, bound) =
                (source(own, operands[lane] as i32 & 31, own & segment, segment), (own & segment) | (clamp & !segment));
            let is_in_range = if is_up { source >= bound } else { source <= bound };
            in_range |= if is_in_range { LANE_BITS[lane] } else { 0 };
            values[lane] = if is_in_range { source } else { own } as u32;
        }
        for value in &mut values {
            *value = self.values[0].0[*value as usize % LANES];
        }
        (values, in_range)
    }

    fn combine(&self, kind: Kind, mask: Mask, live: Mask) -> (Lanes<u32>, Mask) {
        let ([Row(low), Row(high)], mut results, mut holds) = (&self.values, Row::default(), 0);
        let equal_to = |own: usize| mask_where(|lane| (low[lane], high[lane]) == (low[own], high[own]));
        let (truth, ayes) = (|holds: bool| u32::from(holds).wrapping_neg(), mask_where(|lane| low[lane] != 0));
        for (team, members) in self.teams(mask, live) {
            let (ayes, leader) = (ayes & members, members.trailing_zeros() as usize % LANES);
            let result = match kind {
                Kind::All => truth(ayes == members),
                Kind::Any => truth(ayes != 0),
                Kind::Uniform => truth(ayes == members || ayes == 0),
                Kind::Ballot => ayes,
                Kind::Reduce(reduction) => {
                    lanes(members).map(|lane| low[lane]).reduce(|a, b| reduce(reduction, a, b)).unwrap_or(0)
                }
                Kind::Elect => {
                    holds |= LANE_BITS[leader];
                    leader as u32
                }
                Kind::MatchAll if equal_to(leader) & members == members => {
                    holds |= team;
                    members
                }
                Kind::MatchAny => {
                    lanes(team).for_each(|lane| results.0[lane] = equal_to(lane) & members);
                    continue;
                }
                _ => 0,
            };
            results.set(&[result; LANES], team);
        }
        (results.0, holds)
    }
}

fn reduce(reduction: Reduction, a: u32, b: u32) -> u32 {
    match reduction {
        Reduction::Add => a.wrapping_add(b),
        Reduction::MinSigned => (a as i32).min(b as i32) as u32,
        Reduction::MinUnsigned => a.min(b),
        Reduction::MaxSigned => (a as i32).max(b as i32) as u32,
        Reduction::MaxUnsigned => a.max(b),
        Reduction::And => a & b,
        Reduction::Or => a | b,
        Reduction::Xor => a ^ b,
    }
}

/// The instruction that `group` waits at, if it is a collective.
fn awaited<'a>(grid: &Grid<'a>, group: &Group) -> Option<&'a Collective> {
    match &grid.program.code[group.pc as usize].op {
        Op::Rare(op) if group.state == State::AtCollective => match &**op {
            RareOp::Collective(collective) => Some(collective),
            _ => None,
        },
        _ => None,
    }
}

impl Warp {
    pub(super) fn wait_at_collective(
        &mut self,
        grid: &Grid<'_>,
        block: &mut BlockState<'_>,
        group: Group,
        collective: &Collective,
    ) {
        self.exchange.get_or_insert_default().deposit(
            &self.storage.registers(grid, &group.frame),
            collective,
            group.lanes,
        );
        self.groups.add(Group { state: State::AtCollective, ..group });
        self.release_collectives(grid, block);
    }

    /// Lets those lanes go on for which all members have come or exited.
    #[inline]
    pub(super) fn release_collectives(&mut self, grid: &Grid<'_>, block: &mut BlockState<'_>) {
        let Some(exchange) =
            self.exchange.as_ref().filter(|_| self.groups.0.iter().any(|group| group.state == State::AtCollective))
        else {
            return;
        };
        let waiting: Vec<_> = self.groups.0.iter().filter_map(|group| Some((*group, awaited(grid, group)?))).collect();
        self.groups.0.retain(|group| group.state != State::AtCollective);
        for (group, collective) in &waiting {
            let mut released = 0;
            for (team, members) in exchange.teams(group.lanes, self.live) {
                // A member that waits with another mask is at an earlier collective, which the others have no part in.
                let alike = waiting
                    .iter()
                    .filter(|(_, other)| other.kind == collective.kind)
                    .fold(0, |all, (other, _)| all | other.lanes);
                let arrived = alike & mask_where(|lane| exchange.members.0[lane] & self.live == members);
                released |= if members & !arrived == 0 { team } else { 0 };
            }
            exchange.finish(&mut self.storage.registers(grid, &group.frame), collective, released, self.live);
            block.order.iter_mut().for_each(|order| exchange.order(order, self.index, released, self.live));
            self.groups.add(group.next(released));
            self.groups.add(Group { lanes: group.lanes & !released, ..*group });
        }
    }
}
