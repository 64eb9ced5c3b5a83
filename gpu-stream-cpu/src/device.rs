//! One emulated device, and how it faults.
//!
//! A fault is raised at once, which stops new work from starting, but is shown only when the last running
//! piece has returned. So whoever sees it knows that nothing touches the device's memory any more.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, OnceLock, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
};

use gpu_stream_core::{
    Error, PriorityRange, Result, StreamId,
    backend::{DeviceInfo, Process, note_fault},
};

use crate::{EmulatorOptions, injection::Injection, lock, memory::Memory, runner::StreamState, schedule::Scheduler};

/// Those of current data-centre cards.
const PRIORITIES: PriorityRange = PriorityRange { least: 0, greatest: -5 };

/// What an emulated device's handles, streams and events share.
pub(crate) struct DeviceState {
    pub(crate) info: DeviceInfo,
    pub(crate) scheduler: Arc<Scheduler>,
    pub(crate) memory: Memory,
    pub(crate) injection: Injection,
    /// Also the lock that makes a submission to one of these streams atomic with its implicit waits.
    pub(crate) legacy: Mutex<LegacyStreams>,
    pub(crate) streams: Mutex<BTreeMap<StreamId, Weak<StreamState>>>,
    cause: OnceLock<String>,
    /// There is a fault, so no new work starts.
    raised: AtomicBool,
    /// All work has stopped too, so calls report the fault.
    shown: AtomicBool,
    was_returned: Arc<AtomicBool>,
    process: Process,
    /// How many gates of the whole emulator are shut and have been held at.
    pub(crate) shut_gates: Arc<AtomicUsize>,
    /// How many pieces of work are running.
    running: AtomicUsize,
}

/// A stream that is gone has no work left.
#[derive(Default)]
pub(crate) struct LegacyStreams {
    pub(crate) default: Weak<StreamState>,
    pub(crate) blocking: Vec<Weak<StreamState>>,
}

impl DeviceState {
    pub(crate) fn new(
        ordinal: usize,
        options: &EmulatorOptions,
        scheduler: &Arc<Scheduler>,
        shut_gates: &Arc<AtomicUsize>,
    ) -> Arc<Self> {
        let device = Arc::new(Self {
            info: DeviceInfo::new(ordinal, "CPU emulator".to_owned(), options.memory, PRIORITIES),
            scheduler: scheduler.clone(),
            memory: Memory::new(options.memory),
            injection: Injection::default(),
            legacy: Mutex::default(),
            streams: Mutex::default(),
            cause: OnceLock::new(),
            raised: AtomicBool::new(false),
            shown: AtomicBool::new(false),
            was_returned: Arc::default(),
            process: Process::current(),
            shut_gates: shut_gates.clone(),
            running: AtomicUsize::new(0),
        });
        scheduler.add_device(&device);
        device
    }

    /// The device's fault, for a caller that may pass it on to the program.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        self.process.check()?;
        self.fault().map_or(Ok(()), |cause| Err(self.returned(cause)))
    }

    #[cold]
    fn returned(&self, cause: &str) -> Error {
        note_fault(&self.was_returned);
        Error::Fault { cause: cause.to_owned() }
    }

    /// The cause of the device's fault.
    #[inline]
    pub(crate) fn fault(&self) -> Option<&str> {
        self.cause.get().filter(|_| self.shown.load(SeqCst)).map(String::as_str)
    }

    /// Whether some call has given the program this device's fault.
    pub(crate) fn has_returned_fault(&self) -> bool {
        self.was_returned.load(SeqCst)
    }

    pub(crate) fn owns(self: &Arc<Self>, owner: &Arc<Self>, what: &'static str) -> Result<()> {
        if Arc::ptr_eq(self, owner) { Ok(()) } else { Err(Error::WrongDevice { what }) }
    }

    pub(crate) fn live_streams(&self) -> Vec<Arc<StreamState>> {
        lock(&self.streams).values().filter_map(Weak::upgrade).collect()
    }

    /// Whether work may start. Ask only within `while_running`.
    #[inline]
    pub(crate) fn is_healthy(&self) -> bool {
        !self.raised.load(SeqCst)
    }

    /// Call only within `while_running`, whose end shows the fault.
    pub(crate) fn raise(&self, cause: String) {
        self.cause.get_or_init(|| cause);
        self.raised.store(true, SeqCst);
    }

    /// Raises a fault that the host has run into.
    pub(crate) fn raise_from_host(&self, cause: String) {
        self.while_running(|| self.raise(cause));
    }

    pub(crate) fn while_running<R>(&self, work: impl FnOnce() -> R) -> R {
        self.running.fetch_add(1, SeqCst);
        let result = work();
        self.running.fetch_sub(1, SeqCst);
        // Once the fault is raised nothing starts, so a count of zero after that is final.
        if !self.is_healthy() && self.running.load(SeqCst) == 0 && !self.shown.swap(true, SeqCst) {
            self.live_streams().iter().for_each(|stream| stream.discard());
        }
        result
    }
}
