//! The backend, and the probe that controls it.

use std::{
    alloc::Layout,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use gpu_stream_core::{
    Backend, Device, DeviceOptions, Event, EventKind, Grid, PriorityRange, Result, Stream, StreamId, StreamKind,
    StreamOptions,
    backend::{ALIGNMENT, Address, Attempt, DeviceInfo, KernelCode, KernelLimits, Region, Word, poll_until},
};

/// What a test tells the backend, and learns from it.
#[derive(Default)]
pub struct Probe {
    /// Records are numbered. Those up to `finished` are done.
    records: AtomicU64,
    finished: AtomicU64,
    pub queries: AtomicU64,
    pub trims: AtomicU64,
    pub unloads: AtomicU64,
    /// The call that panics, once, and what it does first.
    trap: Mutex<Option<(&'static str, Action)>>,
}

type Action = Box<dyn FnOnce() + Send>;

impl Probe {
    /// A device, and its probe.
    pub fn device(options: impl Into<DeviceOptions>) -> (Device<Probed>, Arc<Self>) {
        let device = Device::new(Probed::open(0).unwrap(), options);
        let probe = device.backend().probe.clone();
        (device, probe)
    }

    /// Finishes all work so far.
    pub fn finish(&self) {
        self.finished.store(self.records.load(SeqCst), SeqCst);
    }

    pub fn panic_in(&self, call: &'static str, first: impl FnOnce() + Send + 'static) {
        *self.trap.lock().unwrap() = Some((call, Box::new(first)));
    }

    fn enter(&self, call: &'static str) {
        let trap = self.trap.lock().unwrap().take_if(|(trapped, _)| *trapped == call);
        if let Some((_, first)) = trap {
            first();
            // Unlike `panic!`, this does not print.
            std::panic::resume_unwind(Box::new(call));
        }
    }

    fn stream(self: &Arc<Self>) -> Result<ProbedStream> {
        Ok(ProbedStream { id: StreamId::unique(), probe: self.clone() })
    }

    fn event(self: &Arc<Self>) -> Result<ProbedEvent> {
        Ok(ProbedEvent { record: AtomicU64::new(0), probe: self.clone() })
    }
}

pub struct Probed {
    info: DeviceInfo,
    probe: Arc<Probe>,
}

pub struct Function(Arc<Probe>);

impl Drop for Function {
    fn drop(&mut self) {
        self.0.unloads.fetch_add(1, SeqCst);
    }
}

pub struct ProbedEvent {
    record: AtomicU64,
    probe: Arc<Probe>,
}

impl Event for ProbedEvent {
    fn is_done(&self) -> Result<bool> {
        self.probe.queries.fetch_add(1, SeqCst);
        Ok(self.record.load(SeqCst) <= self.probe.finished.load(SeqCst))
    }

    fn synchronize(&self) -> Result<()> {
        poll_until(|| self.is_done())
    }
}

pub struct ProbedStream {
    id: StreamId,
    probe: Arc<Probe>,
}

impl Stream for ProbedStream {
    type Event = ProbedEvent;

    fn id(&self) -> StreamId {
        self.id
    }

    fn ordinal(&self) -> usize {
        0
    }

    fn kind(&self) -> StreamKind {
        StreamKind::NonBlocking
    }

    fn priority(&self) -> i32 {
        0
    }

    fn sibling(&self) -> Result<Self> {
        self.probe.stream()
    }

    fn event(&self, _: EventKind) -> Result<ProbedEvent> {
        self.probe.event()
    }

    fn record(&self, event: &ProbedEvent) -> Result<()> {
        self.probe.enter("record");
        event.record.store(self.probe.records.fetch_add(1, SeqCst) + 1, SeqCst);
        Ok(())
    }

    fn wait(&self, _: &ProbedEvent) -> Result<()> {
        self.probe.enter("wait");
        Ok(())
    }

    fn is_done(&self) -> Result<bool> {
        Ok(self.probe.records.load(SeqCst) <= self.probe.finished.load(SeqCst))
    }

    fn synchronize(&self) -> Result<()> {
        poll_until(|| self.is_done())
    }
}

fn layout(bytes: usize) -> Layout {
    Layout::from_size_align(bytes, ALIGNMENT).unwrap()
}

// SAFETY: no operation touches memory, so there is no order to keep, and the tests read none of it.
// Allocations come from the global allocator.
unsafe impl Backend for Probed {
    type Stream = ProbedStream;
    type Event = ProbedEvent;
    type Function = Function;
    type Gate = ();
    type Graph = ();

    fn device_count() -> Result<usize> {
        Ok(1)
    }

    fn open(ordinal: usize) -> Result<Self> {
        let info = DeviceInfo::new(ordinal, "probed".into(), usize::MAX, PriorityRange { least: 0, greatest: 0 });
        Ok(Self { info, probe: Arc::default() })
    }

    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn check(&self) -> Result<()> {
        Ok(())
    }

    fn stream(&self, _: &StreamOptions) -> Result<ProbedStream> {
        self.probe.stream()
    }

    fn event(&self, _: EventKind) -> Result<ProbedEvent> {
        self.probe.event()
    }

    fn gate(&self) -> Result<()> {
        Ok(())
    }

    fn hold(&self, _: &ProbedStream, (): &()) -> Result<()> {
        Ok(())
    }

    fn open_gate(&self, (): &()) {}

    fn alloc(&self, _: &ProbedStream, bytes: usize, attempt: Attempt) -> Result<Address> {
        self.alloc_pinned(bytes, attempt)
    }

    unsafe fn free(&self, _: Option<&ProbedStream>, address: Address, bytes: usize) {
        // SAFETY: both kinds of memory are allocated alike.
        unsafe { self.free_pinned(address, bytes) };
    }

    fn alloc_pinned(&self, bytes: usize, _: Attempt) -> Result<Address> {
        assert!(bytes > 0);
        // SAFETY: the size is not zero.
        let pointer = unsafe { std::alloc::alloc_zeroed(layout(bytes)) };
        assert!(!pointer.is_null());
        Ok(Address::of(pointer))
    }

    unsafe fn free_pinned(&self, address: Address, bytes: usize) {
        // SAFETY: `alloc_pinned` got this address for this layout.
        unsafe { std::alloc::dealloc(address.as_ptr(), layout(bytes)) };
    }

    unsafe fn fill(&self, _: &ProbedStream, _: Address, _: Word, _: usize) -> Result<()> {
        Ok(())
    }

    unsafe fn copy(&self, _: &ProbedStream, _: Region<'_, Self>, _: Region<'_, Self>, _: usize) -> Result<()> {
        Ok(())
    }

    fn load(&self, _: &KernelCode) -> Result<(Function, KernelLimits)> {
        Ok((Function(self.probe.clone()), KernelLimits::new(1024, 0)))
    }

    unsafe fn launch(&self, _: &ProbedStream, _: &Function, _: &Grid, _: &[u64]) -> Result<()> {
        Ok(())
    }

    unsafe fn replay(&self, _: &ProbedStream, (): &mut ()) -> Result<()> {
        Ok(())
    }

    fn trim(&self) -> Result<()> {
        self.probe.trims.fetch_add(1, SeqCst);
        Ok(())
    }
}
