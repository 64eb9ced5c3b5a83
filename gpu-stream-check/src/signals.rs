//! Receives the signals that are meant for the command.

use std::{
    io::{Read, Write},
    os::unix::net::UnixStream,
};

use anyhow::Result;
use nix::{
    sys::{
        prctl,
        resource::{Resource, setrlimit},
        signal::{self, SigHandler, SigSet, SigmaskHow, Signal, Signal::*},
        signalfd::{SfdFlags, SignalFd},
        wait::waitpid,
    },
    unistd::{ForkResult, Pid, fork},
};

const PASSED_ON: [Signal; 9] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGCONT];

pub enum Received {
    ChildChanged,
    ForThisProcess(Signal),
    /// As Ctrl-C is.
    ForTheGroup(Signal),
}

/// Nothing in a signal says whether it was sent to the whole process group. So an idle process joins the group, and
/// is asked whether it got the signal too. Linux signals a group's newest members first.
pub struct Signals {
    blocked: SigSet,
    pub original_mask: SigSet,
    observer: Pid,
    to_observer: UnixStream,
}

impl Signals {
    /// From now on signals wait for [`Self::next`].
    ///
    /// # Safety
    /// The process must have one thread.
    pub unsafe fn block() -> Result<Self> {
        // If it was inherited as ignored, a child would leave no status.
        restore_default(SIGCHLD);
        let blocked = SigSet::from_iter(PASSED_ON) | SIGCHLD;
        let original_mask = blocked.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let (to_observer, to_parent) = UnixStream::pair()?;
        // SAFETY: there is one thread, so the child inherits no held lock.
        match unsafe { fork() }? {
            ForkResult::Parent { child } => Ok(Self { blocked, original_mask, observer: child, to_observer }),
            ForkResult::Child => {
                drop(to_observer);
                std::process::exit(observe(to_parent).is_err().into())
            }
        }
    }

    pub fn next(&mut self) -> Result<Received> {
        let signal = self.blocked.wait()?;
        if signal == SIGCHLD {
            return Ok(Received::ChildChanged);
        }
        let mut answer = [0];
        let asked = self.to_observer.write_all(&[signal as u8]).and_then(|()| self.to_observer.read_exact(&mut answer));
        Ok(if asked.is_ok() && answer == [1] {
            Received::ForTheGroup(signal)
        } else {
            Received::ForThisProcess(signal)
        })
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        _ = signal::kill(self.observer, SIGKILL);
        _ = waitpid(self.observer, None);
    }
}

/// Answers whether each signal that the parent names is pending here, until the parent has gone.
fn observe(mut parent: UnixStream) -> Result<()> {
    // Whoever signals the tool by its name must not reach this process too.
    prctl::set_name(c"signal-observer")?;
    let mut number = [0];
    while parent.read(&mut number)? == 1 {
        let signal = Signal::try_from(i32::from(number[0]))?;
        let pending = SignalFd::with_flags(&signal.into(), SfdFlags::SFD_NONBLOCK)?.read_signal()?;
        parent.write_all(&[pending.is_some().into()])?;
    }
    Ok(())
}

/// Ends this process as `signal` ended the command, which is what stops a shell's loop on Ctrl-C.
pub fn die_of(signal: Signal) {
    // The command's core dump is the one that is wanted.
    _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    restore_default(signal);
    _ = SigSet::from(signal).thread_unblock();
    _ = signal::raise(signal);
}

fn restore_default(signal: Signal) {
    // SAFETY: it installs no handler.
    _ = unsafe { signal::signal(signal, SigHandler::SigDfl) };
}
