//! The `litmus` binary: its lines, messages and exit statuses.

use std::{
    fs,
    io::Write,
    path::PathBuf,
    process::{Command, Output, Stdio},
};

const FINE: &str = "stream a\ndevice x 8\na: fill x 1\n";
const RACY: &str = "stream a\ngate g\ndevice x 8\na: hold g\na: fill x 1\ndefault: fill x[2..4] 2\n";
const HELD: &str = "stream a\ngate g\ndevice x 8\npinned p 8\na: hold g\na: copy x p\n";

#[derive(Debug)]
struct Run {
    status: Option<i32>,
    out: String,
    err: String,
}

impl From<Output> for Run {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        Self { status: status.code(), out: String::from_utf8(stdout).unwrap(), err: String::from_utf8(stderr).unwrap() }
    }
}

impl Run {
    #[track_caller]
    fn assert(&self, status: i32, out: &str, in_err: &str) {
        assert!(self.status == Some(status) && self.out == out && self.err.contains(in_err), "{self:#?}");
    }
}

/// The binary, in a folder of this test's own.
fn command() -> (Command, PathBuf) {
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(std::thread::current().name().unwrap());
    fs::create_dir_all(&folder).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_litmus"));
    command.current_dir(&folder);
    (command, folder)
}

/// Runs `programs` as files named `0`, `1` and so on, after any that `arguments` names.
fn litmus(arguments: &str, programs: &[&str]) -> Run {
    let (mut command, folder) = command();
    command.args(arguments.split_whitespace());
    for (index, program) in programs.iter().enumerate() {
        fs::write(folder.join(index.to_string()), program).unwrap();
        command.arg(index.to_string());
    }
    command.output().unwrap().into()
}

#[test]
fn each_file_gets_one_line_and_auto_is_the_default() {
    let run = litmus("", &[FINE, RACY, ""]);
    run.assert(0, "0: ok waits=0\n1: ok waits=1\n2: ok waits=0\n", "");
    assert_eq!(run.err, "");
}

#[test]
fn a_race_is_an_outcome_with_its_details_on_standard_error() {
    let detail = "0:6: write after write of x[2..4] on line 5: make \"default\" wait for \"a\" first\n";
    litmus("--waits strict --backend cpu", &[RACY, FINE]).assert(0, "0: race 5 6\n1: ok waits=0\n", detail);
}

#[test]
fn a_failed_assertion_says_what_was_found() {
    let program = "pinned p 8\nhost: fill p[5..6] 9\nhost: expect p[2..8] 0";
    litmus("", &[program]).assert(0, "0: wrong 3\n", "0:3: p[5] is 9, not 0");
}

#[test]
fn a_stuck_line_ends_its_file_and_the_next_one_runs() {
    let program = format!("{HELD}host: expect p 0\nhost: expect p 1");
    litmus("", &[&program, FINE]).assert(0, "0: stuck 7\n1: ok waits=0\n", "0:7: it did not return within 5s");
}

#[test]
fn under_a_seed_each_way_of_waiting_at_a_gate_is_stuck() {
    let programs = ["sync a", "sync all", "poll a", "fill p 1"].map(|wait| format!("{HELD}host: {wait}"));
    let run = litmus("--seed 1", &programs.each_ref().map(String::as_str));
    run.assert(0, "0: stuck 7\n1: stuck 7\n2: stuck 7\n3: stuck 7\n", "\"a\" is held at a gate that is shut");
}

#[test]
fn under_a_seed_pending_finds_any_amount_of_ungated_work_done() {
    let program = format!("stream a\n{}host: pending a", "a: delay 1000000\n".repeat(2000));
    for seed in 0..3 {
        litmus(&format!("--seed {seed}"), &[&program]).assert(0, "0: wrong 2002\n", "a is done");
    }
}

#[test]
fn dropping_what_a_gate_holds_does_not_block() {
    let program = format!("{HELD}event e\na: record e\nhost: drop x\nhost: drop p\nhost: drop e\nhost: drop a");
    for arguments in ["", "--seed 0"] {
        litmus(arguments, &[&program]).assert(0, "0: ok waits=0\n", "");
    }
}

#[test]
fn a_file_that_does_not_parse_runs_no_line_and_spares_the_others() {
    let run = litmus("", &[FINE, "pinned p 1\nhost: expect p 1\n\nb: delay 1", FINE]);
    run.assert(2, "0: ok waits=0\n2: ok waits=0\n", "1:4: unknown name \"b\"");
}

#[test]
fn a_file_that_cannot_be_read_is_named() {
    litmus("missing", &[FINE]).assert(2, "0: ok waits=0\n", "missing: cannot be read: ");
    litmus(".", &[]).assert(2, "", ".: cannot be read: ");
}

#[test]
fn a_buffer_that_does_not_fit_is_refused_by_its_line() {
    litmus("", &["device x 1\ndevice y 1073741824", FINE]).assert(2, "1: ok waits=0\n", "0:2: out of device memory");
}

#[cfg(unix)]
#[test]
fn a_pipe_without_an_end_is_refused() {
    let piped = Stdio::piped;
    let mut child = command().0.arg("/dev/stdin").stdin(piped()).stdout(piped()).stderr(piped()).spawn().unwrap();
    let (mut pipe, comments) = (child.stdin.take().unwrap(), format!("{}\n", "#".repeat(65_535)));
    while pipe.write_all(comments.as_bytes()).is_ok() {}
    Run::from(child.wait_with_output().unwrap()).assert(2, "", "/dev/stdin:257: the file is too large");
}

#[test]
fn bad_arguments_are_refused() {
    litmus("", &[]).assert(2, "", "FILE");
    litmus("--waits never", &[FINE]).assert(2, "", "auto, strict");
    litmus("--backend hip", &[FINE]).assert(2, "", "cpu or cuda");
    litmus("--seed x", &[FINE]).assert(2, "", "--seed");
    litmus("--backend cuda --seed 1", &[FINE]).assert(2, "", "--seed needs --backend cpu");
}

#[cfg(not(feature = "cuda"))]
#[test]
fn asking_for_cuda_never_falls_back() {
    litmus("--backend cuda", &[FINE]).assert(1, "", "without the feature `cuda`");
}
