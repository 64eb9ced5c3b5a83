//! Getting memory: what an allocation waits for, and what it frees first.
//!
//! An allocation waits for the work of dropped buffers if they exceed the cap, or if memory has run out. It waits for
//! running work however long that takes, but not for work that in turn waits for the host.

use std::{
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use super::DeviceCore;
use crate::{
    backend::{Attempt, Backend},
    base::{Awaited, Error, Place, Result, UserCode},
    engine::memory::Block,
};

const CALL: &str = "waiting for memory";
/// The least default cap on dropped memory of each kind.
const DROPPED_BYTES: usize = 1 << 30;
/// Before an allocation fails, it gives other threads this long to open a gate or finish a host step.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);

impl<B: Backend> DeviceCore<B> {
    /// At least `bytes` of pinned memory. It may hold an earlier buffer's contents.
    pub(crate) fn pinned_block(&self, bytes: usize) -> Result<Block<B>> {
        self.reactor_core().process.check()?;
        let cached = || self.heap.cached_pinned_block(bytes);
        let swept = || {
            self.timelines.sweep_some();
            self.limit_dropped(Place::Pinned);
            cached()
        };
        if let Some(block) = cached().or_else(swept) {
            return Ok(block);
        }
        let block = self.allocate(Place::Pinned, bytes, |attempt| {
            if attempt == Attempt::Retry {
                if let Some(block) = cached() {
                    return Ok(block);
                }
                if may_wait_for_device() {
                    self.heap.shrink_cache(0);
                }
            }
            self.heap.new_pinned_block(bytes, attempt)
        })?;
        self.limit_pinned_cache();
        Ok(block)
    }

    /// Freeing pinned memory waits for the whole GPU, so while a gate is shut the cache stays over its limit.
    pub(super) fn limit_pinned_cache(&self) {
        if let Some(target) = self.heap.cache_target().filter(|_| self.may_free_pinned()) {
            self.heap.shrink_cache(target);
        }
    }

    /// Unregistering waits for the whole GPU too.
    pub(super) fn return_pinned_loans(&self) {
        if self.heap.loans.has_ended(Place::Pinned) && self.may_free_pinned() {
            self.heap.return_loans(Place::Pinned);
        }
    }

    fn may_free_pinned(&self) -> bool {
        may_wait_for_device() && !self.backend.is_any_gate_shut()
    }

    /// Keeps the host from running so far ahead that its dropped buffers fill the memory.
    pub(crate) fn limit_dropped(&self, place: Place) {
        let by_default = || match place {
            Place::Device => DROPPED_BYTES.max(self.backend.info().memory / 8),
            Place::Pinned => DROPPED_BYTES,
        };
        let is_within_cap = || self.heap.dropped(place) <= self.dropped_bytes_cap.unwrap_or_else(by_default);
        // A look visits every queue. So after one that found only stalled work, the next waits for an eighth more.
        let stalled = self.heap.stalled(place);
        let known = stalled.load(Relaxed);
        if !is_within_cap() && !(known..known + known / 8).contains(&self.heap.dropped(place)) {
            self.wait_for_running_frees(place, is_within_cap);
            stalled.store(if is_within_cap() { 0 } else { self.heap.dropped(place) }, Relaxed);
        }
    }

    /// Blocks until `is_enough`, or until no more memory would come free without the host.
    pub(super) fn wait_for_running_frees(&self, place: Place, is_enough: impl Fn() -> bool) {
        // If it cannot wait, the allocation goes ahead as if nothing were running.
        let _ = self.batches.submit(CALL, |_| true);
        let _ = self.reactor_core().block(CALL, Awaited::Device, || {
            self.timelines.sweep_all();
            Ok(is_enough() || !self.timelines.will_free_memory(place, self.backend.is_any_gate_shut()))
        });
    }

    /// Calls `alloc`. If memory is short, it frees what it can and retries before it fails.
    pub(crate) fn allocate(
        &self,
        place: Place,
        bytes: usize,
        alloc: impl Fn(Attempt) -> Result<Block<B>>,
    ) -> Result<Block<B>> {
        let (mut attempt, at_first) = (Attempt::First, self.heap.released(place));
        // Other threads may keep releasing memory, but no more than this can make room.
        let reclaimable = self.heap.in_use(place) + self.heap.dropped(place);
        loop {
            let before = self.heap.released(place);
            let error = match alloc(attempt) {
                Err(error @ Error::OutOfMemory { .. }) => error,
                outcome => return outcome,
            };
            // Freeing the pinned cache waits for the device, which is no use for a request that can never fit.
            let can_never_fit = bytes > self.backend.info().memory.max(1 << 40);
            let gives_up = || before.wrapping_sub(at_first) > reclaimable || !self.wait_for_release(place, before);
            if can_never_fit || (attempt == Attempt::Retry && gives_up()) {
                return Err(error);
            }
            if place == Place::Device {
                let _ = self.batches.submit(CALL, |_| true);
                self.batches.release_memory();
            }
            self.timelines.sweep_all();
            attempt = Attempt::Retry;
        }
    }

    /// Waits for the memory of dropped buffers, and says whether any has been released since the count was `before`.
    fn wait_for_release(&self, place: Place, before: usize) -> bool {
        let is_released = || self.heap.released(place) != before;
        self.wait_for_running_frees(place, is_released);
        let _ = self.reactor_core().block_until(CALL, Awaited::Device, Some(Instant::now() + STALL_TIMEOUT), || {
            self.timelines.sweep_all();
            Ok(is_released() || !self.timelines.keeps_memory(place))
        });
        // The stall may have ended just now.
        self.wait_for_running_frees(place, is_released);
        is_released()
    }
}

/// The device may be waiting for this very thread.
fn may_wait_for_device() -> bool {
    UserCode::permit("freeing pinned memory", Awaited::Device).is_ok()
}
