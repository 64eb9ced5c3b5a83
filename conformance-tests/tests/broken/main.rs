//! Proof that the laws can fail: each defect of a backend is caught by a named law, on every seed.

mod backend;
mod stream;

use std::{ops::Range, process::ExitCode, time::Duration};

use backend::{Broken, Defect};
use conformance_tests::{
    harness::{Law, Setup, Verdict},
    laws,
};
use gpu_stream::cpu::{Emulator, EmulatorOptions, Schedule};
use libtest_mimic::{Arguments, Failed, Trial};

const SEEDS: Range<u64> = 0..6;

/// A defect, a law that catches it, and part of what that law then says.
const CATCHES: &[(Defect, &str, &str)] = &[
    (Defect::WaitDoesNothing, "s2_a_wait_holds_later_work_until_the_record::raw", "went ahead"),
    (Defect::WaitDoesNothing, "s2_order_is_transitive::queue", "went ahead"),
    (Defect::WaitDoesNothing, "o1_a_read_follows_an_earlier_write", "is_stalled"),
    (Defect::WaitBindsLate, "s2_a_wait_ignores_a_later_record_that_is_done::raw", "went ahead"),
    (Defect::WaitBindsLate, "s2_a_wait_ignores_a_later_record_that_is_pending::raw", "deadlock"),
    (Defect::EventDoneEarly, "s4_not_ready_is_a_value::raw", "right: [false, false, false, false]"),
    (Defect::EventDoneEarly, "t1_a_token_covers_earlier_work_and_nothing_later::queue", "!token.is_done()"),
    (Defect::ReordersInStream, "s1_work_on_one_stream_runs_in_submission_order::raw", "left == right"),
    (Defect::SerialisesStreams, "s1_a_stalled_stream_stalls_no_other::raw", "deadlock"),
    (Defect::SerialisesStreams, "o2_readers_do_not_wait_for_each_other", "deadlock"),
    (Defect::FreesEarly, "m1_a_dropped_buffer_lives_until_its_work_is_done", "tripwire"),
    (Defect::SwallowsFaults, "f1_a_fault_is_an_error_on_every_stream_and_event::raw", "got success"),
    (Defect::NoLegacyOrder, "s6_the_legacy_stream_follows_all_blocking_streams::raw", "went ahead"),
    (Defect::NoLegacyOrder, "s6_blocking_streams_follow_the_legacy_stream::queue", "went ahead"),
    (Defect::IgnoresPriority, "s7_priority_is_clamped_and_can_be_read_back::raw", "asked for"),
];

fn check(law: &Law<Broken>, defect: Option<Defect>, seed: u64) -> Verdict {
    // These laws have one thread, so a host that waits with nothing to run would wait for good.
    let options = |seed| EmulatorOptions::from(Schedule::Seeded(seed)).patience(Duration::from_millis(10));
    let boot = move |seed| {
        let emulator = Emulator::new(options(seed))?;
        Ok(move |ordinal| Ok(Broken::new(emulator.open(ordinal)?, defect)))
    };
    Setup::seeded(seed..seed + 1, boot).check(law)
}

fn is_caught(law: &Law<Broken>, defect: Defect, symptom: &str) -> Result<(), Failed> {
    for seed in SEEDS {
        check(law, None, seed).map_err(|failure| format!("the law fails without the defect, {failure}"))?;
        match check(law, Some(defect), seed) {
            Ok(()) => return Err(format!("the law passes with seed {seed}").into()),
            Err(failure) if failure.to_string().contains(symptom) => {}
            Err(failure) => return Err(format!("the law fails for another reason, {failure}").into()),
        }
    }
    Ok(())
}

fn main() -> ExitCode {
    // The laws' assertions are meant to fail here, and their messages come back in the verdicts.
    std::panic::set_hook(Box::new(|_| {}));
    let files = [
        laws::streams::laws::<Broken>,
        laws::events::laws,
        laws::auto::laws,
        laws::lifetime::laws,
        laws::tokens::laws,
        laws::faults::laws,
    ];
    let laws: Vec<_> = files.into_iter().flat_map(|laws| laws()).collect();
    let trials = CATCHES.iter().map(|&(defect, name, symptom)| {
        let law = laws.iter().find(|law| law.name == name).cloned();
        let trial = move || is_caught(&law.ok_or("there is no such law")?, defect, symptom);
        Trial::test(format!("{defect:?}::is_caught_by::{name}"), trial)
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}
