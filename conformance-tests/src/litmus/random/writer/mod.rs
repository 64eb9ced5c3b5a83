//! Turns steps into statements, with the models at hand to know values, hazards and stalls.

mod work;

use std::collections::BTreeSet;

use gpu_stream::{Place, StreamKind};

use super::{
    BUFFERS, DEVICE_BUFFERS, EVENTS, GATES, Gating, Op, Question, Remedy, STREAMS, Span, Subject, batch::Batch,
};
use crate::litmus::{
    Action, HostAction, Name, Slice, Statement, Target,
    model::{Order, Values},
    program::DEFAULT,
    region::Region,
    script::{Instruction, Script},
};

pub(super) struct Writer {
    gating: Gating,
    /// Two bits for each stream slot but the default one: blocking, and urgent.
    stream_options: u8,
    /// The elements in each buffer.
    len: usize,
    lines: Vec<(usize, Instruction)>,
    order: Order,
    values: Values,
    streams: [Option<Name>; STREAMS],
    events: [Option<Name>; EVENTS],
    /// Only shut ones.
    gates: [Option<Name>; GATES],
    buffers: [Option<Name>; BUFFERS],
    /// The latest region in each slot, which the next may be placed by.
    previous_regions: [Option<Region>; BUFFERS],
}

impl Writer {
    pub(super) fn new(gating: Gating, stream_options: u8, len: usize) -> Self {
        let mut writer = Self {
            gating,
            stream_options,
            len,
            lines: Vec::new(),
            order: Order::default(),
            values: Values::default(),
            streams: Default::default(),
            events: Default::default(),
            gates: Default::default(),
            buffers: Default::default(),
            previous_regions: Default::default(),
        };
        // `device` blocks the host, which a frozen program does only before the first hold.
        if gating == Gating::Frozen {
            (0..DEVICE_BUFFERS).for_each(|slot| writer.declare_buffer(slot));
        }
        writer
    }

    /// Without a remedy, the step may race.
    pub(super) fn step(&mut self, stream: usize, op: Op, remedy: Option<Remedy>) {
        let instruction = match op {
            Op::Work(plan) => self.work(stream, plan, remedy).map(|work| Instruction::Work(self.stream(stream), work)),
            Op::Batch(batch) => return self.batch(stream, &batch, remedy.is_some()),
            op => self.statement(stream, op).map(Instruction::from),
        };
        if let Some(instruction) = instruction {
            self.push_with(instruction, remedy);
        }
    }

    /// Writes the batch's body once for each of its runs.
    fn batch(&mut self, stream: usize, batch: &Batch, is_careful: bool) {
        for variation in &batch.runs {
            let name = self.stream(stream);
            self.push(Instruction::BeginBatch(name));
            // So that regions which are placed by earlier ones lie as in the last run.
            self.previous_regions = Default::default();
            for step in &batch.body {
                let op = variation.of_op(step.op.clone(), self.len);
                self.step((stream + step.stream) % STREAMS, op, is_careful.then_some(step.remedy));
            }
            self.push(Instruction::EndBatch);
        }
    }

    /// Appends an instruction after the remedy for its hazards, or leaves it out.
    fn push_with(&mut self, instruction: Instruction, remedy: Option<Remedy>) {
        let hazards = self.order.hazards(&instruction);
        let producers: BTreeSet<_> = hazards.iter().map(|hazard| hazard.stream.clone()).collect();
        let are_alive = producers.iter().all(|producer| self.streams.contains(&Some(producer.clone())));
        let may_block = self.gating != Gating::Frozen;
        match (remedy, instruction.stream()) {
            _ if producers.is_empty() => {}
            (None, Some(_)) => {}
            (Some(Remedy::Wait), Some(stream)) if are_alive => {
                self.push(Statement::On(stream.clone(), Action::After(producers.into_iter().collect())));
            }
            _ if !may_block => return,
            (None, _) => {}
            (Some(Remedy::Omit), _) => return,
            _ if are_alive => producers.into_iter().for_each(|name| self.host(HostAction::Sync(Target::Stream(name)))),
            _ => self.host(HostAction::SyncAll),
        }
        self.push(instruction);
    }

    /// Ends the program by checking every element of every live buffer.
    pub(super) fn finish(mut self) -> Script {
        let len = self.len;
        self.host(HostAction::SyncAll);
        for (slot, name) in self.buffers.clone().into_iter().enumerate() {
            let Some(mut buffer) = name else { continue };
            if slot < DEVICE_BUFFERS {
                let copy = self.declare("p", |name| Statement::Buffer { name, place: Place::Pinned, len });
                let [from, to] = [buffer, copy.clone()].map(|buffer| Slice { buffer, range: 0..len });
                self.push(Statement::On(DEFAULT.into(), Action::Copy { from, to }));
                self.host(HostAction::Sync(Target::Stream(DEFAULT.into())));
                buffer = copy;
            }
            let mut rest = Slice { buffer, range: 0..len };
            while !rest.range.is_empty() {
                let (run, value) = self.first_run(rest.clone());
                rest.range.start = run.range.end;
                self.host(HostAction::Expect(run, value));
            }
        }
        Script(self.lines.into())
    }

    /// Declares what the step needs. Gives `None` for a step that makes no sense here.
    fn statement(&mut self, stream: usize, op: Op) -> Option<Statement> {
        let action = match op {
            Op::Fill(to, value) => Action::Fill(self.slice(to, stream), value),
            Op::Copy(from, to) => self.slices(from, to, stream).map(|(from, to)| Action::Copy { from, to })?,
            Op::Add(from, to) => self.slices(from, to, stream).map(|(from, to)| Action::Add { from, to })?,
            Op::Alloc(slot) => {
                self.alloc(slot, stream);
                return None;
            }
            Op::Delay(micros) => Action::Delay { micros },
            Op::Record(slot) => Action::Record(self.event(slot)),
            Op::Wait(slot) => Action::Wait(self.event(slot)),
            Op::After(first, second) => {
                Action::After([first].into_iter().chain(second).map(|slot| self.stream(slot)).collect())
            }
            Op::Hold(slot) if self.gating == Gating::Partial => Action::Hold(self.gate(slot)),
            _ => return self.host_action(stream, op).map(Statement::Host),
        };
        Some(Statement::On(self.stream(stream), action))
    }

    fn host_action(&mut self, stream: usize, op: Op) -> Option<HostAction> {
        let may_block = self.gating != Gating::Frozen;
        match op {
            Op::Open(slot) if may_block => self.gates[slot].take().map(HostAction::Open),
            Op::SyncAll if may_block => Some(HostAction::SyncAll),
            Op::Ask(question, subject) if may_block => {
                let target = match subject {
                    Subject::Stream => Target::Stream(self.stream(stream)),
                    Subject::Event(slot) => Target::Event(self.event(slot)),
                };
                let pending = HostAction::Pending(target.clone());
                let is_stalled = !self.order.gates_before(&Statement::Host(pending.clone()).into()).is_empty();
                Some(match question {
                    Question::Pending if is_stalled => pending,
                    Question::Poll => HostAction::Poll(target),
                    _ => HostAction::Sync(target),
                })
            }
            Op::HostFill(to, value) => Some(HostAction::Fill(self.slice(to, stream), value)),
            Op::Expect(from) => {
                let from = self.slice(from, stream);
                let (run, value) = self.first_run(from);
                Some(HostAction::Expect(run, value))
            }
            Op::DropStream if stream > 0 => self.streams[stream].take().map(HostAction::Drop),
            Op::DropEvent(slot) => self.events[slot].take().map(HostAction::Drop),
            Op::DropBuffer(slot) => self.buffers[slot].take().map(HostAction::Drop),
            _ => None,
        }
    }

    /// Appends an instruction, after opening the gates that it would be stuck at.
    fn push(&mut self, instruction: impl Into<Instruction>) {
        let instruction = instruction.into();
        if !matches!(instruction.on_host(), Some(HostAction::Pending(_))) {
            for gate in self.order.gates_perhaps_before(&instruction) {
                self.gates.iter_mut().for_each(|slot| drop(slot.take_if(|name| *name == gate)));
                self.host(HostAction::Open(gate));
            }
        }
        let number = self.lines.len() + 1;
        self.order.apply(number, &instruction);
        self.values.apply(&instruction);
        self.lines.push((number, instruction));
    }

    fn host(&mut self, action: HostAction) {
        self.push(Statement::Host(action));
    }

    /// A name ends in the number of the line that declares it.
    fn declare<I: Into<Instruction>>(&mut self, prefix: &str, declaration: impl FnOnce(Name) -> I) -> Name {
        let name = Name::from(format!("{prefix}{}", self.lines.len() + 1));
        self.push(declaration(name.clone()));
        name
    }

    fn stream(&mut self, slot: usize) -> Name {
        if let Some(name) = &self.streams[slot] {
            return name.clone();
        }
        let name = match slot.checked_sub(1).map(|index| self.stream_options >> (2 * index)) {
            None => DEFAULT.into(),
            Some(bits) => {
                let kind = if bits & 1 == 0 { StreamKind::NonBlocking } else { StreamKind::Blocking };
                self.declare("s", |name| Statement::Stream { name, kind, priority: (bits & 2 != 0).then_some(-1) })
            }
        };
        if self.gating == Gating::Frozen {
            let gate = self.gate(0);
            self.push(Statement::On(name.clone(), Action::Hold(gate)));
        }
        self.streams[slot].insert(name).clone()
    }

    fn event(&mut self, slot: usize) -> Name {
        let name = self.events[slot].take().unwrap_or_else(|| self.declare("e", Statement::Event));
        self.events[slot].insert(name).clone()
    }

    fn gate(&mut self, slot: usize) -> Name {
        let name = self.gates[slot].take().unwrap_or_else(|| self.declare("g", Statement::Gate));
        self.gates[slot].insert(name).clone()
    }

    fn declare_buffer(&mut self, slot: usize) {
        let (prefix, place) = if slot < DEVICE_BUFFERS { ("x", Place::Device) } else { ("p", Place::Pinned) };
        let len = self.len;
        let buffer = self.declare(prefix, |name| Statement::Buffer { name, place, len });
        // So that an upload has something to show. The first element shows that the buffer came zeroed.
        if place == Place::Pinned {
            self.host(HostAction::Fill(Slice { buffer: buffer.clone(), range: 1..len }, 1000 * slot as u32));
        }
        self.buffers[slot] = Some(buffer);
    }

    fn alloc(&mut self, slot: usize, stream: usize) {
        self.alloc_with(slot, stream, |stream, name, len| Statement::On(stream, Action::Alloc { name, len }).into());
    }

    /// Replaces the slot's buffer, so that the new one may get the old one's memory.
    ///
    /// `declaration` gets the stream, and the buffer's name and length.
    fn alloc_with(&mut self, slot: usize, stream: usize, declaration: impl FnOnce(Name, Name, usize) -> Instruction) {
        self.buffers[slot].take().into_iter().for_each(|old| self.host(HostAction::Drop(old)));
        let (stream, len) = (self.stream(stream), self.len);
        self.buffers[slot] = Some(self.declare("x", |name| declaration(stream, name, len)));
    }

    fn buffer(&mut self, slot: usize, stream: usize) -> Name {
        let is_in_batch = self.streams[stream].as_ref().is_some_and(|name| self.order.is_in_batch(name));
        match self.buffers[slot] {
            None if slot < DEVICE_BUFFERS && (self.gating == Gating::Frozen || is_in_batch) => self.alloc(slot, stream),
            None => self.declare_buffer(slot),
            Some(_) => {}
        }
        self.buffers[slot].clone().expect("the slot was filled above")
    }

    fn slice(&mut self, Span { slot, start, len }: Span, stream: usize) -> Slice {
        Slice { buffer: self.buffer(slot, stream), range: start..start + len }
    }

    fn slices(&mut self, from: Span, to: Span, stream: usize) -> Option<(Slice, Slice)> {
        let len = from.len.min(to.len);
        (from.slot != to.slot)
            .then(|| (self.slice(Span { len, ..from }, stream), self.slice(Span { len, ..to }, stream)))
    }

    /// The longest start of `slice` whose elements are equal, and their value.
    fn first_run(&self, slice: Slice) -> (Slice, u32) {
        let run = self.values.of(&slice).chunk_by(u32::eq).next().unwrap_or_default();
        (Slice { range: slice.range.start..slice.range.start + run.len(), ..slice }, run.first().copied().unwrap_or(0))
    }
}
