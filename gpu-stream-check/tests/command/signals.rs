//! Each signal reaches the program once.

use std::{
    fs,
    io::{BufRead, BufReader, Lines},
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Child, ChildStdout, Command, Stdio},
};

use nix::{
    sys::signal::{Signal::*, kill, killpg},
    unistd::Pid,
};

use crate::{shell, tool};

/// Prints each signal's name, and ends after SIGTERM.
const LISTENER: &str = "
import os, signal, sys
wanted = {signal.SIGHUP, signal.SIGINT, signal.SIGUSR1, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
if sys.argv[1:]:
    os.setpgid(0, 0)
print('ready', flush=True)
while (received := signal.sigwait(wanted)) != signal.SIGTERM:
    print(received.name, flush=True)
sys.exit(3)
";

/// In a group of its own, once it has printed a line.
fn start(command: &mut Command) -> (Child, Pid, Lines<BufReader<ChildStdout>>) {
    let mut child = command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "ready");
    let id = Pid::from_raw(child.id().try_into().unwrap());
    (child, id, lines)
}

#[test]
fn a_signal_to_the_tool_is_passed_on_and_one_to_the_group_is_not_doubled() {
    let (mut child, id, mut lines) = start(tool(&[]).args(["python3", "-c", LISTENER]));
    let mut next = || lines.next().map(Result::unwrap);
    for signal in [SIGINT, SIGHUP] {
        // Stopped, the tool cannot send a second signal so soon that the two merge.
        kill(id, SIGSTOP).unwrap();
        killpg(id, signal).unwrap();
        assert_eq!(next().unwrap(), signal.as_str());
        kill(id, SIGCONT).unwrap();
        // Pending signals come lowest first, so a second one would come before this.
        for signal in [SIGUSR1, signal] {
            kill(id, signal).unwrap();
            assert_eq!(next().unwrap(), signal.as_str());
        }
    }
    kill(id, SIGTERM).unwrap();
    assert_eq!((next(), child.wait().unwrap().code()), (None, Some(3)));
}

#[test]
fn a_program_that_left_the_group_still_gets_its_signals() {
    let (mut child, id, _lines) = start(tool(&[]).args(["python3", "-c", LISTENER, "leave"]));
    killpg(id, SIGTERM).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(3));
}

#[test]
fn the_tool_cleans_up_and_dies_of_the_programs_signal() {
    let temporary = tempfile::tempdir().unwrap();
    for signal in [SIGTERM, SIGKILL, SIGSEGV, SIGPIPE] {
        let script = format!("ulimit -c 0; kill -{} $$", signal as i32);
        let status = shell(&[], &script).env("TMPDIR", temporary.path()).output().unwrap().status;
        assert_eq!(status.signal(), Some(signal as i32));
    }
    assert_eq!(fs::read_dir(&temporary).unwrap().count(), 0);
}

#[test]
fn killing_the_tool_kills_the_program() {
    let temporary = tempfile::tempdir().unwrap();
    let program = "import time; print('ready', flush=True); time.sleep(20); print('alive')";
    let (mut child, _, mut lines) = start(tool(&[]).args(["python3", "-c", program]).env("TMPDIR", temporary.path()));
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(lines.next().is_none());
}
