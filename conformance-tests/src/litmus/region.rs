//! A 2D region of a buffer, as elements of any size.

use std::{fmt, ops::Range};

use super::Name;

/// `height` rows of `width` elements, `pitch` apart. It lies within its buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Region {
    pub(super) buffer: Name,
    /// The bytes in an element: 1, 2, 4 or 8. All the other numbers count such elements.
    pub(super) element: usize,
    pub(super) start: usize,
    pub(super) width: usize,
    pub(super) height: usize,
    /// Neither zero nor less than `width`.
    pub(super) pitch: usize,
}

impl Region {
    /// The bytes of each row that has any.
    pub(super) fn rows(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let Self { element, start, width, height, pitch, .. } = *self;
        let starts = (0..height).map(move |row| start + row * pitch);
        starts.map(move |start| start * element..(start + width) * element).filter(|row| !row.is_empty())
    }

    /// The offset of each byte, row by row.
    pub(super) fn bytes(&self) -> impl Iterator<Item = usize> + use<> {
        self.rows().flatten()
    }

    /// The elements of the first row.
    pub(super) fn first_row(&self) -> Range<usize> {
        self.start..self.start + self.width
    }
}

/// As in `x.u16[3..5]`, or with several rows, `x.u16[3..5, 4 rows, pitch 8]`.
impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.u{}[{:?}", self.buffer, 8 * self.element, self.first_row())?;
        if self.height == 1 { f.write_str("]") } else { write!(f, ", {} rows, pitch {}]", self.height, self.pitch) }
    }
}
