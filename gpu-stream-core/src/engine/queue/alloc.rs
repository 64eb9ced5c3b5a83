//! Allocating device memory in a queue's order.

use std::sync::Arc;

use super::{Operation, QueueCore};
use crate::{
    backend::{Attempt, Backend, FirstContents},
    base::{Access, ElementType, Error, Place, Result, Site},
    engine::{
        Allocation, Block, Command, Span,
        batch::{Home, mix},
    },
};

impl<B: Backend> QueueCore<B> {
    /// A new allocation of zeros. `layout` is the type and the number of its elements, and must be valid.
    pub(crate) fn zeros(&self, site: Site<'_>, layout: (ElementType, usize)) -> Result<Arc<Allocation<B>>> {
        let zero = |span: Span<'_, B>| {
            let (operation, address) =
                (Operation { site, accesses: &[span.with_access(Access::Write)] }, span.address());
            // SAFETY: the span is a new allocation of this device, which its claim orders and keeps.
            unsafe {
                match span.bytes {
                    len if self.is_batching() => {
                        self.defer_command(operation, &Command::Fill { address, element: [0][..].into(), len })
                    }
                    0 => self.submit(operation, |_| Ok(())),
                    bytes => self.submit(operation, |raw| self.device.backend.zero_new(raw, address, bytes)),
                }
            }
            .map(drop)
        };
        // SAFETY: the fill writes all of it.
        unsafe { self.alloc_temporary_with(site, layout, FirstContents::Written, zero) }
    }

    /// [`zeros`](Self::zeros) without the fill.
    ///
    /// # Safety
    /// - Each element is written before it is read.
    pub(crate) unsafe fn uninit(&self, site: Site<'_>, layout: (ElementType, usize)) -> Result<Arc<Allocation<B>>> {
        let claim = |span: Span<'_, B>| {
            if !self.is_batching() {
                self.device.backend.note_unwritten(span.address(), span.bytes);
                return self.submit_empty(site, span.into(), Access::Write);
            }
            let deferred = self.defer(&Operation { site, accesses: &[span.with_access(Access::Write)] }, |stretch| {
                // A graph needs no node for it: the accesses that follow conflict with earlier ones by their addresses.
                if !self.device.runs_batches_as_graphs() {
                    stretch.add_unwritten(site, span);
                }
                Ok(())
            });
            deferred.map(drop)
        };
        // SAFETY: it counts as a write of all of it, and the caller vouches for the contents.
        unsafe { self.alloc_temporary_with(site, layout, FirstContents::Any, claim) }
    }

    /// A new allocation with this valid layout. `write` submits its first contents.
    ///
    /// # Safety
    /// - If `write` succeeds, it has submitted to this queue a write of the whole span.
    pub(crate) unsafe fn alloc_with(
        &self,
        site: Site<'_>,
        layout: (ElementType, usize),
        contents: FirstContents,
        write: impl FnOnce(Span<'_, B>) -> Result<()>,
    ) -> Result<Arc<Allocation<B>>> {
        let bytes = layout.0.size * layout.1;
        self.check_usable()?;
        self.check_not_capturing()?;
        let may_recycle = bytes > 0 && self.device.backend.may_recycle(bytes, contents);
        let block =
            may_recycle.then(|| self.timeline.recycle(bytes)).flatten().map_or_else(|| self.new_block(bytes), Ok)?;
        self.write_first(Allocation::new(&self.device, block, layout, site.location), write)
    }

    /// [`alloc_with`](Self::alloc_with), but in a batch the memory is that for its temporaries.
    ///
    /// # Safety
    /// - As for `alloc_with`. In a batch `write` does not count on memory that nothing has touched.
    #[inline]
    pub(super) unsafe fn alloc_temporary_with(
        &self,
        site: Site<'_>,
        layout: (ElementType, usize),
        contents: FirstContents,
        write: impl FnOnce(Span<'_, B>) -> Result<()>,
    ) -> Result<Arc<Allocation<B>>> {
        let temporary = if self.is_batching() { self.temporary_block(layout.0.size * layout.1)? } else { None };
        match temporary {
            Some((block, home)) => {
                self.write_first(Allocation::with_home(&self.device, (block, Some(home)), layout, site.location), write)
            }
            // SAFETY: the caller's duty.
            None => unsafe { self.alloc_with(site, layout, contents, write) },
        }
    }

    #[inline]
    fn write_first(
        &self,
        mut allocation: Arc<Allocation<B>>,
        write: impl FnOnce(Span<'_, B>) -> Result<()>,
    ) -> Result<Arc<Allocation<B>>> {
        let Err(error) = write(Span::whole(&allocation)) else { return Ok(allocation) };
        // With an empty history the drop would free at once, but the free must follow the allocation on the stream.
        if let Some(unused) = Arc::get_mut(&mut allocation)
            && unused.state.lock().history.is_empty()
            // Deferred work may have had the block.
            && self.timeline.submit_deferred("an allocation that failed".into()).is_ok()
        {
            // SAFETY: it was allocated or recycled on this stream, and nothing has used it since.
            drop(unsafe { unused.block.free_on(&self.stream.raw) });
        }
        Err(error)
    }

    /// `None` if it is to be an ordinary block, as when memory is short.
    #[inline(never)]
    fn temporary_block(&self, bytes: usize) -> Result<Option<(Block<B>, Home<B>)>> {
        self.check_usable()?;
        self.check_not_capturing()?;
        let mut state = self.state.lock();
        state.batch.is_allocating = true;
        let (hash, step) =
            state.batch.pending.as_ref().map_or((0, 0), |(stretch, _)| (stretch.hash, stretch.step_count()));
        drop(state);
        if bytes == 0 || !self.device.backend.may_keep_temporaries() {
            return Ok(None);
        }
        // Batches on different lines may have the same kernels, and yet other dependencies.
        let line = self.batch_location().map_or(0, |location| std::ptr::from_ref(location).addr());
        let temporaries = &self.stream_batches().temporaries;
        temporaries.take(&self.timeline, (mix(hash, line as u64), step), bytes, |size| {
            if temporaries.is_stretch_over_cap() {
                self.submit_deferred("an allocation over the cap on temporaries")?;
            }
            self.release_dropped(size);
            match self.device.heap.device_block(&self.stream.raw, size, Attempt::First) {
                Err(Error::OutOfMemory { .. }) => Ok(None),
                block => block.map(Some),
            }
        })
    }

    fn release_dropped(&self, wanted: usize) {
        self.timeline.free_in_order_on(&self.stream.raw, wanted);
        self.device.timelines.sweep_some();
        self.device.limit_dropped(Place::Device);
    }

    fn new_block(&self, bytes: usize) -> Result<Block<B>> {
        let (device, raw) = (self.device(), &self.stream.raw);
        self.release_dropped(bytes);
        device.allocate(Place::Device, bytes, |attempt| {
            if attempt == Attempt::Retry {
                // Batches have given up their memory by now.
                self.timeline.free_in_order_on(raw, 0);
            }
            device.heap.device_block(raw, bytes, attempt)
        })
    }
}
