//! Copies between buffers, and the budget that they count against.

use bytemuck::Pod;

use super::{Command, Live, Operation, Queue, Role, command::Endpoint};
use crate::{
    Access, Admission, Backend, CopyBudget, Error, Place, Result, Token, View, ViewMut,
    memory::Span,
    order::{OpName, Site},
    timeline::Position,
    user_code::Awaited,
};

/// What a copy does when the budget has no room for it.
#[derive(Clone, Copy)]
pub(crate) enum WhenFull {
    Block,
    Refuse,
}

impl<B: Backend> Live<B> {
    pub(super) fn admit<'a>(
        &self,
        budget: &'a CopyBudget<Position<B>>,
        bytes: usize,
    ) -> Result<Admission<'a, Position<B>>> {
        // The admission is taken outside the wait, in which a seeded schedule runs callbacks that may need room too.
        loop {
            if let Ok(admission) = budget.try_admit(bytes) {
                return Ok(admission);
            }
            self.device().hub().block("waiting for room to copy", Awaited::Device, || Ok(budget.has_room(bytes)))?;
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
        let admission = match (&self.channel.copy_budget, when_full) {
            (None, _) => None,
            (Some(budget), WhenFull::Block) => Some(self.admit(budget, bytes)?),
            // Under a seeded schedule a refusal lets work run, so that a loop of tries ends.
            (Some(budget), WhenFull::Refuse) => {
                Some(budget.try_admit(bytes).inspect_err(|_| self.device().hub().nudge())?)
            }
        };
        let (result, seq) = submit()?;
        admission.into_iter().for_each(|admission| admission.until(self.position(seq)));
        Ok(result)
    }

    /// The spans are disjoint and equally long, and one is device memory of this device, or both are pinned.
    pub(super) fn copy(&self, site: Site<'_>, from: Span<'_, B>, to: Span<'_, B>, when_full: WhenFull) -> Result<()> {
        let (backend, bytes) = (&self.device().backend, from.bytes());
        let operation = Operation { site, uses: &[from.used(Access::Read), to.used(Access::Write)] };
        self.within_budget(bytes, when_full, || {
            let seq = match bytes {
                0 => self.submit(operation, |_| Ok(())),
                _ if is_between_pinned(from, to) => self.copy_on_host(operation, from, to),
                // SAFETY: the spans are as this function requires, and `submit` orders and keeps them.
                _ => self.submit(operation, |raw| unsafe { backend.copy(raw, from.region(), to.region(), bytes) }),
            };
            Ok(((), seq?))
        })
    }
}

fn is_between_pinned<B: Backend>(from: Span<'_, B>, to: Span<'_, B>) -> bool {
    [from, to].iter().all(|span| span.allocation.block.place == Place::Pinned)
}

impl<B: Backend> Queue<B> {
    /// Copies between device and pinned memory, in any direction. Both sides must be equally long.
    ///
    /// The device memory of one side, if there is any, must be this device's. If the queue has a copy budget,
    /// this blocks until there is room. A copy between two pinned buffers is a [host step](Self::host_step), so it
    /// takes its turn with the device's other steps.
    #[track_caller]
    pub fn copy<'a, 'b, T: Pod, P, Q>(
        &self,
        from: impl Into<View<'a, B, T, P>>,
        to: impl Into<ViewMut<'b, B, T, Q>>,
    ) -> Result<()> {
        self.copy_spans(from.into().span, to.into().span, WhenFull::Block)
    }

    /// Like [`copy`](Self::copy), but gives [`Error::OverBudget`] rather than wait for room.
    #[track_caller]
    pub fn try_copy<'a, 'b, T: Pod, P, Q>(
        &self,
        from: impl Into<View<'a, B, T, P>>,
        to: impl Into<ViewMut<'b, B, T, Q>>,
    ) -> Result<()> {
        self.copy_spans(from.into().span, to.into().span, WhenFull::Refuse)
    }

    #[track_caller]
    fn copy_spans(&self, from: Span<'_, B>, to: Span<'_, B>, when_full: WhenFull) -> Result<()> {
        if from.len != to.len {
            return Err(Error::LengthMismatch { from: from.len, to: to.len });
        }
        let is_local = |span: &Span<'_, B>| self.shared().owns(&span.allocation.device, "buffer").is_ok();
        let is_anchor = |span: &Span<'_, B>| span.allocation.block.place == Place::Device && is_local(span);
        if !is_between_pinned(from, to) && ![from, to].iter().any(is_anchor) {
            return Err(Error::WrongDevice { what: "buffer" });
        }
        let site = self.site(&OpName::Builtin("copy"));
        let operation = match &self.role {
            Role::Live(live) => return live.copy(site, from, to, when_full),
            Role::Recording(_) if is_between_pinned(from, to) => "a copy between pinned buffers",
            Role::Recording(_) if ![from, to].iter().all(is_local) => "a copy between devices",
            Role::Recording(_) => {
                let command = Command::Copy { from: Endpoint::of(from), to: Endpoint::of(to), bytes: from.bytes() };
                // SAFETY: the borrows make the spans disjoint; both are this device's, and one is device memory.
                return unsafe { self.submit(site, &[from.used(Access::Read), to.used(Access::Write)], command) };
            }
        };
        Err(Error::NotRecordable { operation })
    }

    fn budget(&self) -> Option<&CopyBudget<Position<B>>> {
        self.as_live("a copy budget").ok()?.channel.copy_budget.as_ref()
    }

    /// The bytes that count against the copy budget now; zero for a queue without one. It orders nothing.
    pub fn bytes_in_flight(&self) -> usize {
        let bytes = self.budget().map_or(0, CopyBudget::in_flight);
        if bytes > 0 {
            self.shared().hub().nudge();
        }
        bytes
    }

    /// Whether the copy budget would admit `bytes` now. It orders nothing.
    pub fn has_room(&self, bytes: usize) -> bool {
        self.shared().hub().poll(|| Ok(self.budget().is_none_or(|budget| budget.has_room(bytes)))).unwrap_or(false)
    }

    /// A token that is done once enough of the copies now in flight have finished to admit `bytes`.
    ///
    /// Another submitter may take the room first. The token orders nothing.
    pub fn room_for(&self, bytes: usize) -> Token {
        match self.budget().and_then(|budget| budget.blocker(bytes)) {
            Some(blocker) => Token::of_stream(self.frontier().id, blocker.into_work()),
            None => Token::finished(self.shared().backend.check()),
        }
    }
}
