//! Finding an operation's hazards and entering it in its buffers' histories, in one atomic step.

use std::sync::Arc;

use arrayvec::ArrayVec;
use smallvec::SmallVec;

use super::{Live, Operation, submit::Submitter};
use crate::{
    Backend, Error, Race, RaceSide, Result, Waits,
    kernel::MOST_PARAMS,
    memory::{Ledger, Use},
    order::Clock,
    sync::BriefGuard,
    timeline::Position,
};

impl<B: Backend> Live<B> {
    /// Leaves the hazards with the submitter. A refusal changes no history.
    #[inline(always)]
    pub(super) fn claim(&self, submitter: &mut Submitter<B>, operation: &Operation<'_, B>, seq: u64) -> Result<()> {
        // Locks that are only tried need no order. A buffer that is used twice fails this too.
        let (mut ledgers, mut are_private) = (ArrayVec::<_, MOST_PARAMS>::new(), true);
        for Use { span, .. } in operation.uses {
            let Some(ledger) = span.allocation.ledger.try_lock().filter(|_| !ledgers.is_full()) else {
                ledgers.clear();
                return self.claim_in_address_order(submitter, operation, seq);
            };
            are_private = are_private && ledger.is_private(&span.range(), &self.timeline);
            ledgers.push(ledger);
        }
        if !are_private {
            return self.claim_locked(submitter, operation, seq, &mut ledgers, |index| index);
        }
        // A queue that comes back to buffers of its own passed the checks when it first came.
        for (ledger, used) in ledgers.iter_mut().zip(operation.uses) {
            ledger.history.insert_private(used.access, (&self.timeline, seq), operation.site, &submitter.clock);
        }
        Ok(())
    }

    #[inline(never)]
    fn claim_in_address_order(
        &self,
        submitter: &mut Submitter<B>,
        operation: &Operation<'_, B>,
        seq: u64,
    ) -> Result<()> {
        let mut allocations: SmallVec<[_; MOST_PARAMS]> =
            operation.uses.iter().map(|used| used.span.allocation).collect();
        allocations.sort_unstable_by_key(|allocation| Arc::as_ptr(allocation));
        allocations.dedup_by_key(|allocation| Arc::as_ptr(allocation));
        let mut ledgers: SmallVec<[_; MOST_PARAMS]> =
            allocations.iter().map(|allocation| allocation.ledger.lock()).collect();
        self.claim_locked(submitter, operation, seq, &mut ledgers, |index| {
            allocations
                .partition_point(|locked| Arc::as_ptr(locked) < Arc::as_ptr(operation.uses[index].span.allocation))
        })
    }

    /// `ledger_of` maps the index of a use to that of its ledger.
    #[inline(never)]
    fn claim_locked(
        &self,
        Submitter { clock, hazards, .. }: &mut Submitter<B>,
        operation: &Operation<'_, B>,
        seq: u64,
        ledgers: &mut [BriefGuard<'_, Ledger<B>>],
        ledger_of: impl Fn(usize) -> usize,
    ) -> Result<()> {
        let mut skipped = 0;
        for (index, used) in operation.uses.iter().enumerate() {
            let (ledger, range) = (&ledgers[ledger_of(index)], used.span.range());
            ledger.check_guards(&range, used.access)?;
            // One history must forget by one rule, or Strict's verdict would depend on timing.
            if used.span.allocation.device.waits != self.device().waits {
                return Err(Error::MixedWaits);
            }
            ledger.history.for_each_conflict(&range, used.access, |record, _| {
                if Arc::ptr_eq(&record.author, &self.timeline) {
                    return;
                }
                if record.is_covered_by(clock) {
                    skipped += 1;
                } else {
                    Position::add_to(hazards, &record.author, record.seq);
                }
            });
            if !hazards.is_empty() && self.device().waits == Waits::Strict {
                hazards.clear();
                self.refuse(ledger, used, operation, clock)?;
            }
        }
        // Work that has failed cannot be followed. Refusing now keeps this queue usable.
        hazards.iter().try_for_each(|hazard| hazard.timeline.check())?;
        for (index, Use { span, access }) in operation.uses.iter().enumerate() {
            ledgers[ledger_of(index)].history.insert(
                &span.range(),
                *access,
                (&self.timeline, seq),
                operation.site,
                clock,
            );
            if !Arc::ptr_eq(&span.allocation.device, self.device()) {
                span.allocation.block.cross_devices();
            }
        }
        self.count_waits(0, skipped);
        Ok(())
    }

    /// Gives the race, unless another thread has observed the earlier work since it was found.
    #[cold]
    fn refuse(&self, ledger: &Ledger<B>, used: &Use<'_, B>, operation: &Operation<'_, B>, clock: &Clock) -> Result<()> {
        let Some(hazard) = ledger.history.first_hazard(&used.span.range(), used.access, clock) else { return Ok(()) };
        let later = RaceSide::new(used.access, Some(&self.timeline.frontier), operation.site);
        Err(Race::error(ledger.identity(), hazard, later))
    }
}
