//! The kernels of `existing.cu`, each with a CPU body. They are for backends that run any kernel.

use std::sync::atomic::Ordering::Relaxed;

use gpu_stream::{Access, Args, Function, RawArgs, Signature, ViewMut2d};
use half::f16;

use super::support::*;

pub(super) const PTX: &str = include_str!("../../kernels/existing.ptx");
pub(super) const PAGE_LEN: usize = 4;

pub(super) fn one_thread() -> Grid {
    Grid::new([1; 3], [1; 3])
}

/// Loads `definition` with the function `entry` as its GPU body.
fn load<B: Backend, S: Signature>(rig: &Rig<B>, entry: &str, definition: KernelDef<S>) -> Result<Kernel<B, S>> {
    // SAFETY: each caller's CPU body and checks describe the function of that name.
    rig.load(&unsafe { definition.gpu(GpuCode::ptx(PTX), entry) })
}

fn load_function<B: Backend>(
    rig: &Rig<B>,
    entry: &str,
    body: unsafe fn(&RawArgs) -> Result<()>,
) -> Result<Function<B>> {
    // SAFETY: whoever launches a function vouches for its arguments.
    load(rig, entry, KernelDef::<RawArgs>::new(entry, move |_, arguments| unsafe { body(&arguments) }.unwrap()))
}

/// `twice(size_t len, const unsigned* x, const unsigned* bias_or_null, unsigned* y)`: `y = 2 x + bias`.
pub(super) fn twice<B: Backend>(rig: &Rig<B>) -> Result<Function<B>> {
    load_function(rig, "twice", |arguments| {
        let pointer = |index| arguments.address(index).map(|address| address.as_ptr::<u32>());
        let (x, bias, y) = (pointer(1)?, pointer(2)?, pointer(3)?);
        for at in 0..arguments.scalar(0)? {
            // SAFETY: each pointer that is not null has `len` elements.
            unsafe { *y.add(at) = 2 * *x.add(at) + if bias.is_null() { 0 } else { *bias.add(at) } };
        }
        Ok(())
    })
}

/// `sum_table(const unsigned* const* table, unsigned char count, unsigned* sum)` adds what the table points to.
pub(super) fn sum_table<B: Backend>(rig: &Rig<B>) -> Result<Function<B>> {
    load_function(rig, "sum_table", |arguments| {
        let (table, sum) = (arguments.address(0)?.as_ptr::<*const u32>(), arguments.address(2)?.as_ptr::<u32>());
        // SAFETY: the table has `count` valid pointers.
        (0..arguments.scalar::<u8>(1)?).for_each(|at| unsafe { *sum += **table.add(at.into()) });
        Ok(())
    })
}

/// Adds a number to three pages of a pool, whose base it is given with a struct.
pub(super) struct AddToPages<B: Backend>(Function<B>);

impl<B: Backend> AddToPages<B> {
    pub(super) fn load(rig: &Rig<B>) -> Result<Self> {
        let function = load_function(rig, "add_to_pages", |arguments| {
            let (pool, [pages @ .., len, amount]) = (arguments.address(0)?, arguments.scalar::<[u32; 5]>(1)?);
            let elements = pages.into_iter().flat_map(|page| page * len..(page + 1) * len);
            // SAFETY: the pages lie within the pool.
            elements.for_each(|at| unsafe { *pool.as_ptr::<u32>().add(at as usize) += amount });
            Ok(())
        });
        function.map(Self)
    }

    #[track_caller]
    pub(super) fn launch(&self, queue: &Queue<B>, pool: &Buffer<B, u32>, pages: [u32; 3], amount: u32) -> Result<()> {
        let request = [pages[0], pages[1], pages[2], PAGE_LEN as u32, amount];
        let mut arguments = Args::new().scalar(pool.address()).scalar(request);
        for start in pages.map(|page| page as usize * PAGE_LEN) {
            arguments = arguments.declare(pool.slice(start..start + PAGE_LEN)?, Access::Write);
        }
        // SAFETY: these are its parameters, and it touches just those pages.
        unsafe { queue.launch_with(&self.0, Grid::linear(PAGE_LEN), arguments) }
    }
}

/// Adds a number to each element of a 2D region.
pub(super) struct AddToTile<B: Backend>(pub(super) Function<B>);

impl<B: Backend> AddToTile<B> {
    pub(super) fn load(rig: &Rig<B>) -> Result<Self> {
        let function = load_function(rig, "add_to_tile", |arguments| {
            let (tile, amount) = (arguments.address(0)?.as_ptr::<u32>(), arguments.scalar::<u32>(4)?);
            let [width, height, pitch]: [usize; 3] = [arguments.scalar(1)?, arguments.scalar(2)?, arguments.scalar(3)?];
            // SAFETY: these are the elements of the tile.
            (0..width * height).for_each(|at| unsafe { *tile.add(at / width * pitch + at % width) += amount });
            Ok(())
        });
        function.map(Self)
    }

    #[track_caller]
    pub(super) fn launch(&self, queue: &Queue<B>, tile: ViewMut2d<'_, B, u32>, amount: u32) -> Result<()> {
        let (width, height, pitch) = (tile.width(), tile.height(), tile.pitch());
        let arguments = Args::new().write(tile).scalar(width).scalar(height).scalar(pitch).scalar(amount);
        // SAFETY: these are its parameters, and it touches just the tile.
        unsafe { queue.launch_with(&self.0, Grid::linear(width * height), arguments) }
    }
}

/// Rotates each four elements to the left, which on a GPU it loads at once.
pub(super) fn rotate4<B: Backend>(rig: &Rig<B>) -> Result<Kernel<B, (InOut<u32>,)>> {
    let rotate = KernelDef::<(InOut<u32>,)>::new("rotate4", |_, (values,)| {
        values.chunks_exact_mut(4).for_each(|four| four.rotate_left(1));
    });
    load(rig, "rotate4", rotate.aligned(0, 16))
}

pub(super) type PutHalf = (Shared<f16>, usize, f16);

/// Sets the element at an index, if there is one.
pub(super) fn put_half<B: Backend>(rig: &Rig<B>) -> Result<Kernel<B, PutHalf>> {
    let put = KernelDef::<PutHalf>::new("put_half", |_, (values, at, value)| {
        values.get(at).inspect(|element| element.store(value.to_bits(), Relaxed));
    });
    load(rig, "put_half", put)
}

/// Each block counts itself in two counters, and between those waits for all others.
pub(super) fn meet<B: Backend>(rig: &Rig<B>) -> Result<Kernel<B, (InOut<u32>,)>> {
    let meet = KernelDef::<(InOut<u32>,)>::new("meet", |grid, (counts,)| {
        counts.iter_mut().for_each(|count| *count += grid.blocks[0]);
    });
    load(
        rig,
        "meet",
        meet.check("it has two counters, and is cooperative", |grid, (len,)| len == 2 && grid.is_cooperative),
    )
}
