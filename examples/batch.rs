//! Six Monte Carlo simulations, written one after the other on one queue. Inside a batch they run side by side.
//!
//! `cargo run --release --example batch -- [--backend cpu|cuda] [--steps N] [--trace FILE]`
//!
//! Each finds the mean height of a random walk above a floor, with too few walkers to fill a GPU.

mod common;
#[path = "common/timeline.rs"]
mod timeline;

use std::{process::ExitCode, time::Instant};

use clap::{
    Parser,
    builder::{PathBufValueParser, TypedValueParser},
};
use common::{Target, ensure, say};
use gpu_stream::{DeviceOptions, Result, prelude::*, with_backend};
use timeline::TimelineFile;

const WALKERS: usize = 32;
/// Each has its chance of a step up, and how many of the samples it skips while its walkers settle.
const SIMULATIONS: [(f64, u32); 6] = [(0.20, 1), (0.25, 1), (0.30, 2), (0.35, 2), (0.40, 3), (0.45, 4)];
const SAMPLES: u32 = 8;
/// A batch is launched directly, then becomes a graph, and from then on is found in the cache.
const WARM_UP_RUNS: usize = 4;

struct Model<B: Backend> {
    walk: Kernel<B, Walk>,
    add_heights: Kernel<B, AddHeights>,
    /// Between two samples.
    steps: u32,
}

impl<B: Backend> Model<B> {
    /// Gives each simulation's sum of heights. Nothing here knows of batches, or of more than one queue.
    fn simulate(&self, queue: &Queue<B>) -> Result<Vec<Buffer<B, u32>>> {
        let (mut totals, grid) = (Vec::new(), Grid::linear(WALKERS));
        for (index, (chance, skipped)) in SIMULATIONS.into_iter().enumerate() {
            let (mut walkers, up) = (queue.upload(&new_walkers(index))?, in_2_to_the_32(chance));
            queue.labelled("settle").launch(&self.walk, grid, (&mut walkers, skipped * self.steps, up))?;
            let mut total = queue.zeros(1)?;
            for _ in skipped..SAMPLES {
                queue.launch(&self.walk, grid, (&mut walkers, self.steps, up))?;
                queue.launch(&self.add_heights, grid, (&walkers, &mut total))?;
            }
            totals.push(total);
        }
        Ok(totals)
    }
}

fn run<B: Backend>(Options { on, steps, trace }: Options) -> Result<()> {
    let device = on.open::<B>(DeviceOptions::default().trace(if trace.is_some() { 1000 } else { 0 }))?;
    let (queue, model) = (device.queue("simulate")?, load(&device, steps)?);
    let simulate = |is_batched: bool| {
        // The timeline is to show the last run alone.
        device.take_trace()?;
        let began = Instant::now();
        let totals = if is_batched { queue.batch(|queue| model.simulate(queue)) } else { model.simulate(&queue) }?;
        queue.synchronize().map(|()| (totals, began.elapsed()))
    };

    (0..WARM_UP_RUNS).try_for_each(|_| simulate(true).map(drop))?;
    let (one_by_one, slow) = simulate(false)?;
    let (batched, fast) = simulate(true)?;
    say(format!("one by one: {slow:.2?}; in a batch: {fast:.2?}"))?;
    if let Some(file) = trace {
        file.write(&device.take_trace()?)?;
    }

    for (index, (chance, skipped)) in SIMULATIONS.into_iter().enumerate() {
        let expected = total_on_host(index, steps);
        for total in [&one_by_one[index], &batched[index]] {
            ensure(queue.download(total)?.synchronize()? == [expected], "the device and the host disagree")?;
        }
        let (mean, theory) =
            (f64::from(expected) / f64::from(SAMPLES - skipped) / WALKERS as f64, chance / (1.0 - 2.0 * chance));
        say(format!("up with a chance of {chance:.2}: mean height {mean:.2}, in theory {theory:.2}"))?;
    }
    say("ok: both ways give the host's heights")
}

fn total_on_host(index: usize, steps: u32) -> u32 {
    let ((chance, skipped), mut walkers, mut total) = (SIMULATIONS[index], new_walkers(index), 0);
    walk(&mut walkers, skipped * steps, in_2_to_the_32(chance));
    for _ in skipped..SAMPLES {
        walk(&mut walkers, steps, in_2_to_the_32(chance));
        total += sum_of_heights(&walkers);
    }
    total
}

fn in_2_to_the_32(chance: f64) -> u32 {
    (chance * f64::from(u32::MAX)) as u32
}

/// A walker is two words: the state of its random numbers, and its height.
fn new_walkers(seed: usize) -> Vec<u32> {
    let mut random = fastrand::Rng::with_seed(seed as u64);
    (0..WALKERS).flat_map(|_| [random.u32(1..), 0]).collect()
}

fn walk(walkers: &mut [u32], steps: u32, up: u32) {
    for [random, height] in walkers.as_chunks_mut().0 {
        for _ in 0..steps {
            *random ^= *random << 13;
            *random ^= *random >> 17;
            *random ^= *random << 5;
            *height = if *random < up { *height + 1 } else { height.saturating_sub(1) };
        }
    }
}

fn sum_of_heights(walkers: &[u32]) -> u32 {
    walkers.iter().skip(1).step_by(2).sum()
}

type Walk = (InOut<u32>, u32, u32);
type AddHeights = (In<u32>, InOut<u32>);

fn load<B: Backend>(device: &Device<B>, steps: u32) -> Result<Model<B>> {
    let code = || GpuCode::ptx(include_str!("kernels/batch.ptx"));
    let walk = KernelDef::<Walk>::new("walk", |_, (walkers, steps, up)| walk(walkers, steps, up));
    let add_heights =
        KernelDef::<AddHeights>::new("add heights", |_, (walkers, total)| total[0] += sum_of_heights(walkers));
    // SAFETY: the signatures are those in `batch.cu`, whose bodies stay within the lengths.
    let (walk, add_heights) = unsafe { (walk.gpu(code(), "walk"), add_heights.gpu(code(), "add_heights")) };
    Ok(Model { walk: device.load(&walk)?, add_heights: device.load(&add_heights)?, steps })
}

/// Independent simulations on one queue, side by side in a batch
#[derive(Parser)]
#[command(name = "batch")]
struct Options {
    #[command(flatten)]
    on: Target,
    /// Steps between two samples
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(..=10_000_000))]
    steps: u32,
    /// Write a timeline of one batch: FILE.json for Perfetto, or FILE.svg
    #[arg(long, value_name = "FILE", value_parser = PathBufValueParser::new().try_map(TimelineFile::new))]
    trace: Option<TimelineFile>,
}

fn main() -> ExitCode {
    let options = Options::parse();
    common::exit_code(with_backend!(options.on.backend, B => run::<B>(options)))
}
