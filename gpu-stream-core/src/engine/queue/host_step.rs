//! Host code that a stream waits for: an event, a callback on it, and a gate that the callback opens.
//!
//! The driver's host functions would do, but they do not run after a fault, and may not free anything.

use std::{sync::Arc, time::Instant};

use super::{Operation, QueueCore};
use crate::{
    backend::Backend,
    base::{Access, Awaited, Result, UserCode, contain},
    engine::{GateCore, OwnedSpan, Span2d},
    sync::{HostTask, Token},
    traits::Stream,
};

impl<B: Backend> QueueCore<B> {
    /// Runs `step` with the outcome of the work before it. Unless that is an error, the step has the operation's accesses.
    fn host_step(&self, operation: Operation<'_, B>, step: impl FnOnce(Result<()>) + Send + 'static) -> Result<u64> {
        let (gate, reached) = (GateCore::new(self.device())?, self.device().cached_event()?);
        // Left here if the operation is refused, so that it is not dropped under the queue's lock.
        let mut step = Some(step);
        let seq = self.submit(operation, |raw| {
            let steps = self.stream.host_steps.lock();
            raw.record(&reached)?;
            self.device().backend.hold(raw, &gate.raw)?;
            let (step, gate) = (step.take(), gate.clone());
            steps.push(Arc::new(reached), move |outcome| {
                UserCode::HostStep.run(|| step.into_iter().for_each(|step| step(outcome.clone())));
                gate.open();
            });
            Ok(())
        })?;
        gate.note_hold(self.position(seq));
        Ok(seq)
    }

    /// A copy between pinned buffers. The driver would do it at once, blocking the caller behind the stream.
    pub(super) fn copy_on_host(
        &self,
        operation: Operation<'_, B>,
        from: Span2d<'_, B>,
        to: Span2d<'_, B>,
    ) -> Result<u64> {
        // Owned, as a fault would otherwise release the memory under a running step.
        let sides = [from, to].map(|side| (OwnedSpan::new(side.hull()), side.rows));
        self.host_step(operation, move |outcome| {
            let [(from, source), (to, target)] = &sides;
            // Row by row, as the gaps may be others'.
            let copy_row = |row| {
                let part = |pitch| row * pitch..row * pitch + source.width;
                let from = from.span().part(part(source.pitch)).host_access(Access::Read)?;
                let to = to.span().part(part(target.pitch)).host_access(Access::Write)?;
                // SAFETY: the step has the operation's accesses to these disjoint, equally long pinned ranges.
                unsafe { to.address.as_ptr::<u8>().copy_from_nonoverlapping(from.address.as_ptr(), source.width) };
                Ok(())
            };
            // Only a fault fails it, and that reaches whoever waits for the copy.
            let _ = outcome.and_then(|()| (0..source.height).try_for_each(copy_row));
        })
    }

    /// A step of the program's, whose outcome goes to a token.
    pub(crate) fn user_step(
        &self,
        operation: Operation<'_, B>,
        step: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Result<Token> {
        let task = HostTask::new(Awaited::Host);
        let (running, reactor) = (task.clone(), self.device().reactor_core().clone());
        self.host_step(operation, move |outcome| {
            let start = Instant::now();
            let ran =
                contain(|| outcome.and_then(|()| step())).inspect_err(|panic| reactor.panics.report(panic.clone()));
            if let Ok(Err(error)) = &ran {
                tracing::warn!(%error, "a host step failed");
            }
            running.finish(ran.and_then(|result| result), start.elapsed());
        })?;
        // The stream's part comes first, as only a wait for that makes progress on the device.
        let stream = Token::of_stream(self.timeline.frontier.id, self.record()?.into_work());
        let timed = task.clone();
        Ok(stream.with_child(Token::of_task(task)).timed_by(move || timed.took()))
    }
}
