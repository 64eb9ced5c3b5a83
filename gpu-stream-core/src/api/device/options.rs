use crate::{
    base::Idle,
    order::Waits,
    sync::{Drive, ReactorOptions},
};

/// How to set up a [`Device`](crate::Device). A [`Waits`] converts to the defaults with that mode.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DeviceOptions {
    /// What happens to a conflicting access that nothing orders.
    pub waits: Waits,
    /// Who drives completions, and how threads wait.
    pub reactor: ReactorOptions,
    /// How many of the latest operations [`Device::take_trace`](crate::Device::take_trace) keeps. Zero is off.
    pub trace: usize,
    /// The cap on memory of each kind that dropped buffers keep for unfinished work. Over it, an allocation waits for
    /// that work, unless it is behind a shut gate or a host step.
    ///
    /// By default 1 GiB, or for device memory an eighth of the device if that is more.
    pub dropped_bytes: Option<usize>,
    /// The cap on pinned memory that is kept for reuse. By default twice the peak in use, plus 256 MiB.
    ///
    /// It is enforced when new pinned memory is allocated and when the device is synchronized, if no gate is shut.
    pub pinned_cache_bytes: Option<usize>,
    /// The cap on events that the device keeps for reuse. By default 4,096.
    pub spare_events: Option<usize>,
    /// How many threads help a large upload or download to copy. The first starts them, and they stay until
    /// [`Device::trim`](crate::Device::trim). By default one less than there are cores, and at most 11. More than 64 count as 64.
    pub staging_threads: Option<usize>,
    /// The cap on graphs that [batches](crate::Queue::batch) keep for each stream. By default 64. Over it, the one that
    /// has been unused for longest goes.
    pub batch_graphs: Option<usize>,
    /// The cap on device memory that each stream keeps between batches, so that their temporaries get the same addresses
    /// again. By default 1 GiB, or an eighth of the device if that is more.
    pub batch_bytes: Option<usize>,
    /// Whether [keyed](crate::Foreign::keyed) foreign work is captured every time, and refused with
    /// [`Error::IncompleteKey`](crate::Error::IncompleteKey) if it differs from the last with its key. It is slow, so it is for tests.
    pub check_foreign_keys: bool,
}

impl DeviceOptions {
    /// Sets what happens to a conflicting access that nothing orders.
    #[must_use]
    pub fn waits(self, waits: Waits) -> Self {
        Self { waits, ..self }
    }

    /// Sets who drives completions.
    #[must_use]
    pub fn drive(self, drive: Drive) -> Self {
        Self { reactor: self.reactor.drive(drive), ..self }
    }

    /// Sets what threads do while they wait.
    #[must_use]
    pub fn idle(self, idle: Idle) -> Self {
        Self { reactor: self.reactor.idle(idle), ..self }
    }

    /// Turns tracing on, for at most the latest `operations`. Each costs two timing events.
    #[must_use]
    pub fn trace(self, operations: usize) -> Self {
        Self { trace: operations, ..self }
    }

    /// Sets the cap on [dropped memory](field@Self::dropped_bytes).
    #[must_use]
    pub fn dropped_bytes(self, bytes: usize) -> Self {
        Self { dropped_bytes: Some(bytes), ..self }
    }

    /// Sets the cap on the [pinned cache](field@Self::pinned_cache_bytes).
    #[must_use]
    pub fn pinned_cache_bytes(self, bytes: usize) -> Self {
        Self { pinned_cache_bytes: Some(bytes), ..self }
    }

    /// Sets the cap on events that are kept for reuse.
    #[must_use]
    pub fn spare_events(self, count: usize) -> Self {
        Self { spare_events: Some(count), ..self }
    }

    /// Sets the number of [staging threads](field@Self::staging_threads).
    #[must_use]
    pub fn staging_threads(self, count: usize) -> Self {
        Self { staging_threads: Some(count), ..self }
    }

    /// Sets the cap on each stream's [cached graphs](field@Self::batch_graphs).
    #[must_use]
    pub fn batch_graphs(self, count: usize) -> Self {
        Self { batch_graphs: Some(count), ..self }
    }

    /// Sets the cap on each stream's [memory for temporaries](field@Self::batch_bytes).
    #[must_use]
    pub fn batch_bytes(self, bytes: usize) -> Self {
        Self { batch_bytes: Some(bytes), ..self }
    }

    /// Turns the [check of foreign keys](field@Self::check_foreign_keys) on or off.
    #[must_use]
    pub fn check_foreign_keys(self, check_foreign_keys: bool) -> Self {
        Self { check_foreign_keys, ..self }
    }
}

impl From<Waits> for DeviceOptions {
    fn from(waits: Waits) -> Self {
        Self::default().waits(waits)
    }
}
