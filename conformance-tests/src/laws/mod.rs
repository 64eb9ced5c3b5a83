//! The laws of `docs/semantics.md`, as tests that are generic over the backend.
//!
//! A test's name starts with the id of its law. Order is shown with gates: work that must wait is still
//! pending behind a shut one, and work that must not wait finishes in spite of it.

mod support;

pub mod auto;
pub mod events;
pub mod faults;
pub mod streams;
pub mod strict;

use gpu_stream::Backend;

use crate::harness::Law;

/// Every law.
pub fn all<B: Backend>() -> Vec<Law<B>> {
    let files = [streams::laws, events::laws, auto::laws, strict::laws, faults::laws];
    files.into_iter().flat_map(|laws| laws()).collect()
}
