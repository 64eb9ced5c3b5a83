//! The emulator with one defect.

use std::{convert::Infallible, sync::Arc};

use gpu_stream::{
    Backend, Error, EventKind, Grid, Priority, Result, StreamKind, StreamOptions,
    backend::{Address, Attempt, DeviceInfo, KernelCode, KernelLimits, Region, Stepper, Word},
    cpu::{Cpu, CpuFunction, CpuGate, CpuStream},
};

use crate::stream::{BrokenEvent, BrokenStream};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Defect {
    WaitDoesNothing,
    /// A wait takes the record that is current at the stream's next call.
    WaitBindsLate,
    /// An event is done as soon as it is recorded.
    EventDoneEarly,
    /// A copy overtakes the fill before it.
    ReordersInStream,
    /// All streams are one.
    SerialisesStreams,
    /// A free in stream order happens at the call.
    FreesEarly,
    /// A fault reads as success.
    SwallowsFaults,
    /// Blocking streams and the legacy default stream do not follow each other.
    NoLegacyOrder,
    IgnoresPriority,
}

#[derive(Clone)]
pub struct Broken {
    pub cpu: Cpu,
    defect: Option<Defect>,
    /// For [`Defect::SerialisesStreams`].
    only_stream: CpuStream,
}

impl Broken {
    pub fn new(cpu: Cpu, defect: Option<Defect>) -> Self {
        let only_stream = cpu.stream(&"all streams".into()).expect("the device is new");
        Self { cpu, defect, only_stream }
    }

    pub fn has(&self, defect: Defect) -> bool {
        self.defect == Some(defect)
    }

    /// What the backend says for `result`: under [`Defect::SwallowsFaults`], `success` for a fault.
    pub fn report<T>(&self, result: Result<T>, success: T) -> Result<T> {
        match result {
            Err(Error::Fault { .. }) if self.has(Defect::SwallowsFaults) => Ok(success),
            result => result,
        }
    }
}

fn unwrapped(region: Region<'_, Broken>) -> Region<'_, Cpu> {
    Region { owner: &region.owner.cpu, place: region.place, address: region.address }
}

// SAFETY: without a defect it passes every call on. With one it breaks the contract on purpose; but under a seeded
// schedule one piece of work runs at a time, and the emulator's tripwire stops any that would touch freed memory.
unsafe impl Backend for Broken {
    type Stream = BrokenStream;
    type Event = BrokenEvent;
    type Function = CpuFunction;
    type Gate = CpuGate;
    type Graph = Infallible;

    fn device_count() -> Result<usize> {
        Cpu::device_count()
    }

    fn open(ordinal: usize) -> Result<Self> {
        Ok(Self::new(Cpu::open(ordinal)?, None))
    }

    fn info(&self) -> &DeviceInfo {
        self.cpu.info()
    }

    fn check(&self) -> Result<()> {
        self.report(self.cpu.check(), ())
    }

    fn stream(&self, options: &StreamOptions) -> Result<BrokenStream> {
        let inner = match self.defect {
            Some(Defect::SerialisesStreams) => self.only_stream.clone(),
            Some(Defect::NoLegacyOrder) => self.cpu.stream(&options.clone().kind(StreamKind::NonBlocking))?,
            Some(Defect::IgnoresPriority) => self.cpu.stream(&options.clone().priority(Priority::default()))?,
            _ => self.cpu.stream(options)?,
        };
        Ok(BrokenStream::new(self, inner, options.kind))
    }

    fn event(&self, kind: EventKind) -> Result<BrokenEvent> {
        BrokenEvent::new(self, kind)
    }

    fn gate(&self) -> Result<CpuGate> {
        self.cpu.gate()
    }

    fn hold(&self, stream: &BrokenStream, gate: &CpuGate) -> Result<()> {
        self.cpu.hold(stream.flushed()?, gate)
    }

    fn open_gate(&self, gate: &CpuGate) {
        self.cpu.open_gate(gate);
    }

    fn alloc(&self, stream: &BrokenStream, bytes: usize, attempt: Attempt) -> Result<Address> {
        self.cpu.alloc(stream.flushed()?, bytes, attempt)
    }

    unsafe fn free(&self, stream: Option<&BrokenStream>, address: Address, bytes: usize) {
        let stream = stream.filter(|_| !self.has(Defect::FreesEarly)).and_then(|stream| stream.flushed().ok());
        // SAFETY: the caller's duty, or else see above.
        unsafe { self.cpu.free(stream, address, bytes) };
    }

    fn alloc_pinned(&self, bytes: usize, attempt: Attempt) -> Result<Address> {
        self.cpu.alloc_pinned(bytes, attempt)
    }

    unsafe fn free_pinned(&self, address: Address, bytes: usize) {
        // SAFETY: the caller's duty.
        unsafe { self.cpu.free_pinned(address, bytes) };
    }

    unsafe fn fill(&self, stream: &BrokenStream, address: Address, word: Word, count: usize) -> Result<()> {
        let cpu = self.cpu.clone();
        // SAFETY: the caller's duty. A fill that is put off is submitted before any record or free on the stream.
        let fill = move |inner: &CpuStream| unsafe { cpu.fill(inner, address, word, count) };
        stream.submit_or_put_off(Defect::ReordersInStream, fill)
    }

    unsafe fn copy(
        &self,
        stream: &BrokenStream,
        from: Region<'_, Self>,
        to: Region<'_, Self>,
        bytes: usize,
    ) -> Result<()> {
        let inner = if self.has(Defect::ReordersInStream) { &stream.inner } else { stream.flushed()? };
        // SAFETY: the caller's duty, or else see above.
        unsafe { self.cpu.copy(inner, unwrapped(from), unwrapped(to), bytes) }
    }

    fn load(&self, code: &KernelCode) -> Result<(CpuFunction, KernelLimits)> {
        self.cpu.load(code)
    }

    unsafe fn launch(&self, stream: &BrokenStream, function: &CpuFunction, grid: &Grid, words: &[u64]) -> Result<()> {
        // SAFETY: the caller's duty.
        unsafe { self.cpu.launch(stream.flushed()?, function, grid, words) }
    }

    unsafe fn replay(&self, _stream: &BrokenStream, graph: &mut Infallible) -> Result<()> {
        match *graph {}
    }

    fn is_any_gate_shut(&self) -> bool {
        self.cpu.is_any_gate_shut()
    }

    fn stepper(&self) -> Option<Arc<dyn Stepper>> {
        self.cpu.stepper()
    }
}
