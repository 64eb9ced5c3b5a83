//! A block's shared memory.

use std::{ops::Range, sync::atomic::AtomicU64};

use crate::{
    Check,
    address::SHARED_START,
    machine::{
        grid::Grid,
        order::Order,
        races::{Cell, Record, cell_shift},
    },
};

/// New memory is junk, so that a missing write shows even with the check off.
const POISON: u64 = 0xCDCD_CDCD_CDCD_CDCD;

#[repr(align(32))]
struct Chunk(#[allow(dead_code, reason = "it is reached by address")] [AtomicU64; 4]);

pub(crate) struct SharedMemory {
    chunks: Box<[Chunk]>,
    bytes: u64,
    /// Empty if nothing is checked.
    cells: Box<[Cell]>,
    pub(super) shift: u32,
    checks_races: bool,
}

impl SharedMemory {
    pub(crate) fn new(grid: &Grid<'_>) -> Self {
        let (bytes, checks) = ((grid.dynamic_shared.end - SHARED_START) as usize, grid.launch.checks);
        let shift = cell_shift(grid.program.shared_sizes);
        let is_checked = checks.has(Check::SharedRace) || checks.has(Check::Uninitialised);
        Self {
            chunks: (0..bytes.div_ceil(size_of::<Chunk>())).map(|_| Chunk([POISON; 4].map(AtomicU64::new))).collect(),
            bytes: bytes as u64,
            cells: bytemuck::zeroed_slice_box(if is_checked { bytes >> shift } else { 0 }),
            shift,
            checks_races: checks.has(Check::SharedRace),
        }
    }

    /// Zeros `addresses` for a block that starts. They are whole chunks of the memory.
    pub(crate) fn zero(&mut self, addresses: Range<u32>, order: Option<&Order>) {
        for address in addresses.step_by(size_of::<Chunk>()) {
            self.chunks[(address - SHARED_START) as usize / size_of::<Chunk>()] = Chunk(Default::default());
            if let Some(order) = order.filter(|_| self.is_checked()) {
                let cells = self.cell_addresses(address.into(), size_of::<Chunk>() as u32);
                cells.for_each(|cell| self.cell(cell).write = Record::at_start(order));
            }
        }
    }

    pub(crate) fn is_checked(&self) -> bool {
        !self.cells.is_empty()
    }

    /// Where the host has the `bytes` at the shared `address`, if the block has them all. It is aligned as that is, up to 32.
    #[inline(always)]
    pub(super) fn host_address(&self, address: u64, bytes: u64) -> Option<u64> {
        let offset = address.checked_sub(SHARED_START.into()).filter(|offset| offset + bytes <= self.bytes)?;
        Some(self.chunks.as_ptr().expose_provenance() as u64 + offset)
    }

    /// The cell of an address that lies within the memory, which is checked.
    #[inline(always)]
    fn cell(&mut self, address: u64) -> &mut Cell {
        &mut self.cells[((address as u32 - SHARED_START) >> self.shift) as usize]
    }

    /// The address of each cell of an access.
    #[inline(always)]
    pub(super) fn cell_addresses(&self, address: u64, bytes: u32) -> impl Iterator<Item = u64> + use<> {
        let shift = self.shift;
        (0..u64::from(bytes >> shift)).map(move |index| address + (index << shift))
    }

    /// Whether this block has written the cell at `address`.
    #[inline(always)]
    pub(super) fn has_value(&mut self, order: &Order, address: u64) -> bool {
        self.cell(address).write.time() >= order.started
    }

    /// The write that the load `new` would race with.
    pub(super) fn racing_write(&mut self, order: &Order, address: u64, new: Record) -> Option<Record> {
        let mut unchanged = *self.cell(address);
        unchanged
            .read(new, |old| order.precedes(old.thread(), old.time(), new.thread()))
            .err()
            .filter(|_| self.checks_races)
    }

    /// In these two, an error is the access that it races with.
    #[inline(always)]
    pub(super) fn note_read(&mut self, order: &Order, address: u64, new: Record) -> Result<(), Record> {
        let noted = self.cell(address).read(new, |old| order.precedes(old.thread(), old.time(), new.thread()));
        if self.checks_races { noted } else { Ok(()) }
    }

    /// `differs` is whether the bytes of the cell change.
    #[inline(always)]
    pub(super) fn note_write(&mut self, order: &Order, address: u64, new: Record, differs: bool) -> Result<(), Record> {
        if !self.checks_races {
            self.cell(address).write = new;
            return Ok(());
        }
        let is_change = differs || !self.has_value(order, address);
        let cell = self.cell(address);
        // A launch that goes on after a race finds the cell written.
        cell.write(new, is_change, |old| order.precedes(old.thread(), old.time(), new.thread()))
            .inspect_err(|_| cell.write = new)
    }
}
