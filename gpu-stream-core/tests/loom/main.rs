//! The real code, in every interleaving with up to three preemptions. `scripts/check-loom` runs these models.
//!
//! Loom has no time: a worker that sleeps is woken only by a push, and an idle one exits at once. A thread that polls
//! for ever shows as a model with too many branches.

#![cfg(gpu_stream_loom)]

mod batch;
mod claim;
mod fake;
mod guard;
mod mock;
mod observe;
mod pool;
mod queue;
mod retire;
mod token;
mod worker;

use std::{
    pin::Pin,
    task::{Context, Poll, Waker},
};

/// `LOOM_MAX_PREEMPTIONS` searches deeper.
fn model(scenario: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(3);
    // A device's set-up and teardown alone take hundreds.
    builder.max_branches = builder.max_branches.max(5000);
    builder.check(scenario);
}

/// Polls with a waker that does nothing, so a later poll must replace it.
fn poll_once<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(Waker::noop()))
}
