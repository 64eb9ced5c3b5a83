//! Pinned blocks that are kept for reuse.

use std::collections::BTreeMap;

use crate::backend::Address;

#[derive(Default)]
pub(super) struct PinnedCache {
    /// By size, each with the time at which it came back; the latest is last.
    blocks: BTreeMap<usize, Vec<(u64, Address)>>,
    bytes: usize,
    time: u64,
}

impl PinnedCache {
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn take(&mut self, size: usize) -> Option<Address> {
        let (_, address) = self.blocks.get_mut(&size)?.pop()?;
        self.bytes -= size;
        Some(address)
    }

    pub(super) fn put(&mut self, address: Address, size: usize) {
        (self.time, self.bytes) = (self.time + 1, self.bytes + size);
        self.blocks.entry(size).or_default().push((self.time, address));
    }

    /// Takes out the blocks that have been unused for longest, and gives each with its size.
    pub(super) fn evict_down_to(&mut self, bytes: usize) -> Vec<(Address, usize)> {
        let by_size = std::mem::take(&mut self.blocks).into_iter();
        let mut blocks: Vec<_> =
            by_size.flat_map(|(size, all)| all.into_iter().map(move |block| (block, size))).collect();
        blocks.sort_unstable();
        let mut evicted = Vec::new();
        for ((time, address), size) in blocks {
            if self.bytes > bytes {
                self.bytes -= size;
                evicted.push((address, size));
            } else {
                self.blocks.entry(size).or_default().push((time, address));
            }
        }
        evicted
    }
}
