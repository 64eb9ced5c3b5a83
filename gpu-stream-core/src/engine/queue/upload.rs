//! Copying an ordinary slice to the device.

use super::{Operation, QueueCore, WhenFull, staging::slot_len};
use crate::{
    backend::Backend,
    base::{Access, Error, Result, Site},
    engine::memory::{Heap, Span},
};

impl<B: Backend> QueueCore<B> {
    /// To every other operation it is one write. `bytes` is as long as `target`.
    pub(crate) fn upload(&self, site: Site<'_>, bytes: &[u8], target: Span<'_, B>) -> Result<()> {
        if target.len <= slot_len(target) {
            return self.upload_slot(site, bytes, target);
        }
        self.submit_empty(site, target, Access::Write)?;
        // The borrow keeps everything else from coming between two slots, except a graph's replay.
        if !target.allocation.state.lock().was_recorded {
            return self.upload_slots(site, bytes, target);
        }
        // SAFETY: the slots write all of it.
        let staged = unsafe { self.alloc_with(site, target.layout(), |staged| self.upload_slots(site, bytes, staged)) };
        match staged {
            Ok(allocation) => self.copy_unbudgeted(site, Span::whole(&allocation), target).map(drop),
            Err(Error::OutOfMemory { .. }) => self.upload_slot(site, bytes, target),
            Err(error) => Err(error),
        }
    }

    fn upload_slots(&self, site: Site<'_>, bytes: &[u8], target: Span<'_, B>) -> Result<()> {
        let len = slot_len(target);
        let slots = bytes.chunks(len * target.allocation.element).zip(target.chunks(len));
        self.on_several_threads(slots, |slots| {
            for (bytes, target) in slots {
                self.upload_slot(site, bytes, target)?;
            }
            Ok(())
        })
    }

    /// One operation, through one pinned block.
    fn upload_slot(&self, site: Site<'_>, bytes: &[u8], target: Span<'_, B>) -> Result<()> {
        if bytes.is_empty() {
            return self.submit_empty(site, target, Access::Write);
        }
        let room = self.admit(&self.stream.staging, Heap::<B>::pinned_size(bytes.len()))?;
        let block = self.device().pinned_block(bytes.len())?;
        let access = block.host_access(0, bytes.len(), Access::Write)?;
        // SAFETY: the block is pinned, at least this large, and nobody else's.
        unsafe { access.address.as_ptr::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        drop(access);
        let submitted = self.within_budget(bytes.len(), WhenFull::Block, || {
            let operation = Operation { site, accesses: &[target.with_access(Access::Write)] };
            // SAFETY: the target is this device's and as long; `submit` orders it, and the block is kept below.
            let copy =
                |raw: &_| unsafe { self.device().backend.copy(raw, block.region(0), target.region(), bytes.len()) };
            self.submit(operation, copy).map(|seq| (seq, seq))
        });
        self.keep_slot(submitted.as_ref().ok().copied(), block);
        room.until(self.position(submitted?));
        Ok(())
    }
}
