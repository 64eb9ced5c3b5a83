//! Accesses in which one check does for all lanes.

use super::{
    lane_by_lane::{LaneAccess, low_bytes},
    raw::{Checked, Offsets},
    recorder::Touch,
    resolve,
};
use crate::{
    AccessKind, Check, Space,
    machine::{executor::Executor, fault::Outcome, races::Record},
    program::{Access, AddressSpace, Strength, Transfer},
    registers::{LANE_BITS, LANES, Mask, Row, lanes, mask_where},
};

/// Whether all bytes from an access's lowest to its highest are written is quicker to ask than each lane, up to this many.
const WIDEST_ASKED_AT_ONCE: u64 = 4096;

/// The addresses of an aligned access, whose lanes are less than 4 GiB apart.
#[derive(Clone, Copy)]
struct Footprint<'r> {
    space: Space,
    lowest: u64,
    /// From the lowest address to the end of the highest lane's access.
    reach: u64,
    /// Those of one lane.
    bytes: u32,
    offsets: Offsets<'r>,
}

impl Executor<'_, '_> {
    /// `scratch` gets the offsets if they follow no pattern.
    #[inline(always)]
    fn footprint<'r>(&self, access: &Access, bytes: u32, mask: Mask, scratch: &'r mut Row) -> Option<Footprint<'r>> {
        let is_wide = matches!(access.space, AddressSpace::Global | AddressSpace::Generic);
        let low = self.registers.row(access.base);
        let high = if is_wide { self.registers.row(access.base.after(1)) } else { &[0; LANES] };
        let first = mask.trailing_zeros() as usize % LANES;
        let (first_low, first_high) = (low[first], high[first]);
        let (mut irregular, mut unequal, mut not_dense) = (0, 0, 0);
        for lane in 0..LANES {
            let active = u32::from(mask & LANE_BITS[lane] != 0).wrapping_neg();
            let difference = low[lane].wrapping_sub(first_low) & active;
            irregular |= ((high[lane] ^ first_high) & active) | (difference & (bytes - 1));
            (unequal, not_dense) =
                (unequal | difference, not_dense | (difference ^ (lane as u32) << bytes.trailing_zeros()));
            scratch.0[lane] = first_low.wrapping_add(difference);
        }
        let (least, width, offsets) = if unequal == 0 {
            (first_low, 0, Offsets::Zero)
        } else if not_dense == 0 && mask == Mask::MAX && first_low < low[LANES - 1] {
            (first_low, low[LANES - 1] - first_low, Offsets::Dense)
        } else {
            let (mut least, mut most) = (u32::MAX, 0);
            for address in scratch.0 {
                (least, most) = (least.min(address), most.max(address));
            }
            for address in &mut scratch.0 {
                *address -= least;
            }
            (least, most - least, Offsets::Each(&scratch.0))
        };
        let lowest = (u64::from(first_high) << 32 | u64::from(least)).wrapping_add(access.offset);
        let (space, lowest) = resolve(access.space, lowest, self.group.frame.stack_base);
        let is_plain = irregular | (lowest as u32 & (bytes - 1)) == 0 && access.strength == Strength::Weak;
        is_plain.then_some(Footprint { space, lowest, reach: u64::from(width) + u64::from(bytes), bytes, offsets })
    }

    /// The index of the first row, if all lanes access the same whole rows of the stack.
    #[inline(always)]
    fn stack_row(&self, footprint: Footprint<'_>, bytes: u32) -> Option<usize> {
        let is_within = footprint.lowest + footprint.reach <= self.group.frame.stack_top.into();
        (is_within && bytes >= 4 && footprint.reach == bytes.into()).then_some(footprint.lowest as usize / 4)
    }

    /// Whether global accesses have to be looked at one by one.
    #[inline(always)]
    fn is_watching(&self) -> bool {
        self.block.probe.is_some() || self.grid.global_shadow.is_some()
    }

    #[inline(always)]
    fn record(&mut self, touch: Touch, transfer: &Transfer, footprint: Footprint<'_>, mask: Mask) {
        if let Some(recorder) = &mut self.block.recorder {
            let Footprint { lowest, reach, offsets, .. } = footprint;
            recorder.note_lanes((self.group.pc, touch), transfer, lowest..lowest + reach, offsets, mask);
        }
    }

    #[inline(always)]
    pub(in crate::machine) fn load(&mut self, transfer: &Transfer, mask: Mask) -> Outcome {
        // Most loads are these, and with constants they get code of their own.
        match (mask, transfer.access.bytes) {
            (Mask::MAX, 4) => self.load_of(transfer, 4, Mask::MAX),
            (_, bytes) => self.load_of(transfer, bytes, mask),
        }
    }

    /// `bytes` is the access's size.
    #[inline(always)]
    fn load_of(&mut self, transfer: &Transfer, bytes: u32, mask: Mask) -> Outcome {
        match self.footprint(&transfer.access, bytes, mask, &mut Row::default()) {
            Some(footprint) if self.load_together(transfer, footprint, mask)? => Ok(()),
            _ => self.load_each(transfer, mask),
        }
    }

    /// Says whether it could.
    #[inline(always)]
    fn load_together(
        &mut self,
        transfer @ Transfer { access, rows, .. }: &Transfer,
        footprint: Footprint<'_>,
        mask: Mask,
    ) -> Outcome<bool> {
        let Footprint { lowest, reach, offsets, .. } = footprint;
        let host_address = match footprint.space {
            Space::Global if !self.is_watching() => {
                let span = self.block.spans.find(&self.grid.global, self.group.pc, lowest, false);
                let Some(span) = span.filter(|span| span.allows(lowest, reach, false)) else { return Ok(false) };
                if let Some(written) = span.written.filter(|_| self.grid.seeks(Check::Uninitialised)) {
                    let has_lane = |lane: usize| {
                        written.has_any(lowest + offsets.of(lane, access.bytes) as u64, access.bytes.into())
                    };
                    if !((reach <= WIDEST_ASKED_AT_ONCE && written.has_all(lowest, reach)) || lanes(mask).all(has_lane))
                    {
                        return Ok(false);
                    }
                }
                self.record(Touch::Read, transfer, footprint, mask);
                lowest
            }
            Space::Shared => {
                let Some(host_address) = self.block.shared.host_address(lowest, reach) else { return Ok(false) };
                if self.block.shared.is_checked() {
                    // Of neighbours that read the same, the first and the last stand for the rest.
                    let readers = match offsets {
                        Offsets::Zero => mask & mask.wrapping_neg() | 1 << mask.ilog2(),
                        Offsets::Dense => mask,
                        Offsets::Each(each) => {
                            let like_next =
                                mask & mask >> 1 & mask_where(|lane| each[lane] == each[(lane + 1) % LANES]);
                            mask & !(like_next & like_next << 1)
                        }
                    };
                    self.note_shared_loads(transfer, (readers, mask), lowest, offsets)?;
                }
                host_address
            }
            Space::Local => {
                let Some(first) = self.stack_row(footprint, access.bytes) else { return Ok(false) };
                for (slot, row) in rows.iter().zip(&self.stack[first..][..access.bytes as usize / 4]) {
                    self.registers.set_row(*slot, &row.0, mask);
                }
                return Ok(true);
            }
            _ => return Ok(false),
        };
        // SAFETY: the footprint is aligned, and all of it lies in one span or in the block's shared memory.
        let memory = unsafe { Checked::new(host_address, footprint.bytes) };
        memory.gather(offsets, &mut self.registers, rows, mask);
        Ok(true)
    }

    #[inline(always)]
    pub(in crate::machine) fn store(&mut self, transfer: &Transfer, mask: Mask) -> Outcome {
        match self.footprint(&transfer.access, transfer.access.bytes, mask, &mut Row::default()) {
            Some(footprint) if self.store_together(transfer, footprint, mask)? => Ok(()),
            _ => self.store_each(transfer, mask),
        }
    }

    /// Says whether it could.
    #[inline(always)]
    fn store_together(
        &mut self,
        transfer @ Transfer { access, rows, .. }: &Transfer,
        footprint: Footprint<'_>,
        mask: Mask,
    ) -> Outcome<bool> {
        let (Footprint { lowest, reach, offsets, .. }, bytes) = (footprint, u64::from(access.bytes));
        let host_address = match footprint.space {
            Space::Global if !self.is_watching() => {
                let span = self.block.spans.find(&self.grid.global, self.group.pc, lowest, true);
                let Some(span) = span.filter(|span| span.allows(lowest, reach, true)) else { return Ok(false) };
                // Before the store, so that whoever sees the value finds it written.
                if let Some(written) = span.written {
                    match offsets {
                        Offsets::Each(each) => {
                            lanes(mask).for_each(|lane| written.mark_store(lowest + u64::from(each[lane]), bytes));
                        }
                        Offsets::Zero | Offsets::Dense => written.mark_store(lowest, reach),
                    }
                }
                self.block.activity.has_written_global = true;
                self.record(Touch::Write, transfer, footprint, mask);
                Some(lowest)
            }
            Space::Shared if self.block.probe.is_some() || !self.grid.is_in_shared_variable(lowest, reach) => None,
            Space::Shared if self.block.shared.is_checked() => {
                return self.store_shared_words(transfer, mask, lowest, (offsets, reach));
            }
            Space::Shared => self.block.shared.host_address(lowest, reach),
            Space::Local => {
                let Some(first) = self.stack_row(footprint, access.bytes) else { return Ok(false) };
                for (slot, row) in rows.iter().zip(&mut self.stack[first..][..access.bytes as usize / 4]) {
                    row.set(self.registers.row(*slot), mask);
                }
                return Ok(true);
            }
            _ => None,
        };
        let Some(host_address) = host_address else { return Ok(false) };
        // SAFETY: the footprint is aligned, and all of it lies in one writable span or in the block's shared memory.
        unsafe { Checked::new(host_address, access.bytes) }
            .scatter(offsets, mask, |word| self.registers.row(rows[word]));
        Ok(true)
    }

    /// Stores to checked shared memory, if its cells are the words of the access. Says whether they are.
    #[inline(never)]
    fn store_shared_words(
        &mut self,
        Transfer { access, rows, .. }: &Transfer,
        mask: Mask,
        lowest: u64,
        (offsets, reach): (Offsets<'_>, u64),
    ) -> Outcome<bool> {
        let (block, word_bytes) = (&mut *self.block, access.bytes.min(4));
        let host_address = block.shared.host_address(lowest, reach).filter(|_| 1 << block.shared.shift == word_bytes);
        let (Some(host_address), Some(order)) = (host_address, &block.order) else { return Ok(false) };
        // SAFETY: the footprint is aligned, and all of it lies in the block's shared memory. So does each of its words.
        let memory = unsafe { Checked::new(host_address, word_bytes) };
        let record = Record::new(order, (block.index, self.group.site(self.grid)), AccessKind::Write, false);
        let mut race = None;
        for (word, slot) in rows.iter().enumerate().take(access.bytes.div_ceil(4) as usize) {
            let values = self.registers.row(*slot);
            for lane in lanes(mask) {
                let (offset, record) =
                    (offsets.of(lane, access.bytes) + 4 * word, record.of_thread(LANES * self.warp + lane));
                let differs = memory.first_word(offset) != values[lane] & low_bytes(word_bytes);
                if let Err(earlier) = block.shared.note_write(order, lowest + offset as u64, record, differs) {
                    let (kind, address) = (AccessKind::Write, lowest + offset as u64);
                    race.get_or_insert((LaneAccess { access, kind, lane, space: Space::Shared, address }, earlier));
                }
                memory.store(offset, |_| values[lane]);
            }
        }
        race.map_or(Ok(()), |(at, earlier)| self.found_race(at, earlier)).map(|()| true)
    }
}
