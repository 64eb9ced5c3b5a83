//! Device memory in stream order: allocating it, taking it over, and giving it away.

use std::panic::Location;

use bytemuck::Pod;

use super::Queue;
use crate::{
    api::Buffer,
    backend::{Address, Backend},
    base::{Access, Error, OpName, Place, Refused, Result},
    engine::{Allocation, Block, BufferAccess, Operation, layout_of},
};

impl<B: Backend> Queue<B> {
    /// A buffer of `len` zeros, allocated in stream order: it counts as a write on this queue.
    ///
    /// If memory is short, or dropped buffers exceed [their cap](field@crate::DeviceOptions::dropped_bytes), it first waits
    /// for their work.
    #[track_caller]
    pub fn zeros<T: Pod>(&self, len: usize) -> Result<Buffer<B, T>> {
        let (core, site) = (self.direct("an allocation")?, self.site(&OpName::Builtin("zeros")));
        core.zeros(site, layout_of::<T>(len)?).map(Buffer::whole)
    }

    /// [`zeros`](Self::zeros) without the fill, for an output that is about to be written.
    ///
    /// # Safety
    /// - Each element is written before it is read, by a kernel, a copy or a download. Until then it has any value,
    ///   which may be another buffer's data.
    #[track_caller]
    pub unsafe fn uninit<T: Pod>(&self, len: usize) -> Result<Buffer<B, T>> {
        let (core, site) = (self.direct("an allocation")?, self.site(&OpName::Builtin("uninit")));
        // SAFETY: the caller's duty.
        unsafe { core.uninit(site, layout_of::<T>(len)?) }.map(Buffer::whole)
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
        let (core, layout) = (self.direct("an allocation")?, layout_of::<T>(len)?);
        let bytes = layout.0.size * len;
        let block =
            Block::adopt(&core.device().heap, Place::Device, if bytes == 0 { Address::EMPTY } else { address }, bytes);
        let mut buffer = Buffer::whole(Allocation::new(core.device(), block, layout, Location::caller()));
        let accesses = [buffer.span().with_access(Access::Write)];
        let note = |raw: &_| core.device().backend.note_writes(raw, accesses.iter().map(BufferAccess::in_memory));
        match core.submit(Operation { site: self.site(&OpName::Builtin("adopt")), accesses: &accesses }, note) {
            Ok(_) => Ok(buffer),
            Err(error) => {
                buffer.sole_allocation().expect("made just now").block.disown();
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
            let core = self.direct("giving away a buffer")?;
            let allocation = buffer.span().allocation;
            core.device().owns(&allocation.device, "buffer")?;
            if allocation.block.is_on_loan() {
                return Err(Error::NotOwned { buffer: allocation.name() });
            }
            if buffer.sole_allocation().is_none() {
                return Err(Error::StillShared { buffer: buffer.span().allocation.name() });
            }
            core.submit(Operation { site, accesses: &[buffer.span().with_access(Access::Write)] }, |_| Ok(()))
        };
        if let Err(error) = order() {
            return Err(Refused::new(error, buffer));
        }
        buffer.sole_allocation().expect("checked above, and owned since").block.disown();
        Ok(())
    }
}
