//! Divides a scenario's work and time into rounds, and looks for growth after each.

use std::time::{Duration, Instant};

use gpu_stream::{Backend, Device, Error, Result};

use crate::{
    growth::{self, RISES_OF_A_LEAK, Series},
    rig::eventually,
};

const WARM_UP: usize = 4;
const ROUNDS: usize = WARM_UP + RISES_OF_A_LEAK;

/// How much one round should do.
#[derive(Clone, Copy)]
pub struct Round {
    quota: u64,
    deadline: Instant,
}

impl Round {
    /// The part of one of so many `threads`.
    pub fn shared_by(self, threads: u64) -> Self {
        Self { quota: self.quota.div_ceil(threads), ..self }
    }

    /// Adds up what `step` counts, until the quota or the deadline is reached. It runs at least once.
    pub fn repeat(self, mut step: impl FnMut() -> Result<u64>) -> Result<u64> {
        let mut count = step()?;
        while count < self.quota && Instant::now() < self.deadline {
            count += step()?;
        }
        Ok(count)
    }
}

/// One scenario's pace, and what it has reached.
pub struct Rounds {
    full_count: u64,
    /// The scenario's time.
    pub share: Duration,
    count: u64,
    series: Option<Series>,
}

impl Rounds {
    pub fn new(full_count: u64, share: Duration) -> Self {
        Self { full_count, share, count: 0, series: None }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// For a scenario that is not about growth, and so has no rounds.
    pub fn set_count(&mut self, count: u64) {
        self.count = count;
    }

    pub fn summary(&self) -> Option<String> {
        self.series.as_ref().map(Series::to_string)
    }

    /// Calls `work` for each round, which gives its count. Measuring does not synchronize.
    pub fn run<B: Backend>(&mut self, device: &Device<B>, mut work: impl FnMut(Round) -> Result<u64>) -> Result<()> {
        let measure = || growth::sample(&device.counters());
        let (start, series) = (Instant::now(), self.series.insert(Series::new(measure(), ROUNDS)));
        for index in 0..ROUNDS {
            let quota = self.full_count.saturating_sub(self.count).div_ceil((ROUNDS - index) as u64);
            let deadline = start + self.share * (index as u32 + 1) / ROUNDS as u32;
            self.count += work(Round { quota, deadline })?;
            // Threads that have nothing left to do may have yet to exit.
            let sample = eventually(|| {
                let sample = measure();
                series.excess(&sample).map_or(Ok(sample), |excess| Err(Error::other(excess)))
            })?;
            series.push(sample);
        }
        series.leak().map_or(Ok(()), |leak| Err(Error::other(leak)))
    }
}
