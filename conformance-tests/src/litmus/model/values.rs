//! The sequential model: memory as if each statement ran to its end before the next.

use std::collections::HashMap;

use gpu_stream::bytemuck;

use crate::litmus::{
    Action, HostAction, Name, Slice, Statement,
    region::Region,
    script::Instruction,
    work::{Contents, Effect, Work},
};

#[derive(Default)]
pub(in crate::litmus) struct Values(HashMap<Name, Vec<u32>>);

impl Values {
    pub(in crate::litmus) fn of(&self, slice: &Slice) -> &[u32] {
        &self.0[&slice.buffer][slice.range.clone()]
    }

    pub(in crate::litmus) fn bytes_of(&self, region: &Region) -> Vec<u8> {
        let bytes: &[u8] = bytemuck::cast_slice(&self.0[&region.buffer]);
        region.bytes().map(|offset| bytes[offset]).collect()
    }

    pub(in crate::litmus) fn apply(&mut self, instruction: &Instruction) {
        match instruction {
            Instruction::Statement(statement) => self.apply_statement(statement),
            Instruction::Work(_, work) => self.apply_work(work),
            Instruction::BeginBatch(_) | Instruction::EndBatch => {}
        }
    }

    fn apply_statement(&mut self, statement: &Statement) {
        match statement {
            Statement::Buffer { name, len, .. } | Statement::On(_, Action::Alloc { name, len }) => {
                self.0.insert(name.clone(), vec![0; *len]);
            }
            Statement::On(_, Action::Fill(to, value)) | Statement::Host(HostAction::Fill(to, value)) => {
                self.of_mut(to).fill(*value);
            }
            Statement::On(_, Action::Copy { from, to }) => self.combine(from, to, |source, _| source),
            Statement::On(_, Action::Add { from, to }) => self.combine(from, to, u32::wrapping_add),
            _ => {}
        }
    }

    fn apply_work(&mut self, work: &Work) {
        match work {
            Work::Alloc { name, len, contents } => {
                let elements = match contents {
                    Contents::Uninit => vec![0; *len],
                    Contents::Bytes(pattern) | Contents::Async(pattern) => {
                        bytemuck::pod_collect_to_vec(&pattern.bytes(len * size_of::<u32>()))
                    }
                };
                self.0.insert(name.clone(), elements);
            }
            Work::Fill(to, pattern) => self.set(to, &pattern.bytes(to.element)),
            Work::Copy { from, to } => self.set(to, &self.bytes_of(from)),
            Work::Upload { to, pattern, .. } => self.set(to, &pattern.bytes(to.bytes().count())),
            Work::Download { .. } => {}
            Work::Bump(to, amount) => {
                let counts = self.of_mut(&Slice { buffer: to.buffer.clone(), range: to.first_row() });
                counts.iter_mut().for_each(|count| *count = count.wrapping_add(*amount));
            }
            Work::Foreign { effects, .. } => effects.iter().for_each(|effect| match effect {
                Effect::Unused(..) => {}
                Effect::Fill(to, byte) => self.set(&to.region, &[*byte]),
                Effect::Copy { from, to } => self.set(&to.region, &self.bytes_of(&from.region)),
            }),
            Work::Replay(graph) => graph.iter().for_each(|recorded| self.apply_work(&recorded.work)),
        }
    }

    /// Repeats `source` over `region`.
    fn set(&mut self, region: &Region, source: &[u8]) {
        let bytes: &mut [u8] =
            bytemuck::cast_slice_mut(self.0.get_mut(&region.buffer).expect("the buffer is declared"));
        region.bytes().zip(source.iter().cycle()).for_each(|(offset, byte)| bytes[offset] = *byte);
    }

    fn of_mut(&mut self, slice: &Slice) -> &mut [u32] {
        &mut self.0.get_mut(&slice.buffer).expect("the buffer is declared")[slice.range.clone()]
    }

    fn combine(&mut self, from: &Slice, to: &Slice, combine: impl Fn(u32, u32) -> u32) {
        let source = self.of(from).to_vec();
        self.of_mut(to).iter_mut().zip(source).for_each(|(target, source)| *target = combine(source, *target));
    }
}
