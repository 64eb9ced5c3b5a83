/// What a [`Device`](crate::Device) has done and holds. See [`Device::counters`](crate::Device::counters).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Stream waits that the library added for hazards. The program's own waits are not counted.
    pub waits_added: u64,
    /// Conflicts with another queue's unfinished work that needed no wait, as an earlier one implied it.
    pub waits_skipped: u64,
    /// Queues that are alive, or whose work still runs.
    pub queues: usize,
    /// Driver events that the library keeps for operations, in use or spare.
    pub live_events: usize,
    /// Those of them that wait in the device's cache. Each queue keeps up to 128 more.
    pub spare_events: usize,
    /// Events that the program holds.
    pub held_events: usize,
    /// Leases that are out, from pools on this device's reactor.
    pub held_leases: usize,
    /// Bytes of device memory in buffers, or waiting for the work of dropped ones.
    pub device_bytes: usize,
    /// Bytes of device memory of dropped buffers that no other queue can have yet, as their work has not finished.
    pub device_bytes_dropped: usize,
    /// Bytes of device memory that the backend keeps for reuse.
    pub device_bytes_cached: usize,
    /// Bytes of pinned memory in buffers and transfers, in whole blocks.
    pub pinned_bytes: usize,
    /// Bytes of pinned memory of dropped buffers and downloads whose work has not finished.
    pub pinned_bytes_dropped: usize,
    /// Bytes of pinned memory that are kept for reuse.
    pub pinned_bytes_cached: usize,
    /// Bytes of registered and borrowed memory whose owners have yet to be dropped.
    pub borrowed_bytes: usize,
    /// Threads that are kept to copy large uploads and downloads.
    pub staging_threads: usize,
    /// Stretches of [batches](crate::Queue::batch) that ran as a graph from the cache.
    pub batch_hits: u64,
    /// Stretches that were launched one operation at a time, as their shape was new.
    pub batch_misses: u64,
    /// Stretches for which a graph was built: their shape had repeated, or a node could not be patched.
    pub batch_rebuilds: u64,
    /// Operations of cached graphs that were patched, as their scalars, grids or addresses had changed.
    pub batch_patches: u64,
    /// Graphs that batches keep now.
    pub batch_graphs: usize,
    /// Bytes of device memory that are kept for the temporaries of later batches. They are not in `device_bytes`.
    pub batch_bytes_cached: usize,
    /// How often [keyed](crate::Foreign::keyed) foreign work was captured, which calls its library.
    pub foreign_captures: u64,
}
