//! The limits of an H100, which launches are held to.

pub(crate) const CAPABILITY: (u32, u32) = (9, 0);
pub(crate) const MULTIPROCESSORS: u32 = 132;
pub(crate) const WARP_THREADS: u32 = 32;

/// Of a grid and of a block, in x, y and z.
pub(crate) const MOST_BLOCKS: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];
pub(crate) const MOST_THREADS: [u32; 3] = [1024, 1024, 64];
pub(crate) const MOST_BLOCK_THREADS: u32 = 1024;
/// Of a module.
pub(crate) const MOST_CONSTANT_BYTES: u32 = 64 << 10;

/// What one multiprocessor holds.
pub(crate) const RESIDENT_BLOCKS: u32 = 32;
pub(crate) const RESIDENT_WARPS: u32 = 64;
pub(crate) const RESIDENT_SHARED_BYTES: u32 = 228 << 10;

/// Each block takes this much more shared memory than it asks for.
pub(crate) const RESERVED_SHARED_BYTES: u32 = 1024;
/// What a block can ask for by default, and once its function has opted in.
pub(crate) const DEFAULT_SHARED_BYTES: u32 = 48 << 10;
pub(crate) const MOST_SHARED_BYTES: u32 = RESIDENT_SHARED_BYTES - RESERVED_SHARED_BYTES;
