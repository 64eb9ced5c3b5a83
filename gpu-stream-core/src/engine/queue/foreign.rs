//! Work that another library submits, and its CPU body.

use super::{Operation, QueueCore};
use crate::{
    backend::{ArgumentWords, Backend},
    base::{Grid, Result, UserCode},
    engine::{
        BufferAccess, ForeignKey,
        batch::{ForeignCall, Split},
    },
};

impl<B: Backend> QueueCore<B> {
    /// Has `submit` put the operation on a stream. In a batch, work with a key is captured, or known already.
    ///
    /// # Safety
    /// - As for [`Queue::submit_foreign`](crate::Queue::submit_foreign), and for `Foreign::keyed` if there is a key.
    pub(crate) unsafe fn submit_native(
        &self,
        (operation, words): (Operation<'_, B>, &[u64]),
        key: Option<ForeignKey>,
        mut submit: impl FnMut(&B::Stream) -> Result<()>,
    ) -> Result<()> {
        let (device, Operation { site, accesses }) = (&*self.device, operation);
        let mut submit = |raw: &B::Stream| device.backend.run_foreign(|| UserCode::ForeignSubmit.run(|| submit(raw)));
        let key = self.key_in_batch(&operation, key).filter(|_| device.backend.has_patchable_graphs());
        let call = key.as_ref().map(|key| ForeignCall::new(operation, key, words));
        let can_defer =
            |call: &&_| device.backend.may_build_graphs() || self.stream_batches().captures.needs_no_build(call);
        let Some(call) = call.as_ref().filter(can_defer) else {
            let run = |raw: &B::Stream| {
                device.backend.note_writes(raw, accesses.iter().map(BufferAccess::in_memory))?;
                submit(raw)
            };
            return self.submit(operation, run).map(drop);
        };
        let deferred = self.defer(&operation, |stretch| {
            let capture = self.stream_batches().captures.get((device, &self.stream.raw), call, &mut submit)?;
            if !capture.work.can_be_child()
                && let Some(batch) = self.batch_location()
            {
                device.batches.warnings.no_child(batch, site.into());
            }
            stretch.add_captured(&operation, capture);
            Ok(())
        });
        deferred.map(drop)
    }

    /// Launches the CPU body of foreign work, and keeps it until it has run.
    ///
    /// # Safety
    /// - `body` is this device's, `words` match its signature, and it touches only the operation's accesses.
    pub(crate) unsafe fn submit_body(
        &self,
        (operation, words): (Operation<'_, B>, &[u64]),
        key: Option<ForeignKey>,
        body: B::Function,
    ) -> Result<()> {
        let (backend, context) = (&*self.device.backend, self.context(operation.site, operation.accesses));
        if self.key_in_batch(&operation, key).is_some() && !self.device.runs_batches_as_graphs() {
            // Left here if the operation is refused, so that it is not dropped under the queue's lock.
            let mut body = Some(body);
            let deferred = self.defer(&operation, |stretch| {
                stretch.add_body(backend, (&operation, context), (body.take().expect("added once"), words));
                Ok(())
            });
            return deferred.map(drop);
        }
        let launch = (&Grid::new([1; 3], [1; 3]), ArgumentWords { words, slots: &[] });
        // SAFETY: the caller's duty; `submit` orders and keeps the slices; and the body is kept below.
        let seq = self.submit(operation, |raw| unsafe { backend.launch_with(raw, &body, launch, context) })?;
        self.keep_until(seq, body);
        Ok(())
    }

    /// The key, if this thread is in a batch. Work that has none there gets a warning.
    fn key_in_batch(&self, operation: &Operation<'_, B>, key: Option<ForeignKey>) -> Option<ForeignKey> {
        if !self.is_batching() {
            return None;
        }
        if key.is_none()
            && let Some(batch) = self.batch_location()
        {
            self.device.batches.warnings.split(batch, operation.site.into(), Split::NoKey);
        }
        key
    }
}
