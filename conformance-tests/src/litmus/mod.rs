//! Litmus programs: a few lines of stream code with a known outcome. `docs/litmus.md` specifies the format.
//!
//! Text becomes a [`Program`], which [`run`] turns into an [`Outcome`] on any backend. The [`suite`] judges
//! that outcome by what a [`corpus`] case states, or by what the [`model`]s predict for a [`random`] program.
//!
//! Inside, all of these work on a *script*: a program that may also have operations for which the format has no words.

pub mod corpus;
pub mod model;
pub mod random;
pub mod suite;

mod interpreter;
mod outcome;
mod parser;
mod program;
mod region;
mod runner;
mod scope;
mod script;
mod words;
mod work;

pub use outcome::{Expected, Outcome};
pub use parser::{LARGEST_FILE, ParseError};
pub use program::{Action, HostAction, Line, Name, Program, Slice, Statement, Target};
pub use runner::{Ending, PATIENCE, Report, RunError, run, run_with_patience};
