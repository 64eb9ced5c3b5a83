use std::{
    fmt,
    sync::{Arc, Mutex},
};

use crate::{device::DeviceState, lock, runner::StreamState};

/// The emulator's raw gate. Dropping it opens it.
pub struct CpuGate {
    pub(crate) state: Arc<GateState>,
    pub(crate) device: Arc<DeviceState>,
}

/// The streams that are parked here; `None` once the gate is open.
pub(crate) struct GateState(Mutex<Option<Vec<Arc<StreamState>>>>);

impl CpuGate {
    pub(crate) fn new(device: &Arc<DeviceState>) -> Self {
        Self { state: Arc::new(GateState(Mutex::new(Some(Vec::new())))), device: device.clone() }
    }

    pub(crate) fn open(&self) {
        let parked = lock(&self.state.0).take();
        parked.into_iter().flatten().for_each(StreamState::make_ready);
    }
}

impl GateState {
    /// Parks `stream` here, unless the gate is open. Says whether it did.
    pub(crate) fn park(&self, stream: &Arc<StreamState>) -> bool {
        lock(&self.0).as_mut().map(|parked| parked.push(stream.clone())).is_some()
    }
}

impl Drop for CpuGate {
    fn drop(&mut self) {
        self.open();
    }
}

impl fmt::Debug for CpuGate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CpuGate").field("is_open", &lock(&self.state.0).is_none()).finish()
    }
}
