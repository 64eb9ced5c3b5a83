//! The rows that need a GPU.

mod bare;
mod batch;
mod blas;
mod completion;
mod existing_code;
mod submission;
mod transfer;

use bare::Bare;
use gpu_stream::{Result, cuda::Cuda, prelude::*};

use crate::measure::Bench;

const PTX: &str = include_str!("../kernels.ptx");

/// Our side of every row.
struct Ours {
    device: Device<Cuda>,
    empty: Kernel<Cuda, TwoInputsOneOutput>,
    busy: Kernel<Cuda, (InOut<f32>, i64)>,
    step: Kernel<Cuda, (In<f32>, InOut<f32>, u32)>,
}

type TwoInputsOneOutput = (In<f32>, In<f32>, InOut<f32>);
type Floats = Buffer<Cuda, f32>;

fn one_thread() -> Grid {
    Grid::new([1; 3], [1; 3])
}

impl Ours {
    fn open() -> Result<Self> {
        let device = Device::open(0)?;
        // SAFETY: these are the signatures in `kernels.cu`, and no body touches memory.
        let (empty, busy, step) = unsafe {
            (
                KernelDef::new("empty", |_, _| {}).gpu(GpuCode::ptx(PTX), "empty"),
                KernelDef::new("busy", |_, _| {}).gpu(GpuCode::ptx(PTX), "busy"),
                KernelDef::new("step", |_, _| {}).gpu(GpuCode::ptx(PTX), "empty_step"),
            )
        };
        Ok(Self { empty: device.load(&empty)?, busy: device.load(&busy)?, step: device.load(&step)?, device })
    }

    /// Small buffers that are ready for every queue.
    fn buffers<const N: usize>(&self) -> Result<[Floats; N]> {
        let queue = self.device.queue("set-up")?;
        let buffers: Vec<_> = (0..N).map(|_| queue.zeros(bare::SMALL)).collect::<Result<_>>()?;
        queue.synchronize().map(|()| buffers.try_into().expect("there are N"))
    }

    fn queues(&self, count: usize) -> Result<Vec<Queue<Cuda>>> {
        (0..count).map(|_| self.device.queue("bench")).collect()
    }

    #[inline]
    fn launch(&self, queue: &Queue<Cuda>, a: &Floats, b: &Floats, out: &mut Floats) -> Result<()> {
        queue.launch(&self.empty, one_thread(), (a, b, out))
    }
}

pub fn run(bench: &Bench) -> Result<()> {
    if !bench.wants_gpu() {
        return Ok(());
    }
    let ours = Ours::open()?;
    eprintln!("on {}", ours.device.info());
    let bare = Bare::new(ours.device.backend().context());
    batch::run(bench, &ours, &bare)?;
    submission::run(bench, &ours, &bare)?;
    existing_code::run(bench, &ours, &bare)?;
    completion::run(bench, &ours, &bare)?;
    transfer::run(bench, &ours, &bare)
}
