//! Operations, for `--trace`.

use std::{
    ops::Range,
    process,
    sync::{Arc, LazyLock},
    time::Instant,
};

use super::{
    channel,
    protocol::{Message, Span, Track},
};
use crate::engine::Operation;

/// Adds an operation that has run, and the others that it waited for, to the trace.
pub(crate) fn trace(operation: &Operation, ran: Range<Instant>, after: &[Arc<Operation>]) {
    let name = &operation.origin.name;
    channel::send(&Message::Span(Span {
        process: process::id(),
        track: track(operation),
        name: name.kernel().map_or_else(|| without_article(&name.to_string()).to_owned(), str::to_owned),
        source: operation.origin.site.to_string(),
        start: shared_time(ran.start),
        end: shared_time(ran.end),
        after: after.iter().filter_map(|other| Some((track(other), shared_time(other.finished_at()?)))).collect(),
    }));
}

fn without_article(name: &str) -> &str {
    ["a ", "an ", "the "].iter().find_map(|article| name.strip_prefix(article)).unwrap_or(name)
}

fn track(operation: &Operation) -> Track {
    Track { id: operation.stream_id().to_string(), name: operation.stream.name.clone() }
}

fn shared_time(time: Instant) -> u64 {
    static SAME_MOMENT: LazyLock<(Instant, u64)> = LazyLock::new(|| (Instant::now(), Span::now()));
    let (moment, nanos) = *SAME_MOMENT;
    nanos + time.duration_since(moment).as_nanos() as u64 - moment.duration_since(time).as_nanos() as u64
}
