//! The host's pages behind an allocation.

use std::{collections::VecDeque, ops::Range, sync::Mutex};

use memmap2::{Advice, MmapMut, MmapOptions, UncheckedAdvice};

use crate::{
    abi::{Result, Status},
    lock,
};

/// With this much after each allocation, a kernel that runs past its end does not land in another.
pub(super) const GAP: usize = 1 << 20;
/// The length of the mapping of every small allocation.
const SMALL: usize = GAP + (256 << 10);

/// Small mappings that nothing uses, the oldest first. To unmap one would split its neighbours' mapping in two, and Linux
/// gives a process only 65,530.
static SPARE: Mutex<VecDeque<MmapMut>> = Mutex::new(VecDeque::new());

/// It has its mapping until it is dropped.
pub(super) struct Pages(Option<MmapMut>);

impl Pages {
    /// For `bytes` and a gap.
    pub(super) fn new(bytes: usize) -> Result<Self> {
        let len = bytes.saturating_add(GAP).max(SMALL);
        if len == SMALL
            && let Some(spare) = lock(&SPARE).pop_front()
        {
            return Ok(Self(Some(spare)));
        }
        let map = MmapOptions::new().len(len).no_reserve_swap().map_anon().or(Err(Status::OUT_OF_MEMORY))?;
        if len == SMALL {
            // A huge page would commit the gap too. This fails only where the system has none.
            _ = map.advise(Advice::NoHugePage);
        }
        Ok(Self(Some(map)))
    }

    pub(super) fn bytes_mut(&mut self) -> &mut [u8] {
        self.0.as_deref_mut().unwrap_or_default()
    }

    /// Zeroes whole pages by giving them back to the system, and says whether it did.
    pub(super) fn discard(&self, offsets: Range<usize>) -> bool {
        // SAFETY: nothing has a reference to the bytes, as `bytes_mut` borrows all of this.
        let discard = |map: &MmapMut| unsafe {
            map.unchecked_advise_range(UncheckedAdvice::DontNeed, offsets.start, offsets.len())
        };
        self.0.as_ref().is_some_and(|map| discard(map).is_ok())
    }

    pub(super) fn discard_all(&self) {
        self.discard(0..self.len());
    }

    fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |map| map.len())
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        if self.len() == SMALL {
            self.discard_all();
            lock(&SPARE).extend(self.0.take());
        }
    }
}
