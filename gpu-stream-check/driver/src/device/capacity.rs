//! How much of a device's memory is in use. The host commits only the pages that are written.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::abi::{Result, Status};

#[derive(Default)]
pub(crate) struct Capacity {
    reserved: AtomicU64,
}

impl Capacity {
    pub(crate) const TOTAL: u64 = 85_017_493_504;

    pub(crate) fn free(&self) -> u64 {
        Self::TOTAL - self.reserved.load(Relaxed)
    }

    /// Of no bytes, so far.
    pub(crate) fn reservation(&'static self) -> Reservation {
        Reservation { capacity: self, bytes: 0 }
    }
}

/// Its bytes are free again once it is dropped.
pub(crate) struct Reservation {
    capacity: &'static Capacity,
    bytes: u64,
}

impl Reservation {
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Does nothing if it has that much already.
    pub(crate) fn grow_to(&mut self, bytes: u64) -> Result {
        let more = bytes.saturating_sub(self.bytes);
        let with_more = |reserved: u64| reserved.checked_add(more).filter(|&sum| sum <= Capacity::TOTAL);
        self.capacity.reserved.fetch_update(Relaxed, Relaxed, with_more).or(Err(Status::OUT_OF_MEMORY))?;
        self.bytes += more;
        Ok(())
    }

    /// Does nothing if it has no more than that.
    pub(crate) fn shrink_to(&mut self, bytes: u64) {
        let fewer = self.bytes.saturating_sub(bytes);
        self.capacity.reserved.fetch_sub(fewer, Relaxed);
        self.bytes -= fewer;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}
