//! The scenarios, in the order in which they run.

mod drops;
mod exhaustion;
pub mod exit;
mod futures;
mod operations;
mod queues;
mod shapes;
mod threads;
mod unsynchronized;

use gpu_stream::{
    Backend, Result,
    Waits::{self, Auto, Strict},
};

use crate::{rig::Rig, rounds::Rounds};

type Run<B> = fn(&Rig<B>, &mut Rounds) -> Result<()>;

pub struct Scenario<B: Backend> {
    pub name: &'static str,
    pub waits: Waits,
    pub full_count: u64,
    /// What is counted.
    pub unit: &'static str,
    /// Its part of the time that is left when it starts.
    pub weight: u32,
    pub run: Run<B>,
}

/// On CUDA a device's teardown waits for all work on the GPU, so no gate is shut once `teardown` has begun.
/// The longest comes last, to get the time that the others leave.
pub fn all<B: Backend>() -> Vec<Scenario<B>> {
    let mut all = Vec::new();
    let mut add = |name, modes: &[Waits], full_count, unit, weight, run: Run<B>| {
        all.extend(modes.iter().map(|&waits| Scenario { name, waits, full_count, unit, weight, run }));
    };
    let both = &[Auto, Strict];
    add("exhaustion", both, exhaustion::CYCLES, "recoveries from full memory", 1, exhaustion::run);
    add("threads", both, 200_000, "launches by 64 threads", 3, threads::run);
    add("queues", both, 100_000, "short-lived queues", 8, queues::run);
    add("futures", both, 200_000, "futures in small waves, half cancelled", 2, futures::in_waves);
    add("pending", both, futures::FULL_WAVE, "futures pending at once, half cancelled", 4, futures::at_once);
    add("unsynchronized", both, 200_000, "operations with no synchronize", 3, unsynchronized::run);
    add("shapes", &[Auto], shapes::SHAPES, "shapes of batches", 3, shapes::run);
    add("batches", both, 1_000_000, "operations in batches", 3, operations::in_batches);
    add("drops", both, 500, "orders of drops behind a gate", 2, drops::behind_a_gate);
    add("teardown", &[Auto], 40, "orders of drops, the device's too", 2, drops::with_the_device);
    add("exit", &[Auto], exit::WAYS.len() as u64, "exits with work in flight", 1, exit::run);
    add("operations", &[Strict], 300_000, "operations", 2, operations::run);
    add("operations", &[Auto], 10_000_000, "operations", 20, operations::run);
    all
}
