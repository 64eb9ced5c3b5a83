//! Host code that a stream waits for: an event, a callback on it, and a gate that the callback opens.
//!
//! The driver's host functions would do, but they do not run after a fault, and may not free anything.

use std::{sync::Arc, time::Instant};

use bytemuck::Pod;

use super::{Live, Operation, Queue};
use crate::{
    Access, Backend, PinnedPlace, Result, Stream, Token, ViewMut,
    memory::{Allocation, HostAccess, Span},
    order::OpName,
    token::Task,
    user_code::{UserCode, contain},
};

/// A span that keeps its memory, which a fault would otherwise release under a running step.
struct OwnedSpan<B: Backend>(Arc<Allocation<B>>, usize, usize);

impl<B: Backend> OwnedSpan<B> {
    fn new(span: Span<'_, B>) -> Self {
        Self(span.allocation.clone(), span.start, span.len)
    }

    fn host_access(&self, access: Access) -> Result<HostAccess<B>> {
        Span { allocation: &self.0, start: self.1, len: self.2 }.host_access(access)
    }
}

impl<B: Backend> Live<B> {
    /// Runs `step` with the outcome of the work before it. Unless that is an error, the step has the operation's accesses.
    fn host_step(&self, operation: Operation<'_, B>, step: impl FnOnce(Result<()>) + Send + 'static) -> Result<u64> {
        let (gate, reached) = (self.device().gate()?, self.device().cached_event()?);
        // Left here if the operation is refused, so that it is not dropped under the queue's lock.
        let mut step = Some(step);
        self.submit(operation, |raw| {
            let lane = self.channel.host_steps.lock();
            raw.record(&reached)?;
            self.device().backend.hold(raw, &gate.0.raw)?;
            let step = step.take();
            lane.push(Arc::new(reached), move |outcome| {
                UserCode::HostStep.run(|| step.into_iter().for_each(|step| step(outcome.clone())));
                gate.open();
            });
            Ok(())
        })
    }

    /// The driver would do this copy at once, blocking the caller behind the stream.
    pub(super) fn copy_on_host(&self, operation: Operation<'_, B>, from: Span<'_, B>, to: Span<'_, B>) -> Result<u64> {
        let (bytes, from, to) = (from.bytes(), OwnedSpan::new(from), OwnedSpan::new(to));
        self.host_step(operation, move |outcome| {
            // Only a fault fails these, and that reaches whoever waits for the copy.
            if let (Ok(()), Ok(from), Ok(to)) = (outcome, from.host_access(Access::Read), to.host_access(Access::Write))
            {
                // SAFETY: the step has the operation's accesses to these disjoint, equally long pinned ranges.
                unsafe { to.address.as_ptr::<u8>().copy_from_nonoverlapping(from.address.as_ptr(), bytes) };
            }
        })
    }

    fn user_step(
        &self,
        operation: Operation<'_, B>,
        step: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Result<Token> {
        let task = Arc::new(Task::default());
        let (shared, hub) = (task.clone(), self.device().hub().clone());
        self.host_step(operation, move |outcome| {
            let start = Instant::now();
            let ran = contain(|| outcome.and_then(|()| step())).inspect_err(|panic| hub.report_panic(panic.clone()));
            if let Ok(Err(error)) = &ran {
                tracing::warn!(%error, "a host step failed");
            }
            shared.finish(ran.and_then(|result| result), start.elapsed());
        })?;
        // The stream's part comes first: waiting for it is what drives a seeded schedule.
        let stream = Token::of_stream(self.timeline.frontier.id, self.record(None)?.into_work());
        let timed = task.clone();
        Ok(stream.with_child(Token::of_task(task)).timed_by(move || timed.took()))
    }
}

impl<B: Backend> Queue<B> {
    /// Runs `step` on the host after all that was submitted so far, and makes later work here wait for it.
    ///
    /// This is the rare case: a callback does not stall the stream, and is much cheaper. All steps of a
    /// device share one thread, and may neither submit nor block on the library. The token has the step's
    /// error or panic, and later work runs regardless; after a fault the step is dropped without running.
    #[track_caller]
    pub fn host_step(&self, step: impl FnOnce() -> Result<()> + Send + 'static) -> Result<Token> {
        let operation = Operation { site: self.site(&OpName::Builtin("host step")), uses: &[] };
        self.as_live("a host step")?.user_step(operation, step)
    }

    /// A [`host_step`](Self::host_step) that writes pinned memory, ordered and checked like any other write.
    #[track_caller]
    pub fn host_step_on<'a, T: Pod>(
        &self,
        memory: impl Into<ViewMut<'a, B, T, PinnedPlace>>,
        step: impl FnOnce(&mut [T]) -> Result<()> + Send + 'static,
    ) -> Result<Token> {
        let span = memory.into().span;
        let (owned, len) = (OwnedSpan::new(span), span.len);
        let operation = Operation { site: self.site(&OpName::Builtin("host step")), uses: &[span.used(Access::Write)] };
        self.as_live("a host step")?.user_step(operation, move || {
            let access = owned.host_access(Access::Write)?;
            // SAFETY: the step has the operation's write access to these initialised elements, which `owned` keeps.
            step(unsafe { std::slice::from_raw_parts_mut(access.address.as_ptr(), len) })
        })
    }
}
