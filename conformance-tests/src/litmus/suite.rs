//! The checks that every backend must pass. `open` gives the backend for one run.

use std::{cell::Cell, env, time::Duration};

use gpu_stream::{Backend, Counters, Device, Result, Waits};
use proptest::test_runner::{Config, RngAlgorithm, TestCaseError, TestError, TestRng, TestRunner};

use super::{
    Ending, Expected, PATIENCE,
    corpus::{self, comment_prefix},
    model::predict_script,
    random::{self, Gating, Operations},
    runner::run_with_bodies,
    script::{Instruction, Script},
};
use crate::kernels::{AddBodies, NO_MORE_BODIES};

/// The environment variable that picks other random programs: a whole number, 0 by default.
pub const SEED_VARIABLE: &str = "LITMUS_SEED";

/// The patience with a line that is expected never to return.
const BRIEFLY: Duration = Duration::from_millis(100);

pub(crate) const ALL_GATINGS: &[Gating] = &[Gating::Free, Gating::Frozen];

const MOST_SHRINKING_MILLIS: u32 = 20_000;

/// Runs every case of the corpus in both modes.
///
/// # Panics
/// If any outcome is not the one that its case states.
pub fn check_corpus<B: Backend>(open: &dyn Fn() -> Result<B>) {
    Tested { open, add_bodies: NO_MORE_BODIES }.check_corpus();
}

/// Runs `cases` random programs in both modes, and judges them by the models.
///
/// # Panics
/// With the smallest failing program that shrinking finds, as litmus text.
pub fn check_random_programs<B: Backend>(open: &dyn Fn() -> Result<B>, cases: u32) {
    check_random_programs_with(open, cases, ALL_GATINGS);
}

/// [`check_random_programs`] with a choice of how the programs use gates.
pub fn check_random_programs_with<B: Backend>(open: &dyn Fn() -> Result<B>, cases: u32, gatings: &[Gating]) {
    Tested { open, add_bodies: NO_MORE_BODIES }.check_random(cases, gatings, Operations::Format);
}

/// [`check_random_programs_with`] for programs that also have casts, 2D regions, run-time argument lists and graphs.
///
/// # Panics
/// With the smallest failing program that shrinking finds. The file format may lack its operations, so it is run again
/// by the seed that the message gives.
pub fn check_extended_programs<B: Backend>(open: &dyn Fn() -> Result<B>, cases: u32, gatings: &[Gating]) {
    Tested { open, add_bodies: NO_MORE_BODIES }.check_random(cases, gatings, Operations::Extended);
}

/// [`check_extended_programs`] for programs whose batches repeat with other scalars, ranges and buffers.
///
/// Whatever the `gatings`, most have no gate.
///
/// # Panics
/// Also if the counters show that few batches ran from the cache, or were patched.
pub fn check_batched_programs<B: Backend>(open: &dyn Fn() -> Result<B>, cases: u32, gatings: &[Gating]) {
    Tested { open, add_bodies: NO_MORE_BODIES }.check_batched_programs(cases, gatings);
}

/// [`check_corpus`] with each stream inside one batch, from its declaration to the end.
pub fn check_corpus_in_batches<B: Backend>(open: &dyn Fn() -> Result<B>) {
    Tested { open, add_bodies: NO_MORE_BODIES }.check_corpus_in_batches();
}

fn seed() -> u64 {
    env::var(SEED_VARIABLE).map_or(0, |text| {
        text.trim().parse().unwrap_or_else(|_| panic!("{SEED_VARIABLE} must be a whole number, and is {text:?}"))
    })
}

/// A stretch is one operation, so a wait for it can spare later ones.
fn expectations(gating: Gating, program: &Script) -> [(Waits, Expected); 2] {
    let has_batches = program.lines().any(|(_, instruction)| matches!(instruction, Instruction::BeginBatch(_)));
    [Waits::Auto, Waits::Strict].map(|mode| match predict_script(program, mode) {
        Expected::Ok { waits } if gating == Gating::Frozen && !has_batches => {
            (mode, Expected::Ok { waits: *waits.end()..=*waits.end() })
        }
        expected => (mode, expected),
    })
}

/// A backend under test.
pub(crate) struct Tested<'a, B> {
    pub(crate) open: &'a dyn Fn() -> Result<B>,
    pub(crate) add_bodies: AddBodies,
}

impl<B: Backend> Tested<'_, B> {
    pub(crate) fn check_corpus(&self) {
        self.check_cases(|script| script, Expected::clone);
    }

    pub(crate) fn check_corpus_in_batches(&self) {
        self.check_cases(
            |script| script.wholly_batched(),
            |stated| match stated {
                Expected::Ok { waits } => Expected::Ok { waits: 0..=*waits.end() },
                other => other.clone(),
            },
        );
    }

    fn check_cases(&self, to_run: fn(Script) -> Script, to_expect: fn(&Expected) -> Expected) {
        let mut failures = Vec::new();
        for case in corpus::cases() {
            for (waits, expected) in &case.expected {
                failures.extend(
                    self.check(&to_run((&case.program).into()), *waits, &to_expect(expected))
                        .err()
                        .map(|why| format!("{}: {why}", case.name)),
                );
            }
        }
        assert!(failures.is_empty(), "corpus cases failed:\n{}", failures.join("\n"));
    }

    /// Runs `cases` programs with the format's operations, and as many extended ones.
    pub(crate) fn check_random_programs(&self, cases: u32, gatings: &[Gating]) {
        self.check_random(cases, gatings, Operations::Format);
        self.check_random(cases, gatings, Operations::Extended);
    }

    pub(crate) fn check_batched_programs(&self, cases: u32, gatings: &[Gating]) {
        // No graph is built while a gate is shut, so most programs have none.
        let gatings = [gatings, &[Gating::Free; 3]].concat();
        let patched = self.check_random(cases, &gatings, Operations::Batched);
        assert!(patched >= cases.saturating_sub(16) / 3, "only {patched} of {cases} programs hit and patched a graph");
    }

    /// Gives the number of programs that, under Auto, found a batch in the cache and patched one.
    fn check_random(&self, cases: u32, gatings: &[Gating], operations: Operations) -> u32 {
        let (seed, racy, patched) = (seed(), Cell::new(0), Cell::new(0));
        let config =
            Config { cases, failure_persistence: None, max_shrink_time: MOST_SHRINKING_MILLIS, ..Config::default() };
        let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4));
        let result =
            TestRunner::new_with_rng(config, rng).run(&random::scripts(gatings, operations), |(gating, program)| {
                expectations(gating, &program).iter().try_for_each(|(waits, expected)| {
                    racy.set(racy.get() + u32::from(matches!(expected, Expected::Race { .. })));
                    let counters = self.check(&program, *waits, expected).map_err(TestCaseError::fail)?;
                    let has_patched = counters.batch_hits > 0 && counters.batch_patches > 0;
                    patched.set(patched.get() + u32::from(has_patched && *waits == Waits::Auto));
                    Ok(())
                })
            });
        match result {
            Ok(()) => {}
            Err(TestError::Fail(why, (gating, program))) => {
                // The comments come last, so that they move no line.
                let stated =
                    expectations(gating, &program).map(|(waits, it)| format!("{} {it}", comment_prefix(waits)));
                panic!("a random program failed ({SEED_VARIABLE}={seed}): {why}\n\n{program}{}\n", stated.join("\n"));
            }
            Err(abort) => panic!("{abort}"),
        }
        let rarer = racy.get().min(cases - racy.get());
        assert!(rarer >= cases.saturating_sub(32) / 4, "the mix is poor: {} of {cases} programs race", racy.get());
        patched.get()
    }

    /// Gives the device's counters after the run.
    fn check(&self, program: &Script, waits: Waits, expected: &Expected) -> Result<Counters, String> {
        let device =
            Device::new((self.open)().unwrap_or_else(|error| panic!("the backend does not open: {error}")), waits);
        let patience = |line| if *expected == Expected::Stuck(line) { BRIEFLY } else { PATIENCE };
        let found = match run_with_bodies(program, device.clone(), self.add_bodies, patience) {
            Ok(report) if !expected.admits(report.outcome) => {
                format!("`{}`{}", report.outcome, report.detail.map(|(_, why)| format!(" ({why})")).unwrap_or_default())
            }
            Ok(report) if report.ending == Ending::StillRunning => "work that does not end".to_owned(),
            Ok(_) => return Ok(device.counters()),
            Err(error) => {
                format!("an error{}: {error}", error.line.map(|line| format!(" on line {line}")).unwrap_or_default())
            }
        };
        Err(format!("under {waits:?}, expected `{expected}` but got {found}"))
    }
}
