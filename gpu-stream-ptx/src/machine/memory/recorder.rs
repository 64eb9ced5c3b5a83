//! Recording the global bytes that a launch touches. Each host thread has a recorder, and they are merged at the end.

use std::ops::Range;

use foldhash::HashMap;

use super::raw::Offsets;
use crate::{
    observation::{Footprint, LINE_BYTES},
    program::{Pc, Transfer},
    registers::{Mask, lanes},
};

const PAGE_LINES: usize = 64;
const PAGE_BYTES: u64 = PAGE_LINES as u64 * LINE_BYTES;
const CACHED_PAGES: usize = 16;

/// A mask for each line.
type Page = [u64; PAGE_LINES];

#[derive(Clone, Copy)]
pub(super) enum Touch {
    Read,
    Write,
    StrongRead,
    StrongWrite,
    /// An atomic that is no sum, and that a plain load may so come before.
    TestedAtomic,
}

const TOUCHES: usize = Touch::TestedAtomic as usize + 1;

/// A page's number and a [`Touch`] in one. It is never zero, and sorts by the page.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Key(u64);

impl Key {
    #[inline(always)]
    fn new(address: u64, touch: Touch) -> Self {
        Self(address / PAGE_BYTES * PAGE_BYTES + 1 + touch as u64)
    }

    fn first_line(self) -> u64 {
        self.0 / LINE_BYTES
    }

    fn touch(self) -> usize {
        (self.0 % LINE_BYTES - 1) as usize
    }
}

#[derive(Default)]
pub(crate) struct Recorder {
    pages: Vec<Page>,
    indices: HashMap<Key, usize>,
    /// The page that each instruction used last, as far as they do not collide.
    cache: [(Key, usize); CACHED_PAGES],
    pub(super) has_released: bool,
    pub(super) has_fenced: bool,
}

/// A bit for each of `count` bytes, of which there are 1 to 64.
#[inline(always)]
pub(super) fn all_bytes(count: u32) -> u64 {
    u64::MAX >> (64 - count)
}

impl Transfer {
    /// A bit for each byte of one lane's access, but for rows that the compiler loads only to make a whole vector.
    #[inline(always)]
    pub(super) fn used_bytes(&self) -> u64 {
        lanes(self.usage.unused_rows.into()).fold(all_bytes(self.access.bytes), |used, row| used & !(0xF << (4 * row)))
    }
}

impl Recorder {
    /// `bytes` has a bit for each byte from `address` on, and stays within its line.
    #[inline(always)]
    pub(super) fn note(&mut self, pc: Pc, touch: Touch, address: u64, bytes: u64) {
        let (key, slot) = (Key::new(address, touch), pc as usize % CACHED_PAGES);
        if self.cache[slot].0 != key {
            self.cache[slot] = (key, self.index_of(key));
        }
        self.pages[self.cache[slot].1][(address / LINE_BYTES) as usize % PAGE_LINES] |= bytes << (address % LINE_BYTES);
    }

    #[inline(never)]
    fn index_of(&mut self, key: Key) -> usize {
        *self.indices.entry(key).or_insert_with(|| {
            self.pages.push([0; PAGE_LINES]);
            self.pages.len() - 1
        })
    }

    /// Notes an aligned access of the lanes in `mask`, which lie within `addresses`.
    #[inline(never)]
    pub(super) fn note_lanes(
        &mut self,
        (pc, touch): (Pc, Touch),
        transfer: &Transfer,
        Range { mut start, end }: Range<u64>,
        offsets: Offsets<'_>,
        mask: Mask,
    ) {
        let (size, bytes) = (transfer.access.bytes, transfer.used_bytes());
        match offsets {
            Offsets::Zero => self.note(pc, touch, start, bytes),
            Offsets::Dense if bytes == all_bytes(size) => {
                while start < end {
                    let count = (LINE_BYTES - start % LINE_BYTES).min(end - start);
                    self.note(pc, touch, start, all_bytes(count as u32));
                    start += count;
                }
            }
            _ => lanes(mask).for_each(|lane| self.note(pc, touch, start + offsets.of(lane, size) as u64, bytes)),
        }
    }

    /// All that `recorders` have noted, but for the lines of `private`.
    pub(crate) fn merge(recorders: &[Box<Self>], private: Range<u64>) -> Footprint {
        let mut footprint = Footprint::default();
        let mut pages = Vec::new();
        for recorder in recorders {
            footprint.has_released |= recorder.has_released;
            footprint.has_fenced |= recorder.has_fenced;
            pages.extend(recorder.indices.iter().map(|(key, index)| (*key, &recorder.pages[*index])));
        }
        pages.sort_unstable_by_key(|(key, _)| *key);
        for alike in pages.chunk_by(|(a, _), (b, _)| a.first_line() == b.first_line()) {
            let (mut masks, mut touched) = ([[0; PAGE_LINES]; TOUCHES], 0_u64);
            for (key, page) in alike {
                for (line, mask) in page.iter().enumerate() {
                    masks[key.touch()][line] |= mask;
                    touched |= u64::from(*mask != 0) << line;
                }
            }
            while touched != 0 {
                let index = touched.trailing_zeros() as usize;
                touched &= touched - 1;
                let line = alike[0].0.first_line() + index as u64;
                if !private.contains(&(line * LINE_BYTES)) {
                    footprint.push(line, std::array::from_fn(|touch| masks[touch][index]));
                }
            }
        }
        footprint
    }
}

impl Footprint {
    fn push(&mut self, line: u64, [read, write, strong_read, strong_write, tested]: [u64; TOUCHES]) {
        let all = [
            (&mut self.reads, read & !tested),
            (&mut self.writes, write),
            (&mut self.strong_reads, strong_read),
            (&mut self.strong_writes, strong_write | tested),
        ];
        all.into_iter().filter(|(_, mask)| *mask != 0).for_each(|(lines, mask)| lines.push((line, mask)));
    }
}
