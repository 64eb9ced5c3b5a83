//! The rows that need no GPU.

use std::sync::atomic::{AtomicUsize, Ordering};

use gpu_stream::{Result, cpu::Cpu, prelude::*};
use rayon::prelude::*;

use crate::measure::{Bench, time_each};

pub fn run(bench: &Bench) -> Result<()> {
    let names = ["cpu-launch", "cpu-kernel", "cpu-scale"].into_iter();
    names.zip([launch, kernel, scale]).filter(|(name, _)| bench.wants(name)).try_for_each(|(_, row)| row(bench))
}

fn strict() -> Result<Device<Cpu>> {
    Ok(Device::new(Cpu::open(0)?, Waits::Strict))
}

fn launch(bench: &Bench) -> Result<()> {
    const COUNT: usize = 50_000;
    static RAN: AtomicUsize = AtomicUsize::new(0);
    let device = strict()?;
    let (queue, empty) = (device.queue("bench")?, device.load(&KernelDef::<()>::new("empty", |_, ()| {}))?);
    let ours = || {
        (0..COUNT).try_for_each(|_| queue.launch(&empty, Grid::linear(1), ()))?;
        queue.synchronize()
    };
    let baseline = || {
        RAN.store(0, Ordering::Relaxed);
        for _ in 0..COUNT {
            // Counting is the only way to learn that the pool is idle.
            rayon::spawn(|| _ = RAN.fetch_add(1, Ordering::Relaxed));
        }
        while RAN.load(Ordering::Relaxed) < COUNT {
            std::thread::yield_now();
        }
        Ok(())
    };
    bench.versus("cpu-launch", || time_each(COUNT, ours), || time_each(COUNT, baseline))
}

fn kernel(bench: &Bench) -> Result<()> {
    const LEN: usize = (64 << 20) / size_of::<f32>();
    fn map(from: &[f32], to: &mut [f32]) {
        to.par_iter_mut().zip(from).for_each(|(to, from)| *to = from * 2.0 + 1.0);
    }
    let device = Device::<Cpu>::open(0)?;
    let kernel = device.load(&KernelDef::<(In<f32>, InOut<f32>)>::new("map", |_, (from, to)| map(from, to)))?;
    let (from, mut to) = ((0..LEN).map(|index| index as f32).collect::<Vec<_>>(), vec![0.0; LEN]);
    let queue = device.queue("bench")?;
    let (x, mut y) = (queue.upload(&from)?, queue.zeros::<f32>(LEN)?);
    let mut ours = || queue.launch(&kernel, Grid::linear(LEN), (&x, &mut y)).and_then(|()| queue.synchronize());
    let mut baseline = || {
        map(&from, std::hint::black_box(&mut to));
        Ok(())
    };
    bench.versus("cpu-kernel", || time_each(1, &mut ours), || time_each(1, &mut baseline))
}

/// A buffer in which each element has a write of its own. Nothing is ever observed, so Strict keeps them all.
struct LiveRanges {
    queue: Queue<Cpu>,
    buffer: Buffer<Cpu, u32>,
    next: usize,
}

impl LiveRanges {
    fn new(len: usize) -> Result<Self> {
        let queue = strict()?.queue("bench")?;
        let mut ranges = Self { buffer: queue.zeros(len)?, queue, next: 0 };
        ranges.write(len).map(|()| ranges)
    }

    /// Writes the next `count` ranges, in the order of a pipeline that goes round its chunks.
    fn write(&mut self, count: usize) -> Result<()> {
        for _ in 0..count {
            self.queue.fill(self.buffer.slice_mut(self.next..=self.next)?, 1)?;
            self.next = (self.next + 1) % self.buffer.len();
        }
        gpu_stream::backend::poll_until(|| self.queue.peek())
    }
}

fn scale(bench: &Bench) -> Result<()> {
    const COUNT: usize = 100_000;
    let (mut many, mut few) = (LiveRanges::new(1_000_000)?, LiveRanges::new(100_000)?);
    bench.versus("cpu-scale", || time_each(COUNT, || many.write(COUNT)), || time_each(COUNT, || few.write(COUNT)))
}
