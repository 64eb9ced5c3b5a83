use std::{
    fmt,
    sync::{Arc, Mutex, atomic::Ordering::SeqCst},
};

use crate::{device::DeviceState, lock, runner::StreamState};

/// The emulator's raw gate. Dropping it opens it.
pub struct CpuGate {
    pub(crate) state: Arc<GateState>,
    pub(crate) device: Arc<DeviceState>,
}

/// A gate that has yet to open.
#[derive(Default)]
struct Shut {
    parked: Vec<Arc<StreamState>>,
    /// A stream was told to hold here, so it is among the emulator's shut gates.
    is_counted: bool,
}

/// `None` once the gate is open.
pub(crate) struct GateState(Mutex<Option<Shut>>);

impl CpuGate {
    pub(crate) fn new(device: &Arc<DeviceState>) -> Self {
        Self { state: Arc::new(GateState(Mutex::new(Some(Shut::default())))), device: device.clone() }
    }

    pub(crate) fn note_hold(&self) {
        if let Some(shut) = lock(&self.state.0).as_mut().filter(|shut| !shut.is_counted) {
            shut.is_counted = true;
            self.device.shut_gates.fetch_add(1, SeqCst);
        }
    }

    pub(crate) fn open(&self) {
        let Some(shut) = lock(&self.state.0).take() else { return };
        self.device.shut_gates.fetch_sub(shut.is_counted.into(), SeqCst);
        shut.parked.into_iter().for_each(StreamState::make_ready);
    }
}

impl GateState {
    /// Parks `stream` here, unless the gate is open. Says whether it did.
    pub(crate) fn park(&self, stream: &Arc<StreamState>) -> bool {
        lock(&self.0).as_mut().map(|shut| shut.parked.push(stream.clone())).is_some()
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
