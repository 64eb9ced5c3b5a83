//! Runs a function of this executable as a program under the command: `check(|| { ... }).finds(&["race"])`.

use std::{env, fs, process, process::Command, thread};

use serde_json::Value;

/// In a child process, the program to run, as its distance from [`check`].
const PROGRAM_VARIABLE: &str = "GPU_STREAM_FINDINGS_PROGRAM";
/// A child prints this if its program did not panic. The exit status cannot say so, as a finding replaces it.
const RETURNED: &str = "the program returned";

/// A test may check several programs, or one in a loop. Its code before the first of them runs in each child too.
pub fn check(program: fn()) -> Run {
    check_with(&[], program)
}

/// With options of the command, such as `["--devices", "2"]`.
pub fn check_with(options: &[&str], program: fn()) -> Run {
    let origin = check as *const ();
    if let Ok(distance) = env::var(PROGRAM_VARIABLE) {
        // SAFETY: the parent is this executable too, and found a `fn()` at this distance.
        run_here(unsafe {
            std::mem::transmute::<*const (), fn()>(origin.wrapping_byte_add(distance.parse().unwrap()))
        });
    }
    let json = tempfile::NamedTempFile::new().unwrap();
    let output = Command::new("timeout")
        .args(["--verbose", "--kill-after=2", "120", env!("CARGO_BIN_EXE_gpu-stream-check"), "--json"])
        .arg(json.path())
        .args(options)
        .arg("--")
        .arg(env::current_exe().unwrap())
        .args(["--exact", "--include-ignored", "--nocapture", thread::current().name().unwrap()])
        .env(PROGRAM_VARIABLE, (program as usize).wrapping_sub(origin.addr()).to_string())
        .env_remove("CUDA_VISIBLE_DEVICES")
        .output()
        .unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|text| String::from_utf8_lossy(&text).into_owned());
    assert!(stdout.contains(RETURNED), "the program failed, with {}:\n{stdout}{stderr}", output.status);
    let json: Value = serde_json::from_slice(&fs::read(json.path()).unwrap()).unwrap();
    let run = Run { stderr, json };
    assert_eq!(output.status.code(), Some(if run.findings().is_empty() { 0 } else { 86 }), "{}", run.stderr);
    run
}

fn run_here(program: fn()) -> ! {
    // On a new thread, so that its stack holds no line of the test's.
    let has_returned = thread::spawn(program).join().is_ok();
    if has_returned {
        println!("{RETURNED}");
    }
    process::exit((!has_returned).into())
}

/// Of a program that did not panic.
#[must_use]
pub struct Run {
    /// The command's and the program's.
    pub stderr: String,
    /// What `--json` wrote.
    pub json: Value,
}

impl Run {
    pub fn findings(&self) -> &[Value] {
        self.json["findings"].as_array().unwrap()
    }

    /// Asserts that there is one finding for each of `kinds`, in any order, and no other.
    #[track_caller]
    pub fn finds(&self, kinds: &[&str]) -> &Self {
        let mut found: Vec<_> = self.findings().iter().map(|finding| finding["kind"].as_str().unwrap()).collect();
        let mut expected = kinds.to_vec();
        found.sort_unstable();
        expected.sort_unstable();
        assert_eq!(found, expected, "{}", self.stderr);
        self
    }

    /// Asserts that there is no finding and no notice.
    #[track_caller]
    pub fn is_quiet(&self) {
        assert_eq!(self.finds(&[]).json["notices"], serde_json::json!([]));
    }

    /// Asserts that standard error holds `text`.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "no {text:?} in:\n{}", self.stderr);
        self
    }
}
