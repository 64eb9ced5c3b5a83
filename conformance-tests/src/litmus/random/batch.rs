//! What proptest draws for a batch: one body, and how each run of it differs.

use proptest::{collection::vec, prelude::*};

use super::{
    DEVICE_BUFFERS, Op, Operations, STREAMS, Span, Step, op,
    plan::{self, Anchor, EffectPlan, LEN, Plan, Tile},
    remedy, span, value,
};
use crate::litmus::work::{Contents, Pattern};

#[derive(Clone, Debug)]
pub(super) struct Batch {
    /// Here a step's stream counts from the batch's, so zero is the batch's own.
    pub(super) body: Vec<Step>,
    pub(super) runs: Vec<Variation>,
}

/// How one run differs from the body as drawn. Only `cut` is likely to change the edges, and so the shape.
#[derive(Clone, Copy, Debug)]
pub(super) struct Variation {
    /// Added to each value.
    scalar: u8,
    /// Added to each device buffer's slot.
    rotation: usize,
    /// Whether ranges count from the other end, and regions start eight bytes later.
    is_moved: bool,
    /// Taken from each length and width.
    cut: usize,
}

pub(super) fn batch() -> impl Strategy<Value = Batch> {
    let plain = |runs| (vec(inner_step(), 1..8), vec(variation(), runs)).prop_map(|(body, runs)| Batch { body, runs });
    let inner = (0..8_usize, prop_oneof![Just(0), 0..STREAMS], plain(1..2), remedy());
    (plain(1..8), proptest::option::weighted(0.2, inner)).prop_map(|(mut outer, inner)| {
        if let Some((at, stream, inner, remedy)) = inner {
            outer.body.insert(at.min(outer.body.len()), Step { stream, op: Op::Batch(inner), remedy });
        }
        outer
    })
}

/// Mostly work that is deferred, so that stretches are long enough to have edges.
fn inner_step() -> impl Strategy<Value = Step> {
    let on_device = || span(0..DEVICE_BUFFERS, LEN);
    let op = prop_oneof![
           3 => (on_device(), value()).prop_map(|(to, value)| Op::Fill(to, value)),
           7 => (on_device(), on_device()).prop_map(|(from, to)| Op::Add(from, to)),
           1 => (on_device(), on_device()).prop_map(|(from, to)| Op::Copy(from, to)),
           1 => (0..DEVICE_BUFFERS).prop_map(Op::Alloc),
           14 => plan::deferrable().prop_map(Op::Work),
           1 => super::device_op(LEN),
           1 => super::host_op(LEN),
           2 => self::op(Operations::Extended),
    1 => plan::replay().prop_map(Op::Work),
       ];
    let stream = prop_oneof![8 => Just(0), 1 => 1..STREAMS];
    (stream, op, remedy()).prop_map(|(stream, op, remedy)| Step { stream, op, remedy })
}

fn variation() -> impl Strategy<Value = Variation> {
    let cut = prop_oneof![5 => Just(0), 1 => 1..4_usize];
    let scalar = prop_oneof![1 => Just(0), 2 => any::<u8>()];
    let rotation = prop_oneof![Just(0), 0..DEVICE_BUFFERS];
    (scalar, rotation, prop::bool::weighted(0.3), cut).prop_map(|(scalar, rotation, is_moved, cut)| Variation {
        scalar,
        rotation,
        is_moved,
        cut,
    })
}

impl Variation {
    /// `whole` is the length of each buffer.
    pub(super) fn of_op(self, op: Op, whole: usize) -> Op {
        let span = |Span { slot, start, len }| {
            let start = if self.is_moved { whole - start - len } else { start };
            Span { slot: self.of_slot(slot), start, len: len.saturating_sub(self.cut) }
        };
        match op {
            Op::Fill(to, value) => Op::Fill(span(to), self.of_value(value)),
            Op::HostFill(to, value) => Op::HostFill(span(to), self.of_value(value)),
            Op::Copy(from, to) => Op::Copy(span(from), span(to)),
            Op::Add(from, to) => Op::Add(span(from), span(to)),
            Op::Alloc(slot) => Op::Alloc(self.of_slot(slot)),
            Op::DropBuffer(slot) => Op::DropBuffer(self.of_slot(slot)),
            Op::Work(plan) => Op::Work(self.of_plan(plan)),
            Op::Batch(Batch { body, runs }) => {
                let body = body.into_iter().map(|step| Step { op: self.of_op(step.op, whole), ..step }).collect();
                Op::Batch(Batch { body, runs })
            }
            other => other,
        }
    }

    fn of_plan(self, plan: Plan) -> Plan {
        match plan {
            Plan::Alloc(slot, Contents::Bytes(pattern), filler) => {
                Plan::Alloc(self.of_slot(slot), Contents::Bytes(self.of_pattern(pattern)), filler)
            }
            Plan::Alloc(slot, contents, filler) => Plan::Alloc(self.of_slot(slot), contents, filler),
            Plan::Fill(to, pattern) => Plan::Fill(self.of_tile(to), self.of_pattern(pattern)),
            Plan::Copy(from, to) => Plan::Copy(self.of_tile(from), self.of_tile(to)),
            Plan::Upload(to, padding, pattern) => Plan::Upload(self.of_tile(to), padding, self.of_pattern(pattern)),
            Plan::Download(from, padding) => Plan::Download(self.of_tile(from), padding),
            Plan::Bump(to, amount) => Plan::Bump(self.of_tile(to), self.of_value(amount)),
            Plan::Foreign { effects, is_keyed } => {
                let effects = effects.into_iter().map(|(effect, are_declared)| (self.of_effect(effect), are_declared));
                Plan::Foreign { effects: effects.collect(), is_keyed }
            }
            Plan::Replay(plans) => Plan::Replay(plans.into_iter().map(|plan| self.of_plan(plan)).collect()),
        }
    }

    fn of_effect(self, effect: EffectPlan) -> EffectPlan {
        match effect {
            EffectPlan::Unused(tile, access) => EffectPlan::Unused(self.of_tile(tile), access),
            EffectPlan::Fill(to, byte) => EffectPlan::Fill(self.of_tile(to), byte.wrapping_add(self.scalar)),
            EffectPlan::Copy(from, to) => EffectPlan::Copy(self.of_tile(from), self.of_tile(to)),
        }
    }

    fn of_tile(self, tile: Tile) -> Tile {
        let anchor = match tile.anchor {
            Anchor::Byte(byte) if self.is_moved => Anchor::Byte(byte + 8),
            other => other,
        };
        Tile { slot: self.of_slot(tile.slot), anchor, width: tile.width.saturating_sub(self.cut), ..tile }
    }

    fn of_slot(self, slot: usize) -> usize {
        if slot < DEVICE_BUFFERS { (slot + self.rotation) % DEVICE_BUFFERS } else { slot }
    }

    fn of_value(self, value: u32) -> u32 {
        value.wrapping_add(self.scalar.into())
    }

    fn of_pattern(self, pattern: Pattern) -> Pattern {
        Pattern(pattern.0.wrapping_add(self.scalar))
    }
}
