//! A backend's gate, and the operations that it stalls.

use std::sync::Arc;

use super::{DeviceCore, QueuePosition};
use crate::{
    backend::Backend,
    base::{Result, locks::Mutex},
};

/// Dropping it opens it.
pub(crate) struct GateCore<B: Backend> {
    pub(crate) raw: B::Gate,
    pub(crate) backend: Arc<B>,
    /// The holds at it; `None` once it is open.
    holds: Mutex<Option<Vec<QueuePosition<B>>>>,
}

impl<B: Backend> GateCore<B> {
    pub(crate) fn new(device: &DeviceCore<B>) -> Result<Arc<Self>> {
        device.reactor_core().process.check()?;
        let holds = Mutex::new(Some(Vec::new()));
        Ok(Arc::new(Self { raw: device.backend.gate()?, backend: device.backend.clone(), holds }))
    }

    /// Marks the operation at `hold` as a stall until the gate opens, so that no allocation waits for what follows it.
    pub(super) fn note_hold(&self, hold: QueuePosition<B>) {
        if let Some(holds) = &mut *self.holds.lock() {
            hold.queue.set_stall(hold.seq, true);
            holds.push(hold);
        }
    }

    pub(crate) fn open(&self) {
        let holds = self.holds.lock().take();
        holds.into_iter().flatten().for_each(|hold| hold.queue.set_stall(hold.seq, false));
        // Last, so that whoever sees the queue go on finds no stall left.
        self.backend.open_gate(&self.raw);
    }
}

impl<B: Backend> Drop for GateCore<B> {
    fn drop(&mut self) {
        self.open();
    }
}
