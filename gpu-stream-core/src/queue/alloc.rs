//! Device memory in stream order: allocating it, taking it over, and giving it away.

use std::{panic::Location, sync::Arc};

use bytemuck::Pod;

use super::{Command, Live, Operation, Queue};
use crate::{
    Access, Backend, Buffer, Error, Place, Refused, Result,
    backend::Address,
    memory::{Allocation, Span, bytes_of},
    order::{OpName, Site},
    user_code::{Awaited, UserCode},
};

impl<B: Backend> Live<B> {
    /// A new buffer, whose first contents `write` submits.
    ///
    /// # Safety
    /// - If `write` succeeds, it has submitted to this queue a write of the whole span.
    pub(super) unsafe fn alloc_with<T: Pod>(
        &self,
        site: Site<'_>,
        len: usize,
        write: impl FnOnce(Span<'_, B>) -> Result<()>,
    ) -> Result<Buffer<B, T>> {
        let bytes = bytes_of::<T>(len)?;
        UserCode::permit("using a queue", Awaited::Device)?;
        self.timeline.check()?;
        let (device, raw) = (self.device(), &self.channel.raw);
        self.timeline.free_garbage_on(raw);
        device.timelines.sweep_some();
        let block = device.allocate(Place::Device, bytes, |attempt| device.heap.device_block(raw, bytes, attempt))?;
        let buffer = Buffer::whole(Allocation::new::<T>(device, block, len, site.location));
        if let Err(error) = write(buffer.span()) {
            // The free must follow the allocation, even if nothing was submitted. If this fails too, the queue has failed.
            let _ = self.claim_whole(site, buffer.span(), Access::Write);
            return Err(error);
        }
        Ok(buffer)
    }
}

impl<B: Backend> Queue<B> {
    /// A buffer of `len` zeros, allocated in stream order: it counts as a write on this queue.
    ///
    /// If memory is short, it first waits up to a second at a time for the work of dropped buffers.
    #[track_caller]
    pub fn zeros<T: Pod>(&self, len: usize) -> Result<Buffer<B, T>> {
        let site = self.site(&OpName::Builtin("zeros"));
        let zero = |span: Span<'_, B>| {
            let command = Command::Fill { address: span.region().address, element: &[0], len: span.bytes() };
            // SAFETY: the command writes the span, which is device memory of this device.
            unsafe { self.submit(site, &[span.used(Access::Write)], command) }
        };
        // SAFETY: the fill writes all of it.
        unsafe { self.as_live("an allocation")?.alloc_with(site, len, zero) }
    }

    /// Takes over device memory, without a copy. It counts as a write on this queue.
    ///
    /// Backends wrap this in a safe call. On an error the memory is still the caller's.
    ///
    /// # Safety
    /// - `address` is an allocation of `len` initialised elements, aligned for `T`, that [`Backend::free`] of this device can free.
    /// - This queue's stream follows every access to it so far, and nobody else uses it from now on.
    #[track_caller]
    pub unsafe fn adopt_raw<T: Pod>(&self, address: Address, len: usize) -> Result<Buffer<B, T>> {
        let (live, bytes) = (self.as_live("an allocation")?, bytes_of::<T>(len)?);
        let block = live.device().heap.adopt(Place::Device, if bytes == 0 { Address::EMPTY } else { address }, bytes);
        let mut buffer = Buffer::whole(Allocation::new::<T>(live.device(), block, len, Location::caller()));
        let uses = [buffer.span().used(Access::Write)];
        match live.submit(Operation { site: self.site(&OpName::Builtin("adopt")), uses: &uses }, |_| Ok(())) {
            Ok(_) => Ok(buffer),
            Err(error) => {
                Arc::get_mut(&mut buffer.allocation).expect("made just now").block.disown();
                Err(error)
            }
        }
    }

    /// Gives up a whole buffer, without a copy. It counts as a write on this queue, so the stream then follows every access.
    ///
    /// Backends wrap this in a call that gives a type of their own. The caller must free the memory at
    /// [`address`](crate::Memory::address), unless it is empty.
    #[track_caller]
    pub fn release_raw<T: Pod>(&self, mut buffer: Buffer<B, T>) -> Result<(), Refused<Buffer<B, T>>> {
        let site = self.site(&OpName::Builtin("release"));
        let mut order = || {
            let live = self.as_live("giving away a buffer")?;
            live.device().owns(&buffer.allocation.device, "buffer")?;
            if Arc::get_mut(&mut buffer.allocation).is_none() || buffer.len() != buffer.allocation.len {
                return Err(Error::StillShared { buffer: buffer.allocation.ledger.lock().describe() });
            }
            live.submit(Operation { site, uses: &[buffer.span().used(Access::Write)] }, |_| Ok(()))
        };
        if let Err(error) = order() {
            return Err(Refused::new(error, buffer));
        }
        Arc::get_mut(&mut buffer.allocation).expect("checked above, and owned since").block.disown();
        Ok(())
    }
}
