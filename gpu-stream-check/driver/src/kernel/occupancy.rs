//! How many blocks the card holds at once.

use std::sync::Arc;

use super::{
    Function,
    attributes::{MAX_THREADS_PER_BLOCK, NON_PORTABLE_CLUSTER_SIZE_ALLOWED},
    launch::Configuration,
};
use crate::{
    abi::{Handle, In, Out, Result, export, require},
    context::Context,
    device::limits::*,
    stream::Stream,
};

/// `CUoccupancyB2DSize`.
type SharedBytesOfBlock = Option<extern "C" fn(threads: i32) -> usize>;

export! {
    cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks: Out<i32>, function: Handle, threads: i32, shared_bytes: usize) =>
        blocks.set(Occupancy::of_handle(function, 0)?.blocks(positive(threads)?, shared_bytes) as i32);
    cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
        blocks: Out<i32>, function: Handle, threads: i32, shared_bytes: usize, flags: u32
    ) => blocks.set(Occupancy::of_handle(function, flags)?.blocks(positive(threads)?, shared_bytes) as i32);
    cuOccupancyMaxPotentialBlockSize(
        blocks: Out<i32>, threads: Out<i32>, function: Handle, of_block: SharedBytesOfBlock, shared_bytes: usize, limit: i32
    ) => Occupancy::of_handle(function, 0)?.suggest([&blocks, &threads], (of_block, shared_bytes), limit);
    cuOccupancyMaxPotentialBlockSizeWithFlags(
        blocks: Out<i32>, threads: Out<i32>, function: Handle, of_block: SharedBytesOfBlock, shared_bytes: usize, limit: i32,
        flags: u32
    ) => Occupancy::of_handle(function, flags)?.suggest([&blocks, &threads], (of_block, shared_bytes), limit);
    cuOccupancyAvailableDynamicSMemPerBlock(bytes: Out<usize>, function: Handle, blocks: i32, threads: i32) =>
        bytes.set(Occupancy::of_handle(function, 0)?.available_shared_bytes(positive(blocks)?, positive(threads)?)?);
    cuOccupancyMaxPotentialClusterSize(blocks: Out<i32>, function: Handle, configuration: In<Configuration>) =>
        blocks.set(largest_cluster(&*configured(function, &configuration.get()?)?)? as i32);
    cuOccupancyMaxActiveClusters(clusters: Out<i32>, function: Handle, configuration: In<Configuration>) =>
        clusters.set(active_clusters(function, &configuration.get()?)? as i32);
}

/// A block takes a whole number of these of shared memory.
const SHARED_UNIT: u32 = 128;

/// What a function takes of a multiprocessor.
pub(super) struct Occupancy {
    most_threads: u32,
    static_shared_bytes: u32,
    most_dynamic_shared_bytes: u32,
}

impl Occupancy {
    pub(super) fn of(function: &Function) -> Result<Self> {
        Ok(Self {
            most_threads: function.attribute(MAX_THREADS_PER_BLOCK)? as u32,
            static_shared_bytes: function.entry().kernel()?.static_shared_memory(),
            most_dynamic_shared_bytes: function.most_dynamic_shared_bytes()?,
        })
    }

    /// The one flag is a hint.
    fn of_handle(function: Handle, flags: u32) -> Result<Self> {
        let function = Function::resolve(function, Context::current)?;
        require(flags <= 1).and_then(|()| Self::of(&function))
    }

    /// On one multiprocessor. `threads` is not zero.
    pub(super) fn blocks(&self, threads: u32, dynamic_shared_bytes: usize) -> u32 {
        if threads > MOST_BLOCK_THREADS || dynamic_shared_bytes > self.most_dynamic_shared_bytes as usize {
            return 0;
        }
        let shared_bytes = self.static_shared_bytes + dynamic_shared_bytes as u32 + RESERVED_SHARED_BYTES;
        let by_memory = RESIDENT_SHARED_BYTES / shared_bytes.next_multiple_of(SHARED_UNIT);
        RESIDENT_BLOCKS.min(RESIDENT_WARPS / threads.div_ceil(WARP_THREADS)).min(by_memory)
    }

    /// Gives the largest block with which the most threads are resident, and a grid that fills the card with it.
    fn suggest(
        &self,
        [grid, block]: [&Out<i32>; 2],
        (of_block, shared_bytes): (SharedBytesOfBlock, usize),
        limit: i32,
    ) -> Result {
        require(!grid.is_null() && !block.is_null() && limit >= 0)?;
        let limit = if limit == 0 { self.most_threads } else { self.most_threads.min(limit as u32) };
        let sizes = (1..=limit.div_ceil(WARP_THREADS)).map(|warps| limit.min(warps * WARP_THREADS));
        let choices = sizes.map(|threads| {
            (self.blocks(threads, of_block.map_or(shared_bytes, |of_block| of_block(threads as i32))), threads)
        });
        let best = choices.filter(|(blocks, _)| *blocks > 0).max_by_key(|(blocks, threads)| blocks * threads);
        let (blocks, threads) = best.unwrap_or_default();
        grid.set((blocks * MULTIPROCESSORS) as i32).and(block.set(threads as i32))
    }

    /// The driver leaves out what each block reserves.
    fn available_shared_bytes(&self, blocks: u32, threads: u32) -> Result<usize> {
        require(blocks <= self.blocks(threads, 0))?;
        let share = RESIDENT_SHARED_BYTES / blocks / SHARED_UNIT * SHARED_UNIT;
        Ok((share - self.static_shared_bytes).min(self.most_dynamic_shared_bytes) as usize)
    }
}

fn positive(count: i32) -> Result<u32> {
    require(count > 0).map(|()| count as u32)
}

fn configured(function: Handle, configuration: &Configuration) -> Result<Arc<Function>> {
    Function::resolve(function, || Ok(Stream::get(configuration.stream)?.context.clone()))
}

/// In blocks.
pub(super) fn largest_cluster(function: &Function) -> Result<u32> {
    Ok(if function.attribute(NON_PORTABLE_CLUSTER_SIZE_ALLOWED)? == 0 { 8 } else { 16 })
}

fn active_clusters(function: Handle, configuration: &Configuration) -> Result<u32> {
    let function = configured(function, configuration)?;
    let (shape, Some(cluster_blocks)) = configuration.shape_and_cluster(&function)? else { return Ok(0) };
    require(shape.block_threads() > 0)?;
    let blocks = Occupancy::of(&function)?.blocks(shape.block_threads(), shape.shared_bytes as usize);
    Ok(blocks * MULTIPROCESSORS / cluster_blocks)
}
