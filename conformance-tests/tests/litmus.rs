//! The corpus and random programs on the emulator, and the models that judge them.

use std::{cell::Cell, time::Duration};

use conformance_tests::litmus::{
    Expected, Program, corpus,
    model::predict,
    random::{self, Gating},
    suite,
};
use gpu_stream::{
    Backend, Result, Waits,
    cpu::{Cpu, Emulator, EmulatorOptions, Schedule},
};
use proptest::{
    strategy::{Strategy, ValueTree},
    test_runner::TestRunner,
};

const ALL_GATINGS: &[Gating] = &[Gating::Free, Gating::Frozen, Gating::Partial];

fn parallel() -> Result<Cpu> {
    Cpu::open(0)
}

/// A litmus program has one thread, so a deadlock is certain at once.
fn seeded(seed: u64) -> Result<Cpu> {
    Emulator::new(EmulatorOptions::from(Schedule::Seeded(seed)).patience(Duration::ZERO))?.open(0)
}

/// `LITMUS_CASES` makes a longer hunt of it.
fn cases() -> u32 {
    std::env::var("LITMUS_CASES").map_or(300, |cases| cases.parse().expect("LITMUS_CASES is a whole number"))
}

fn sample(count: usize) -> Vec<Program> {
    let (strategy, mut runner) = (random::programs(ALL_GATINGS), TestRunner::deterministic());
    (0..count).map(|_| strategy.new_tree(&mut runner).unwrap().current().1).collect()
}

#[test]
fn the_corpus_gives_its_outcomes_on_the_parallel_schedule() {
    suite::check_corpus(&parallel);
}

#[test]
fn the_corpus_gives_its_outcomes_on_200_seeds() {
    for seed in 0..200 {
        println!("seed {seed}");
        suite::check_corpus(&|| seeded(seed));
    }
}

#[test]
fn random_programs_agree_with_the_models_on_the_parallel_schedule() {
    suite::check_random_programs_with(&parallel, cases(), ALL_GATINGS);
}

#[test]
fn random_programs_agree_with_the_models_on_seeded_schedules() {
    let runs = Cell::new(0);
    // Each program has two runs, and gets one seed for both.
    suite::check_random_programs_with(&|| seeded(runs.replace(runs.get() + 1) / 2), cases(), ALL_GATINGS);
}

#[test]
fn extended_programs_agree_with_the_models_on_the_parallel_schedule() {
    suite::check_extended_programs(&parallel, cases(), ALL_GATINGS);
}

#[test]
fn extended_programs_agree_with_the_models_on_seeded_schedules() {
    let runs = Cell::new(0);
    suite::check_extended_programs(&|| seeded(runs.replace(runs.get() + 1) / 2), cases(), ALL_GATINGS);
}

#[test]
fn batched_programs_agree_with_the_models_on_the_parallel_schedule() {
    suite::check_batched_programs(&parallel, cases() / 2, ALL_GATINGS);
}

#[test]
fn batched_programs_agree_with_the_models_on_seeded_schedules() {
    let runs = Cell::new(0);
    suite::check_batched_programs(&|| seeded(runs.replace(runs.get() + 1) / 2), cases(), ALL_GATINGS);
}

#[test]
fn the_corpus_gives_its_outcomes_inside_batches_on_30_seeds() {
    for seed in 0..30 {
        println!("seed {seed}");
        suite::check_corpus_in_batches(&|| seeded(seed));
    }
}

#[test]
fn a_failure_in_a_batch_shrinks_and_prints_with_its_batch() {
    let faulty = || seeded(0).inspect(|cpu| cpu.fault_kernel(12));
    let panic = std::panic::catch_unwind(|| suite::check_batched_programs(&faulty, 100, &[Gating::Free]));
    let message = panic.unwrap_err().downcast::<String>().unwrap();
    let (why, text) = message.split_once("\n\n").unwrap();
    println!("{message}");
    assert!(why.contains("LITMUS_SEED=") && why.contains("injected fault"), "{why}");
    assert!(text.contains(": batch {\n") && text.lines().count() <= 60, "{text}");
}

#[test]
fn the_models_predict_what_the_corpus_states() {
    let cases = corpus::cases();
    assert!(cases.len() >= 28, "the corpus is embedded");
    for case in cases {
        for (waits, stated) in case.expected {
            assert_eq!(predict(&case.program, waits), stated, "{} under {waits:?}", case.name);
        }
    }
}

#[test]
fn a_printed_program_parses_to_itself() {
    for program in sample(100).into_iter().chain(corpus::cases().into_iter().map(|case| case.program)) {
        assert_eq!(Program::parse(program.to_string()), Ok(program));
    }
}

#[test]
fn random_programs_are_varied_and_end_well_under_auto() {
    let programs = sample(200);
    let most_waits = |program| match predict(program, Waits::Auto) {
        Expected::Ok { waits } => *waits.end(),
        other => panic!("the models predict `{other}` for {program:?}"),
    };
    let waits: Vec<_> = programs.iter().map(most_waits).collect();
    assert!(waits.iter().filter(|waits| **waits == 0).count() >= 50, "many are free of races");
    assert!(waits.iter().filter(|waits| **waits >= 3).count() >= 30, "many have several races");
    let text: String = programs.iter().map(Program::to_string).collect();
    let statements = "blocking,priority,default:,alloc,copy p,copy x,add,delay,record,wait,after,hold,open,sync s,\
        sync e,sync default,poll,pending,host: fill,expect,drop s,drop e,drop x,drop p,[3..3]";
    for statement in statements.split(',') {
        assert!(text.matches(statement).count() >= 5, "few programs have {statement:?}");
    }
}

#[test]
fn a_failure_shrinks_and_prints_as_a_litmus_program() {
    let faulty = || seeded(0).inspect(|cpu| cpu.fault_kernel(2));
    let panic = std::panic::catch_unwind(|| suite::check_random_programs_with(&faulty, 100, &[Gating::Free]));
    let message = panic.unwrap_err().downcast::<String>().unwrap();
    let (why, text) = message.split_once("\n\n").unwrap();
    assert!(why.contains("LITMUS_SEED=") && why.contains("injected fault"), "{why}");
    Program::parse(text).unwrap();
    assert_eq!(text.matches(": add ").count() + text.matches(": delay ").count(), 2, "{text}");
    assert!(text.contains("#! auto: ok waits") && text.contains("#! strict: "), "{text}");
}
