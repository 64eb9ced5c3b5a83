//! The command itself: its options, its output, and how it runs a program.

#![cfg(target_os = "linux")]

mod languages;
mod options;
mod process;
mod signals;

use std::process::{Command, Output};

/// Up to the `--`.
fn tool(options: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gpu-stream-check"));
    command.args(options).arg("--").env_remove("CUDA_VISIBLE_DEVICES");
    command
}

fn shell(options: &[&str], script: &str) -> Command {
    let mut command = tool(options);
    command.args(["sh", "-c", script, "sh"]);
    command
}

struct Ended {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

fn run(command: &mut Command) -> Ended {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|text| String::from_utf8_lossy(&text).into_owned());
    Ended { code: status.code(), stdout, stderr }
}

impl Ended {
    #[track_caller]
    fn exits_with(&self, code: i32) -> &Self {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    fn says(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "no {text:?} in:\n{}", self.stderr);
        self
    }

    /// The first word of each line of standard error that starts at the margin.
    fn headings(&self) -> Vec<&str> {
        self.stderr.lines().filter_map(|line| line.split(' ').next()).filter(|word| !word.is_empty()).collect()
    }
}
