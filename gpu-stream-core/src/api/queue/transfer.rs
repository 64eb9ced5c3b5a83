//! Transfers between ordinary slices and the device.

use std::sync::Arc;

use bytemuck::Pod;

use super::Queue;
use crate::{
    api::{Buffer, View, ViewMut},
    backend::Backend,
    base::{Error, OpName, Result},
    engine::{QueueCore, Span, layout_of},
};

impl<B: Backend> Queue<B> {
    /// A new buffer with `values`, which the caller may change as soon as this returns.
    ///
    /// It blocks only while 64 MiB of this queue's uploads are in flight, its copy budget or its stream is full, or
    /// dropped buffers are over [their cap](crate::DeviceOptions::dropped_bytes) or hold the memory that it needs.
    #[track_caller]
    pub fn upload<T: Pod>(&self, values: &[T]) -> Result<Buffer<B, T>> {
        let (core, site) = (self.direct("an upload")?, self.site(&OpName::Builtin("upload")));
        // SAFETY: the upload writes all of it.
        unsafe {
            core.alloc_with(site, layout_of::<T>(values.len())?, |span| {
                core.upload(site, bytemuck::cast_slice(values), span)
            })
        }
        .map(Buffer::whole)
    }

    /// [`upload`](Self::upload) into a range that is as long as `values`.
    ///
    /// Into a buffer that a graph uses, a large upload takes as much device memory again, so that no replay sees half of it.
    /// If pinned memory runs out in the middle of any other large upload, part of the target has been written.
    #[track_caller]
    pub fn upload_into<'a, T: Pod>(&self, values: &[T], target: impl Into<ViewMut<'a, B, T>>) -> Result<()> {
        let target = target.into().span;
        let core = self.for_transfer("an upload", target, (values.len(), target.len))?;
        core.upload(self.site(&OpName::Builtin("upload")), bytemuck::cast_slice(values), target)
    }

    /// Copies `source` into a slice that is as long, and blocks until that is done.
    ///
    /// Above 16 MiB it takes device memory for a snapshot. If there is none, submissions that would change `source` get
    /// [`Error::Guarded`] until it returns. If pinned memory runs out in the middle of a large download, part of it has been done, and it counts as a read.
    #[track_caller]
    pub fn download_into<'a, T: Pod>(&self, source: impl Into<View<'a, B, T>>, values: &mut [T]) -> Result<()> {
        let source = source.into().span;
        let core = self.for_transfer("a download", source, (source.len, values.len()))?;
        core.download_into(self.site(&OpName::Builtin("download")), source, bytemuck::cast_slice_mut(values))
    }

    pub(super) fn for_transfer(
        &self,
        what: &'static str,
        span: Span<'_, B>,
        (from, to): (usize, usize),
    ) -> Result<&Arc<QueueCore<B>>> {
        let core = self.direct(what)?;
        core.device().owns(&span.allocation.device, "buffer")?;
        if from == to { Ok(core) } else { Err(Error::LengthMismatch { from, to }) }
    }
}
