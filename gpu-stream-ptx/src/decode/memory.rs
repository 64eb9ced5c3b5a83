//! Loads, stores, atomics and the stack.

use super::{
    function::{Decoded, Decoder, Refusal},
    modifiers::Modifiers,
    operands::Pointer,
};
use crate::{
    address::PARAMETERS_START,
    alu,
    error::Result,
    limits,
    program::{Access, AddressSpace, Atomic, AtomicKind, LoadUse, Op, RareOp, Special, Strength, Transfer},
    registers::Slot,
    syntax::{Class, Operand, StateSpace, Type},
};

/// The most bytes that one access can have.
const WIDEST: u32 = 32;

/// What the modifiers of every access say.
#[derive(Clone, Copy)]
pub(super) struct Shape<'m> {
    pub(super) space: Option<StateSpace>,
    pub(super) type_name: &'m str,
    pub(super) of: Type,
    pub(super) count: u32,
    pub(super) strength: Strength,
}

impl<'m> Shape<'m> {
    /// Also gives the operands without a cache policy.
    pub(super) fn take<'o, 'a>(
        modifiers: &mut Modifiers<'m>,
        operands: &'o [Operand<'a>],
    ) -> Decoded<(Self, &'o [Operand<'a>])> {
        let policies = usize::from(modifiers.take("L2::cache_hint"));
        let is_cache_hint = |name: &str| {
            matches!(name, "ca" | "cg" | "cs" | "lu" | "wb" | "nc")
                || name.starts_with("L1::")
                || name.starts_with("L2::")
        };
        let is_scope = |name: &str| matches!(name, "cta" | "cluster" | "gpu" | "sys");
        modifiers.ignore(|name| is_cache_hint(name) || is_scope(name) || matches!(name, "weak" | "mmio"));
        let strength = match modifiers.take_any(&["volatile", "release", "acq_rel", "relaxed", "acquire", "cv", "wt"]) {
            Some("volatile" | "release" | "acq_rel") => Strength::Release,
            Some(_) => Strength::Relaxed,
            None => Strength::Weak,
        };
        let (space, count, (type_name, of)) =
            (modifiers.take_space(), modifiers.take_vector(), modifiers.take_type().ok_or(Refusal::Form)?);
        if matches!(of.class, Class::Predicate | Class::Opaque) || of.bytes * count > WIDEST {
            return Err(Refusal::Form);
        }
        Ok((Self { space, type_name, of, count, strength }, &operands[..operands.len().saturating_sub(policies)]))
    }

    fn bytes(&self) -> u32 {
        self.of.bytes * self.count
    }

    fn may_be_written(&self) -> bool {
        self.space != Some(StateSpace::Constant)
    }
}

pub(super) fn transfer(access: Access, rows: &[Slot]) -> Box<Transfer> {
    let rows = std::array::from_fn(|index| rows.get(index).copied().unwrap_or_default());
    Box::new(Transfer { access, rows, usage: LoadUse::default() })
}

impl<'a> Decoder<'_, 'a> {
    /// The base of an address, how many rows that has, and what is added to it.
    fn base_and_offset(&mut self, operand: &Operand<'a>, space: &mut AddressSpace) -> Result<(Slot, u32, u64)> {
        let value = match operand {
            Operand::Address(value) => *value,
            Operand::Element(array, index) => self.element(array, index)?,
            _ => return Err(self.invalid("expected an address in brackets")),
        };
        let zero = self.linker.literal(0);
        let Some(name) = value.name else { return Ok((zero, 2, value.offset())) };
        if let Some(register) = self.find_register(name) {
            return Ok((register.slot, register.r#type.rows(), value.offset()));
        }
        Ok(match self.pointer(name, &value)? {
            pointer if *space == AddressSpace::Generic => (self.generic_pointer(pointer), 2, 0),
            Pointer::Fixed(_, address) => (zero, 2, address),
            Pointer::DynamicShared(offset) => (self.special(Special::DynamicSharedStart), 1, offset),
            Pointer::Frame(offset) => {
                *space = AddressSpace::Frame;
                (zero, 2, offset)
            }
        })
    }

    pub(super) fn access(&mut self, operand: &Operand<'a>, shape: Shape<'_>) -> Decoded<Access> {
        let mut space = match shape.space {
            None => AddressSpace::Generic,
            Some(StateSpace::Global | StateSpace::Constant) => AddressSpace::Global,
            Some(StateSpace::Shared) => AddressSpace::Shared,
            Some(StateSpace::Local | StateSpace::Parameter) => AddressSpace::Local,
            Some(StateSpace::Register) => return Err(Refusal::Form),
        };
        let (mut base, rows, mut offset) = self.base_and_offset(operand, &mut space)?;
        let (bytes, program) = (shape.bytes(), &mut self.linker.program);
        if matches!(space, AddressSpace::Generic | AddressSpace::Shared) {
            program.shared_sizes |= bytes;
        }
        if matches!(space, AddressSpace::Generic | AddressSpace::Global) {
            program.global_sizes |= bytes;
            base = if rows < 2 { self.widened(base, rows, Type::B64) } else { base };
        }
        if shape.space == Some(StateSpace::Constant) {
            offset = offset.wrapping_add(self.linker.module.variables.constant_base());
        }
        Ok(Access {
            space,
            base,
            offset,
            bytes,
            element_bytes: shape.of.bytes,
            strength: shape.strength,
            sources: self.sources_of(base),
        })
    }

    /// The index of the first word, if `access` is to whole words of the kernel's parameters that are known now.
    fn parameter_word(&mut self, access: &Access) -> Option<u32> {
        let offset = u32::try_from(access.offset).ok()?.checked_sub(PARAMETERS_START)?;
        let is_within = offset + access.bytes <= self.linker.program.parameters.last()?.end;
        let is_fixed = access.space == AddressSpace::Local && access.base == self.linker.literal(0);
        (is_fixed && is_within && access.bytes >= 4 && offset.is_multiple_of(4)).then_some(offset / 4)
    }

    pub(super) fn load(&mut self, modifiers: &mut Modifiers<'_>, operands: &[Operand<'a>]) -> Decoded {
        let (shape @ Shape { of, count, .. }, [to, from]) = Shape::take(modifiers, operands)? else {
            return Err(Refusal::Form);
        };
        let (access, parts) = (self.access(from, shape)?, self.outputs(to, of, count)?);
        if of.bytes < 4 && (count > 1 || of.class == Class::Signed) {
            let packed = self.temporary();
            let rows: Vec<_> = (0..access.bytes.div_ceil(4)).map(|row| packed.after(row)).collect();
            self.emit_load(transfer(access, &rows), &parts);
            self.unpack(&rows, &parts, of);
            return Ok(());
        }
        if let Some(first) = self.parameter_word(&access).filter(|_| of.bytes >= 4) {
            for (index, part) in (0..).zip(&parts) {
                let word = first + index * of.rows();
                self.note_sources(part.slot, if of.bytes == 8 { 1_u64.unbounded_shl(word / 2) } else { 0 });
                self.emit(Op::Parameter { to: part.slot, word, rows: of.rows() });
            }
        } else {
            let rows = self.pack(&parts.iter().map(|part| part.slot).collect::<Vec<_>>(), of);
            self.emit_load(transfer(access, &rows), &parts);
        }
        parts.into_iter().for_each(|part| self.extend(part, of));
        Ok(())
    }

    pub(super) fn store(&mut self, modifiers: &mut Modifiers<'_>, operands: &[Operand<'a>]) -> Decoded {
        match Shape::take(modifiers, operands)? {
            (shape, [to, from]) if shape.may_be_written() => {
                let (access, parts) = (self.access(to, shape)?, self.inputs(from, shape.of, shape.count)?);
                let rows = self.pack(&parts, shape.of);
                self.emit(Op::Store(transfer(access, &rows)));
                Ok(())
            }
            _ => Err(Refusal::Form),
        }
    }

    pub(super) fn atomic(
        &mut self,
        modifiers: &mut Modifiers<'_>,
        operands: &[Operand<'a>],
        has_result: bool,
    ) -> Decoded {
        let (shape @ Shape { of, count, type_name, .. }, operands) = Shape::take(modifiers, operands)?;
        modifiers.take("noftz");
        let operation = modifiers.take_any(&["and", "or", "xor", "cas", "exch", "add", "inc", "dec", "min", "max"]);
        let (result, operands) = operands.split_at_checked(usize::from(has_result)).ok_or(Refusal::Form)?;
        let update = |operation, is_shared| alu::atomic_update(operation, type_name, is_shared).ok_or(Refusal::Form);
        let (target, operand, kind) = match (operation, operands) {
            _ if !shape.may_be_written() || of.bytes < 2 => return Err(Refusal::Form),
            (Some("cas"), [target, expected, new]) => {
                (target, new, AtomicKind::CompareExchange { expected: self.input(expected, of)? })
            }
            (Some("exch"), [target, new]) => (target, new, AtomicKind::Exchange),
            (Some(operation), [target, operand]) if of.bytes <= 8 => {
                let accumulates = matches!(operation, "add" | "inc" | "dec" | "xor");
                (
                    target,
                    operand,
                    AtomicKind::Update {
                        global: update(operation, false)?,
                        shared: update(operation, true)?,
                        accumulates,
                    },
                )
            }
            _ => return Err(Refusal::Form),
        };
        // Locks are often built from exchanges with no fence, and work on a GPU.
        let strength = match (kind, shape.strength) {
            (AtomicKind::Update { .. }, Strength::Weak | Strength::Relaxed) => Strength::Relaxed,
            _ => Strength::Release,
        };
        let strength_between_launches = match (kind, shape.strength) {
            (AtomicKind::CompareExchange { .. }, Strength::Weak | Strength::Relaxed) => Strength::Relaxed,
            _ => strength,
        };
        let whole = self.access(target, Shape { count: 1, strength, ..shape })?;
        let inputs = self.inputs(operand, of, count)?;
        let results = match result {
            [result] if result.name() != Some("_") => self.outputs(result, of, count)?,
            _ => Vec::new(),
        };
        // A vector is atomic only element by element. Its results wait, as one may be a later element's operand.
        let olds: Vec<_> =
            results.iter().map(|result| if count > 1 { self.temporary() } else { result.slot }).collect();
        for (index, operand) in inputs.into_iter().enumerate() {
            let access = Access { offset: whole.offset.wrapping_add(u64::from(of.bytes) * index as u64), ..whole };
            let result = olds.get(index).copied();
            self.emit_rare(RareOp::Atomic(Atomic { access, kind, operand, result, strength_between_launches }));
        }
        for (result, old) in results.into_iter().zip(olds).filter(|(result, old)| result.slot != *old) {
            self.emit_move(result.slot, old, of.rows());
        }
        Ok(())
    }

    pub(super) fn stack(&mut self, opcode: &str, modifiers: &mut Modifiers<'_>, operands: &[Operand<'a>]) -> Decoded {
        let (_, of) = modifiers.take_type().ok_or(Refusal::Form)?;
        modifiers.take("local");
        let address = match (opcode, operands) {
            ("stackrestore", [top]) => {
                let top = self.input(top, of)?;
                self.emit_rare(RareOp::RestoreStack(top));
                return Ok(());
            }
            ("stacksave", [_]) => self.special(Special::StackTop),
            ("alloca", [_, bytes, alignment @ ..]) => {
                let alignment = match alignment {
                    [] => 8,
                    [Operand::Value(value)] if value.offset().is_power_of_two() => value.offset().max(8),
                    _ => return Err(Refusal::Form),
                };
                let alignment = alignment.min(limits::STACK_BYTES.into()) as u32;
                let (bytes, to) = (self.input(bytes, of)?, self.temporary());
                let bytes = if of.rows() < 2 { self.widened(bytes, 1, Type::B64) } else { bytes };
                self.emit_rare(RareOp::Allocate { to, bytes, alignment });
                to
            }
            _ => return Err(Refusal::Form),
        };
        let result = self.output(&operands[0], of)?;
        self.emit_move(result.slot, address, 1);
        self.extend(result, Type::B32);
        Ok(())
    }
}
