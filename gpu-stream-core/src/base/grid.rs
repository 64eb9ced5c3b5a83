//! Blocks and threads.

/// The shape of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Grid {
    /// Blocks in x, y and z.
    pub blocks: [u32; 3],
    /// Threads of one block in x, y and z.
    pub threads: [u32; 3],
    /// Bytes of dynamic shared memory for each block.
    pub shared_memory: u32,
    /// Whether all blocks run at once, so that the kernel can synchronize its whole grid.
    pub is_cooperative: bool,
}

impl Grid {
    /// A grid of `blocks`, each of `threads`.
    pub fn new(blocks: [u32; 3], threads: [u32; 3]) -> Self {
        Self { blocks, threads, shared_memory: 0, is_cooperative: false }
    }

    /// At least `threads` threads along x, in blocks of 256, and at least one block.
    pub fn linear(threads: usize) -> Self {
        let blocks = u32::try_from(threads.div_ceil(256)).unwrap_or(u32::MAX);
        Self::new([blocks.max(1), 1, 1], [256, 1, 1])
    }

    /// Sets the bytes of dynamic shared memory.
    #[must_use]
    pub fn shared_memory(self, bytes: u32) -> Self {
        Self { shared_memory: bytes, ..self }
    }

    /// Makes the launch cooperative. It is refused with more blocks than [fit at once](crate::Device::resident_blocks).
    #[must_use]
    pub fn cooperative(self) -> Self {
        Self { is_cooperative: true, ..self }
    }

    /// The number of threads in the whole grid, or `usize::MAX` if that is less.
    pub fn total_threads(&self) -> usize {
        self.blocks.iter().chain(&self.threads).fold(1, |total: usize, count| total.saturating_mul(*count as usize))
    }
}
