//! How a run ends, and how it should.

use std::{fmt, ops::RangeInclusive};

/// How a run ended. The numbers other than `waits` are lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant's doc covers its fields")]
pub enum Outcome {
    /// It ran to the end, and the library added this many `waits` for hazards.
    Ok { waits: u64 },
    /// One line was `refused` for its conflict with an `earlier` one.
    Race { earlier: usize, refused: usize },
    /// This line's assertion failed.
    Wrong(usize),
    /// This line did not return.
    Stuck(usize),
}

/// The outcomes that are right for a program. It prints as a `#!` comment states it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the variants are those of `Outcome`")]
pub enum Expected {
    Ok { waits: RangeInclusive<u64> },
    Race { earlier: Vec<usize>, refused: usize },
    Wrong(usize),
    Stuck(usize),
}

impl Expected {
    /// Parses `ok waits<=N`, `ok waits=N`, `race A|A B`, `wrong B` or `stuck B`.
    pub fn parse(text: &str) -> Option<Self> {
        Some(match text.split_whitespace().collect::<Vec<_>>()[..] {
            ["ok", waits] => match waits.split_once('=')? {
                ("waits<", most) => Self::Ok { waits: 0..=most.parse().ok()? },
                ("waits", count) => count.parse().ok().map(|count| Self::Ok { waits: count..=count })?,
                _ => return None,
            },
            ["race", earlier, refused] => Self::Race {
                earlier: earlier.split('|').map(|line| line.parse().ok()).collect::<Option<_>>()?,
                refused: refused.parse().ok()?,
            },
            ["wrong", line] => Self::Wrong(line.parse().ok()?),
            ["stuck", line] => Self::Stuck(line.parse().ok()?),
            _ => return None,
        })
    }

    /// Whether `outcome` is one of the right ones.
    pub fn admits(&self, outcome: Outcome) -> bool {
        match (self, outcome) {
            (Self::Ok { waits: allowed }, Outcome::Ok { waits }) => allowed.contains(&waits),
            (Self::Race { earlier: allowed, refused: line }, Outcome::Race { earlier, refused }) => {
                *line == refused && allowed.contains(&earlier)
            }
            (Self::Wrong(line), Outcome::Wrong(found)) | (Self::Stuck(line), Outcome::Stuck(found)) => *line == found,
            _ => false,
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ok { waits } => write!(f, "ok waits={waits}"),
            Self::Race { earlier, refused } => write!(f, "race {earlier} {refused}"),
            Self::Wrong(line) => write!(f, "wrong {line}"),
            Self::Stuck(line) => write!(f, "stuck {line}"),
        }
    }
}

impl fmt::Display for Expected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ok { waits } if *waits.start() == 0 => write!(f, "ok waits<={}", waits.end()),
            Self::Ok { waits } => Outcome::Ok { waits: *waits.end() }.fmt(f),
            Self::Race { earlier, refused } => {
                write!(f, "race {} {refused}", earlier.iter().map(usize::to_string).collect::<Vec<_>>().join("|"))
            }
            Self::Wrong(line) => Outcome::Wrong(*line).fmt(f),
            Self::Stuck(line) => Outcome::Stuck(*line).fmt(f),
        }
    }
}
