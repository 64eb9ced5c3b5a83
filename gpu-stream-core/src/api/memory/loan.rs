//! Buffers in memory that somebody else owns.

use std::panic::Location;

use bytemuck::Pod;

use super::{Buffer, Memory, Pinned};
use crate::{
    api::{Device, Queue},
    backend::{Address, Backend},
    base::{Access, OpName, Place, Refused, Result, lend},
    engine::{check_elements, layout_of},
};

impl<B: Backend> Device<B> {
    /// Pins the memory of `owner`, such as a `Vec` or a writable map, where it is. No region can be pinned twice, so it is
    /// refused while an earlier result has it, or work on that is stalled. It waits for work that is running.
    ///
    /// Unpinning waits for all work on the GPU. So once the result is dropped and its work has finished, `owner` is
    /// dropped by the next [`synchronize`](Self::synchronize) or registration with no gate shut, by
    /// [`trim`](Self::trim), or with the device.
    ///
    /// ```
    /// # use gpu_stream::{cpu::Cpu, prelude::*};
    /// # let device = Device::<Cpu>::open(0)?;
    /// let (frame, queue) = (device.register(vec![7_u8; 4096])?, device.queue("copy")?);
    /// let mut on_device = queue.zeros::<u8>(4096)?;
    /// queue.copy(&frame, &mut on_device)?;
    /// assert_eq!(queue.download(&on_device)?.synchronize()?, [7; 4096]);
    /// # gpu_stream::Result::<()>::Ok(())
    /// ```
    #[track_caller]
    pub fn register<T: Pod, O: AsMut<[T]> + Send + 'static>(&self, owner: O) -> Result<Pinned<B, T>, Refused<O>> {
        // SAFETY: the elements are the result of a mutable borrow.
        unsafe { self.register_as(Access::Write, owner, |owner| std::ptr::from_mut(owner.as_mut())) }
    }

    /// [`register`](Self::register) for memory that cannot be written, such as the map of a file of weights.
    ///
    /// Whatever would change it gets [`Error::ReadOnly`](crate::Error::ReadOnly).
    #[track_caller]
    pub fn register_read_only<T: Pod, O: AsRef<[T]> + Send + 'static>(
        &self,
        owner: O,
    ) -> Result<Pinned<B, T>, Refused<O>> {
        // SAFETY: the elements are the result of a shared borrow.
        unsafe { self.register_as(Access::Read, owner, |owner| std::ptr::from_ref((*owner).as_ref()).cast_mut()) }
    }

    /// # Safety
    /// - What `elements` gives is valid for `access` for as long as the owner is neither moved nor touched.
    #[track_caller]
    unsafe fn register_as<T: Pod, O: Send + 'static>(
        &self,
        access: Access,
        owner: O,
        elements: impl FnOnce(&mut O) -> *mut [T],
    ) -> Result<Pinned<B, T>, Refused<O>> {
        let at = Location::caller();
        lend(owner, |owner| {
            let elements = owner.with(elements);
            let range = (Address::of(elements.cast::<T>()), layout_of::<T>(elements.len())?);
            // SAFETY: nothing touches the owner until it is dropped.
            unsafe { self.0.borrow((Place::Pinned, access), range, Box::new(owner.clone()), at) }.map(Memory::whole)
        })
    }
}

impl<B: Backend> Queue<B> {
    /// A buffer in device memory that `owner` keeps alive, such as a DLPack tensor's. It counts as a write on this queue.
    ///
    /// Once the buffer is gone and its work has finished, `owner` is dropped like a value that a token keeps, or by a
    /// synchronize of the device that gets there first. The buffer's own drop does not wait for that.
    ///
    /// # Safety
    /// - `address` has `len` initialised elements, which stay valid while `owner` lives.
    /// - This queue's stream follows every access to them so far.
    /// - Until `owner` is dropped, every other access to them is ordered with those through the buffer that it conflicts with.
    #[track_caller]
    pub unsafe fn borrow_raw<T: Pod, O: Send + 'static>(
        &self,
        address: Address,
        len: usize,
        owner: O,
    ) -> Result<Buffer<B, T>, Refused<O>> {
        let site = self.site(&OpName::Builtin("borrow"));
        lend(owner, |owner| {
            let (core, layout) = (self.direct("borrowing memory")?, layout_of::<T>(len)?);
            check_elements::<T>(address, 0)?;
            // SAFETY: the caller's duty.
            let allocation = unsafe {
                core.device().borrow(
                    (Place::Device, Access::Write),
                    (address, layout),
                    Box::new(owner.clone()),
                    site.location,
                )
            }?;
            let buffer = Buffer::whole(allocation);
            core.submit_empty(site, buffer.span().into(), Access::Write).map(|()| buffer)
        })
    }
}
