//! Accesses in which each lane is checked on its own.

use std::sync::atomic::{Ordering::SeqCst, fence};

use super::{
    Words,
    raw::{Checked, Offsets, to_integer, to_words},
    recorder::{Touch, all_bytes},
    resolve,
    shadowing::Change,
};
use crate::{
    AccessKind, Check, Problem, Space,
    address::PARAMETERS_START,
    machine::{
        executor::Executor,
        fault::{Fault, Outcome},
    },
    program::{Access, AddressSpace, Atomic, AtomicKind, Strength, Transfer},
    registers::{Lanes, Mask, Slot, lanes},
};

/// One lane's access.
#[derive(Clone, Copy)]
pub(super) struct LaneAccess<'t> {
    pub(super) access: &'t Access,
    pub(super) kind: AccessKind,
    pub(super) lane: usize,
    pub(super) space: Space,
    pub(super) address: u64,
}

/// Where an allowed access goes.
enum Target<'a> {
    /// A race needs memory that can be written.
    Host {
        memory: Checked<'a>,
        can_race: bool,
    },
    Stack,
    Parameters,
}

/// The bits of the first word that an access of `bytes` has.
pub(super) fn low_bytes(bytes: u32) -> u32 {
    u32::MAX >> (32 - 8 * bytes.min(4))
}

/// The value of `bytes` at `offset` in memory whose words `word` gives.
#[inline(always)]
fn read_words(offset: u64, bytes: u32, word: impl Fn(usize) -> u32) -> Words {
    let (mut words, first) = (Words::default(), offset as usize / 4);
    words[0] = word(first) >> (8 * (offset % 4)) & low_bytes(bytes);
    (1..bytes as usize / 4).for_each(|index| words[index] = word(first + index));
    words
}

impl<'a> Executor<'_, 'a> {
    /// They are all taken first, as a load may overwrite its own base.
    #[inline(always)]
    fn lane_accesses<'t>(
        &self,
        access: &'t Access,
        kind: AccessKind,
        mask: Mask,
    ) -> impl Iterator<Item = LaneAccess<'t>> + use<'t> {
        let bases: Lanes<u64> = match access.space {
            AddressSpace::Global | AddressSpace::Generic => self.registers.wide(access.base),
            _ => self.registers.row(access.base).map(u64::from),
        };
        let stack_base = self.group.frame.stack_base;
        lanes(mask).map(move |lane| {
            let (space, address) = resolve(access.space, bases[lane].wrapping_add(access.offset), stack_base);
            LaneAccess { access, kind, lane, space, address }
        })
    }

    /// Checks bounds and alignment, and keeps track of which global bytes are written. `uses_value` is whether junk would matter.
    #[inline(always)]
    fn locate(&mut self, at: LaneAccess<'_>, uses_value: bool) -> Outcome<Target<'a>> {
        let (bytes, address) = (at.access.bytes, at.address);
        let (end, is_aligned) = (address.wrapping_add(bytes.into()), address & u64::from(bytes - 1) == 0);
        let (host_address, can_race) = match at.space {
            _ if !is_aligned => return Err(self.memory_fault(Problem::Misaligned, at, address)),
            Space::Global => (address, self.check_global(at, uses_value)?),
            Space::Shared => match self.block.shared.host_address(address, bytes.into()) {
                // A load from the gap after a variable is one of unwritten memory, and so is judged by its use.
                Some(host_address)
                    if at.kind == AccessKind::Read || self.grid.is_in_shared_variable(address, bytes.into()) =>
                {
                    (host_address, true)
                }
                _ => return Err(self.memory_fault(Problem::OutOfBounds, at, address)),
            },
            Space::Local if end <= self.group.frame.stack_top.into() => return Ok(Target::Stack),
            Space::Parameter if at.kind != AccessKind::Read => {
                return Err(self.memory_fault(Problem::ReadOnly, at, address));
            }
            Space::Parameter if end - u64::from(PARAMETERS_START) <= 4 * self.grid.parameters.len() as u64 => {
                return Ok(Target::Parameters);
            }
            _ => return Err(self.memory_fault(Problem::OutOfBounds, at, address)),
        };
        // SAFETY: it is aligned, and each of its bytes lies in the block's shared memory or in a span that allows its kind, or in padding.
        Ok(Target::Host { memory: unsafe { Checked::new(host_address, bytes) }, can_race })
    }

    /// Whether it is to global memory, and an earlier byte of the same aligned eight is written.
    fn follows_written_global(&mut self, at: LaneAccess<'_>) -> bool {
        let find = || self.block.spans.find(&self.grid.global, self.group.pc, at.address, false);
        let span = (at.space == Space::Global).then(find).flatten();
        span.and_then(|span| span.written).is_some_and(|written| written.has_any(at.address & !7, at.address % 8))
    }

    /// Says whether any of its bytes are writable.
    fn check_global(&mut self, at: LaneAccess<'_>, uses_value: bool) -> Outcome<bool> {
        let (is_write, end) = (at.kind != AccessKind::Read, at.address.saturating_add(at.access.bytes.into()));
        let (mut next, mut has_value, mut is_writable) = (at.address, false, false);
        // It may lie across regions that adjoin.
        loop {
            let Some(span) = self.block.spans.find(&self.grid.global, self.group.pc, next, is_write) else {
                if self.grid.global.map.is_some_and(|map| map.is_padding(next..end)) {
                    self.found_overrun(|| self.memory_fault(Problem::OutOfBounds, at, next));
                    has_value = true;
                    break;
                }
                let is_readable = is_write && self.grid.global.find(next, false).is_some();
                return Err(self.memory_fault(
                    if is_readable { Problem::ReadOnly } else { Problem::OutOfBounds },
                    at,
                    next,
                ));
            };
            let bytes = span.end().min(end) - next;
            has_value |= !uses_value || span.written.is_none_or(|written| written.has_any(next, bytes));
            span.written.filter(|_| is_write).into_iter().for_each(|written| written.mark_store(next, bytes));
            (next, is_writable) = (next + bytes, is_writable || span.is_writable());
            if next == end {
                break;
            }
        }
        self.block.activity.has_read_global |= at.kind != AccessKind::Write;
        if !has_value && self.grid.seeks(Check::Uninitialised) {
            self.found(Check::Uninitialised, || self.memory_fault(Problem::Uninitialised, at, at.address))?;
        }
        Ok(is_writable)
    }

    /// `bytes` has a bit for each byte of the access that counts.
    #[inline(always)]
    fn record_lane(&mut self, touch: Touch, at: LaneAccess<'_>, bytes: u64) {
        if let Some(recorder) = self.block.recorder.as_mut().filter(|_| at.space == Space::Global) {
            recorder.note(self.group.pc, touch, at.address, bytes);
        }
    }

    #[inline(always)]
    fn read(&self, target: &Target<'_>, at: LaneAccess<'_>) -> Words {
        let bytes = at.access.bytes;
        match target {
            Target::Host { memory, .. } if at.access.strength == Strength::Weak => memory.load(),
            Target::Host { memory, .. } => memory.untorn(|| memory.load()),
            Target::Stack => read_words(at.address, bytes, |word| self.stack[word].0[at.lane]),
            Target::Parameters => {
                read_words(at.address - u64::from(PARAMETERS_START), bytes, |word| self.grid.parameters[word])
            }
        }
    }

    fn write_stack(&mut self, at: LaneAccess<'_>, words: &Words) {
        let (bytes, shift) = (at.access.bytes, 8 * (at.address % 4));
        for (row, word) in self.stack[at.address as usize / 4..].iter_mut().zip(words).take(bytes.div_ceil(4) as usize)
        {
            let cell = &mut row.0[at.lane];
            *cell = *cell & !(low_bytes(bytes) << shift) | word << shift;
        }
    }

    /// One lane's value of `bytes`, from the row that `slot` gives for each word.
    #[inline(always)]
    fn lane_value(&self, lane: usize, bytes: u32, slot: impl Fn(usize) -> Slot) -> Words {
        read_words(0, bytes, |word| self.registers.row(slot(word))[lane])
    }

    #[inline(never)]
    pub(super) fn load_each(&mut self, transfer @ Transfer { access, rows, usage }: &Transfer, mask: Mask) -> Outcome {
        let (count, mut is_global) = (access.bytes.div_ceil(4) as usize, false);
        let touch = if access.strength == Strength::Weak { Touch::Read } else { Touch::StrongRead };
        for at in self.lane_accesses(access, AccessKind::Read, mask) {
            let is_padding = usage.may_be_padding && self.follows_written_global(at);
            let target = self.locate(at, !is_padding)?;
            self.record_lane(touch, at, transfer.used_bytes());
            let words = self.read(&target, at);
            match (at.space, target) {
                (Space::Shared, _) if self.block.shared.is_checked() => {
                    self.note_shared_loads(transfer, (1 << at.lane, 1 << at.lane), at.address, Offsets::Zero)?
                }
                (Space::Global, Target::Host { can_race: true, .. }) => self.note_global(at, None)?,
                _ => {}
            }
            rows.iter().zip(words).take(count).for_each(|(slot, word)| self.registers.set_lane(*slot, at.lane, word));
            is_global |= at.space == Space::Global;
        }
        if access.strength != Strength::Weak {
            self.acquire(is_global);
            self.note_poll();
            self.block.activity.has_polled_global |= is_global;
        }
        Ok(())
    }

    #[inline(never)]
    pub(super) fn store_each(&mut self, Transfer { access, rows, .. }: &Transfer, mask: Mask) -> Outcome {
        let (is_strong, mut is_global) = (access.strength != Strength::Weak, false);
        if is_strong && access.space != AddressSpace::Shared {
            fence(SeqCst);
        }
        for at in self.lane_accesses(access, AccessKind::Write, mask) {
            let (target, new) = (self.locate(at, false)?, self.lane_value(at.lane, access.bytes, |word| rows[word]));
            let Target::Host { memory, .. } = target else {
                self.write_stack(at, &new);
                continue;
            };
            self.record_lane(if is_strong { Touch::StrongWrite } else { Touch::Write }, at, all_bytes(access.bytes));
            let (old, store) = (memory.load(), || memory.store(0, |word| new[word]));
            if is_strong {
                memory.untorn(store)
            } else {
                store()
            }
            self.note_write(at, &Change { old, new, is_harmless_to_loads: false })?;
            is_global |= at.space == Space::Global;
        }
        self.release(access.strength, is_global);
        if is_global {
            self.record_release(access.strength);
        }
        Ok(())
    }

    pub(in crate::machine) fn atomic(&mut self, atomic: &Atomic, mask: Mask) -> Outcome {
        let (access, mut is_global, mut has_changed) = (&atomic.access, false, false);
        let uses_value = !matches!(atomic.kind, AtomicKind::Exchange);
        let is_harmless_to_loads = !matches!(atomic.kind, AtomicKind::Update { accumulates: true, .. });
        for at in self.lane_accesses(access, AccessKind::Atomic, mask) {
            let value = |this: &Self, slot: Slot| {
                to_integer(&this.lane_value(at.lane, access.bytes, |word| slot.after(word as u32)))
            };
            let (target, operand) = (self.locate(at, uses_value)?, value(self, atomic.operand));
            let expected =
                if let AtomicKind::CompareExchange { expected } = atomic.kind { value(self, expected) } else { 0 };
            let update = |old: u128| match atomic.kind {
                AtomicKind::CompareExchange { .. } if old != expected => old,
                AtomicKind::Exchange | AtomicKind::CompareExchange { .. } => operand,
                AtomicKind::Update { global, shared, .. } => {
                    let new = if at.space == Space::Shared { shared } else { global }(old as u64, operand as u64);
                    u128::from(new) & u128::MAX >> (128 - 8 * access.bytes)
                }
            };
            let Target::Host { memory, .. } = target else {
                let reason = "used an atomic on local memory".to_owned();
                return Err(Fault::bad_operand(reason, at.lane));
            };
            if uses_value && at.space == Space::Shared && self.block.shared.is_checked() {
                self.check_shared_value(at)?;
            }
            let touch = if is_harmless_to_loads { Touch::TestedAtomic } else { Touch::StrongWrite };
            self.record_lane(touch, at, all_bytes(access.bytes));
            let old = memory.update(update);
            let change = Change { old: to_words(old), new: to_words(update(old)), is_harmless_to_loads };
            self.note_write(at, &change)?;
            if let Some(result) = atomic.result {
                (0..access.bytes.div_ceil(4))
                    .for_each(|word| self.registers.set_lane(result.after(word), at.lane, change.old[word as usize]));
            }
            (is_global, has_changed) =
                (is_global || at.space == Space::Global, has_changed || change.old != change.new);
        }
        self.release(access.strength, is_global && has_changed);
        if is_global && has_changed {
            self.record_release(atomic.strength_between_launches);
        }
        self.acquire(is_global);
        if !has_changed {
            self.note_poll();
            self.block.activity.has_polled_global |= is_global;
        }
        Ok(())
    }

    /// Reads up to eight bytes at a generic address, for a function that the driver supplies. Only the bounds are checked.
    pub(in crate::machine) fn peek(&mut self, lane: usize, address: u64, bytes: u32) -> Outcome<u64> {
        let (space, base, strength) = (AddressSpace::Generic, Slot::default(), Strength::Weak);
        let access = Access { space, base, offset: 0, bytes, element_bytes: bytes, strength, sources: 0 };
        let (space, address) = resolve(space, address, 0);
        let at = LaneAccess { access: &access, kind: AccessKind::Read, lane, space, address };
        let target = self.locate(at, false)?;
        self.record_lane(Touch::Read, at, all_bytes(bytes));
        Ok(to_integer(&self.read(&target, at)) as u64)
    }
}
