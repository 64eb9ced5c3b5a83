//! A process that ends with work, callbacks and tokens in flight must end cleanly.

use std::{
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use clap::ValueEnum;
use gpu_stream::{Error, Result, prelude::*};

use super::drops::{InFlight, Witness};
use crate::{
    rig::{Rig, expect, kind_of},
    rounds::Rounds,
};

/// Shorter than the watchdog's, so that a child that hangs is not left behind.
const PATIENCE: Duration = Duration::from_secs(50);

/// How the child ends.
#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Exit {
    /// It drops everything, and returns from `main`.
    Return,
    /// It calls `process::exit` with everything alive.
    Call,
}

pub const WAYS: [Exit; 2] = [Exit::Return, Exit::Call];

pub fn child<B: Backend>(way: Exit) -> Result<()> {
    let rig = Rig::<B>::open(Waits::Auto)?;
    let (queue, gate) = (rig.device.queue("slow")?, rig.device.gate()?);
    queue.hold(&gate)?;
    rig.kernels.delay(&queue, 500_000)?;
    let _work = InFlight::submit(&rig, queue, Witness::Outcome)?;
    gate.open();
    match way {
        Exit::Return => Ok(()),
        Exit::Call => std::process::exit(0),
    }
}

pub fn run<B: Backend>(_: &Rig<B>, rounds: &mut Rounds) -> Result<()> {
    for (way, count) in WAYS.into_iter().zip(1..) {
        let arguments = ["--backend", &kind_of::<B>().to_string(), "--exit-by", &format!("{way:?}").to_lowercase()];
        let mut command = Command::new(std::env::current_exe().map_err(Error::other)?);
        let mut child = command.args(arguments).stderr(Stdio::piped()).spawn().map_err(Error::other)?;
        let start = Instant::now();
        while child.try_wait().map_err(Error::other)?.is_none() {
            if start.elapsed() > PATIENCE {
                child.kill().map_err(Error::other)?;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        let output = child.wait_with_output().map_err(Error::other)?;
        let ending = (output.status.code(), &*String::from_utf8_lossy(&output.stderr));
        expect(&format!("the code and the errors of an exit by {way:?}"), ending, (Some(0), ""))?;
        rounds.set_count(count);
    }
    Ok(())
}
