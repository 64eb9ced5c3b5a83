//! Finding an operation's hazards and entering it in its buffers' histories, in one atomic step.

use std::sync::Arc;

use arrayvec::ArrayVec;
use smallvec::SmallVec;

use super::{Operation, QueueCore, QueueState};
use crate::{
    backend::Backend,
    base::{Error, Result, locks::SpinGuard},
    engine::{
        QueuePosition,
        memory::{AllocationState, BufferAccess},
    },
    order::resolve,
};

/// The most parameters that a typed kernel has. An operation with this many accesses is claimed without allocating.
pub(crate) const MOST_PARAMS: usize = 16;

/// What became of a claim that was not refused.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Claim {
    Made,
    /// Nothing was changed. The operation must follow work that may in turn wait for the queue's pending stretch.
    WouldHoldBackStretch,
}

impl<B: Backend> QueueCore<B> {
    /// Leaves the hazards in `state`. A refusal changes no history.
    #[inline(always)]
    pub(super) fn claim(&self, state: &mut QueueState<B>, operation: &Operation<'_, B>, seq: u64) -> Result<Claim> {
        // Locks that are only tried need no order. A buffer that is used twice fails this too.
        let (mut buffers, mut are_private) = (ArrayVec::<_, MOST_PARAMS>::new(), true);
        for BufferAccess { allocation, access, .. } in operation.accesses {
            let Some(buffer) = allocation.state.try_lock().filter(|_| !buffers.is_full()) else {
                buffers.clear();
                return self.claim_in_lock_order(state, operation, seq);
            };
            are_private = are_private
                && Arc::ptr_eq(&allocation.device, self.device())
                && buffer.is_private(*access, &self.timeline);
            buffers.push(buffer);
        }
        if !are_private {
            return self.claim_locked(state, operation, seq, &mut buffers, |index| index);
        }
        // There is nothing to refuse or to wait for.
        for (buffer, access) in buffers.iter_mut().zip(operation.accesses) {
            buffer.history.insert(&access.made_at(operation.site, &state.clock), (&self.timeline, seq));
        }
        Ok(Claim::Made)
    }

    #[inline(never)]
    fn claim_in_lock_order(&self, state: &mut QueueState<B>, operation: &Operation<'_, B>, seq: u64) -> Result<Claim> {
        let mut allocations: SmallVec<[_; MOST_PARAMS]> =
            operation.accesses.iter().map(|access| access.allocation).collect();
        allocations.sort_unstable_by_key(|allocation| allocation.serial);
        allocations.dedup_by_key(|allocation| allocation.serial);
        let mut buffers: SmallVec<[_; MOST_PARAMS]> =
            allocations.iter().map(|allocation| allocation.state.lock()).collect();
        self.claim_locked(state, operation, seq, &mut buffers, |index| {
            let wanted = operation.accesses[index].allocation.serial;
            allocations.partition_point(|locked| locked.serial < wanted)
        })
    }

    /// `buffer_of` maps the index of an access to that of its buffer.
    #[inline(never)]
    fn claim_locked(
        &self,
        QueueState { clock, hazards, batch, .. }: &mut QueueState<B>,
        operation: &Operation<'_, B>,
        seq: u64,
        buffers: &mut [SpinGuard<'_, AllocationState<B>>],
        buffer_of: impl Fn(usize) -> usize,
    ) -> Result<Claim> {
        let waits = self.device().waits;
        for (index, access) in operation.accesses.iter().enumerate() {
            let (buffer, new) = (&buffers[buffer_of(index)], access.made_at(operation.site, clock));
            buffer.check_access(&new.extent, new.access)?;
            // One history must forget by one rule, or Strict's verdict would depend on timing.
            if access.allocation.device.waits != waits {
                return Err(Error::MixedWaits);
            }
            resolve(waits, (&buffer.name, &buffer.history), Some((&self.timeline, seq)), &new, hazards)?;
        }
        // Work that has failed cannot be followed. Refusing now keeps this queue usable.
        hazards.positions.iter().try_for_each(|hazard| hazard.queue.check())?;
        let will_finish = |hazard: &QueuePosition<B>| hazard.will_finish(self.device.backend.is_any_gate_shut());
        if batch.pending.is_some() && !hazards.positions.iter().all(will_finish) {
            return Ok(Claim::WouldHoldBackStretch);
        }
        for (index, access) in operation.accesses.iter().enumerate() {
            buffers[buffer_of(index)].history.insert(&access.made_at(operation.site, clock), (&self.timeline, seq));
            if !Arc::ptr_eq(&access.allocation.device, self.device()) {
                access.allocation.block.note_other_device();
            }
        }
        self.count_waits(0, std::mem::take(&mut hazards.covered));
        Ok(Claim::Made)
    }
}
