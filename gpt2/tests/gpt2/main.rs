//! Tests on tiny models that they write themselves. `scripts/check-gpt2` runs a real one.

mod command;
mod files;
mod model;
mod reference;
mod tiny;
