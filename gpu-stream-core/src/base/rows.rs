//! The layout of a 2D region.

/// `height` rows of `width` bytes, each of which starts `pitch` bytes after the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rows {
    pub(crate) width: usize,
    pub(crate) height: usize,
    /// At least `width`.
    pub(crate) pitch: usize,
}

/// A part of some [`Rows`]: whole rows, or a part of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Piece {
    row: usize,
    column: usize,
    width: usize,
    height: usize,
}

impl Rows {
    #[inline]
    pub(crate) fn single(bytes: usize) -> Self {
        Self { width: bytes, height: 1, pitch: bytes }
    }

    /// The same rows with no gaps between them.
    pub(crate) fn packed(self) -> Self {
        Self { pitch: self.width, ..self }
    }

    /// The bytes in the rows.
    #[inline]
    pub(crate) fn bytes(self) -> usize {
        self.width * self.height
    }

    /// The bytes from the start of the first row to the end of the last, gaps included.
    #[inline]
    pub(crate) fn reach(self) -> usize {
        if self.bytes() == 0 { 0 } else { (self.height - 1) * self.pitch + self.width }
    }

    #[inline]
    pub(crate) fn is_contiguous(self) -> bool {
        self.reach() == self.bytes()
    }

    /// Parts of at most `most_bytes`, in order of address. They depend on the width and height alone.
    pub(crate) fn pieces(self, most_bytes: usize) -> impl Iterator<Item = Piece> {
        let Self { width, height, .. } = self;
        let rows_in_piece = (most_bytes / width.max(1)).max(1);
        (0..if width == 0 { 0 } else { height }).step_by(rows_in_piece).flat_map(move |row| {
            (0..width).step_by(most_bytes).map(move |column| Piece {
                row,
                column,
                width: most_bytes.min(width - column),
                height: rows_in_piece.min(height - row),
            })
        })
    }

    /// One piece that has all the rows.
    pub(crate) fn as_piece(self) -> Piece {
        Piece { row: 0, column: 0, width: self.width, height: self.height }
    }

    /// Where `piece` starts in these rows, and its layout there.
    pub(crate) fn locate(self, piece: Piece) -> (usize, Self) {
        (piece.row * self.pitch + piece.column, Self { width: piece.width, height: piece.height, ..self })
    }
}

impl Piece {
    pub(crate) fn bytes(self) -> usize {
        self.width * self.height
    }
}

#[cfg(all(test, not(gpu_stream_loom)))]
mod tests {
    use super::*;

    fn offsets(start: usize, rows: Rows) -> impl Iterator<Item = usize> {
        (0..rows.height).flat_map(move |row| (0..rows.width).map(move |column| start + row * rows.pitch + column))
    }

    #[test]
    fn pieces_have_each_byte_once_and_in_order() {
        for (width, height, most) in (0..8 * 6 * 20).map(|index| (index % 8, index / 8 % 6, 1 + index / 48)) {
            let rows = Rows { width, height, pitch: width + 3 };
            assert!(rows.pieces(most).all(|piece| (1..=most).contains(&piece.bytes())));
            let in_pieces = rows.pieces(most).map(|piece| rows.locate(piece)).flat_map(|(at, part)| offsets(at, part));
            assert!(in_pieces.eq(offsets(0, rows)), "{rows:?} in pieces of {most}");
        }
    }
}
