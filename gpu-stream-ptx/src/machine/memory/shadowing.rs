//! Telling the shadows of each access: the checks for races, and for unwritten shared memory.

use std::sync::atomic::{Ordering::SeqCst, fence};

use super::{
    Words,
    lane_by_lane::{LaneAccess, low_bytes},
    raw::Offsets,
};
use crate::{
    AccessKind, Check, Problem, Space,
    machine::{executor::Executor, fault::Outcome, order::Order, races::Record, schedule::lock, taint::DoubtfulLoad},
    program::{Pc, Strength, Transfer},
    registers::{LANES, Lanes, Mask, lanes},
};

/// What a store or an atomic did.
pub(super) struct Change {
    pub(super) old: Words,
    pub(super) new: Words,
    pub(super) is_harmless_to_loads: bool,
}

/// Whether two values differ in the cell at `index`, which has `1 << shift` bytes.
#[inline(always)]
fn differs_in(old: &Words, new: &Words, index: usize, shift: u32) -> bool {
    let first = index << shift;
    match shift {
        ..=2 => (old[first / 4] ^ new[first / 4]) >> (8 * (first % 4)) & low_bytes(1 << shift) != 0,
        _ => (first / 4..(first + (1 << shift)) / 4).any(|word| old[word] != new[word]),
    }
}

impl Executor<'_, '_> {
    pub(in crate::machine) fn fence(&mut self) {
        fence(SeqCst);
        self.block.has_fenced = true;
        self.block.recorder.iter_mut().for_each(|recorder| recorder.has_fenced = true);
    }

    pub(super) fn acquire(&mut self, is_global: bool) {
        if is_global {
            fence(SeqCst);
        }
        self.block.order.iter_mut().for_each(|order| order.acquire_by_atomic(self.warp, is_global));
    }

    fn releases(&self, strength: Strength) -> bool {
        strength == Strength::Release || (strength == Strength::Relaxed && self.block.has_fenced)
    }

    /// Tells the footprint of a write to global memory.
    pub(super) fn record_release(&mut self, strength: Strength) {
        let releases = self.releases(strength);
        self.block.recorder.iter_mut().for_each(|recorder| recorder.has_released |= releases);
    }

    pub(super) fn release(&mut self, strength: Strength, is_global: bool) {
        if !self.releases(strength) {
            return;
        }
        if let Some(order) = &mut self.block.order {
            order.release_by_atomic(self.warp);
            if let Some(shadow) = self.grid.global_shadow.as_ref().filter(|_| is_global) {
                lock(shadow).note_release(self.block.index, order.now);
            }
        }
    }

    /// The block's shared memory is checked, and has the bytes at `lowest` plus each lane's offset. `readers` are some of `mask`,
    /// which stand for the rest.
    #[inline(never)]
    pub(super) fn note_shared_loads(
        &mut self,
        transfer: &Transfer,
        (readers, mask): (Mask, Mask),
        lowest: u64,
        offsets: Offsets<'_>,
    ) -> Outcome {
        let (Transfer { access, usage, .. }, block) = (transfer, &mut *self.block);
        let Some(order) = &block.order else { return Ok(()) };
        let record = Record::new(
            order,
            (block.index, self.group.site(self.grid)),
            AccessKind::Read,
            access.strength != Strength::Weak,
        );
        let (mut with_value, mut race, mut sure_race) = (0, None, None);
        for cell in block.shared.cell_addresses(lowest, access.bytes) {
            let is_unused = block.shared.shift <= 2 && usage.unused_rows >> ((cell - lowest) / 4) & 1 == 1;
            for lane in lanes(readers) {
                let (address, record) =
                    (cell + offsets.of(lane, access.bytes) as u64, record.of_thread(LANES * self.warp + lane));
                with_value |= Mask::from(block.shared.has_value(order, address)) << lane;
                if is_unused {
                    continue;
                }
                if usage.is_speculative {
                    race = race.or(block.shared.racing_write(order, address, record));
                } else if let Err(earlier) = block.shared.note_read(order, address, record) {
                    sure_race.get_or_insert((lane, earlier));
                }
            }
        }
        if let Some((lane, earlier)) = sure_race {
            let address = lowest + offsets.of(lane, access.bytes) as u64;
            return self.found_race(
                LaneAccess { access, kind: AccessKind::Read, lane, space: Space::Shared, address },
                earlier,
            );
        }
        if with_value == readers && race.is_none() {
            return Ok(());
        }
        self.doubt(transfer, mask, std::array::from_fn(|lane| (lowest + offsets.of(lane, access.bytes) as u64) as u32))
    }

    /// Some lanes of `mask` have loaded unwritten bytes, or speculatively ones that another thread writes.
    #[cold]
    fn doubt(
        &mut self,
        transfer @ Transfer { access, usage, .. }: &Transfer,
        mask: Mask,
        addresses: Lanes<u32>,
    ) -> Outcome {
        let (shared, Some(order)) = (&mut self.block.shared, &self.block.order) else { return Ok(()) };
        let record = Record::new(order, (0, 0), AccessKind::Read, false);
        let (mut unwritten, mut racing, mut race) = (0, 0, None);
        for lane in lanes(mask) {
            let (address, record) = (u64::from(addresses[lane]), record.of_thread(LANES * self.warp + lane));
            let before = if usage.may_be_padding { address % 8 } else { 0 };
            let has_value = shared
                .cell_addresses(address - before, before as u32 + access.bytes)
                .any(|cell| shared.has_value(order, cell));
            let write =
                shared.cell_addresses(address, access.bytes).find_map(|cell| shared.racing_write(order, cell, record));
            unwritten |= Mask::from(!has_value && self.grid.launch.checks.has(Check::Uninitialised)) << lane;
            racing |= Mask::from(usage.is_speculative && write.is_some()) << lane;
            race = race.or(write.filter(|_| usage.is_speculative));
        }
        let lanes = if race.is_some() { racing } else { unwritten };
        let load = DoubtfulLoad { access: *access, pc: self.group.pc, lanes, addresses, race };
        match lanes {
            0 => {}
            _ if usage.is_judged_by_use => self.taint_rows(transfer.used_rows(), load),
            _ => return self.report_load(&load, lanes.trailing_zeros() as usize),
        }
        Ok(())
    }

    /// The group is in the call that made the load.
    pub(in crate::machine) fn report_load(&mut self, load: &DoubtfulLoad, lane: usize) -> Outcome {
        let (address, now) = (load.addresses[lane].into(), std::mem::replace(&mut self.group.pc, load.pc));
        let at = LaneAccess { access: &load.access, kind: AccessKind::Read, lane, space: Space::Shared, address };
        match load.race {
            Some(earlier) => self.found_race(at, earlier)?,
            None => self.note_early_load(at)?,
        }
        self.group.pc = now;
        Ok(())
    }

    pub(super) fn check_shared_value(&mut self, at: LaneAccess<'_>) -> Outcome {
        let (shared, Some(order)) = (&mut self.block.shared, &self.block.order) else { return Ok(()) };
        let has_value = shared.cell_addresses(at.address, at.access.bytes).any(|cell| shared.has_value(order, cell));
        if has_value || !self.grid.launch.checks.has(Check::Uninitialised) { Ok(()) } else { self.note_early_load(at) }
    }

    #[cold]
    fn note_early_load(&mut self, at: LaneAccess<'_>) -> Outcome {
        if !self.grid.is_in_shared_variable(at.address, 1) {
            return Err(self.memory_fault(Problem::OutOfBounds, at, at.address));
        }
        if self.block.early_load.is_none() && self.grid.seeks(Check::Uninitialised) {
            let fault = self.memory_fault(Problem::Uninitialised, at, at.address);
            if !self.grid.launch.checks.has(Check::SharedRace) {
                return self.found(Check::Uninitialised, || fault);
            }
            self.block.early_load = Some(self.report_of(*fault));
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn note_write(&mut self, at: LaneAccess<'_>, change: &Change) -> Outcome {
        let (block, is_change) = (&mut *self.block, change.old != change.new);
        block.activity.has_changed |= is_change;
        if at.space == Space::Global {
            block.activity.has_written_global |= is_change;
            return self.note_global(at, Some(change));
        }
        let Some(order) = block.order.as_ref().filter(|_| block.shared.is_checked()) else { return Ok(()) };
        let (thread, shift) = (LANES * self.warp + at.lane, block.shared.shift);
        let record = at.record(order, (block.index, self.group.site(self.grid)), thread, Some(change));
        let mut noted = Ok(());
        for (index, cell) in block.shared.cell_addresses(at.address, at.access.bytes).enumerate() {
            let differs = differs_in(&change.old, &change.new, index, shift);
            noted = noted.and(block.shared.note_write(order, cell, record, differs));
        }
        noted.or_else(|earlier| self.found_race(at, earlier))
    }

    /// `change` is `None` for a load.
    pub(super) fn note_global(&mut self, at: LaneAccess<'_>, change: Option<&Change>) -> Outcome {
        let (Some(shadow), Some(order)) = (&self.grid.global_shadow, &self.block.order) else { return Ok(()) };
        let record =
            at.record(order, (self.block.index, self.group.site(self.grid)), LANES * self.warp + at.lane, change);
        let mut shadow = lock(shadow);
        let shift = shadow.shift;
        for index in 0..at.access.bytes as usize >> shift {
            let (cell, precedes) = shadow.cell(at.address + (index << shift) as u64, record, order);
            let noted = match change {
                None => cell.read(record, precedes),
                Some(Change { old, new, .. }) => cell.write(record, differs_in(old, new, index, shift), precedes),
            };
            noted.or_else(|earlier| self.found_race(at, earlier))?;
        }
        Ok(())
    }
}

impl LaneAccess<'_> {
    #[inline(always)]
    fn record(&self, order: &Order, place: (u64, Pc), thread: usize, change: Option<&Change>) -> Record {
        let record = Record::new(order, place, self.kind, self.access.strength != Strength::Weak).of_thread(thread);
        if change.is_some_and(|change| change.is_harmless_to_loads) { record.harmless_to_loads() } else { record }
    }
}
