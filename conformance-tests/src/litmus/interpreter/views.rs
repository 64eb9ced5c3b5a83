//! A [`Region`] as a view of its buffer, whose element type and place are known only at run time.

use gpu_stream::{Backend, Memory, Pod, Result, View, View2d, ViewMut, ViewMut2d};

use crate::litmus::region::Region;

/// Evaluates `$body` with `$T` as the unsigned type of `$bytes` bytes.
macro_rules! with_element {
    ($bytes:expr, $T:ident => $body:expr) => {
        with_element!($bytes, $T => $body, u8 u16 u32 u64)
    };
    ($bytes:expr, $T:ident => $body:expr, $($element:ty)*) => {
        match $bytes {
            $(bytes if bytes == size_of::<$element>() => {
                type $T = $element;
                $body
            })*
            bytes => unreachable!("no element has {bytes} bytes"),
        }
    };
}

/// Evaluates `$body` with `$buffer` as the device or the pinned buffer.
macro_rules! in_either_place {
    ($memory:expr, $buffer:ident => $body:expr) => {
        match $memory {
            Memory::Device($buffer) => $body,
            Memory::Pinned($buffer) => $body,
        }
    };
}

pub(super) use {in_either_place, with_element};

impl Region {
    pub(super) fn row_of<'a, B: Backend, T: Pod, P>(&self, buffer: &'a Memory<B, u32, P>) -> Result<View<'a, B, T, P>> {
        buffer.view().cast()?.slice(self.first_row())
    }

    pub(super) fn row_of_mut<'a, B: Backend, T: Pod, P>(
        &self,
        buffer: &'a mut Memory<B, u32, P>,
    ) -> Result<ViewMut<'a, B, T, P>> {
        buffer.view_mut().cast()?.narrow(self.first_row())
    }

    pub(super) fn tile_of<'a, B: Backend, T: Pod, P>(
        &self,
        buffer: &'a Memory<B, u32, P>,
    ) -> Result<View2d<'a, B, T, P>> {
        let (origin, column, row) = self.place_in_image();
        let image = buffer.view().cast()?.slice(origin..)?;
        image.pitched(column + self.width, row + self.height, self.pitch)?.tile(column.., row..)
    }

    pub(super) fn tile_of_mut<'a, B: Backend, T: Pod, P>(
        &self,
        buffer: &'a mut Memory<B, u32, P>,
    ) -> Result<ViewMut2d<'a, B, T, P>> {
        let (origin, column, row) = self.place_in_image();
        let image = buffer.view_mut().cast()?.narrow(origin..)?;
        image.pitched(column + self.width, row + self.height, self.pitch)?.tile(column.., row..)
    }

    /// The first element at which an image can start that has this region as a tile, and the tile's column and row.
    fn place_in_image(&self) -> (usize, usize, usize) {
        let origin = (self.start % self.pitch + self.width).saturating_sub(self.pitch);
        (origin, self.start % self.pitch - origin, self.start / self.pitch)
    }
}
