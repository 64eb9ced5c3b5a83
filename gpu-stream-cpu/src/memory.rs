//! A device's memory, and the tripwire on it.
//!
//! The tripwire knows nothing of core's clocks. Each access enters here while it runs, and one that would
//! run at once with a conflicting access, or outside a live allocation, is refused before it touches a byte.

use std::{
    alloc::Layout,
    collections::BTreeMap,
    ops::Range,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use gpu_stream_core::{
    Access, Error, Place, Result,
    backend::{ALIGNMENT, Address},
};

use crate::lock;

/// New memory starts with this much junk, so that a missing write shows. More would cost a pass over it.
const POISONED: usize = 4096;

/// Bytes that one piece of work touches.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct ByteAccess {
    bytes: Range<u64>,
    kind: Access,
}

impl ByteAccess {
    #[inline]
    pub(crate) fn new(address: Address, bytes: usize, kind: Access) -> Self {
        Self { bytes: address.0..address.offset(bytes).0, kind }
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        self.kind.conflicts_with(other.kind) && self.bytes.start < other.bytes.end && other.bytes.start < self.bytes.end
    }
}

/// One allocation, with the accesses to it that are running now.
struct Block {
    address: Address,
    layout: Layout,
    running: Vec<ByteAccess>,
}

impl Drop for Block {
    fn drop(&mut self) {
        // Only the host, through a guard that was forgotten, can still be here.
        if self.running.is_empty() {
            // SAFETY: `Memory::alloc` got this address for this layout, and no access to it is running or can begin.
            unsafe { std::alloc::dealloc(self.address.as_ptr(), self.layout) };
        }
    }
}

#[derive(Default)]
struct Blocks(BTreeMap<u64, Block>);

impl Blocks {
    fn containing(&mut self, access: &ByteAccess) -> Option<&mut Block> {
        let (_, block) = self.0.range_mut(..=access.bytes.start).next_back()?;
        (access.bytes.end <= block.address.offset(block.layout.size()).0).then_some(block)
    }

    fn enter(&mut self, access: &ByteAccess) -> Result<(), String> {
        let block = self
            .containing(access)
            .ok_or_else(|| format!("tripwire: a {:?} access to memory that is not allocated", access.kind))?;
        if let Some(other) = block.running.iter().find(|other| other.conflicts_with(access)) {
            return Err(format!(
                "tripwire: a {:?} and a {:?} access to the same memory ran at once",
                other.kind, access.kind
            ));
        }
        block.running.push(access.clone());
        Ok(())
    }

    fn leave(&mut self, access: &ByteAccess) {
        if let Some(Block { running, .. }) = self.containing(access)
            && let Some(index) = running.iter().position(|other| other == access)
        {
            running.swap_remove(index);
        }
    }
}

struct Quota {
    used: AtomicUsize,
    cap: AtomicUsize,
}

/// All of a device's allocations, device and pinned, with a quota for each kind.
pub(crate) struct Memory {
    blocks: Mutex<Blocks>,
    device: Quota,
    pinned: Quota,
}

impl Memory {
    pub(crate) fn new(cap: usize) -> Self {
        let quota = |cap| Quota { used: AtomicUsize::new(0), cap: AtomicUsize::new(cap) };
        // Transfers need pinned memory however small the device is.
        Self {
            blocks: Mutex::default(),
            device: quota(cap),
            pinned: quota(cap.max(crate::EmulatorOptions::default().memory)),
        }
    }

    fn quota(&self, place: Place) -> &Quota {
        if place == Place::Device { &self.device } else { &self.pinned }
    }

    pub(crate) fn set_cap(&self, place: Place, bytes: usize) {
        self.quota(place).cap.store(bytes, Relaxed);
    }

    pub(crate) fn alloc(&self, place: Place, bytes: usize) -> Result<Address> {
        let refusal = || Error::OutOfMemory { place, bytes };
        let layout = Layout::from_size_align(bytes.max(1), ALIGNMENT).map_err(|_| refusal())?;
        let Quota { used, cap } = self.quota(place);
        let grown = |used: usize| used.checked_add(bytes).filter(|total| *total <= cap.load(Relaxed));
        used.fetch_update(Relaxed, Relaxed, grown).map_err(|_| refusal())?;
        // SAFETY: the layout's size is not zero.
        let pointer = unsafe { std::alloc::alloc(layout) };
        if pointer.is_null() {
            self.uncharge(place, bytes);
            return Err(refusal());
        }
        // SAFETY: the new allocation has `bytes`.
        unsafe { pointer.write_bytes(0xCD, bytes.min(POISONED)) };
        let address = Address::of(pointer);
        lock(&self.blocks).0.insert(address.0, Block { address, layout, running: Vec::new() });
        Ok(address)
    }

    /// Returns bytes to the quota. As on CUDA, a free in stream order counts from the call.
    pub(crate) fn uncharge(&self, place: Place, bytes: usize) {
        self.quota(place).used.fetch_sub(bytes, Relaxed);
    }

    pub(crate) fn release(&self, address: Address) -> Result<(), String> {
        let block = lock(&self.blocks).0.remove(&address.0);
        match block {
            None => Err("tripwire: memory that is not allocated was freed".to_owned()),
            Some(block) if block.running.is_empty() => Ok(()),
            Some(_) => Err("tripwire: memory was freed under an access that still runs".to_owned()),
        }
    }

    /// Enters all of `accesses`, or none.
    #[inline]
    pub(crate) fn enter(&self, accesses: &[ByteAccess]) -> Result<(), String> {
        let mut blocks = lock(&self.blocks);
        for (index, access) in accesses.iter().enumerate() {
            blocks.enter(access).inspect_err(|_| accesses[..index].iter().for_each(|entered| blocks.leave(entered)))?;
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn leave(&self, accesses: &[ByteAccess]) {
        let mut blocks = lock(&self.blocks);
        accesses.iter().for_each(|access| blocks.leave(access));
    }
}
