//! The soak binary, briefly and on the emulator.

use std::process::{Command, Output};

fn soak(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_soak")).args(arguments).output().unwrap()
}

#[test]
fn a_short_soak_finds_no_wrong_value_and_no_growth() {
    let output = soak(&["--backend", "cpu", "--seconds", "1"]);
    let (report, errors) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{report}{errors}");
    assert!(report.contains("ok     operations (Auto)"), "the last scenario did not run:\n{report}");
}

#[test]
fn b4_a_server_that_meets_ten_thousand_shapes_keeps_flat_memory() {
    let output = soak(&["--backend", "cpu", "--only", "shapes", "--seconds", "1000"]);
    let (report, errors) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && report.contains("10000 of 10000 shapes"), "{report}{errors}");
}

#[test]
fn a_soak_of_nothing_is_no_success() {
    let output = soak(&["--only", "no such scenario"]);
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("no scenario's name contains"));
}
