//! Which checks a launch makes.

/// A check that can be turned on and off. Bounds and alignment guard the process, so they are always checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Check {
    /// A load from global or shared memory, none of whose bytes was ever written. On by default.
    Uninitialised,
    /// Conflicting accesses to shared memory that nothing orders. On by default.
    SharedRace,
    /// Threads of a block at different `__syncthreads()`. On by default; without it they release each other, as on a GPU.
    Barrier,
    /// Threads that spin on memory that nothing will change. On by default; without it they spin for ever.
    Deadlock,
    /// Conflicting accesses of one launch to global memory that nothing orders. Off by default, as it runs the launch on
    /// one thread and takes up to 48 bytes for each byte that is touched.
    GlobalRace,
}

impl Check {
    pub(crate) const fn bit(self) -> u8 {
        1 << self as u8
    }
}

/// The checks of a launch.
///
/// ```
/// # use gpu_stream_ptx::{Check, Checks};
/// let checks = Checks::default().with(Check::GlobalRace).without(Check::Uninitialised).instruction_limit(1_000_000);
/// assert!(checks.has(Check::SharedRace) && !checks.has(Check::Uninitialised));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Checks {
    enabled: u8,
    pub(crate) instruction_limit: u64,
}

impl Default for Checks {
    fn default() -> Self {
        Self::none().with(Check::Uninitialised).with(Check::SharedRace).with(Check::Barrier).with(Check::Deadlock)
    }
}

impl Checks {
    /// Only those that guard the process.
    pub const fn none() -> Self {
        Self { enabled: 0, instruction_limit: u64::MAX }
    }

    /// Turns `check` on.
    pub const fn with(self, check: Check) -> Self {
        Self { enabled: self.enabled | check.bit(), ..self }
    }

    /// Turns `check` off.
    pub const fn without(self, check: Check) -> Self {
        Self { enabled: self.enabled & !check.bit(), ..self }
    }

    /// Stops a launch in which a warp has run more than this many instructions. By default there is no limit.
    pub const fn instruction_limit(self, instructions: u64) -> Self {
        Self { instruction_limit: instructions, ..self }
    }

    /// Whether `check` is on.
    pub const fn has(self, check: Check) -> bool {
        self.enabled & check.bit() != 0
    }
}
