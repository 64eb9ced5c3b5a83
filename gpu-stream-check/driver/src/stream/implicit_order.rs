//! The order that a context keeps without being asked: around its legacy stream, and for a synchronize of all of it.

use std::{
    cell::Cell,
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use super::{Stream, StreamKind};
use crate::{context::Context, engine::Submitted};

/// The last operations of some streams, by the streams' ids. Those of destroyed streams stay until the host knows of them.
#[derive(Default)]
struct Tails {
    by_stream: BTreeMap<u64, Submitted>,
    len_when_swept: usize,
}

impl Tails {
    fn insert(&mut self, stream: u64, tail: &Submitted) {
        self.by_stream.insert(stream, tail.clone());
        if self.by_stream.len() > 2 * self.len_when_swept.max(8) {
            self.sweep();
        }
    }

    fn sweep(&mut self) {
        self.by_stream.retain(|_, tail| !tail.is_known_to_host());
        self.len_when_swept = self.by_stream.len();
    }

    fn unobserved(&mut self) -> Vec<Submitted> {
        self.sweep();
        self.by_stream.values().cloned().collect()
    }
}

/// One context's streams. Its lock makes a submission atomic with its implicit waits.
#[derive(Default)]
pub(crate) struct Streams {
    legacy: Option<Arc<Stream>>,
    /// By the threads' numbers.
    per_thread: BTreeMap<u64, Arc<Stream>>,
    all: Tails,
    /// Those of the blocking streams that the legacy stream does not follow yet.
    blocking: Tails,
    /// What all later operations follow.
    barrier: Option<Submitted>,
}

impl Streams {
    pub(super) fn legacy(&mut self, context: &Arc<Context>) -> Arc<Stream> {
        let new = || Stream::new(context, StreamKind::Legacy, 0, "the default stream".to_owned());
        self.legacy.get_or_insert_with(new).clone()
    }

    pub(super) fn of_this_thread(&mut self, context: &Arc<Context>) -> Arc<Stream> {
        static THREADS: AtomicU64 = AtomicU64::new(0);
        thread_local!(static NUMBER: Cell<u64> = Cell::new(THREADS.fetch_add(1, Relaxed) + 1));
        let thread = NUMBER.get();
        let new = || Stream::new(context, StreamKind::Blocking, 0, format!("the stream of thread {thread}"));
        self.per_thread.entry(thread).or_insert_with(new).clone()
    }

    /// What the next operation on a stream of this kind follows.
    pub(super) fn take_implicit_waits(&mut self, kind: StreamKind) -> Vec<Submitted> {
        let mut waits = match kind {
            StreamKind::Legacy => std::mem::take(&mut self.blocking).by_stream.into_values().collect(),
            StreamKind::Blocking => self.legacy.iter().filter_map(|legacy| legacy.timeline.last()).collect(),
            StreamKind::NonBlocking => Vec::new(),
        };
        waits.extend(self.barrier.clone());
        waits
    }

    /// `barrier` follows the one before it.
    pub(crate) fn set_barrier(&mut self, barrier: Submitted) {
        self.barrier = Some(barrier);
    }

    pub(super) fn note_tail(&mut self, stream: &Stream, tail: &Submitted) {
        self.all.insert(stream.id, tail);
        if stream.kind == StreamKind::Blocking {
            self.blocking.insert(stream.id, tail);
        }
    }

    pub(super) fn blocking_tails(&mut self) -> Vec<Submitted> {
        self.blocking.unobserved()
    }

    pub(crate) fn unobserved_tails(&mut self) -> Vec<Submitted> {
        self.all.unobserved()
    }
}
