//! A buffer as a few *cells*, each a run of equal elements, so that its size costs the model nothing.
//!
//! Even cells are *marks* of one element, and odd cells are the gaps between them.

use std::{iter::StepBy, ops::Range};

pub(super) const CELLS: usize = 7;
pub(super) const ALL: Range<usize> = 0..CELLS;

pub(super) fn is_mark(cell: usize) -> bool {
    cell.is_multiple_of(2)
}

/// Every second one of `cells`. They are all marks or all gaps, and so the rows of a 2D region.
pub(super) fn rows(cells: &Range<usize>) -> StepBy<Range<usize>> {
    cells.clone().step_by(2)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Size {
    Small,
    /// A transfer takes three slots of 2 MiB, and each has a mark.
    Large,
    /// Above 16 MiB, where a download takes a snapshot.
    Huge,
}

impl Size {
    pub(super) fn len(self) -> usize {
        self.elements(&ALL).end
    }

    pub(super) fn elements(self, cells: &Range<usize>) -> Range<usize> {
        let gap = match self {
            Self::Small => 5,
            Self::Large => 400_001,
            Self::Huge => 1_400_001,
        };
        let start = |cell: usize| cell.div_ceil(2) + cell / 2 * gap;
        start(cells.start)..start(cells.end)
    }

    fn cell_len(self, cell: usize) -> usize {
        self.elements(&(cell..cell + 1)).len()
    }

    /// The elements of `cells`. This and `read` leave the loops to `memcpy` and `memcmp`, for debug builds.
    pub(super) fn spell(self, cells: impl Iterator<Item = usize>, value_of: impl Fn(usize) -> u32) -> Vec<u32> {
        cells.map(|cell| [value_of(cell)].repeat(self.cell_len(cell))).collect::<Vec<_>>().concat()
    }

    /// The value of each of `cells`; `None` where its elements differ.
    pub(super) fn read(self, cells: impl Iterator<Item = usize>, mut elements: &[u32]) -> Vec<Option<u32>> {
        let read_cell = |cell| {
            let run = elements.split_off(..self.cell_len(cell))?;
            (run[1..] == run[..run.len() - 1]).then_some(run[0])
        };
        cells.map(read_cell).collect()
    }
}
