//! Puts a backend under load. It exits with 0 only if every value was right, nothing hung and nothing grew.

mod growth;
mod heap;
mod rig;
mod rounds;
mod scenarios;
mod watchdog;

use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

use clap::Parser;
use gpu_stream::{Backend, BackendKind, Error, Result, Waits, with_backend};

use crate::{
    rig::Rig,
    rounds::Rounds,
    scenarios::exit::{self, Exit},
    watchdog::Watchdog,
};

/// A scenario that overruns its share of the time by this much has hung.
const GRACE: Duration = Duration::from_secs(120);

/// Puts a backend under load, and fails on a wrong value, a hang or growth.
#[derive(Parser)]
struct Options {
    /// `cpu` or `cuda`.
    #[arg(long, default_value_t)]
    backend: BackendKind,
    /// The time for all scenarios together. Each ends at its full count or with its share of the time.
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Runs only the scenarios whose name contains this.
    #[arg(long, default_value = "", hide_default_value = true)]
    only: String,
    /// What a child process of the scenario `exit` does.
    #[arg(long, hide = true)]
    exit_by: Option<Exit>,
}

fn soak<B: Backend>(options: &Options) -> Result<()> {
    let mut scenarios = scenarios::all::<B>();
    scenarios.retain(|scenario| scenario.name.contains(&options.only));
    if scenarios.is_empty() {
        return Err(Error::other(format!("no scenario's name contains {:?}", options.only)));
    }
    let (auto, strict) = (Rig::<B>::open(Waits::Auto)?, Rig::<B>::open(Waits::Strict)?);
    println!("{}, for at most about {} s", auto.device.info(), options.seconds);
    let end = Instant::now() + Duration::from_secs(options.seconds.into());
    let mut weight_left: u32 = scenarios.iter().map(|scenario| scenario.weight).sum();
    let mut failures = 0;
    for scenario in &scenarios {
        let start = Instant::now();
        let share = end.saturating_duration_since(start) * scenario.weight / weight_left;
        weight_left -= scenario.weight;
        let title = format!("{} ({:?})", scenario.name, scenario.waits);
        let _watchdog = Watchdog::start(&title, share + GRACE);
        let rig = if scenario.waits == Waits::Auto { &auto } else { &strict };
        let mut rounds = Rounds::new(scenario.full_count, share);
        let outcome = (scenario.run)(rig, &mut rounds).and_then(|()| rig.expect_nothing_held());
        let verdict = if outcome.is_ok() { "ok" } else { "FAILED" };
        let (count, seconds) = (rounds.count(), start.elapsed().as_secs_f64());
        println!("{verdict:6} {title:24} {count} of {} {} in {seconds:.1} s", scenario.full_count, scenario.unit);
        rounds.summary().iter().for_each(|summary| println!("{:6} {summary}", ""));
        if let Err(error) = outcome {
            println!("{:6} {error}", "");
            failures += 1;
        }
    }
    match failures {
        0 => Ok(()),
        _ => Err(Error::other(format!("{failures} of {} scenarios failed", scenarios.len()))),
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    let outcome = with_backend!(options.backend, B => match options.exit_by {
        Some(way) => exit::child::<B>(way),
        None => soak::<B>(&options),
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("soak: {error}");
            ExitCode::FAILURE
        }
    }
}
