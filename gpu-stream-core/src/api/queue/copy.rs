//! Copies between buffers, and a queue's copy budget.

use bytemuck::Pod;

use super::{Mode, Queue};
use crate::{
    api::{View, View2d, ViewMut, ViewMut2d},
    backend::Backend,
    base::{Access, Error, OpName, Place, Result},
    engine::{Command, Endpoint, QueuePosition, Span2d, WhenFull, is_between_pinned, submit_blockers},
    sync::{CopyBudget, Token},
};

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
        self.copy_views(from.into(), to.into(), WhenFull::Block)
    }

    /// Like [`copy`](Self::copy), but gives [`Error::OverBudget`] rather than wait for room.
    #[track_caller]
    pub fn try_copy<'a, 'b, T: Pod, P, Q>(
        &self,
        from: impl Into<View<'a, B, T, P>>,
        to: impl Into<ViewMut<'b, B, T, Q>>,
    ) -> Result<()> {
        self.copy_views(from.into(), to.into(), WhenFull::Refuse)
    }

    /// [`copy`](Self::copy) between 2D regions of one width and height. It is one call of the driver, whatever the pitches.
    #[track_caller]
    pub fn copy_2d<'a, 'b, T: Pod, P, Q>(
        &self,
        from: impl Into<View2d<'a, B, T, P>>,
        to: impl Into<ViewMut2d<'b, B, T, Q>>,
    ) -> Result<()> {
        let (from, to) = (from.into(), to.into());
        match ([from.width(), from.height()], [to.width(), to.height()]) {
            (from, to) if from != to => Err(Error::ShapeMismatch { from, to }),
            _ => self.copy_spans(from.span, to.span, WhenFull::Block),
        }
    }

    #[track_caller]
    fn copy_views<T: Pod, P, Q>(
        &self,
        from: View<'_, B, T, P>,
        to: ViewMut<'_, B, T, Q>,
        when_full: WhenFull,
    ) -> Result<()> {
        if from.len() != to.len() {
            return Err(Error::LengthMismatch { from: from.len(), to: to.len() });
        }
        self.copy_spans(from.span.into(), to.span.into(), when_full)
    }

    #[track_caller]
    fn copy_spans(&self, from: Span2d<'_, B>, to: Span2d<'_, B>, when_full: WhenFull) -> Result<()> {
        let is_local = |span: &Span2d<'_, B>| self.device_core().owns(&span.allocation.device, "buffer").is_ok();
        let is_local_device_memory =
            |span: &Span2d<'_, B>| span.allocation.block.place == Place::Device && is_local(span);
        if !is_between_pinned(from, to) && ![from, to].iter().any(is_local_device_memory) {
            return Err(Error::WrongDevice { what: "buffer" });
        }
        let site = self.site(&OpName::Builtin("copy"));
        let operation = match &self.mode {
            Mode::Direct(core) => return core.copy(site, from, to, when_full),
            Mode::Recording(_) if is_between_pinned(from, to) => "a copy between pinned buffers",
            Mode::Recording(_) if ![from, to].iter().all(is_local) => "a copy between devices",
            Mode::Recording(_) => {
                let command = Command::Copy { from: Endpoint::of(from), to: Endpoint::of(to) };
                // SAFETY: the borrows make the spans disjoint; both are this device's, and one is device memory.
                return unsafe {
                    self.submit(site, &[from.with_access(Access::Read), to.with_access(Access::Write)], command)
                };
            }
        };
        Err(Error::NotRecordable { operation })
    }

    /// The budget, with nothing deferred in the way of room for `bytes`.
    fn budget(&self, bytes: usize) -> Option<&CopyBudget<QueuePosition<B>>> {
        let budget = self.direct("a copy budget").ok()?.stream.copy_budget.as_ref()?;
        // It is refused only where the caller may not wait either.
        let _ = submit_blockers(budget, bytes);
        Some(budget)
    }

    /// The bytes that count against the copy budget now; zero for a queue without one. It orders nothing.
    pub fn bytes_in_flight(&self) -> usize {
        let bytes = self.budget(usize::MAX).map_or(0, CopyBudget::in_flight);
        if bytes > 0 {
            self.device_core().reactor_core().poll_missed();
        }
        bytes
    }

    /// Whether the copy budget would admit `bytes` now. It orders nothing.
    pub fn has_room(&self, bytes: usize) -> bool {
        self.device_core()
            .reactor_core()
            .poll(|| Ok(self.budget(bytes).is_none_or(|budget| budget.has_room(bytes))))
            .unwrap_or(false)
    }

    /// A token that is done once enough of the copies now in flight have finished to admit `bytes`.
    ///
    /// Another submitter may take the room first. The token orders nothing.
    pub fn room_for(&self, bytes: usize) -> Token {
        match self.budget(bytes).and_then(|budget| budget.blocker(bytes)) {
            Some(blocker) => Token::of_stream(self.frontier().id, blocker.into_work()),
            None => Token::finished(self.device_core().backend.check()),
        }
    }
}
