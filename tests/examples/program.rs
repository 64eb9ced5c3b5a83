//! Finding, building and running an example's program.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Output},
    sync::Mutex,
};

/// The command for an example. A plain `cargo test` has built it already, but `cargo test --test examples` has not.
pub fn example(name: &str) -> Command {
    static BUILDING: Mutex<()> = Mutex::new(());
    let _one_at_a_time = BUILDING.lock();
    let this_test = env::current_exe().unwrap();
    let profile_folder = this_test.ancestors().nth(2).unwrap();
    let built = profile_folder.join("examples").join(name).with_extension(env::consts::EXE_EXTENSION);
    Command::new(if is_up_to_date(&built).unwrap_or(false) { built } else { build(name) })
}

/// Cargo lists a program's sources in a `.d` file beside it.
fn is_up_to_date(program: &Path) -> Option<bool> {
    let modified = |path: &Path| fs::metadata(path).and_then(|metadata| metadata.modified()).ok();
    let (built, listing) = (modified(program)?, fs::read_to_string(program.with_extension("d")).ok()?);
    let mut sources = listing.split_once(": ")?.1.split_whitespace();
    Some(sources.all(|source| modified(source.as_ref()).is_some_and(|changed| changed <= built)))
}

fn build(name: &str) -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--message-format=json-render-diagnostics", "--example", name]);
    cargo.args(cfg!(feature = "cuda").then_some("--features=cuda"));
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    let messages = succeeded(cargo.output().unwrap());
    let executable = |line| Some(serde_json::from_str::<serde_json::Value>(line).ok()?["executable"].as_str()?.into());
    messages.lines().find_map(executable).expect("cargo names what it built")
}

/// The stdout of a program that must have succeeded.
#[track_caller]
pub fn succeeded(output: Output) -> String {
    assert!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The stderr of a program that must have failed, without a panic and without giving a result.
#[track_caller]
pub fn failed(output: Output) -> String {
    let [stdout, stderr] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(matches!(output.status.code(), Some(1 | 2)), "{}: {stderr}", output.status);
    assert!(stderr.starts_with("error: "), "{stderr}");
    assert!(!stdout.contains("checksum") && !stdout.contains("ok:"), "{stdout}");
    stderr
}
