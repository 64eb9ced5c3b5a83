//! The command line.

use std::{env, ffi::OsString, path::PathBuf};

use clap::{Parser, builder::RangedU64ValueParser};

use crate::protocol::{Kind, Settings};

const MOST_DEVICES: u64 = 16;
const KINDS: [Kind; 8] = [
    Kind::Race,
    Kind::OutOfBounds,
    Kind::Misaligned,
    Kind::UseAfterFree,
    Kind::Uninitialised,
    Kind::SharedMemoryRace,
    Kind::Barrier,
    Kind::Deadlock,
];

/// Runs a program that uses the CUDA driver with no GPU, and names its stream races.
///
/// Findings go to standard error. The exit status is the command's, or 86 if anything was found.
#[derive(Debug, Parser)]
#[command(version, override_usage = "gpu-stream-check [OPTIONS] -- COMMAND [ARGUMENT]...")]
pub struct Options {
    /// Picks the order in which streams, blocks and warps run
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,

    /// How many devices the command sees, from 1 to 16
    #[arg(
        long,
        value_name = "N",
        default_value_t = Settings::default().devices,
        value_parser = RangedU64ValueParser::<usize>::new().range(1..=MOST_DEVICES),
    )]
    devices: usize,

    #[arg(long, value_name = "KIND", value_parser = kind, help = format!("Ignores a kind of finding: {}. May be repeated", kinds()))]
    allow: Vec<Kind>,

    /// Writes every operation to FILE, as a timeline in Chrome's JSON format
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,

    /// Writes the findings to FILE as JSON, even if there are none
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,

    /// The program to check, and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

impl Options {
    pub fn settings(&self) -> Settings {
        Settings {
            seed: self.seed,
            devices: self.devices,
            is_tracing: self.trace.is_some(),
            allowed: self.allow.clone(),
            directory: env::current_dir().map(|path| format!("{}/", path.display())).unwrap_or_default(),
        }
    }
}

fn kind(text: &str) -> Result<Kind, String> {
    let name = text.replace('-', " ").replace("uninitialized", "uninitialised");
    KINDS.into_iter().find(|kind| kind.name() == name).ok_or_else(|| format!("the kinds are {}", kinds()))
}

fn kinds() -> String {
    KINDS.map(|kind| format!("'{}'", kind.name())).join(", ")
}
