//! Turns plans into valid work.

use gpu_stream::Access;

use super::Writer;
use crate::litmus::{
    Action, Statement,
    model::{Footprint, conflict},
    random::{
        Gating, Remedy, Span,
        plan::{Anchor, BYTES, EffectPlan, Plan, Tile},
    },
    region::Region,
    script::Instruction,
    work::{Contents, Effect, Operand, Recorded, Work},
};

impl Writer {
    /// Declares what the plan needs. Gives `None` for one that makes no sense here, or that is written already.
    pub(super) fn work(&mut self, stream: usize, plan: Plan, remedy: Option<Remedy>) -> Option<Work> {
        // A download blocks the host. So may building a graph, on a GPU.
        let may_block = self.gating != Gating::Frozen;
        match plan {
            Plan::Alloc(slot, contents, filler) => {
                self.alloc_with(slot, stream, |stream, name, len| {
                    Instruction::Work(stream, Work::Alloc { name, len, contents })
                });
                if matches!(contents, Contents::Uninit) {
                    self.initialise(slot, filler.unwrap_or(stream), remedy);
                }
                None
            }
            Plan::Fill(to, pattern) => Some(Work::Fill(self.region(Tile { height: 1, ..to }, stream), pattern)),
            Plan::Copy(from, to) if from.slot != to.slot => {
                let (from, to) = self.regions(from, to, stream);
                Some(Work::Copy { from, to })
            }
            Plan::Upload(to, padding, pattern) => Some(Work::Upload { to: self.region(to, stream), padding, pattern }),
            Plan::Download(from, padding) if may_block => {
                let from = self.region(from, stream);
                Some(Work::Download { expected: self.values.bytes_of(&from), from, padding })
            }
            Plan::Bump(to, amount) => {
                Some(Work::Bump(self.region(Tile { element: size_of::<u32>(), height: 1, ..to }, stream), amount))
            }
            Plan::Foreign { effects, is_keyed } => {
                let effects = effects.into_iter().map(|(plan, are_declared)| self.effect(plan, are_declared, stream));
                let effects = declare_aliased_writes(effects.collect());
                // An empty capture is an error.
                Some(Work::Foreign { is_keyed: is_keyed && effects.iter().any(writes_a_byte), effects })
            }
            Plan::Replay(plans) if may_block => {
                Some(Work::Replay(record(plans.into_iter().filter_map(|plan| self.work(stream, plan, remedy)))))
            }
            _ => None,
        }
    }

    /// Fills a whole buffer. That may race with its allocation, but is never left out.
    fn initialise(&mut self, slot: usize, stream: usize, remedy: Option<Remedy>) {
        let whole = self.slice(Span { slot, start: 0, len: self.len }, stream);
        let fill = Statement::On(self.stream(stream), Action::Fill(whole, 0x0403_0201));
        self.push_with(fill.into(), remedy.map(|_| Remedy::Wait));
    }

    fn effect(&mut self, plan: EffectPlan, [first, second]: [bool; 2], stream: usize) -> Effect {
        let operand = |region, is_declared| Operand { region, is_declared };
        match plan {
            EffectPlan::Unused(tile, access) => Effect::Unused(operand(self.region(tile, stream), first), access),
            EffectPlan::Fill(to, byte) => Effect::Fill(operand(self.region(to, stream), first), byte),
            EffectPlan::Copy(from, to) => {
                let (from, to) = self.regions(from, to, stream);
                if from.buffer == to.buffer && from.bytes().any(|read| to.bytes().any(|written| read == written)) {
                    return Effect::Unused(operand(to, second), Access::Write);
                }
                Effect::Copy { from: operand(from, first), to: operand(to, second) }
            }
        }
    }

    fn region(&mut self, tile: Tile, stream: usize) -> Region {
        let region = self.place(tile, stream);
        self.previous_regions[tile.slot].insert(region).clone()
    }

    /// Two regions of one type and shape.
    fn regions(&mut self, from: Tile, to: Tile, stream: usize) -> (Region, Region) {
        let source = self.place(Tile { element: to.element, width: to.width, height: to.height, ..from }, stream);
        let target = self.region(Tile { width: source.width, height: source.height, ..to }, stream);
        let source = Region { width: target.width, height: target.height, ..source };
        if from.slot != to.slot {
            self.previous_regions[from.slot] = Some(source.clone());
        }
        (source, target)
    }

    fn place(&mut self, tile: Tile, stream: usize) -> Region {
        let (buffer, Tile { element, mut width, mut pitch, .. }) = (self.buffer(tile.slot, stream), tile);
        let previous = self.previous_regions[tile.slot].as_ref();
        let first_byte = match (tile.anchor, previous.and_then(|it| Some((it, it.bytes().last()?)))) {
            (Anchor::Byte(byte), _) => byte,
            (_, None) => 0,
            (Anchor::Beside, Some((previous, _))) => {
                pitch = previous.pitch * previous.element;
                width = width.min(((previous.pitch - previous.width) * previous.element / element).max(1));
                (previous.first_row().end * previous.element).next_multiple_of(element)
            }
            (Anchor::LastByte, Some((_, last))) => last,
            (Anchor::Behind, Some((_, last))) => (last + 1).next_multiple_of(element),
        };
        let start = first_byte % BYTES / element;
        let room = BYTES / element - start;
        let width = width.min(room);
        let pitch = pitch.div_ceil(element).max(width);
        Region { buffer, element, start, width, height: tile.height.min(1 + (room - width) / pitch), pitch }
    }
}

fn writes_a_byte(effect: &Effect) -> bool {
    matches!(effect, Effect::Fill(to, _) | Effect::Copy { to, .. } if to.region.bytes().next().is_some())
}

/// A write is passed by an exclusive borrow, so it must be declared if its buffer has another operand.
fn declare_aliased_writes(mut effects: Vec<Effect>) -> Vec<Effect> {
    let buffers: Vec<_> = effects.iter().flat_map(Effect::operands).map(|(it, _)| it.region.buffer.clone()).collect();
    for effect in &mut effects {
        if let Effect::Unused(to, Access::Write) | Effect::Fill(to, _) | Effect::Copy { to, .. } = effect {
            to.is_declared |= buffers.iter().filter(|buffer| **buffer == to.region.buffer).count() > 1;
        }
    }
    effects
}

fn record(works: impl Iterator<Item = Work>) -> Vec<Recorded> {
    let (mut graph, mut footprints) = (Vec::new(), Vec::<Vec<_>>::new());
    for work in works {
        let own = Footprint::all_of_work(&work);
        let follows = (0..footprints.len()).filter(|earlier| conflict(&footprints[*earlier], &own)).collect();
        graph.push(Recorded { work, follows });
        footprints.push(own);
    }
    graph
}
