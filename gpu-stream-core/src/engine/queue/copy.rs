//! Copies between buffers, and the budget that they count against.

use std::sync::Arc;

use super::{Operation, QueueCore};
use crate::{
    backend::Backend,
    base::{Access, Awaited, Place, Result, Site},
    engine::{Command, Endpoint, QueuePosition, Span2d, copy_rows},
    order::Positions,
    sync::{Admission, CopyBudget},
};

const CALL: &str = "waiting for room to copy";

/// What a copy does when the budget has no room for it.
#[derive(Clone, Copy)]
pub(crate) enum WhenFull {
    Block,
    Refuse,
}

impl<B: Backend> QueueCore<B> {
    /// Blocks until `budget` has room for `bytes`, and takes it.
    pub(super) fn admit<'a>(
        &self,
        budget: &'a CopyBudget<QueuePosition<B>>,
        bytes: usize,
    ) -> Result<Admission<'a, QueuePosition<B>>> {
        // The admission is taken outside the wait, which may run callbacks that need room too.
        loop {
            if let Ok(admission) = budget.try_admit(bytes) {
                return Ok(admission);
            }
            self.device().reactor_core().block(CALL, Awaited::Device, || {
                submit_blockers(budget, bytes)?;
                Ok(budget.has_room(bytes))
            })?;
        }
    }

    /// Calls `submit`, which submits copies of `bytes` and gives its result with the last sequence number.
    #[inline]
    pub(crate) fn within_budget<R>(
        &self,
        bytes: usize,
        when_full: WhenFull,
        submit: impl FnOnce() -> Result<(R, u64)>,
    ) -> Result<R> {
        let admission = match (&self.stream.copy_budget, when_full) {
            (None, _) => None,
            (Some(budget), WhenFull::Block) => Some(self.admit(budget, bytes)?),
            (Some(budget), WhenFull::Refuse) => Some(budget.try_admit(bytes).or_else(|refusal| {
                submit_blockers(budget, bytes)?;
                self.device().reactor_core().poll_missed();
                Err(refusal)
            })?),
        };
        let (result, seq) = submit()?;
        admission.into_iter().for_each(|admission| admission.until(self.position(seq)));
        Ok(result)
    }

    /// The spans are disjoint and equally wide and high, and one is device memory of this device, or both are pinned.
    pub(crate) fn copy(
        &self,
        site: Site<'_>,
        from: Span2d<'_, B>,
        to: Span2d<'_, B>,
        when_full: WhenFull,
    ) -> Result<()> {
        self.within_budget(from.bytes(), when_full, || Ok(((), self.copy_unbudgeted(site, from, to)?)))
    }

    /// As for [`copy`](Self::copy). Gives the sequence number.
    pub(super) fn copy_unbudgeted(&self, site: Site<'_>, from: Span2d<'_, B>, to: Span2d<'_, B>) -> Result<u64> {
        let (backend, bytes) = (&*self.device().backend, from.bytes());
        let operation = Operation { site, accesses: &[from.with_access(Access::Read), to.with_access(Access::Write)] };
        let is_local = |span: &Span2d<'_, B>| Arc::ptr_eq(&span.allocation.device, &self.device);
        if self.is_batching() && !is_between_pinned(from, to) && [from, to].iter().all(is_local) {
            let command = Command::Copy { from: Endpoint::of(from), to: Endpoint::of(to) };
            // SAFETY: the spans are as this function requires.
            return unsafe { self.defer_command(operation, &command) };
        }
        match bytes {
            0 => self.submit(operation, |_| Ok(())),
            _ if is_between_pinned(from, to) => self.copy_on_host(operation, from, to),
            // SAFETY: the spans are as this function requires, and `submit` orders and keeps them.
            _ => self.submit(operation, |raw| unsafe { copy_rows(backend, raw, from.region(), to.region()) }),
        }
    }
}

/// Submits the deferred copies that keep `budget` from having room for `bytes`. The caller may go on to wait for that.
pub(crate) fn submit_blockers<B: Backend>(budget: &CopyBudget<QueuePosition<B>>, bytes: usize) -> Result<()> {
    let mut deferred = Positions::default();
    budget.for_each_blocker(bytes, |copy| {
        if copy.queue.deferred() == Some(copy.seq) {
            deferred.add(&copy.queue, copy.seq);
        }
    });
    deferred.iter().try_for_each(|copy| copy.submit_if_deferred(CALL.into()))
}

pub(crate) fn is_between_pinned<B: Backend>(from: Span2d<'_, B>, to: Span2d<'_, B>) -> bool {
    [from, to].iter().all(|span| span.allocation.block.place == Place::Pinned)
}
