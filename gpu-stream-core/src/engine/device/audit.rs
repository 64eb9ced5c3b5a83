//! What a test runner may ask of a device after the test has dropped it.

use std::sync::{Arc, Weak, atomic::Ordering};

use super::DeviceCore;
use crate::{
    backend::{Backend, DeviceAudit},
    base::{Error, Place, Result},
    sync::ReactorCore,
};

pub(super) struct Audit<B: Backend> {
    reactor: Arc<ReactorCore>,
    /// Any buffer or event that is still held keeps it alive.
    device: Weak<DeviceCore<B>>,
}

impl<B: Backend> Audit<B> {
    pub(super) fn of(device: &Arc<DeviceCore<B>>) -> Self {
        Self { reactor: device.reactor_core().clone(), device: Arc::downgrade(device) }
    }
}

impl<B: Backend> DeviceAudit for Audit<B> {
    fn finish_callbacks(&self) -> Result<()> {
        self.reactor.synchronize()
    }

    fn finish_work(&self) -> Result<()> {
        self.device.upgrade().map_or(Ok(()), |device| device.synchronize())
    }

    fn take_panics(&self) -> Vec<Error> {
        self.reactor.panics.take()
    }

    fn held(&self) -> [(&'static str, usize); 4] {
        let [events, device_bytes, pinned_bytes] = self.device.upgrade().map_or([0; 3], |device| {
            device.timelines.sweep_all();
            [device.held_events.load(Ordering::Relaxed), device.device_bytes(), device.heap.in_use(Place::Pinned)]
        });
        [
            ("leases", self.reactor.leases.load(Ordering::Relaxed)),
            ("events", events),
            ("bytes of device memory", device_bytes),
            ("bytes of pinned memory", pinned_bytes),
        ]
    }
}
