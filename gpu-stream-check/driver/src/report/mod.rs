//! Settings, call sites, and messages to the command.

use std::{fmt, time::Instant};

use crate::{abi::Status, engine::Operation};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Race,
    OutOfBounds,
    Misaligned,
    UseAfterFree,
    Uninitialised,
    SharedMemoryRace,
    Barrier,
    Deadlock,
}

pub(crate) struct Finding {
    pub(crate) kind: Kind,
    /// Findings of one kind with equal keys are one mistake, in whichever process they occur.
    pub(crate) key: String,
    /// What follows the kind and a colon.
    pub(crate) text: String,
    /// An object with more fields for the JSON file.
    pub(crate) details: serde_json::Value,
}

pub(crate) struct Settings {
    pub(crate) seed: Option<u64>,
    pub(crate) devices: usize,
    pub(crate) is_tracing: bool,
    allowed: Vec<Kind>,
}

impl Settings {
    pub(crate) fn allows(&self, kind: Kind) -> bool {
        self.allowed.contains(&kind)
    }
}

pub(crate) fn settings() -> &'static Settings {
    static SETTINGS: Settings = Settings { seed: None, devices: 2, is_tracing: false, allowed: Vec::new() };
    &SETTINGS
}

/// The program's stack at one of its calls. It displays as the innermost line of the program's own.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct CallSite;

impl CallSite {
    pub(crate) fn capture() -> Self {
        Self
    }

    /// Each one's innermost line. If those are the same, as in a helper, their callers follow up to the first that differ.
    pub(crate) fn tell_apart(sites: [Self; 2]) -> [String; 2] {
        sites.map(|site| site.to_string())
    }
}

impl fmt::Display for CallSite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an unknown line")
    }
}

pub(crate) fn finding(finding: Finding) {
    eprintln!("{:?}: {}", finding.kind, finding.text);
}

/// Tells the user something that is no finding, once.
pub(crate) fn notice(text: impl fmt::Display) {
    eprintln!("gpu-stream-check: {text}");
}

/// Says that `what` is not supported, and gives the usual code for that.
pub(crate) fn unsupported(what: impl fmt::Display) -> Status {
    notice(format_args!("{what} is not supported"));
    Status::NOT_SUPPORTED
}

/// Says that the stand-in itself has failed.
pub(crate) fn internal_error(place: impl fmt::Display, cause: impl fmt::Display) -> Status {
    notice(format_args!("the stand-in has a bug, in {place}: {cause}"));
    Status::UNKNOWN
}

/// Adds an operation that has run, and the others that it waited for, to the trace.
pub(crate) fn trace(_operation: &Operation, _ran: std::ops::Range<Instant>, _after: &[std::sync::Arc<Operation>]) {}

/// The process is about to end, and all its work has run.
pub(crate) fn flush() {}
