//! The emulator as a [`Backend`].

use std::{
    convert::Infallible,
    fmt,
    sync::{Arc, atomic::Ordering},
};

use gpu_stream_core::{
    Access, Backend, Error, EventKind, Grid, Place, Result, StreamOptions,
    backend::{Address, Attempt, DeviceInfo, KernelCode, KernelLimits, Region, Stepper, Word},
};

use crate::{
    CpuEvent, CpuGate, CpuStream, Emulator, EmulatorOptions,
    device::DeviceState,
    memory::ByteAccess,
    runner::Item,
    stream::{LOOK_EVERY, MOST_QUEUED},
    work::Work,
};

/// The most that any current card allows, so that the emulator refuses no launch that a GPU would take.
const SHARED_MEMORY: u32 = 227 << 10;

/// One emulated device. [`Backend::open`] gives one of a new [`Emulator`] with the default options; for
/// another device of the same one, as under [`explore`](crate::explore), use [`emulator`](Self::emulator).
#[derive(Clone)]
pub struct Cpu {
    pub(crate) device: Arc<DeviceState>,
    pub(crate) emulator: Emulator,
}

/// A kernel's CPU body, ready to launch.
#[derive(Debug)]
pub struct CpuFunction(Arc<KernelCode>);

impl Cpu {
    /// The machine that this device is part of, to open its other devices.
    pub fn emulator(&self) -> &Emulator {
        &self.emulator
    }

    /// Makes the `nth` allocation from now fail with [`Error::OutOfMemory`]; the next one is the first, and 0 is none.
    ///
    /// Device and pinned allocations both count, but not pinned memory that comes from the cache. A pinned
    /// one still succeeds if a block of its size comes back to the cache meanwhile.
    pub fn fail_allocation(&self, nth: u64) {
        self.device.injection.allocation.set(nth);
    }

    /// Makes the `nth` kernel that is launched from now fault when it runs; the next one is the first, and 0 is none.
    pub fn fault_kernel(&self, nth: u64) {
        self.device.injection.kernel.set(nth);
    }

    /// Whether a failure that was asked for has yet to be reached.
    pub fn has_pending_injection(&self) -> bool {
        self.device.injection.allocation.is_armed() || self.device.injection.kernel.is_armed()
    }

    /// Caps the bytes that can be allocated at once.
    pub fn cap_memory(&self, place: Place, bytes: usize) {
        self.device.memory.set_cap(place, bytes);
    }

    fn allocate(&self, place: Place, bytes: usize, attempt: Attempt, stream: Option<&CpuStream>) -> Result<Address> {
        self.check()?;
        if self.device.injection.fails_allocation(attempt) {
            return Err(Error::OutOfMemory { place, bytes });
        }
        self.device.memory.alloc(place, bytes, stream.map(|stream| &stream.0))
    }

    fn release(&self, address: Address) {
        if let Err(cause) = self.device.memory.release(address) {
            self.device.raise_from_host(cause);
        }
    }
}

// SAFETY: a stream's items run in order, and an event is a count of items that `completed` publishes after
// their writes. A fault shows only when nothing runs (see `device`). Memory comes from the global allocator
// with the right alignment, and each piece of work touches only the ranges that it was given.
unsafe impl Backend for Cpu {
    type Stream = CpuStream;
    type Event = CpuEvent;
    type Function = CpuFunction;
    type Gate = CpuGate;
    type Graph = Infallible;

    fn device_count() -> Result<usize> {
        Ok(EmulatorOptions::default().devices)
    }

    fn open(ordinal: usize) -> Result<Self> {
        Emulator::new(EmulatorOptions::default())?.open(ordinal)
    }

    fn info(&self) -> &DeviceInfo {
        &self.device.info
    }

    fn check(&self) -> Result<()> {
        self.device.check()
    }

    fn stream(&self, options: &StreamOptions) -> Result<CpuStream> {
        CpuStream::new(&self.device, options)
    }

    fn event(&self, kind: EventKind) -> Result<CpuEvent> {
        CpuEvent::new(&self.device, kind)
    }

    fn gate(&self) -> Result<CpuGate> {
        Ok(CpuGate::new(&self.device))
    }

    fn hold(&self, stream: &CpuStream, gate: &CpuGate) -> Result<()> {
        stream.0.device.owns(&gate.device, "gate")?;
        gate.note_hold();
        stream.enqueue(Some(Item::Hold(gate.state.clone()))).map(drop)
    }

    fn open_gate(&self, gate: &CpuGate) {
        gate.open();
    }

    fn alloc(&self, stream: &CpuStream, bytes: usize, attempt: Attempt) -> Result<Address> {
        self.allocate(Place::Device, bytes, attempt, Some(stream))
    }

    unsafe fn free(&self, stream: Option<&CpuStream>, address: Address, bytes: usize) {
        self.device.memory.uncharge(Place::Device, bytes);
        // A stream refuses only after a fault, when nothing runs any more.
        if stream.is_none_or(|stream| stream.enqueue(Some(Item::Work(Work::Free(address)))).is_err()) {
            self.release(address);
        }
    }

    fn alloc_pinned(&self, bytes: usize, attempt: Attempt) -> Result<Address> {
        self.allocate(Place::Pinned, bytes, attempt, None)
    }

    unsafe fn free_pinned(&self, address: Address, bytes: usize) {
        self.device.memory.uncharge(Place::Pinned, bytes);
        self.release(address);
    }

    unsafe fn fill(&self, stream: &CpuStream, address: Address, word: Word, count: usize) -> Result<()> {
        stream.submit(Work::Fill { address, word, count })
    }

    unsafe fn copy(
        &self,
        stream: &CpuStream,
        from: Region<'_, Self>,
        to: Region<'_, Self>,
        bytes: usize,
    ) -> Result<()> {
        let side = |region: Region<'_, Self>| (region.owner.device.clone(), region.address);
        stream.submit(Work::Copy { from: side(from), to: side(to), bytes })
    }

    fn load(&self, code: &KernelCode) -> Result<(CpuFunction, KernelLimits)> {
        self.check().map(|()| (CpuFunction(Arc::new(code.clone())), KernelLimits::new(1024, SHARED_MEMORY)))
    }

    #[inline]
    unsafe fn launch(&self, stream: &CpuStream, function: &CpuFunction, grid: &Grid, words: &[u64]) -> Result<()> {
        if self.device.injection.kernel.fires() {
            return stream.submit(Work::Fault(format!("an injected fault in kernel {:?}", function.0.name)));
        }
        stream.submit(Work::Launch {
            code: function.0.clone(),
            grid: *grid,
            words: smallvec::SmallVec::from_slice(words),
        })
    }

    unsafe fn replay(&self, _stream: &CpuStream, graph: &mut Infallible) -> Result<()> {
        match *graph {}
    }

    fn stream_depth(&self) -> usize {
        // As many as a raw stream may take.
        (MOST_QUEUED + LOOK_EVERY) as usize
    }

    fn shares_host_cores(&self) -> bool {
        true
    }

    fn is_any_gate_shut(&self) -> bool {
        self.device.shut_gates.load(Ordering::SeqCst) > 0
    }

    fn stepper(&self) -> Option<Arc<dyn Stepper>> {
        self.device.scheduler.stepper()
    }

    fn begin_host_access(&self, address: Address, bytes: usize, access: Access) -> Result<()> {
        self.device.memory.enter_on_host(&ByteAccess::new(address, bytes, access)).map_err(|cause| {
            let cause = format!("{cause}, on the host");
            self.device.raise_from_host(cause.clone());
            // Not yet a `Fault`: the work that the host ran into may still be running.
            Error::other(cause)
        })
    }

    fn end_host_access(&self, address: Address, bytes: usize, access: Access) {
        self.device.memory.leave_on_host(&ByteAccess::new(address, bytes, access));
    }
}

impl fmt::Debug for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cpu").field("ordinal", &self.device.info.ordinal).finish_non_exhaustive()
    }
}
