//! The sequential model: memory as if each statement ran to its end before the next.

use std::collections::HashMap;

use crate::litmus::{Action, HostAction, Name, Slice, Statement};

#[derive(Default)]
pub(in crate::litmus) struct Values(HashMap<Name, Vec<u32>>);

impl Values {
    pub(in crate::litmus) fn of(&self, slice: &Slice) -> &[u32] {
        &self.0[&slice.buffer][slice.range.clone()]
    }

    pub(in crate::litmus) fn apply(&mut self, statement: &Statement) {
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

    fn of_mut(&mut self, slice: &Slice) -> &mut [u32] {
        &mut self.0.get_mut(&slice.buffer).expect("the buffer is declared")[slice.range.clone()]
    }

    fn combine(&mut self, from: &Slice, to: &Slice, combine: impl Fn(u32, u32) -> u32) {
        let source = self.of(from).to_vec();
        self.of_mut(to).iter_mut().zip(source).for_each(|(target, source)| *target = combine(source, *target));
    }
}
