//! A device's memory, and the tripwire on it.
//!
//! The tripwire knows nothing of core's clocks. Each access enters here while it runs, and one that would
//! run at once with a conflicting access, or outside a live allocation, is refused before it touches a byte.

use std::{
    alloc::Layout,
    collections::BTreeMap,
    ops::Range,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use gpu_stream_core::{
    Access, Error, Place, Result,
    backend::{ALIGNMENT, AccessSet, Address},
};

use crate::{lock, runner::StreamState};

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

    fn range(&self) -> Range<usize> {
        self.bytes.start as usize..self.bytes.end as usize
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        self.kind.conflicts_with(other.kind) && self.bytes.start < other.bytes.end && other.bytes.start < self.bytes.end
    }
}

/// One allocation, with the accesses to it that are running now.
struct Block {
    address: Address,
    layout: Layout,
    /// Those of the device, which are as few as its threads.
    running: Vec<ByteAccess>,
    /// Those of the host's guards, which may be many.
    on_host: AccessSet<()>,
    /// Memory that is allocated in stream order exists only once that stream has completed this many items.
    exists_from: Option<(Weak<StreamState>, u64)>,
}

impl Block {
    fn is_in_use(&self) -> bool {
        !self.running.is_empty() || !self.on_host.is_empty()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // Only the host, through a guard that was forgotten, can still be here.
        if !self.is_in_use() {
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

    /// The block for `access`, if it may begin now.
    fn admit(&mut self, access: &ByteAccess) -> Result<&mut Block, String> {
        let kind = access.kind;
        let block = self
            .containing(access)
            .ok_or_else(|| format!("tripwire: a {kind:?} access to memory that is not allocated"))?;
        block.exists_from.take_if(|(stream, count)| stream.upgrade().is_none_or(|stream| stream.completed() >= *count));
        if block.exists_from.is_some() {
            return Err(format!("tripwire: a {kind:?} access to memory whose stream has yet to allocate it"));
        }
        let on_device = block.running.iter().find(|other| other.conflicts_with(access)).map(|other| other.kind);
        match on_device.or_else(|| Some(block.on_host.conflict(&access.range(), kind)?.0)) {
            Some(other) => Err(format!("tripwire: a {other:?} and a {kind:?} access to the same memory ran at once")),
            None => Ok(block),
        }
    }

    fn enter(&mut self, access: &ByteAccess) -> Result<(), String> {
        self.admit(access).map(|block| block.running.push(access.clone()))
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

    pub(crate) fn alloc(&self, place: Place, bytes: usize, stream: Option<&Arc<StreamState>>) -> Result<Address> {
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
        let exists_from = stream.map(|stream| (Arc::downgrade(stream), stream.submitted()));
        lock(&self.blocks).0.insert(
            address.0,
            Block { address, layout, running: Vec::new(), on_host: AccessSet::default(), exists_from },
        );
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
            Some(block) if !block.is_in_use() => Ok(()),
            Some(_) => Err("tripwire: memory was freed under an access that still runs".to_owned()),
        }
    }

    pub(crate) fn enter_on_host(&self, access: &ByteAccess) -> Result<(), String> {
        lock(&self.blocks).admit(access).map(|block| block.on_host.insert(&access.range(), access.kind, ()))
    }

    pub(crate) fn leave_on_host(&self, access: &ByteAccess) {
        if let Some(block) = lock(&self.blocks).containing(access) {
            block.on_host.remove(&access.range(), access.kind, ());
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
