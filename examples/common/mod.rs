//! What the examples share: the `--backend` option, printing, and the exit status.

#![allow(dead_code, reason = "no example uses all of it")]

use std::{
    fmt::Display,
    io::{self, Write},
    process::ExitCode,
};

use clap::{Args, Command, FromArgMatches};
use gpu_stream::{BackendKind, DeviceOptions, Error, Result, prelude::*};

#[derive(Args)]
pub struct BackendOption {
    /// Where to run: cpu (the emulator), or cuda (build with --features cuda)
    #[arg(long, value_name = "cpu|cuda", default_value_t)]
    pub backend: BackendKind,
}

/// The `main` of an example whose only option is `--backend`.
pub fn main(about: &'static str, run: impl FnOnce(BackendKind) -> Result<()>) -> ExitCode {
    let matches = BackendOption::augment_args(Command::new(env!("CARGO_CRATE_NAME"))).about(about).get_matches();
    let option = BackendOption::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    exit_code(run(option.backend))
}

/// Prints the error, if there is one, as text for people.
pub fn exit_code(outcome: Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    // If this fails too, the exit status is all that is left to tell.
    let _ = writeln!(io::stderr(), "error: {error}");
    ExitCode::FAILURE
}

/// Opens the first device, and says which it is.
pub fn open<B: Backend>(options: impl Into<DeviceOptions>) -> Result<Device<B>> {
    let device = Device::new(B::open(0)?, options);
    say(format!("device: {}", device.info()))?;
    Ok(device)
}

/// Prints a line. Unlike `println!`, it lets the example go on if the reader has left, as `head` does.
pub fn say(line: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Error::other(format!("cannot print: {error}"))),
        _ => Ok(()),
    }
}

/// Fails the example with `complaint` unless its check `holds`.
pub fn ensure(holds: bool, complaint: impl Display) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::other(complaint.to_string())) }
}
