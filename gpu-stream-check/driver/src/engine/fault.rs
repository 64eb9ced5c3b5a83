//! Sticky faults. One stops the work of its own context, and fails the calls of every context on its device.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::SeqCst},
};

use crate::abi::{Result, Status};

/// The first fault, or zero.
#[derive(Default)]
struct FirstFault(AtomicU32);

impl FirstFault {
    fn raise(&self, status: Status) {
        _ = self.0.compare_exchange(0, status.0, SeqCst, SeqCst);
    }

    fn check(&self) -> Result {
        match Status(self.0.load(SeqCst)) {
            Status::SUCCESS => Ok(()),
            fault => Err(fault),
        }
    }
}

#[derive(Default)]
pub(crate) struct DeviceFault(FirstFault);

impl DeviceFault {
    pub(crate) fn check(&self) -> Result {
        self.0.check()
    }
}

pub(crate) struct ContextFault {
    own: FirstFault,
    device: &'static DeviceFault,
}

impl ContextFault {
    pub(crate) fn new(device: &'static DeviceFault) -> Arc<Self> {
        Arc::new(Self { own: FirstFault::default(), device })
    }

    /// What the context's calls return.
    pub(crate) fn check(&self) -> Result {
        self.device.check()
    }

    /// Ends the context's work, as it is being destroyed.
    pub(crate) fn stop_work(&self) {
        self.own.raise(Status::CONTEXT_IS_DESTROYED);
    }

    /// Whether the context's work may go on.
    pub(super) fn check_work(&self) -> Result {
        self.own.check()
    }

    pub(super) fn raise(&self, status: Status) {
        if self.check_work().is_ok() && status != Status::CONTEXT_IS_DESTROYED {
            self.own.raise(status);
            self.device.0.raise(status);
        }
    }
}
