//! Decoding in a batch against the same work by hand, timed as the library's own benchmark does it.

mod baseline;
mod row;

use std::time::{Duration, Instant};

use baseline::Baseline;
use gpu_stream::{Error, prelude::*};
use gpu_stream_cuda::Cuda;
pub use row::Row;

use crate::{Config, Generation, Model, RandomTensors, Result};

/// Each row's requests, and the ratios that it must meet and aims for.
const TARGETS: [(usize, f64, f64); 2] = [(1, 1.00, 0.85), (4, 0.55, 0.40)];

/// A round generates this many tokens from a prompt of one.
const STEPS: usize = 128;
const WARM_UP_ROUNDS: usize = 2;
const FEWEST_ROUNDS: usize = 21;
const TIME_A_ROW: Duration = Duration::from_secs(2);

/// Measures each row, with random weights of distilgpt2's sizes.
pub fn run(device: &Device<Cuda>) -> Result<Vec<Row>> {
    let queue = device.queue("gpt2")?;
    let model = Model::load(&queue, &Config::for_random_weights(), &RandomTensors(0))?;
    queue.synchronize()?;
    TARGETS.into_iter().map(|target| measure(&model, &queue, target)).collect()
}

fn measure(model: &Model<Cuda>, queue: &Queue<Cuda>, (requests, must, aim): (usize, f64, f64)) -> Result<Row> {
    let prompts: Vec<_> = (0..requests as u32).map(|token| vec![token]).collect();
    let mut ours = Generation::new(model, queue, &prompts, STEPS)?;
    let ordinal = queue.device().backend().context().ordinal();
    let baseline = Baseline::new(ordinal, model, requests, 1 + STEPS).map_err(Error::other)?;

    // The sides take turns to go first.
    let mut round = |index: usize| {
        let mut texts = prompts.clone();
        ours.rewind();
        let mut time_ours = || time_a_step(|| ours.step());
        let mut time_baseline = || time_a_step(|| Ok(baseline.step(&mut texts).map_err(Error::other)?));
        let times = match index % 2 {
            0 => (time_ours()?, time_baseline()?),
            _ => time_baseline().and_then(|baseline| Ok((time_ours()?, baseline)))?,
        };
        match ours.tokens().eq(&texts) {
            true => Result::Ok(times),
            false => Err(Error::other("the batch and the baseline chose different tokens").into()),
        }
    };
    (0..WARM_UP_ROUNDS).try_for_each(|index| round(index).map(drop))?;
    let (before, start, mut samples) = (queue.device().counters(), Instant::now(), Vec::new());
    while samples.len() < FEWEST_ROUNDS || start.elapsed() < TIME_A_ROW {
        samples.push(round(samples.len())?);
    }
    let after = queue.device().counters();

    let quartiles = |of: fn(&(f64, f64)) -> f64| {
        let mut values: Vec<_> = samples.iter().map(of).collect();
        values.sort_by(f64::total_cmp);
        [1, 2, 3].map(|quarter| values[values.len() * quarter / 4])
    };
    let [low, ratio, high] = quartiles(|(ours, baseline)| ours / baseline);
    let (ours_us, baseline_us) = (quartiles(|sample| sample.0)[1], quartiles(|sample| sample.1)[1]);
    let a_step = |count: u64| count as f64 / (samples.len() * STEPS) as f64;
    Ok(Row {
        name: format!("gpt2-{requests}"),
        ratio,
        quartiles: [low, high],
        rounds: samples.len(),
        ours_us,
        baseline_us,
        must,
        aim,
        kernels: baseline.count_kernels().map_err(Error::other)?,
        us_per_token: ours_us / requests as f64,
        baseline_us_per_token: baseline_us / requests as f64,
        hits_per_step: a_step(after.batch_hits - before.batch_hits),
        patches_per_step: a_step(after.batch_patches - before.batch_patches),
        captures_per_step: a_step(after.foreign_captures - before.foreign_captures),
    })
}

/// The mean of a round's steps, in microseconds.
fn time_a_step(mut step: impl FnMut() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    (0..STEPS).try_for_each(|_| step())?;
    Ok(start.elapsed().as_secs_f64() * 1e6 / STEPS as f64)
}
