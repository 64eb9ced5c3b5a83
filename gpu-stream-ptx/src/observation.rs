//! What a stand-in for the driver needs of a launch. It is for `gpu-stream-check`, and no part of the stable API.

use std::ops::Range;

use crate::{Kernel, Launch, Module, Region, Report, machine};

/// The bytes of a line, each of which has a bit in its mask.
pub const LINE_BYTES: u64 = 64;

/// Global memory that is asked for by address, as there may be too much of it to list.
pub trait MemoryMap: Sync {
    /// The region that has `address`. Only its first row and its rights count, not its name.
    fn region_at(&self, address: u64) -> Option<Region<'_>>;

    /// Whether these bytes, which no region has, are valid memory that a GPU would let a kernel use too.
    fn is_padding(&self, _addresses: Range<u64>) -> bool {
        false
    }

    /// For a report: the name and addresses of the memory that has `address`, and of that next to it on either side.
    fn named_near(&self, address: u64) -> Vec<(String, Range<u64>)>;
}

/// Pairs of a line's address divided by [`LINE_BYTES`], and a mask that is not zero. They are sorted, and no line is there twice.
pub type Lines = Vec<(u64, u64)>;

/// The bytes of global memory that a launch has touched, with those of its module's variables.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    /// By plain loads, but for the words of a vector that nothing reads, and for bytes that the launch also updates with
    /// an atomic that is no sum: a compare-and-swap loop starts with a plain load.
    pub reads: Lines,
    /// By plain stores.
    pub writes: Lines,
    /// By volatile, relaxed and acquiring loads.
    pub strong_reads: Lines,
    /// By atomics, and by volatile, relaxed and releasing stores.
    pub strong_writes: Lines,
    /// Whether one of the strong writes is volatile, releases, exchanges with no comparison, or follows a fence.
    pub has_released: bool,
    /// Whether any thread has run a fence.
    pub has_fenced: bool,
}

/// What came of [`Kernel::observe`].
#[derive(Debug)]
pub struct Observation {
    /// The first report of each kind that would not stop a GPU: of padding, unwritten memory, a shared race, and different barriers.
    pub reports: Vec<Report>,
    /// Why the launch was stopped, if it was.
    pub outcome: Result<(), Box<Report>>,
    /// What it touched until it ended.
    pub footprint: Footprint,
}

/// A `.global` or `.const` variable.
#[derive(Clone, Debug)]
pub struct Variable<'a> {
    /// As the PTX has it.
    pub name: &'a str,
    /// Those of the host.
    pub addresses: Range<u64>,
    /// Whether it is `.const`.
    pub is_constant: bool,
    /// Whether the host may use it too.
    pub is_managed: bool,
}

impl Module {
    /// All that have memory, by address.
    #[doc(hidden)]
    pub fn variables(&self) -> impl Iterator<Item = Variable<'_>> {
        self.0.variables.all.iter().map(|variable| Variable {
            name: &self.0.outline.variables[variable.index].name,
            addresses: variable.addresses.clone(),
            is_constant: variable.is_constant,
            is_managed: self.0.outline.variables[variable.index].declared.is_managed,
        })
    }
}

impl Kernel {
    /// Where each parameter lies in the buffer of them all.
    #[doc(hidden)]
    pub fn parameter_ranges(&self) -> &[Range<u32>] {
        &self.0.program.parameters
    }

    /// The local memory of a thread, without that of the functions that it calls.
    #[doc(hidden)]
    pub fn local_memory(&self) -> u32 {
        self.0.program.functions[0].stack_bytes
    }

    /// As [`run`](Self::run), but the launch may also touch `memory`, and goes on where a GPU would.
    ///
    /// # Safety
    /// - As for `run`, also of each region and all padding that `memory` gives, until this returns.
    #[doc(hidden)]
    pub unsafe fn observe(&self, launch: &Launch<'_>, memory: &dyn MemoryMap) -> Observation {
        // SAFETY: the caller's duty.
        unsafe { machine::observe(self, launch, memory) }
    }
}
