//! What the streams and events of one device share, and how a fault stops its work.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, OnceLock, RwLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use gpu_stream::{Error, Result, StreamId, StreamKind};

/// Set once: to the time when a step finished, or when a gate was opened.
pub type Signal = Arc<OnceLock<Instant>>;

#[derive(Default)]
pub struct Context {
    pub ordinal: usize,
    /// The end of each busy stream's latest step.
    pub ends: Mutex<HashMap<StreamId, (StreamKind, Signal)>>,
    /// The gates that streams were held at, until they are seen to be open.
    pub gates: Mutex<Vec<Signal>>,
    /// A stream has waited for another device, whose gates this one cannot see.
    pub has_waited_for_peer: AtomicBool,
    fault: OnceLock<Error>,
    /// Work holds a read lock, so that a fault can wait until none runs: core frees memory once it sees one.
    running: RwLock<()>,
}

impl Context {
    pub fn new(ordinal: usize) -> Self {
        Self { ordinal, ..Self::default() }
    }

    pub fn check(&self) -> Result<()> {
        self.fault.get().cloned().map_or(Ok(()), Err)
    }

    /// A wrong "yes" only delays frees. A wrong "no" could make an allocation wait for good.
    pub fn may_be_held(&self) -> bool {
        let mut gates = self.gates.lock().unwrap();
        gates.retain(|gate| gate.get().is_none());
        !gates.is_empty() || self.has_waited_for_peer.load(Ordering::SeqCst)
    }

    /// Looks for a fault last, as work that a fault skipped still sets its signal.
    pub fn has_finished(&self, signals: &[Signal]) -> Result<bool> {
        let are_set = signals.iter().all(|signal| signal.get().is_some());
        self.check().map(|()| are_set)
    }

    /// Runs `work` unless the device has faulted, and makes its error the fault.
    pub fn run(&self, work: impl FnOnce() -> Result<()>) {
        let running = self.running.read().unwrap();
        let outcome = self.check().and_then(|()| work());
        drop(running);
        if let Err(error) = outcome {
            let _alone = self.running.write().unwrap();
            self.fault.get_or_init(|| Error::Fault { cause: error.to_string() });
        }
    }
}
