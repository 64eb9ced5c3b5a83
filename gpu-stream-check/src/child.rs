//! The command that is checked.

use std::{
    io,
    os::unix::process::CommandExt,
    process::{Child, Command, ExitStatus},
};

use anyhow::Result;
use nix::{
    sys::{
        prctl,
        signal::{Signal, kill},
    },
    unistd::{Pid, getpgid, getpgrp},
};

use crate::signals::{Received, Signals};

pub fn start(mut command: Command, signals: &Signals) -> io::Result<Child> {
    let mask = signals.original_mask;
    let prepare = move || {
        // This is the one signal that cannot be passed on.
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        Ok(mask.thread_set_mask()?)
    };
    // SAFETY: `prepare` makes two system calls, and neither locks nor allocates.
    unsafe { command.pre_exec(prepare) }.spawn()
}

/// Passes on, until the child ends, each signal that it has not had already.
pub fn wait(mut child: Child, signals: &mut Signals) -> Result<ExitStatus> {
    let id = Pid::from_raw(child.id().try_into()?);
    loop {
        match signals.next()? {
            Received::ChildChanged => {
                if let Some(status) = child.try_wait()? {
                    return Ok(status);
                }
            }
            Received::ForTheGroup(_) if getpgid(Some(id)) == Ok(getpgrp()) => {}
            // It is refused if the child has become another user's, which is no reason to stop waiting.
            Received::ForTheGroup(signal) | Received::ForThisProcess(signal) => _ = kill(id, signal),
        }
    }
}
