//! The emulator as a [`Backend`].

use std::{
    convert::Infallible,
    fmt,
    ops::Range,
    sync::{Arc, atomic::Ordering},
};

use gpu_stream_core::{
    Access, Backend, Error, EventKind, GpuCode, Grid, Place, Result, StreamOptions,
    backend::{
        Address, ArgumentWords, Attempt, CopyShape, DeviceInfo, EntryPoint, FirstContents, KernelCode, KernelLimits,
        LaunchContext, LoadedModule, MemoryAccess, Region, Stepper, Word, check_block_shape,
    },
};

use crate::{
    Bodies, CpuEvent, CpuFunction, CpuGate, CpuStream, Emulator, EmulatorOptions, Mismatch, Report,
    device::DeviceState,
    function::{self, Body, SkippedModule, bad_kernel},
    ptx::{PtxBody, PtxLaunch, PtxModule},
    runner::Item,
    storage::junk_in_device_memory,
    stream::{LOOK_EVERY, MOST_QUEUED},
    tripwire::{Kept, range_access},
    work::{CopySide, Work},
};

/// One emulated device. [`Backend::open`] gives one of a new [`Emulator`] with the default options; for
/// another device of the same one, as under [`explore`](crate::explore), use [`emulator`](Self::emulator).
#[derive(Clone)]
pub struct Cpu {
    pub(crate) device: Arc<DeviceState>,
    pub(crate) emulator: Emulator,
}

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

    /// What a check found in a GPU body, if that is why the device has faulted. The fault's cause is its text.
    pub fn report(&self) -> Option<&Report> {
        self.device.fault()?.report()
    }

    /// Where a kernel's two bodies differ, if that is why the device has faulted. The fault's cause is its text.
    pub fn mismatch(&self) -> Option<&Mismatch> {
        self.device.fault()?.mismatch()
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

    /// Submits a launch of `body`, or the fault that was asked for in its place.
    #[inline]
    fn submit_launch(&self, stream: &CpuStream, body: &Body, launch: impl FnOnce() -> Work) -> Result<()> {
        if self.device.injection.kernel.fires() {
            return stream.submit(Work::Fault(format!("an injected fault in kernel {:?}", body.name)));
        }
        stream.submit(launch())
    }

    #[inline(never)]
    fn submit_ptx_launch(
        &self,
        stream: &CpuStream,
        (body, ptx, grid): (&Body, &PtxBody, &Grid),
        launch: impl FnOnce() -> PtxLaunch,
    ) -> Result<()> {
        ptx.kernel.required_threads().map_or(Ok(()), |required| check_block_shape(grid, required))?;
        self.submit_launch(stream, body, || Work::LaunchPtx(Box::new(launch())))
    }

    /// Why CUDA would not take the range as memory of this kind. Any host memory can stand in for the device's.
    fn reason_to_refuse(&self, place: Place, range: &Range<usize>) -> Option<&'static str> {
        let owner = self.emulator.devices().iter().find(|device| device.memory.tripwire().has_allocated(range));
        match (place, owner) {
            (Place::Device, None) => None,
            (Place::Device, Some(owner)) if !Arc::ptr_eq(owner, &self.device) => Some("it is another device's"),
            (Place::Device, Some(owner)) => (!owner.memory.tripwire().has_in_one_block(range))
                .then_some("it reaches past the end of its allocation"),
            (_, None) if self.emulator.pinned_regions().insert(range) => None,
            _ => Some("some of it is pinned already"),
        }
    }
}

fn side(region: Region<'_, Cpu>, pitch: usize) -> CopySide {
    CopySide { owner: region.owner.device.clone(), place: region.place, address: region.address, pitch }
}

// SAFETY: a stream's items run in order, and an event is a count of items that `completed` publishes after
// their writes. A fault shows only when nothing runs (see `device`). Memory comes from the global allocator
// or from a map, with the right alignment, and each piece of work touches only the ranges that it was given.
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

    /// Not where that would hide a missing write, commit more of the host's memory, or pass an injected failure by.
    fn may_recycle(&self, bytes: usize, contents: FirstContents) -> bool {
        contents == FirstContents::Written && junk_in_device_memory(bytes) == bytes && !self.has_pending_injection()
    }

    fn note_unwritten(&self, address: Address, bytes: usize) {
        if bytes > 0 && !self.device.ptx.options.skip_kernel_bodies {
            self.device.memory.unwritten.add(range_access(address, bytes, Access::Write).extent.hull());
        }
    }

    unsafe fn note_unwritten_on(
        &self,
        stream: &CpuStream,
        address: Address,
        bytes: usize,
        allocated: usize,
    ) -> Result<()> {
        if bytes == 0 || self.device.ptx.options.skip_kernel_bodies {
            return Ok(());
        }
        self.device.memory.unwritten.expect_more();
        stream.submit(Work::Unwrite { address, bytes, allocated })
    }

    fn note_writes(&self, stream: &CpuStream, accesses: impl Iterator<Item = MemoryAccess>) -> Result<()> {
        match self.device.memory.unwritten.may_have_any_later() {
            true => stream.submit(Work::NoteWrites(accesses.collect())),
            false => Ok(()),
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

    unsafe fn zero_new(&self, stream: &CpuStream, address: Address, bytes: usize) -> Result<()> {
        stream.submit(Work::ZeroNew { address, bytes })
    }

    unsafe fn copy(
        &self,
        stream: &CpuStream,
        from: Region<'_, Self>,
        to: Region<'_, Self>,
        bytes: usize,
    ) -> Result<()> {
        stream.submit(Work::Copy { from: side(from, bytes), to: side(to, bytes), width: bytes, height: 1 })
    }

    unsafe fn copy_2d(
        &self,
        stream: &CpuStream,
        from: Region<'_, Self>,
        to: Region<'_, Self>,
        shape: CopyShape,
    ) -> Result<()> {
        let CopyShape { width, height, from_pitch, to_pitch, .. } = shape;
        stream.submit(Work::Copy { from: side(from, from_pitch), to: side(to, to_pitch), width, height })
    }

    unsafe fn register(&self, place: Place, address: Address, bytes: usize, access: Access) -> Result<Address> {
        self.check()?;
        let range = range_access(address, bytes, access).extent.hull();
        if let Some(reason) = self.reason_to_refuse(place, &range) {
            return Err(Error::BadMemory { reason: reason.to_owned() });
        }
        self.device.memory.tripwire().register(&range);
        // It may be a part of an allocation of ours, and its lender vouches for its contents.
        self.device.memory.unwritten.mark(&range.into());
        Ok(address)
    }

    unsafe fn unregister(&self, place: Place, address: Address, bytes: usize) {
        let range = range_access(address, bytes, Access::Write).extent.hull();
        if place != Place::Device {
            self.emulator.pinned_regions().remove(&range);
        }
        let unregistered = self.device.memory.tripwire().unregister(&range);
        unregistered.unwrap_or_else(|cause| self.device.raise_from_host(cause));
    }

    fn load(&self, code: &KernelCode) -> Result<(CpuFunction, KernelLimits)> {
        self.check()?;
        let skips = self.device.ptx.options.skip_kernel_bodies;
        let Some((gpu, entry)) = code.gpu.as_ref().filter(|_| !skips && self.runs_gpu_body(code)) else {
            return Ok((CpuFunction::new(code, skips), function::limits(self.info())));
        };
        let missing = || bad_kernel(&code.name, format!("its code has no entry point {entry:?}"));
        let EntryPoint { function, limits, .. } =
            PtxModule::load(&self.device, gpu, &code.name)?.function(entry)?.ok_or_else(missing)?;
        Ok((self.bind_function(&function, code).unwrap_or(function), limits))
    }

    fn runs_gpu_body(&self, code: &KernelCode) -> bool {
        let options = &self.device.ptx.options;
        !code.has_host_body() || options.skip_kernel_bodies || options.bodies_of(&code.name) != Bodies::Rust
    }

    fn load_module(&self, code: &GpuCode, kernel: &str) -> Result<Box<dyn LoadedModule<Self>>> {
        self.check()?;
        match self.device.ptx.options.skip_kernel_bodies {
            true => Ok(Box::new(SkippedModule(function::limits(self.info())))),
            false => Ok(Box::new(PtxModule::load(&self.device, code, kernel)?)),
        }
    }

    fn bind_function(&self, function: &CpuFunction, code: &KernelCode) -> Option<CpuFunction> {
        function.0.ptx.as_ref().map(|ptx| ptx.bound_to(code))
    }

    #[inline]
    unsafe fn launch(
        &self,
        stream: &CpuStream,
        CpuFunction(body): &CpuFunction,
        grid: &Grid,
        words: &[u64],
    ) -> Result<()> {
        if let Some(ptx) = &body.ptx {
            let launch = || PtxLaunch::on_raw_stream(body, grid, words, &stream.0.name);
            return self.submit_ptx_launch(stream, (body, ptx, grid), launch);
        }
        self.submit_launch(stream, body, || Work::launch(body, grid, words, Box::default()))
    }

    #[inline]
    unsafe fn launch_with(
        &self,
        stream: &CpuStream,
        CpuFunction(body): &CpuFunction,
        (grid, arguments): (&Grid, ArgumentWords<'_>),
        context: impl LaunchContext,
    ) -> Result<()> {
        if let Some(ptx) = &body.ptx {
            let launch = move || PtxLaunch::new(body, (grid, arguments), context.describe());
            return self.submit_ptx_launch(stream, (body, ptx, grid), launch);
        }
        let listed = match body.params {
            [] => context.accesses().filter(|access| !access.extent.is_empty()).collect(),
            _ => Box::default(),
        };
        self.submit_launch(stream, body, || Work::launch(body, grid, arguments.words, listed))
    }

    fn needs_description(&self, CpuFunction(body): &CpuFunction) -> bool {
        body.ptx.is_some()
    }

    fn resident_blocks(&self, function: &CpuFunction, grid: &Grid) -> Result<u32> {
        self.check().map(|()| function::resident_blocks(self.info(), &function.0, grid))
    }

    fn free_memory(&self) -> Result<Option<usize>> {
        self.check().map(|()| Some(self.device.memory.free_on_device()))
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

    /// As on CUDA, so that the counters agree.
    fn may_build_graphs(&self) -> bool {
        !self.is_any_gate_shut()
    }

    fn stepper(&self) -> Option<Arc<dyn Stepper>> {
        self.device.scheduler.stepper()
    }

    fn begin_host_access(&self, address: Address, bytes: usize, access: Access) -> Result<()> {
        let entered = self.device.memory.tripwire().enter(&[range_access(address, bytes, access)], Kept::Indexed);
        entered.map_err(|cause| {
            let cause = format!("{cause}, on the host");
            self.device.raise_from_host(cause.clone());
            // Not yet a `Fault`: the work that the host ran into may still be running.
            Error::other(cause)
        })
    }

    fn end_host_access(&self, address: Address, bytes: usize, access: Access) {
        self.device.memory.tripwire().leave(&[range_access(address, bytes, access)], Kept::Indexed);
    }
}

impl fmt::Debug for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cpu").field("ordinal", &self.device.info.ordinal).finish_non_exhaustive()
    }
}
