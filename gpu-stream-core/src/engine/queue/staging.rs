//! What uploads and downloads share: pinned slots, and the threads that fill or empty them.
//!
//! The driver's own copies of pageable memory block behind their stream, and use one thread. Here several threads work on
//! slots while the device copies others.

use std::num::NonZeroUsize;

use super::{Operation, QueueCore};
use crate::{
    backend::Backend,
    base::{Access, Result, Site, locks::Mutex},
    engine::{
        memory::{Block, Span},
        timeline::DeferredFree,
    },
};

/// Large enough to hide the cost of a submission, and small enough to stay in a core's cache meanwhile.
const SLOT: usize = 2 << 20;
/// More threads than this no longer add to what the bus carries.
const MOST_THREADS: usize = 12;
/// Starting a thread pays only if it has this many slots to copy.
const SLOTS_PER_THREAD: usize = 2;

/// How many of the span's elements go in one slot.
pub(super) fn slot_len<B: Backend>(span: Span<'_, B>) -> usize {
    (SLOT / span.allocation.element).max(1)
}

impl<B: Backend> QueueCore<B> {
    /// Orders, or refuses, a transfer of several slots as a whole, before any of it is submitted.
    pub(super) fn submit_empty(&self, site: Site<'_>, span: Span<'_, B>, access: Access) -> Result<()> {
        self.submit(Operation { site, accesses: &[span.with_access(access)] }, |_| Ok(())).map(drop)
    }

    /// A failed submission copies nothing, unless it failed the timeline, which then decides about the block.
    pub(super) fn keep_slot(&self, seq: Option<u64>, mut block: Block<B>) {
        block.count_as_dropped();
        self.timeline.free_after(seq.unwrap_or(0), DeferredFree::OneQueue(block));
    }

    /// Each thread's `transfer` draws from `slots`, until they end or any has failed.
    pub(super) fn on_several_threads<I>(
        &self,
        slots: I,
        transfer: impl Fn(&mut dyn Iterator<Item = I::Item>) -> Result<()> + Sync,
    ) -> Result<()>
    where
        I: ExactSizeIterator + Send,
    {
        let threads = match (slots.len() / SLOTS_PER_THREAD).min(MOST_THREADS) {
            wanted if wanted <= 1 || !self.device().reactor_core().allows_threads() => 1,
            wanted => wanted.min(std::thread::available_parallelism().map_or(1, NonZeroUsize::get)),
        };
        let state = Mutex::new((slots, Ok(())));
        let next = || {
            let (slots, outcome) = &mut *state.lock();
            outcome.is_ok().then(|| slots.next()).flatten()
        };
        let work = || {
            if let Err(error) = transfer(&mut std::iter::from_fn(next)) {
                state.lock().1 = Err(error);
            }
        };
        if threads == 1 {
            work();
        } else {
            std::thread::scope(|scope| {
                for _ in 1..threads {
                    // Without this thread the others do its share.
                    let _ = std::thread::Builder::new().name("gpu-stream-copy".into()).spawn_scoped(scope, work);
                }
                work();
            });
        }
        state.lock().1.clone()
    }
}
