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
}

impl From<Waits> for DeviceOptions {
    fn from(waits: Waits) -> Self {
        Self::default().waits(waits)
    }
}
