//! Streams that wait for a word of memory.
//!
//! A wait is watched from its submission on, however late its stream gets there. So it follows the first write that
//! satisfied it, and not the later ones.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU32, AtomicU64, Ordering::SeqCst},
    },
};

use gpu_stream_core::backend::Clock;
use gpu_stream_cpu::CpuGate;

use super::{order::Order, run::Started};
use crate::{
    abi::{Result, Status, require},
    memory::{Allocation, table},
    races::ByteSet,
};

/// An aligned word of 4 or 8 bytes.
#[derive(Clone)]
pub(crate) struct MemoryWord {
    pub(crate) allocation: Arc<Allocation>,
    pub(crate) address: u64,
    pub(crate) size: u64,
}

impl MemoryWord {
    pub(crate) fn at(address: u64, size: u64) -> Result<Self> {
        let allocation = table::find(address).filter(|allocation| !allocation.is_free_requested());
        let allocation = allocation.ok_or(Status::INVALID_VALUE)?;
        require(matches!(size, 4 | 8) && address.is_multiple_of(size) && address + size <= allocation.addresses.end)?;
        Ok(Self { allocation, address, size })
    }

    pub(crate) fn bytes(&self) -> ByteSet {
        (self.address..self.address + self.size).into()
    }

    fn pointer<T>(&self) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.address as usize)
    }

    fn load(&self) -> u64 {
        if self.allocation.is_unregistered() {
            return 0;
        }
        // SAFETY: the word is aligned, and lies in the allocation.
        unsafe {
            match self.size {
                4 => AtomicU32::from_ptr(self.pointer()).load(SeqCst).into(),
                _ => AtomicU64::from_ptr(self.pointer()).load(SeqCst),
            }
        }
    }

    pub(crate) fn store(&self, value: u64) {
        if self.allocation.is_unregistered() {
            return;
        }
        // SAFETY: as for a load.
        unsafe {
            match self.size {
                4 => AtomicU32::from_ptr(self.pointer()).store(value as u32, SeqCst),
                _ => AtomicU64::from_ptr(self.pointer()).store(value, SeqCst),
            }
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Comparison {
    /// Cyclic, so that a counter may wrap.
    AtLeast,
    Equal,
    And,
    Nor,
}

#[derive(Clone)]
pub(crate) struct MemoryWait {
    pub(crate) word: MemoryWord,
    pub(crate) comparison: Comparison,
    pub(crate) value: u64,
}

impl MemoryWait {
    pub(super) fn is_satisfied(&self) -> bool {
        // In the high bits, words of both sizes compare alike.
        let unused = 64 - 8 * self.word.size;
        let (found, wanted) = (self.word.load() << unused, self.value << unused);
        match self.comparison {
            Comparison::AtLeast => found.wrapping_sub(wanted) as i64 >= 0,
            Comparison::Equal => found == wanted,
            Comparison::And => found & wanted != 0,
            Comparison::Nor => !(found | wanted) >> unused != 0,
        }
    }
}

/// A stream that has got to its wait.
pub(super) struct Parked {
    pub(super) started: Started,
    pub(super) gate: CpuGate,
}

impl Parked {
    pub(super) fn release(self, order: &mut Order) {
        self.started.finish_plain(order);
        drop(self.gate);
    }
}

struct Watcher {
    wait: MemoryWait,
    /// The clock of the write since which it has been satisfied.
    satisfied_by: Option<Clock>,
    parked: Option<Parked>,
}

impl Watcher {
    fn review(&mut self, writers: &impl Fn(&MemoryWord) -> Clock) {
        match self.wait.is_satisfied() {
            true => _ = self.satisfied_by.get_or_insert_with(|| writers(&self.wait.word)),
            false => self.satisfied_by = None,
        }
    }

    fn take_if_released(&mut self) -> Option<Parked> {
        let mut parked = self.parked.take_if(|parked| self.satisfied_by.is_some() || parked.started.has_faulted())?;
        self.satisfied_by.iter().for_each(|clock| parked.started.clock.join(clock));
        Some(parked)
    }
}

/// The waits on one allocation, by their submissions' numbers.
type Waits = BTreeMap<u64, Watcher>;

/// The waits that have been submitted and have not passed, by their allocations' numbers.
#[derive(Default)]
pub(super) struct Watchers(BTreeMap<u64, (Arc<Allocation>, Waits)>);

impl Watchers {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn add(&mut self, number: u64, wait: MemoryWait, satisfied_by: Option<Clock>) {
        let allocation = &wait.word.allocation;
        let (_, waits) = self.0.entry(allocation.number).or_insert_with(|| (allocation.clone(), Waits::new()));
        waits.insert(number, Watcher { wait, satisfied_by, parked: None });
    }

    /// Gives `parked` back if its stream may go on.
    pub(super) fn park(
        &mut self,
        wait: &MemoryWait,
        parked: Parked,
        writers: impl Fn(&MemoryWord) -> Clock,
    ) -> Option<Parked> {
        let (allocation, number) = (wait.word.allocation.number, parked.started.operation.number);
        let (_, waits) = self.0.get_mut(&allocation).expect("it was added when it was submitted");
        let watcher = waits.get_mut(&number).expect("as above");
        watcher.parked = Some(parked);
        watcher.review(&writers);
        let released = watcher.take_if_released()?;
        waits.remove(&number);
        if waits.is_empty() {
            self.0.remove(&allocation);
        }
        Some(released)
    }

    /// Takes the parked streams that may go on. `writers` gives the clock of all that may have written a word.
    pub(super) fn review(
        &mut self,
        may_have_changed: impl Fn(&Allocation) -> bool,
        writers: impl Fn(&MemoryWord) -> Clock,
    ) -> Vec<Parked> {
        let mut released = Vec::new();
        self.0.retain(|_, (allocation, waits)| {
            if may_have_changed(allocation) {
                waits.retain(|_, watcher| {
                    watcher.review(&writers);
                    watcher.take_if_released().map(|parked| released.push(parked)).is_none()
                });
            }
            !waits.is_empty()
        });
        released
    }
}
