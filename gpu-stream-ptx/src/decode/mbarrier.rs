//! `mbarrier`, as atomics on its eight bytes of shared memory. The counts of asynchronous copies are not supported.
//!
//! From the lowest bit, those bytes hold the arrivals that are pending, those that each phase expects, and the phase's parity.

use super::{
    function::{Decoded, Decoder, Refusal},
    memory::{Shape, transfer},
    modifiers::Modifiers,
};
use crate::{
    alu::AtomicUpdate,
    form::Form,
    program::{Atomic, AtomicKind, Op, RareOp, Strength},
    syntax::{Operand, Type},
};

const COUNT_BITS: u32 = 20;
const COUNT: u64 = (1 << COUNT_BITS) - 1;
const PARITY: u64 = 1 << 63;

fn arrive(state: u64, count: u64) -> u64 {
    match state.wrapping_sub(count) & COUNT {
        0 => (state ^ PARITY) & !COUNT | (state >> COUNT_BITS) & COUNT,
        pending => state & !COUNT | pending,
    }
}

fn arrive_and_drop(state: u64, count: u64) -> u64 {
    arrive(state.wrapping_sub((count & COUNT) << COUNT_BITS), count)
}

impl<'a> Decoder<'_, 'a> {
    pub(super) fn mbarrier(&mut self, modifiers: &mut Modifiers<'_>, operands: &[Operand<'a>]) -> Decoded {
        let (shape, operands) = Shape::take(modifiers, operands)?;
        let (has_parity, _) = (modifiers.take("parity"), modifiers.take("noComplete"));
        let operations = ["init", "inval", "arrive", "arrive_drop", "test_wait", "try_wait", "pending_count"];
        match (modifiers.take_any(&operations).filter(|_| shape.of == Type::B64 && shape.count == 1), operands) {
            (Some("init"), [barrier, count]) => {
                let (access, count, state) =
                    (self.access(barrier, shape)?, self.input(count, Type::B32)?, self.temporary());
                self.emit_form(
                    Form::scalar(|count: u32| (u64::from(count) & COUNT) * (1 << COUNT_BITS | 1)),
                    &[state, count],
                );
                self.emit(Op::Store(transfer(access, &[state, state.after(1)])));
            }
            (Some("inval"), [_]) => {}
            (Some(operation @ ("arrive" | "arrive_drop")), [state, barrier, count @ ..]) => {
                let access = self.access(barrier, Shape { strength: Strength::Release, ..shape })?;
                let count = match count {
                    [count] => self.input(count, Type::B32)?,
                    _ => self.linker.literal(1),
                };
                let update: AtomicUpdate = if operation == "arrive" { arrive } else { arrive_and_drop };
                let kind = AtomicKind::Update { global: update, shared: update, accumulates: true };
                let (operand, result) = (self.widened(count, 1, Type::B64), Some(self.output(state, Type::B64)?.slot));
                self.emit_rare(RareOp::Atomic(Atomic {
                    access,
                    kind,
                    operand,
                    result,
                    strength_between_launches: access.strength,
                }));
            }
            (Some("test_wait" | "try_wait"), [is_complete, barrier, phase, ..]) => {
                let (access, state) =
                    (self.access(barrier, Shape { strength: Strength::Relaxed, ..shape })?, self.temporary());
                self.emit(Op::Load(transfer(access, &[state, state.after(1)])));
                let (form, phase) = match has_parity {
                    true => (
                        Form::scalar(|(now, parity): (u64, u32)| now >> 63 != u64::from(parity & 1)),
                        self.input(phase, Type::B32)?,
                    ),
                    false => (
                        Form::scalar(|(now, then): (u64, u64)| (now ^ then) & PARITY != 0),
                        self.input(phase, Type::B64)?,
                    ),
                };
                let is_complete = self.output(is_complete, Type::PREDICATE)?.slot;
                self.emit_form(form, &[is_complete, state, phase]);
            }
            (Some("pending_count"), [count, state]) => {
                let slots = [self.output(count, Type::B32)?.slot, self.input(state, Type::B64)?];
                self.emit_form(Form::scalar(|state: u64| (state & COUNT) as u32), &slots);
            }
            _ => return Err(Refusal::Form),
        }
        Ok(())
    }
}
