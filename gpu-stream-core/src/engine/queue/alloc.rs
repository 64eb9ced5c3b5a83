//! Allocating device memory in a queue's order.

use std::sync::Arc;

use super::QueueCore;
use crate::{
    backend::Backend,
    base::{Awaited, Place, Result, Site, UserCode},
    engine::{Allocation, Span, bytes_of},
};

impl<B: Backend> QueueCore<B> {
    /// A new allocation of `len` elements, whose first contents `write` submits.
    ///
    /// # Safety
    /// - If `write` succeeds, it has submitted to this queue a write of the whole span.
    pub(crate) unsafe fn alloc_with<T>(
        &self,
        site: Site<'_>,
        len: usize,
        write: impl FnOnce(Span<'_, B>) -> Result<()>,
    ) -> Result<Arc<Allocation<B>>> {
        let bytes = bytes_of::<T>(len)?;
        UserCode::permit("using a queue", Awaited::Device)?;
        self.timeline.check()?;
        let (device, raw) = (self.device(), &self.stream.raw);
        self.timeline.free_in_order_on(raw);
        device.timelines.sweep_some();
        let block = device.allocate(Place::Device, bytes, |attempt| device.heap.device_block(raw, bytes, attempt))?;
        let mut allocation = Allocation::new::<T>(device, block, len, site.location);
        let Err(error) = write(Span { allocation: &allocation, start: 0, len }) else { return Ok(allocation) };
        // With an empty history the drop would free at once, but the free must follow the allocation on the stream.
        if let Some(unused) = Arc::get_mut(&mut allocation)
            && unused.state.lock().history.records().next().is_none()
        {
            // SAFETY: it was allocated on this stream, and every access to it has settled.
            unsafe { unused.block.free_on(raw) };
        }
        Err(error)
    }
}
