//! Which source lines a finding gives, and when two findings are the same.

use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaSlice, CudaStream};

use crate::harness::{Run, check, check_with};

/// Two streams that nothing orders, and a buffer.
fn streams_and_buffer() -> (Arc<CudaStream>, Arc<CudaStream>, CudaSlice<u32>) {
    let context = CudaContext::new(0).unwrap();
    // SAFETY: the races that this allows are the point.
    unsafe { context.disable_event_tracking() };
    let (first, second) = (context.new_stream().unwrap(), context.new_stream().unwrap());
    let buffer = first.alloc_zeros(16).unwrap(); // Line: allocation.
    context.synchronize().unwrap();
    (first, second, buffer)
}

fn clear(stream: &Arc<CudaStream>, buffer: &mut CudaSlice<u32>) {
    stream.memset_zeros(buffer).unwrap(); // Line: clear.
}

/// How a finding shows the line of this file that has that comment.
fn line(name: &str) -> String {
    let comment = format!("// Line: {name}.");
    format!(
        "tests/findings/sites.rs:{}",
        1 + include_str!("sites.rs").lines().position(|it| it.ends_with(&comment)).unwrap()
    )
}

/// Where each operation of each finding was submitted.
fn sources(run: &Run) -> Vec<&str> {
    let operations = run.findings().iter().flat_map(|finding| finding["operations"].as_array().unwrap());
    operations.map(|operation| operation["at"].as_str().unwrap()).collect()
}

fn two_races_through_one_function() {
    let (first, second, mut buffer) = streams_and_buffer(); // Line: buffer.
    for _ in 0..50 {
        clear(&first, &mut buffer); // Line: first.
        clear(&second, &mut buffer); // Line: second.
        first.context().synchronize().unwrap();
        clear(&first, &mut buffer); // Line: third.
        clear(&second, &mut buffer); // Line: fourth.
        first.context().synchronize().unwrap();
    }
}

#[test]
fn each_race_comes_once_with_the_programs_own_lines_innermost_first() {
    let run = check(two_races_through_one_function);
    let sources = sources(run.finds(&["race", "race"]).says(&line("third")));
    for caller in ["first", "second", "third", "fourth"] {
        assert!(
            sources.contains(&&*format!("{}, called from {}", line("clear"), line(caller))),
            "{caller}: {sources:#?}"
        );
    }
    run.says(&format!("made at {}, called from {})", line("allocation"), line("buffer")));
    assert!(!run.stderr.contains("cudarc"), "{}", run.stderr);
}

#[test]
fn a_race_within_a_function_is_one_finding_whoever_calls_that() {
    let run = check(|| {
        two_races_through_one_function();
        two_races_through_one_function();
    });
    run.finds(&["race", "race"]);
}

#[test]
fn an_allowed_kind_is_not_reported() {
    check_with(&["--allow", "race"], two_races_through_one_function).is_quiet();
    check_with(&["--allow", "shared memory race"], two_races_through_one_function).finds(&["race", "race"]);
}
