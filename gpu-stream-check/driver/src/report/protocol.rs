//! What the command and the driver tell each other, through two files beside the library. Both compile this file.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Holds the [`Settings`], as JSON.
pub const SETTINGS_FILE: &str = "gpu-stream-check-settings.json";
/// Each process appends its [`Message`]s, each as one line of JSON in one write.
pub const MESSAGES_FILE: &str = "gpu-stream-check-messages.jsonl";

#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub seed: Option<u64>,
    pub devices: usize,
    pub is_tracing: bool,
    pub allowed: Vec<Kind>,
    /// The command's working directory, with a slash at its end. Source files in it are shown without it.
    pub directory: String,
}

impl Default for Settings {
    fn default() -> Self {
        Self { seed: None, devices: 1, is_tracing: false, allowed: Vec::new(), directory: String::new() }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    Loaded { process: u32, program: String },
    Finding(Finding),
    Notice(String),
    Span(Span),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Race,
    #[serde(rename = "out of bounds")]
    OutOfBounds,
    Misaligned,
    #[serde(rename = "use after free")]
    UseAfterFree,
    Uninitialised,
    #[serde(rename = "shared memory race")]
    SharedMemoryRace,
    Barrier,
    Deadlock,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Race => "race",
            Self::OutOfBounds => "out of bounds",
            Self::Misaligned => "misaligned",
            Self::UseAfterFree => "use after free",
            Self::Uninitialised => "uninitialised",
            Self::SharedMemoryRace => "shared memory race",
            Self::Barrier => "barrier",
            Self::Deadlock => "deadlock",
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Finding {
    pub kind: Kind,
    /// Findings of one kind with equal keys are one mistake, in whichever process they occur.
    pub key: String,
    /// What follows the kind and a colon.
    pub text: String,
    /// An object with more fields for the JSON file.
    pub details: Value,
}

/// One operation of the trace. Its times are as [`Self::now`] gives them.
#[derive(Debug, Serialize, Deserialize)]
pub struct Span {
    pub process: u32,
    pub track: Track,
    pub name: String,
    pub source: String,
    pub start: u64,
    pub end: u64,
    /// The operations of other streams that it waited for, and when each ended.
    pub after: Vec<(Track, u64)>,
}

/// A stream, or one lane of a graph.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Track {
    /// The lanes of a graph have one name.
    pub id: String,
    pub name: String,
}

impl Span {
    /// Nanoseconds, on a clock that all processes share.
    pub fn now() -> u64 {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: it writes `time` alone.
        unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
        time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
    }
}

impl Finding {
    pub fn print(&self) {
        print(&format!("{}: {}", self.kind.name(), self.text));
    }
}

pub fn print_notice(text: &str) {
    print(&format!("gpu-stream-check: {text}"));
}

/// Indents all lines but the first, so that no name of the user's can start a line, or steer a terminal.
fn print(text: &str) {
    // The program may have left a line unfinished.
    let mut shown = String::from("\n");
    for character in text.replace("\n  ", "\n").chars() {
        match character {
            '\n' => shown.push_str("\n  "),
            _ if character.is_control() || matches!(character, '\u{2028}' | '\u{2029}') => {
                shown.extend(character.escape_default())
            }
            _ => shown.push(character),
        }
    }
    shown.push('\n');
    // With no standard error, the exit status still tells.
    _ = io::stderr().write_all(shown.as_bytes());
}
