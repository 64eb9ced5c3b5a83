//! A benchmark's result, for programs and for people.

use std::fmt;

use serde::Serialize;

/// One row. Times are the medians of the rounds, and are of a whole step unless they are per token.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "the README describes them")]
pub struct Row {
    pub name: String,
    pub ratio: f64,
    pub quartiles: [f64; 2],
    pub rounds: usize,
    pub ours_us: f64,
    pub baseline_us: f64,
    pub must: f64,
    pub aim: f64,
    pub kernels: usize,
    pub us_per_token: f64,
    pub baseline_us_per_token: f64,
    pub hits_per_step: f64,
    pub patches_per_step: f64,
    pub captures_per_step: f64,
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, ratio, quartiles: [low, high], must, aim, kernels, .. } = self;
        let verdict = if ratio > must { "  MISSED" } else { "" };
        writeln!(f, "{name}: ratio {ratio:.3}, quartiles {low:.3}-{high:.3}, must {must:.2}, aim {aim:.2}{verdict}")?;
        writeln!(f, "  {:.1} us a token, and {:.1} us by hand", self.us_per_token, self.baseline_us_per_token)?;
        write!(
            f,
            "  a step has {kernels} kernels, {:.2} hits, {:.2} patches and {:.2} captures",
            self.hits_per_step, self.patches_per_step, self.captures_per_step
        )
    }
}
