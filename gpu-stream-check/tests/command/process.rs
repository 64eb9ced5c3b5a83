//! What the program gets, and what comes back from it.

use std::{
    ffi::OsStr,
    fs::{self, File},
    os::unix::ffi::OsStrExt,
    path::Path,
};

use crate::{run, shell, tool};

#[test]
fn input_output_and_status_pass_through() {
    let input = File::open(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml")).unwrap();
    let ended = run(shell(&[], "head -n 1; echo complaint >&2; exit 7").stdin(input));
    assert_eq!(ended.exits_with(7).stdout, "[package]\n");
    assert_eq!(ended.says("nothing was checked").headings(), ["complaint", "gpu-stream-check:"]);
}

#[test]
fn arguments_pass_through_as_bytes() {
    let output = tool(&[]).args(["printf", "%s|", "--seed", "--", ""]).arg(OsStr::from_bytes(b"\xff a")).output();
    assert_eq!(output.unwrap().stdout, b"--seed|--||\xff a|");
}

#[test]
fn a_command_that_cannot_start_has_a_shells_status() {
    run(tool(&[]).arg("no-such-program")).exits_with(127).says("cannot start \"no-such-program\"");
    run(tool(&[]).arg(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml"))).exits_with(126).says("cannot start");
}

#[test]
fn the_driver_comes_first_from_a_private_folder_that_is_removed() {
    let temporary = tempfile::tempdir().unwrap();
    let script = r#"echo "$LD_LIBRARY_PATH"; echo "$LIBRARY_PATH"; cd "$LIBRARY_PATH" && stat -c %a . && ls libcuda*"#;
    let mut command = shell(&[], script);
    command.current_dir(&temporary).env("TMPDIR", ".").env("LD_LIBRARY_PATH", "/theirs").env("LIBRARY_PATH", "");
    let ended = run(&mut command);
    let lines: Vec<_> = ended.exits_with(0).stdout.lines().collect();
    assert!(Path::new(lines[1]).starts_with(temporary.path().canonicalize().unwrap()), "{lines:?}");
    assert_eq!(lines, [&format!("{}:/theirs", lines[1]), lines[1], "700", "libcuda.so", "libcuda.so.1"]);
    assert_eq!(fs::read_dir(&temporary).unwrap().count(), 0);
}

#[test]
fn a_temporary_folder_that_will_not_do_is_named() {
    let with_colon = tempfile::Builder::new().prefix("a:b").tempdir().unwrap();
    for folder in [with_colon.path(), &with_colon.path().join("missing")] {
        let ended = run(shell(&[], "echo ran").env("TMPDIR", folder));
        assert_eq!(ended.exits_with(125).says(folder.to_str().unwrap()).stdout, "");
    }
    assert_eq!(fs::read_dir(&with_colon).unwrap().count(), 0);
}
