//! Timing two sides in turn, and printing the ratio.

use std::time::{Duration, Instant};

use gpu_stream::{Error, Result};

/// Each row's name, and the ratios that it must meet and aims for.
const TARGETS: [(&str, f64, f64); 32] = [
    ("batch-chain", 0.55, 0.40),
    ("batch-wide", 0.30, 0.16),
    ("batch-temporaries", 0.70, 0.50),
    ("batch-cublas", 0.50, 0.38),
    ("batch-fresh", 1.15, 1.03),
    ("launch", 1.20, 1.08),
    ("launch-cudarc", 0.80, 0.68),
    ("launch-args", 1.25, 1.12),
    ("alloc-launch", 0.95, 0.70),
    ("load-module", 1.5, 1.05),
    ("ping-pong", 1.15, 1.05),
    ("fork-join", 1.25, 1.10),
    ("stencil", 1.70, 1.40),
    ("threads", 1.30, 1.10),
    ("notify", 0.35, 0.20),
    ("await-empty", 1.15, 1.05),
    ("await-irregular", 1.08, 1.03),
    ("await-irregular-cpu", 0.20, 0.10),
    ("sync-short", 1.05, 1.01),
    ("overlap", 1.03, 1.00),
    ("upload", 0.25, 0.15),
    ("download", 0.35, 0.20),
    ("upload-4mib", 0.45, 0.25),
    ("copy-2d", 1.15, 1.03),
    ("pinned", 0.05, 0.02),
    ("graph", 1.05, 1.01),
    ("cpu-launch", 3.0, 1.0),
    ("cpu-kernel", 1.10, 1.02),
    ("cpu-scale", 1.50, 1.15),
    ("ptx-saxpy", 50.0, 10.0),
    ("ptx-matmul", 12.0, 2.5),
    ("ptx-divergent", 25.0, 7.0),
];

/// Rows that run only when named: the driver calls that a row needs, made by hand, against the row's baseline.
const FLOORS: [&str; 6] =
    ["batch-chain-floor", "batch-wide-floor", "batch-cublas-floor", "launch-floor", "stencil-floor", "threads-floor"];

const WARM_UP_ROUNDS: usize = 2;
const FEWEST_ROUNDS: usize = 21;
const TIME_A_ROW: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub enum Format {
    Table,
    Json,
}

pub struct Bench {
    rows: Vec<String>,
    format: Format,
}

/// The seconds that each of `count` repetitions within `work` took.
pub fn time_each(count: usize, work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work().map(|()| start.elapsed().as_secs_f64() / count as f64)
}

impl Bench {
    pub fn new(mut rows: Vec<String>, format: Format) -> Result<Self> {
        let names = TARGETS.map(|(name, ..)| name);
        if let Some(unknown) = rows.iter().find(|row| !names.iter().chain(&FLOORS).any(|name| name == row)) {
            return Err(Error::other(format!("there is no row {unknown:?}: choose from {names:?} and {FLOORS:?}")));
        }
        if rows.is_empty() {
            rows = names.map(String::from).into();
        }
        if matches!(format, Format::Table) {
            println!(
                "{:19} {:>12} {:>12} {:>7} {:>15} {:>5} {:>5}",
                "name", "ours", "baseline", "ratio", "quartiles", "must", "aim"
            );
        }
        Ok(Self { rows, format })
    }

    pub fn wants(&self, name: &str) -> bool {
        self.rows.iter().any(|row| row == name)
    }

    pub fn wants_gpu(&self) -> bool {
        self.rows.iter().any(|row| !row.starts_with("cpu-") && !row.starts_with("ptx-"))
    }

    /// Times both sides in each round, and swaps which goes first.
    pub fn versus(
        &self,
        name: &str,
        mut ours: impl FnMut() -> Result<f64>,
        mut baseline: impl FnMut() -> Result<f64>,
    ) -> Result<()> {
        self.rounds(name, |round| {
            if round % 2 == 0 {
                Ok((ours()?, baseline()?))
            } else {
                baseline().and_then(|baseline| Ok((ours()?, baseline)))
            }
        })
    }

    /// `round` gives our seconds and the baseline's.
    pub fn rounds(&self, name: &str, mut round: impl FnMut(usize) -> Result<(f64, f64)>) -> Result<()> {
        if !self.wants(name) {
            return Ok(());
        }
        (0..WARM_UP_ROUNDS).try_for_each(|index| round(index).map(drop))?;
        let (start, mut samples) = (Instant::now(), Vec::new());
        while samples.len() < FEWEST_ROUNDS || start.elapsed() < TIME_A_ROW {
            samples.push(round(samples.len())?);
        }
        self.report(name, &samples);
        Ok(())
    }

    fn report(&self, name: &str, samples: &[(f64, f64)]) {
        let quartiles = |of: fn(&(f64, f64)) -> f64| {
            let mut values: Vec<_> = samples.iter().map(of).collect();
            values.sort_by(f64::total_cmp);
            [1, 2, 3].map(|quarter| values[values.len() * quarter / 4])
        };
        let [low, ratio, high] = quartiles(|(ours, baseline)| ours / baseline);
        let (ours, baseline) = (quartiles(|sample| sample.0)[1] * 1e6, quartiles(|sample| sample.1)[1] * 1e6);
        let target = TARGETS.iter().find(|(row, ..)| *row == name);
        match self.format {
            Format::Json => {
                let (must, aim) = (target.map(|target| target.1), target.map(|target| target.2));
                let row = serde_json::json!({
                    "name": name, "ratio": ratio, "quartiles": [low, high], "rounds": samples.len(),
                    "ours_us": ours, "baseline_us": baseline, "must": must, "aim": aim,
                });
                println!("{row}");
            }
            Format::Table => {
                let verdict = target.map_or(String::new(), |(_, must, aim)| {
                    format!(" {must:5.2} {aim:5.2}{}", if ratio > *must { "  MISSED" } else { "" })
                });
                println!("{name:19} {ours:9.2} us {baseline:9.2} us {ratio:7.3} {low:7.3}-{high:<7.3}{verdict}");
            }
        }
    }
}
