//! Options that are refused, and the files of a run with nothing in it.

use std::fs;

use serde_json::{Value, json};

use crate::{run, shell, tool};

#[test]
fn a_bad_option_is_refused_before_the_command_runs() {
    let folder = tempfile::tempdir().unwrap();
    for (options, code, complaint) in [
        (&["--devices", "0"][..], 2, "1..=16"),
        (&["--devices", "17"], 2, "1..=16"),
        (&["--seed", "many"], 2, "--seed"),
        (&["--allow", "races"], 2, "'race', 'out of bounds', 'misaligned', 'use after free', 'uninitialised'"),
        (&["--json", "missing/file"], 125, "cannot write \"missing/file\""),
        (&["--trace", "."], 125, "cannot write \".\""),
        (&["--json", "file", "--trace", "./file"], 125, "the same file"),
    ] {
        let ended = run(shell(options, "echo ran").current_dir(&folder));
        assert_eq!(ended.exits_with(code).says(complaint).stdout, "");
    }
    run(&mut tool(&[])).exits_with(2).says("COMMAND");
}

#[test]
fn a_kind_has_spaces_or_hyphens() {
    run(tool(&["--allow", "out of bounds", "--allow", "use-after-free"]).arg("true")).exits_with(0);
}

#[test]
fn the_files_are_written_with_nothing_to_report() {
    let folder = tempfile::tempdir().unwrap();
    run(tool(&["--seed", "5", "--json", "json", "--trace", "trace"]).arg("false").current_dir(&folder)).exits_with(1);
    let read = |name| serde_json::from_slice::<Value>(&fs::read(folder.path().join(name)).unwrap()).unwrap();
    assert_eq!((&read("json")["findings"], &read("json")["seed"]), (&json!([]), &json!(5)));
    assert_eq!(read("trace")["traceEvents"], json!([]));
}

#[test]
fn a_file_that_fills_up_is_a_failure() {
    run(tool(&["--json", "/dev/full"]).arg("true")).exits_with(125).says("cannot write \"/dev/full\"");
}
