//! The kernel: one signature, a body for the GPU and a body for the emulator.

use gpu_stream::{Result, prelude::*};
use rayon::prelude::*;

/// The bytes that one CRC covers.
pub const BLOCK: usize = 4096;

/// Writes the CRC-32 of each block of its input. The last block may be short.
pub type BlockCrcs<B> = Kernel<B, (In<u8>, InOut<u32>)>;

/// A warp for each block.
pub fn grid(blocks: usize) -> Grid {
    Grid::linear(blocks * 32)
}

pub fn load<B: Backend>(device: &Device<B>) -> Result<BlockCrcs<B>> {
    let definition = KernelDef::<(In<u8>, InOut<u32>)>::new("block CRCs", |_, (bytes, crcs)| {
        let blocks = bytes.par_chunks(BLOCK).zip(crcs).with_min_len(64);
        blocks.for_each(|(block, crc)| *crc = crc32fast::hash(block));
    })
    .check("there is a CRC for each block", |_, (bytes, crcs)| crcs == bytes.div_ceil(BLOCK))
    .check("there is a warp for each block", |launched, (_, crcs)| *launched == grid(crcs));
    // SAFETY: the signature is that in `pipeline.cu`. With these checks each warp reads its block and writes its CRC.
    device.load(&unsafe { definition.gpu(GpuCode::ptx(include_str!("../kernels/pipeline.ptx")), "block_crcs") })
}
