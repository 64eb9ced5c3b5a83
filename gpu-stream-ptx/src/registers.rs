//! A warp's registers. Each is a row with a word for each lane, so that an instruction is a loop that vectorises.

use std::array;

/// The threads in a warp.
pub(crate) const LANES: usize = 32;

/// A set of lanes, a bit for each.
pub(crate) type Mask = u32;

/// A value for each lane.
pub(crate) type Lanes<T> = [T; LANES];

/// A register of up to 32 bits. One of 64 bits is two rows, the low half first. A predicate is all ones or all zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(align(64))]
pub(crate) struct Row(pub(crate) Lanes<u32>);

/// The index of a row: in the running function's registers, or among the kernel's constants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Slot(u32);

impl Slot {
    const CONSTANT: u32 = 1 << 31;

    pub(crate) const fn register(index: u32) -> Self {
        Self(index)
    }

    pub(crate) const fn constant(index: u32) -> Self {
        Self(index | Self::CONSTANT)
    }

    pub(crate) const fn is_constant(self) -> bool {
        self.0 & Self::CONSTANT != 0
    }

    /// Its index among a warp's rows, in a frame that starts at `first_row`. A constant has none.
    pub(crate) fn row_in_frame(self, first_row: u32) -> Option<usize> {
        (!self.is_constant()).then(|| (first_row + self.0) as usize)
    }

    /// The row `count` further on.
    #[inline(always)]
    pub(crate) const fn after(self, count: u32) -> Self {
        Self(self.0 + count)
    }
}

/// The rows that an instruction can name.
pub(crate) struct Registers<'a> {
    pub(crate) rows: &'a mut [Row],
    pub(crate) constants: &'a [Row],
}

/// The bit of each lane.
pub(crate) const LANE_BITS: Lanes<u32> = {
    let (mut bits, mut lane) = ([0; LANES], 0);
    while lane < LANES {
        bits[lane] = 1 << lane;
        lane += 1;
    }
    bits
};

/// The lanes in `mask`, lowest first.
#[inline(always)]
pub(crate) fn lanes(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % LANES);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// The lanes for which `holds` says yes.
#[inline(always)]
pub(crate) fn mask_where(holds: impl Fn(usize) -> bool) -> Mask {
    let mut mask = 0;
    for (lane, bit) in LANE_BITS.iter().enumerate() {
        mask |= if holds(lane) { *bit } else { 0 };
    }
    mask
}

/// Parts `mask` into sets of lanes with equal values.
#[inline]
pub(crate) fn by_value<T: Copy + PartialEq>(values: &Lanes<T>, mut mask: Mask) -> impl Iterator<Item = (T, Mask)> {
    std::iter::from_fn(move || {
        let value = values[lanes(mask).next()?];
        let equal = mask & mask_where(|lane| values[lane] == value);
        mask &= !equal;
        Some((value, equal))
    })
}

impl Registers<'_> {
    /// `count` rows from `slot` on.
    #[inline(always)]
    pub(crate) fn rows(&self, slot: Slot, count: u32) -> &[Row] {
        let (rows, index) =
            (if slot.is_constant() { self.constants } else { &*self.rows }, (slot.0 & !Slot::CONSTANT) as usize);
        &rows[index..index + count as usize]
    }

    #[inline(always)]
    pub(crate) fn rows_mut(&mut self, Slot(index): Slot, count: u32) -> &mut [Row] {
        &mut self.rows[index as usize..index as usize + count as usize]
    }

    #[inline(always)]
    pub(crate) fn row(&self, slot: Slot) -> &Lanes<u32> {
        &self.rows(slot, 1)[0].0
    }

    /// Changes only the lanes in `mask`: the others may belong to another function.
    #[inline(always)]
    pub(crate) fn set_row(&mut self, Slot(index): Slot, values: &Lanes<u32>, mask: Mask) {
        self.rows[index as usize].set(values, mask);
    }

    #[inline(always)]
    pub(crate) fn set_lane(&mut self, Slot(index): Slot, lane: usize, value: u32) {
        self.rows[index as usize].0[lane] = value;
    }

    /// The lanes in which a predicate holds.
    #[inline(always)]
    pub(crate) fn mask(&self, predicate: Slot) -> Mask {
        let row = self.row(predicate);
        mask_where(|lane| (row[lane] as i32) < 0)
    }

    /// A register of 64 bits.
    #[inline(always)]
    pub(crate) fn wide(&self, slot: Slot) -> Lanes<u64> {
        let (low, high) = (self.row(slot), self.row(slot.after(1)));
        array::from_fn(|lane| u64::from(high[lane]) << 32 | u64::from(low[lane]))
    }
}

impl Row {
    #[inline(always)]
    pub(crate) fn set(&mut self, values: &Lanes<u32>, mask: Mask) {
        if mask == Mask::MAX { self.0 = *values } else { self.blend(values, mask) }
    }

    #[inline(always)]
    pub(crate) fn blend(&mut self, values: &Lanes<u32>, mask: Mask) {
        for lane in 0..LANES {
            let active = u32::from(mask & LANE_BITS[lane] != 0).wrapping_neg();
            self.0[lane] ^= (self.0[lane] ^ values[lane]) & active;
        }
    }
}
