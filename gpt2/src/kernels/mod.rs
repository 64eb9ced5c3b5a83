//! The signatures and grids of `kernels.cu`. There are no Rust bodies: the emulator interprets the PTX.

use gpu_stream::{Bare, Result, prelude::*};
use half::f16;

/// `scripts/build-ptx` makes it.
pub const PTX: &str = include_str!("kernels.ptx");

const WARP: u32 = 32;
const MOST_THREADS: u32 = 1024;
const NORM_ITEMS: u32 = 4;
const ATTEND_THREADS: u32 = 256;
const ARGMAX_THREADS: u32 = 1024;
/// What `argmax` gives if no logit is a number.
pub const NO_TOKEN: u32 = u32::MAX;

pub const MOST_WIDTH: usize = (MOST_THREADS * NORM_ITEMS) as usize;
pub const MOST_HEAD_SIZE: usize = ATTEND_THREADS as usize;

/// The unit of the KV cache.
pub type Chunk = [f16; 8];

type Reads = Bare<In<f32>>;
type Writes<T = f32> = Bare<InOut<T>>;
/// Two addends, the gain, the shift, the residual stream, its norm, the width, and epsilon.
type Norm = (Reads, Reads, Reads, Reads, Writes, Writes, u32, f32);
/// Query, key and value, their bias, the cached keys and values, the output, a head's size, the position and the scale.
type Attend = (Reads, Reads, Writes<Chunk>, Writes<Chunk>, Writes, u32, u32, f32);
type BiasGelu = (Reads, InOut<f32>);
type Argmax = (In<f32>, Writes<u32>);

pub struct Kernels<B: Backend> {
    pub embed_norm: Kernel<B, Norm>,
    pub add_norm: Kernel<B, Norm>,
    pub attend: Kernel<B, Attend>,
    pub bias_gelu: Kernel<B, BiasGelu>,
    pub argmax: Kernel<B, Argmax>,
}

impl<B: Backend> Kernels<B> {
    pub fn load(device: &Device<B>) -> Result<Self> {
        Ok(Self {
            embed_norm: device.load(&norm("embed_norm"))?,
            add_norm: device.load(&norm("add_norm"))?,
            attend: device.load(&attend())?,
            bias_gelu: device.load(&bias_gelu())?,
            argmax: device.load(&argmax())?,
        })
    }
}

pub fn norm_grid(width: u32) -> Grid {
    Grid::new([1; 3], [width.div_ceil(NORM_ITEMS).next_multiple_of(WARP), 1, 1])
}

/// Shared memory has a score for each position that the cache has room for.
pub fn attend_grid(heads: u32, capacity: u32) -> Grid {
    Grid::new([heads, 1, 1], [ATTEND_THREADS, 1, 1]).shared_memory(capacity * size_of::<f32>() as u32)
}

pub fn argmax_grid() -> Grid {
    Grid::new([1; 3], [ARGMAX_THREADS, 1, 1])
}

fn norm(entry: &str) -> KernelDef<Norm> {
    // SAFETY: the parameters match, and the one block touches `width` elements of each slice.
    unsafe { KernelDef::<Norm>::from_gpu(GpuCode::ptx(PTX), entry) }.check(
        "each slice has `width` elements, and the grid is that of `norm_grid`",
        |grid, (a, b, gain, shift, hidden, normed, width, _)| {
            [a, b, gain, shift, hidden, normed] == [width as usize; 6] && *grid == norm_grid(width)
        },
    )
}

fn attend() -> KernelDef<Attend> {
    // SAFETY: the parameters match, and the checks cover each index that the kernel forms.
    unsafe { KernelDef::<Attend>::from_gpu(GpuCode::ptx(PTX), "attend") }
        .check("the slices fit the heads", |grid, (qkv, bias, _, _, mixed, head_size, ..)| {
            (1..=ATTEND_THREADS).contains(&head_size)
                && mixed == grid.blocks[0] as usize * head_size as usize
                && mixed <= MOST_WIDTH
                && [qkv, bias] == [3 * mixed; 2]
        })
        .check("the cache and the grid have room for the position", |grid, arguments| {
            let (_, _, keys, values, _, head_size, position, _) = arguments;
            let (heads, capacity) = (grid.blocks[0], grid.shared_memory / size_of::<f32>() as u32);
            let chunks = capacity as usize * heads as usize * head_size.div_ceil(8) as usize;
            position < capacity && [keys, values] == [chunks; 2] && *grid == attend_grid(heads, capacity)
        })
        .aligned(2, size_of::<Chunk>())
        .aligned(3, size_of::<Chunk>())
}

fn bias_gelu() -> KernelDef<BiasGelu> {
    // SAFETY: the parameters match, and the kernel stays within the length that the check gives both slices.
    unsafe { KernelDef::<BiasGelu>::from_gpu(GpuCode::ptx(PTX), "bias_gelu") }
        .check("each value has a bias", |_, (bias, values)| bias == values)
}

fn argmax() -> KernelDef<Argmax> {
    // SAFETY: the parameters match, and the one block reads the logits and writes one token.
    unsafe { KernelDef::<Argmax>::from_gpu(GpuCode::ptx(PTX), "argmax") }
        .check("the logits can be counted in 31 bits, and there is one token and one block", |grid, (logits, token)| {
            logits < 1 << 31 && token == 1 && *grid == argmax_grid()
        })
}
