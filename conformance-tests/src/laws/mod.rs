//! The laws of `docs/semantics.md`, as tests that are generic over the backend.
//!
//! A test's name starts with the id of its law. Order is shown with gates: work that must wait is still
//! pending behind a shut one, and work that must not wait finishes in spite of it.

mod existing_kernels;
mod support;

pub mod argument_lists;
pub mod async_uploads;
pub mod auto;
pub mod batches;
pub mod borrowed;
pub mod budget;
pub mod bystanders;
pub mod callbacks;
pub mod caps;
pub mod casts;
pub mod copies;
pub mod driving;
pub mod events;
pub mod faults;
pub mod foreign;
pub mod fork_join;
pub mod futures;
pub mod graphs;
pub mod guards;
pub mod host_steps;
pub mod launch_checks;
pub mod lifetime;
pub mod modules;
pub mod outside;
pub mod parts;
pub mod pools;
pub mod programs;
pub mod refusals;
pub mod regions;
pub mod shared_events;
pub mod staging;
pub mod steady_state;
pub mod streams;
pub mod strict;
pub mod tokens;
pub mod wake_ups;
pub mod whole_transfers;

use gpu_stream::Backend;

use crate::harness::Law;

/// Every law.
pub fn all<B: Backend>() -> Vec<Law<B>> {
    let files = [
        streams::laws,
        events::laws,
        bystanders::laws,
        auto::laws,
        strict::laws,
        shared_events::laws,
        copies::laws,
        staging::laws,
        whole_transfers::laws,
        host_steps::laws,
        foreign::laws,
        argument_lists::laws,
        launch_checks::laws,
        modules::laws,
        lifetime::laws,
        steady_state::laws,
        caps::laws,
        guards::laws,
        parts::laws,
        casts::laws,
        regions::laws,
        borrowed::laws,
        tokens::laws,
        futures::laws,
        async_uploads::laws,
        callbacks::laws,
        driving::laws,
        wake_ups::laws,
        budget::laws,
        pools::laws,
        outside::laws,
        fork_join::laws,
        faults::laws,
        refusals::laws,
        graphs::laws,
        batches::laws,
        programs::laws,
    ];
    files.into_iter().flat_map(|laws| laws()).collect()
}
