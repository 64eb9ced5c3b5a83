//! The programs in `corpus/`, with the outcomes that they state. They are embedded in the binary.

use gpu_stream::Waits;

use super::{Expected, Program};

const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/corpus.rs"));

/// One file of the corpus.
#[derive(Clone, Debug)]
pub struct Case {
    /// The file's name.
    pub name: &'static str,
    /// The file's statements.
    pub program: Program,
    /// What its `#!` comments state for each mode.
    pub expected: [(Waits, Expected); 2],
}

/// All cases, by name.
///
/// # Panics
/// If a case does not parse, or does not state both outcomes.
pub fn cases() -> Vec<Case> {
    let case = |&(name, text): &(&'static str, &str)| {
        let program = Program::parse(text).unwrap_or_else(|error| panic!("{name}, {error}"));
        let expected = [Waits::Auto, Waits::Strict].map(|waits| {
            let prefix = comment_prefix(waits);
            let stated = text.lines().find_map(|line| Expected::parse(line.trim().strip_prefix(prefix)?));
            (waits, stated.unwrap_or_else(|| panic!("{name} has no valid {prefix:?} comment")))
        });
        Case { name, program, expected }
    };
    FILES.iter().map(case).collect()
}

/// How the comment that states this mode's outcome starts.
pub(super) fn comment_prefix(waits: Waits) -> &'static str {
    if waits == Waits::Strict { "#! strict:" } else { "#! auto:" }
}
