//! Work on every second cell of a span: as the rows of a 2D region, or as pages that are declared one by one.

use std::ops::Range;

use gpu_stream::{
    Access, Args, Foreign, Place, RawArgs, Result, View2d, ViewMut2d,
    backend::{Address, Region},
    prelude::*,
};

use super::parts::Part;
use crate::concurrent::cells::{Size, rows};

/// The elements of the first row, the number of rows, and the pitch.
fn layout(size: Size, cells: &Range<usize>) -> (Range<usize>, usize, usize) {
    (size.elements(&(cells.start..cells.start + 1)), rows(cells).count(), size.elements(&(0..2)).len())
}

impl<B: Backend> Part<B> {
    pub(super) fn rows(&self, cells: &Range<usize>) -> Result<View2d<'_, B, u32>> {
        let (first, height, pitch) = layout(self.size, cells);
        self.buffer.slice(first.start..)?.pitched(first.len(), height, pitch)
    }

    pub(super) fn rows_mut(&mut self, cells: &Range<usize>) -> Result<ViewMut2d<'_, B, u32>> {
        let (first, height, pitch) = layout(self.size, cells);
        self.buffer.slice_mut(first.start..)?.pitched(first.len(), height, pitch)
    }

    /// Submits foreign work that gets the two base addresses, and copies each row of `source` to this part.
    pub(super) fn copy_pages(&self, queue: &Queue<B>, source: &Self, cells: &Range<usize>) -> Result<()> {
        let pages = || rows(cells).map(|cell| [source, self].map(|part| part.size.elements(&(cell..cell + 1))));
        let mut arguments = Args::new().scalar(source.buffer.address()).scalar(self.buffer.address());
        for [from, to] in pages() {
            arguments = arguments.declare(source.buffer.slice(from)?, Access::Read);
            arguments = arguments.declare(self.buffer.slice(to)?, Access::Write);
        }
        let device = queue.device();
        let region = |base: Address, page: &Range<usize>| Region {
            owner: device.backend(),
            place: Place::Device,
            address: base.offset(page.start * size_of::<u32>()),
        };
        let body = |stream: &B::Stream, raw: RawArgs| {
            pages().try_for_each(|[from, to]| {
                let bytes = from.len() * size_of::<u32>();
                // SAFETY: these are declared pages of two parts, which are as long and not empty.
                unsafe {
                    device.backend().copy(stream, region(raw.address(0)?, &from), region(raw.address(1)?, &to), bytes)
                }
            })
        };
        let work = Foreign::<RawArgs>::new("copy pages", |_| unreachable!("the native body has precedence")).on(body);
        // SAFETY: the body submits to the given stream, and touches only what is declared.
        unsafe { queue.submit_foreign_with(work, arguments) }
    }
}
