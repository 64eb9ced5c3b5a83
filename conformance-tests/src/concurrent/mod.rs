//! Random programs with several host threads, callbacks, graphs, batches and staged transfers together.
//!
//! A seed gives a [`Program`]. Its threads interleave as they happen to, so a [`run`] keeps a [`log`], and the
//! [`model`] judges that. There are two kinds of memory, each with an exact oracle:
//!
//! - A *part* is used under a host mutex, by one thread or by many. The log has the order, which gives every value.
//! - A *tally* counts updates that the host does not order. Each look at it must be a consistent cut.

mod cells;
mod log;
mod model;
mod program;
mod random;
mod run;

use std::{
    env,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use gpu_stream::Backend;
use program::Program;
pub(crate) use program::{Batches, Mode};

use crate::{harness::Rig, litmus::suite::SEED_VARIABLE};

/// From one program's seed to the next. Nearby first seeds share no program, and each shape takes its turn.
const STRIDE: u64 = (1 << 32) + 1;
/// A program that takes this long is printed, as the watchdog cannot say which one hung.
const SUSPICIOUS: Duration = Duration::from_secs(30);

/// Runs `count` programs on `rig`, whose waits must suit `mode`.
///
/// # Panics
/// With the first program that fails, and the seed that makes it the first to run.
pub(crate) fn check_programs<B: Backend>(rig: &Rig<B>, mode: Mode, batches: Batches, count: u64) {
    let first: u64 = env::var(SEED_VARIABLE).map_or(0, |text| {
        text.trim().parse().unwrap_or_else(|_| panic!("{SEED_VARIABLE} must be a whole number, and is {text:?}"))
    });
    for seed in (0..count).map(|index| first.wrapping_add(index.wrapping_mul(STRIDE))) {
        let program = random::program(seed, mode, batches);
        let report = |what: &str| format!("a concurrent program ({SEED_VARIABLE}={seed}) {what}\n\n{program}");
        if let Err(why) = if_slow(|| eprintln!("{}", report("may hang")), || check(rig, &program)) {
            panic!("{}", report(&format!("failed: {why}")));
        }
    }
}

fn check<B: Backend>(rig: &Rig<B>, program: &Program) -> Result<(), String> {
    let entries = run::run(rig, program).map_err(|failure| failure.to_string())?;
    model::judge(program, &entries)
}

fn if_slow<R>(warn: impl FnOnce() + Send, work: impl FnOnce() -> R) -> R {
    thread::scope(|scope| {
        let (_working, ended) = mpsc::channel::<()>();
        scope.spawn(move || (ended.recv_timeout(SUSPICIOUS) == Err(RecvTimeoutError::Timeout)).then(warn));
        work()
    })
}
