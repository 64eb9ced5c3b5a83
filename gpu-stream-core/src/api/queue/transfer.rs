//! Transfers between ordinary slices and the device.

use std::sync::Arc;

use bytemuck::Pod;

use super::Queue;
use crate::{
    api::{Buffer, View, View2d, ViewMut, ViewMut2d, memory::rows_within},
    backend::{Address, Backend},
    base::{ElementType, Error, OpName, Result, Site},
    engine::{QueueCore, Span2d, check_elements},
};

fn check_lengths(from: usize, to: usize) -> Result<()> {
    if from == to { Ok(()) } else { Err(Error::LengthMismatch { from, to }) }
}

impl<B: Backend> Queue<B> {
    /// A new buffer with `values`, which the caller may change as soon as this returns.
    ///
    /// It blocks only while 64 MiB of this queue's uploads are in flight, its copy budget or its stream is full, or
    /// dropped buffers are over [their cap](crate::DeviceOptions::dropped_bytes) or hold the memory that it needs.
    #[track_caller]
    pub fn upload<T: Pod>(&self, values: &[T]) -> Result<Buffer<B, T>> {
        self.upload_bytes(bytemuck::cast_slice(values))
    }

    /// [`upload`](Self::upload) from the bytes of the elements, which need not be aligned, as in a file of tensors.
    #[track_caller]
    pub fn upload_bytes<T: Pod>(&self, bytes: &[u8]) -> Result<Buffer<B, T>> {
        self.upload_at(self.site(&OpName::Builtin("upload")), bytes)
    }

    pub(super) fn upload_at<T: Pod>(&self, site: Site<'_>, bytes: &[u8]) -> Result<Buffer<B, T>> {
        let (core, len) = (self.direct("an upload")?, check_elements::<T>(Address::EMPTY, bytes.len())?);
        core.upload_new(site, (ElementType::of::<T>(), len), bytes).map(Buffer::whole)
    }

    /// [`upload`](Self::upload) into a range that is as long as `values`.
    ///
    /// Into a buffer that a graph uses, a large upload takes as much device memory again, so that no replay sees half of it.
    /// If pinned memory runs out in the middle of any other large upload, part of the target has been written.
    #[track_caller]
    pub fn upload_into<'a, T: Pod>(&self, values: &[T], target: impl Into<ViewMut<'a, B, T>>) -> Result<()> {
        let target = target.into();
        let core = self.for_transfer("an upload", target.span.into())?;
        check_lengths(values.len(), target.len())?;
        let source = (bytemuck::cast_slice(values), size_of_val(values));
        core.upload(self.site(&OpName::Builtin("upload")), source, target.span.into())
    }

    /// [`upload_into`](Self::upload_into) a 2D region. In `values` its rows are `pitch` elements apart.
    #[track_caller]
    pub fn upload_2d<'a, T: Pod>(
        &self,
        values: &[T],
        pitch: usize,
        target: impl Into<ViewMut2d<'a, B, T>>,
    ) -> Result<()> {
        let target = target.into();
        let core = self.for_transfer("an upload", target.span)?;
        let rows = rows_within::<T>(("host slice", values.len()), target.width(), target.height(), pitch)?;
        core.upload(self.site(&OpName::Builtin("upload")), (bytemuck::cast_slice(values), rows.pitch), target.span)
    }

    /// Copies `source` into a slice that is as long, and blocks until that is done.
    ///
    /// Above 16 MiB it takes device memory for a snapshot. If there is none, submissions that would change `source` get
    /// [`Error::Guarded`] until it returns. If pinned memory runs out in the middle of a large download, part of it has been done, and it counts as a read.
    #[track_caller]
    pub fn download_into<'a, T: Pod>(&self, source: impl Into<View<'a, B, T>>, values: &mut [T]) -> Result<()> {
        let source = source.into();
        let core = self.for_transfer("a download", source.span.into())?;
        check_lengths(source.len(), values.len())?;
        let target = (bytemuck::cast_slice_mut(values), source.span.bytes);
        core.download_into(self.site(&OpName::Builtin("download")), source.span.into(), target)
    }

    /// [`download_into`](Self::download_into) from a 2D region. In `values` its rows are `pitch` elements apart, and what
    /// lies between them is left alone.
    #[track_caller]
    pub fn download_2d<'a, T: Pod>(
        &self,
        source: impl Into<View2d<'a, B, T>>,
        values: &mut [T],
        pitch: usize,
    ) -> Result<()> {
        let source = source.into();
        let core = self.for_transfer("a download", source.span)?;
        let rows = rows_within::<T>(("host slice", values.len()), source.width(), source.height(), pitch)?;
        let target = (bytemuck::cast_slice_mut(values), rows.pitch);
        core.download_into(self.site(&OpName::Builtin("download")), source.span, target)
    }

    pub(super) fn for_transfer(&self, what: &'static str, span: Span2d<'_, B>) -> Result<&Arc<QueueCore<B>>> {
        let core = self.direct(what)?;
        core.device().owns(&span.allocation.device, "buffer").map(|()| core)
    }
}
