//! What a device says about itself.

use crate::base::PriorityRange;

/// What a device says about itself.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// Its number on this machine.
    pub ordinal: usize,
    /// Its product name.
    pub name: String,
    /// Its memory, in bytes.
    pub memory: usize,
    /// The priorities that its streams can have.
    pub priorities: PriorityRange,
    /// Its compute capability, as in `(9, 0)`; `(0, 0)` if it is nothing like an NVIDIA GPU.
    pub compute_capability: (u32, u32),
    /// The number of its streaming multiprocessors.
    pub multiprocessors: u32,
    /// The most shared memory that one block can have, static and dynamic together, in bytes.
    pub shared_memory_per_block: u32,
}

impl DeviceInfo {
    /// Describes a device with no compute capability, one multiprocessor and 48 KiB of shared memory. Set those after.
    pub fn new(ordinal: usize, name: String, memory: usize, priorities: PriorityRange) -> Self {
        Self {
            ordinal,
            name,
            memory,
            priorities,
            compute_capability: (0, 0),
            multiprocessors: 1,
            shared_memory_per_block: 48 << 10,
        }
    }
}

impl std::fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} (device {})", self.name, self.ordinal)
    }
}
