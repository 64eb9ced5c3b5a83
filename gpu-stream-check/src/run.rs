//! One run, from the command line to the exit status.

use std::{
    io::ErrorKind,
    os::unix::process::ExitStatusExt,
    process::{Command, ExitCode, ExitStatus},
    sync::mpsc,
    thread,
};

use anyhow::Result;
use clap::Parser;
use nix::sys::signal::Signal;

use crate::{
    child,
    collector::Collector,
    folder::Folder,
    options::Options,
    protocol::print_notice,
    signals::{self, Signals},
};

const FOUND: u8 = 86;
// These four are as for `env` and the shells.
const OWN_FAILURE: u8 = 125;
const CANNOT_START: u8 = 126;
const NO_SUCH_COMMAND: u8 = 127;
const KILLED: i32 = 128;

enum Outcome {
    Found,
    Ended(ExitStatus),
    NotStarted(ErrorKind),
}

pub fn main() -> ExitCode {
    ExitCode::from(match run(&Options::parse()) {
        Ok(Outcome::Found) => FOUND,
        Ok(Outcome::Ended(status)) => end_like(status),
        Ok(Outcome::NotStarted(ErrorKind::NotFound)) => NO_SUCH_COMMAND,
        Ok(Outcome::NotStarted(_)) => CANNOT_START,
        Err(error) => {
            print_notice(&format!("{error:#}"));
            OWN_FAILURE
        }
    })
}

fn run(options: &Options) -> Result<Outcome> {
    let mut collector = Collector::new(options)?;
    // SAFETY: no other thread has been started.
    let mut signals = unsafe { Signals::block() }?;
    let folder = Folder::unpack(&options.settings())?;
    let messages = folder.open_messages()?;

    let mut command = Command::new(&options.command[0]);
    folder.put_first_on_paths(command.args(&options.command[1..]));
    let child = match child::start(command, &signals) {
        Ok(child) => child,
        Err(error) => {
            print_notice(&format!("cannot start {:?}: {error}", options.command[0]));
            collector.finish_files()?;
            return Ok(Outcome::NotStarted(error.kind()));
        }
    };

    // On a thread of its own, so that a blocked standard error holds up no signal.
    let status = thread::scope(|scope| {
        let (running, ended) = mpsc::channel();
        let follower = scope.spawn(|| collector.follow(messages, ended));
        let status = child::wait(child, &mut signals);
        drop(running);
        follower.join().expect("following messages does not panic").and(status)
    })?;

    collector.print_summary();
    let outcome = if collector.has_findings() { Outcome::Found } else { Outcome::Ended(status) };
    collector.finish_files()?;
    Ok(outcome)
}

fn end_like(status: ExitStatus) -> u8 {
    if let Some(signal) = status.signal().and_then(|number| Signal::try_from(number).ok()) {
        signals::die_of(signal);
    }
    let code = status.code().or(status.signal().map(|number| KILLED + number));
    code.and_then(|code| code.try_into().ok()).unwrap_or(OWN_FAILURE)
}
