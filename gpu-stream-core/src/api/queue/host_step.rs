//! Host code that a queue waits for.

use bytemuck::Pod;

use super::Queue;
use crate::{
    api::{PinnedPlace, ViewMut},
    backend::Backend,
    base::{Access, OpName, Result},
    engine::{Operation, OwnedSpan},
    sync::Token,
};

impl<B: Backend> Queue<B> {
    /// Runs `step` on the host after all that was submitted so far, and makes later work here wait for it.
    ///
    /// This is the rare case: a callback does not stall the stream, and is much cheaper. All steps of a
    /// device share one thread, and may neither submit nor block on the library. The token has the step's
    /// error or panic, and later work runs regardless; after a fault the step is dropped without running.
    #[track_caller]
    pub fn host_step(&self, step: impl FnOnce() -> Result<()> + Send + 'static) -> Result<Token> {
        let operation = Operation { site: self.site(&OpName::Builtin("host step")), accesses: &[] };
        self.direct("a host step")?.user_step(operation, step)
    }

    /// A [`host_step`](Self::host_step) that writes pinned memory, ordered and checked like any other write.
    #[track_caller]
    pub fn host_step_on<'a, T: Pod>(
        &self,
        memory: impl Into<ViewMut<'a, B, T, PinnedPlace>>,
        step: impl FnOnce(&mut [T]) -> Result<()> + Send + 'static,
    ) -> Result<Token> {
        let memory = memory.into();
        let (span, owned, len) = (memory.span, OwnedSpan::new(memory.span), memory.len());
        let operation =
            Operation { site: self.site(&OpName::Builtin("host step")), accesses: &[span.with_access(Access::Write)] };
        self.direct("a host step")?.user_step(operation, move || {
            let access = owned.span().host_access(Access::Write)?;
            // SAFETY: the step has the operation's write access to these initialised elements, which `owned` keeps.
            step(unsafe { std::slice::from_raw_parts_mut(access.address.as_ptr(), len) })
        })
    }
}
