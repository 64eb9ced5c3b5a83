//! The CUDA driver as a [`Backend`].

use std::{fmt, sync::Arc};

use gpu_stream_core::{
    Access, Backend, Event, EventKind, GpuCode, Grid, Place, Result, StreamOptions,
    backend::{
        Address, ArgumentSlot, ArgumentWords, Attempt, CapturedWork, CopyShape, DeviceInfo, EntryPoint, FirstContents,
        GraphBuilder, KernelCode, KernelLimits, LaunchContext, LoadedModule, Region, Word,
    },
};

use crate::{
    CudaEvent, CudaFunction, CudaGate, CudaGraph, CudaStream,
    context::Context,
    copy,
    driver::{Driver, call},
    gate::{self, Gates},
    graph::{Builder, Captured},
    memory::{self, MemoryPool},
    module::{CudaModule, bad_kernel},
    registration,
};

/// Just under the number of launches at which the driver blocks, which also stops other threads' creating and destroying.
const STREAM_DEPTH: usize = 1016;

/// One CUDA device. [`Backend::open`] uses its primary context, which the CUDA runtime uses too.
pub struct Cuda {
    pub(crate) info: DeviceInfo,
    pub(crate) pool: MemoryPool,
    pub(crate) gates: Arc<Gates>,
    /// A query of any event gives the context's fault.
    pub(crate) probe: CudaEvent,
    pub(crate) context: Arc<Context>,
}

// SAFETY: the order of streams and events is the driver's own. The driver aligns allocations to 256 bytes, and each operation passes on
// just the ranges that it was given.
unsafe impl Backend for Cuda {
    type Stream = CudaStream;
    type Event = CudaEvent;
    type Function = CudaFunction;
    type Gate = CudaGate;
    type Graph = CudaGraph;

    fn device_count() -> Result<usize> {
        Driver::load()?.device_count()
    }

    fn open(ordinal: usize) -> Result<Self> {
        Self::on_primary_context(ordinal)
    }

    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn check(&self) -> Result<()> {
        self.probe.is_done().map(drop)
    }

    fn stream(&self, options: &StreamOptions) -> Result<CudaStream> {
        CudaStream::new(&self.context, options.kind, self.info.priorities.resolve(options.priority))
            .inspect(|stream| stream.name_for_profilers(&options.name))
    }

    fn event(&self, kind: EventKind) -> Result<CudaEvent> {
        CudaEvent::new(&self.context, kind)
    }

    fn gate(&self) -> Result<CudaGate> {
        self.gates.gate()
    }

    fn hold(&self, stream: &CudaStream, gate: &CudaGate) -> Result<()> {
        gate.hold(stream)
    }

    fn open_gate(&self, gate: &CudaGate) {
        gate.open();
    }

    fn alloc(&self, stream: &CudaStream, bytes: usize, attempt: Attempt) -> Result<Address> {
        self.pool.alloc(stream, bytes, attempt)
    }

    unsafe fn free(&self, stream: Option<&CudaStream>, address: Address, _bytes: usize) {
        // SAFETY: the caller's duty.
        unsafe { self.pool.free(stream, address) };
    }

    /// The sanitizer must see each free, or it would miss a use after one.
    fn may_recycle(&self, _: usize, _: FirstContents) -> bool {
        self.context.sanitizer.is_none()
    }

    fn alloc_pinned(&self, bytes: usize, _attempt: Attempt) -> Result<Address> {
        memory::alloc_pinned(&self.context, bytes)
    }

    unsafe fn free_pinned(&self, address: Address, _bytes: usize) {
        // SAFETY: the caller's duty.
        unsafe { memory::free_pinned(&self.context, address) };
    }

    unsafe fn fill(&self, stream: &CudaStream, address: Address, word: Word, count: usize) -> Result<()> {
        let (entered, stream) = (self.context.enter(), stream.cu_stream());
        // SAFETY: the caller's duty.
        unsafe {
            match word {
                Word::U8(value) => call!(entered, cuMemsetD8Async(address.0, value, count, stream)),
                Word::U16(value) => call!(entered, cuMemsetD16Async(address.0, value, count, stream)),
                Word::U32(value) => call!(entered, cuMemsetD32Async(address.0, value, count, stream)),
            }
        }
    }

    unsafe fn copy(
        &self,
        stream: &CudaStream,
        from: Region<'_, Self>,
        to: Region<'_, Self>,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: the caller's duty.
        unsafe { copy::copy(stream, from, to, bytes) }
    }

    unsafe fn copy_2d(
        &self,
        stream: &CudaStream,
        from: Region<'_, Self>,
        to: Region<'_, Self>,
        shape: CopyShape,
    ) -> Result<()> {
        // SAFETY: the caller's duty.
        unsafe { copy::copy_2d(stream, from, to, shape) }
    }

    unsafe fn register(&self, place: Place, address: Address, bytes: usize, access: Access) -> Result<Address> {
        match place {
            Place::Device => registration::check_device_memory(&self.context, address, bytes).map(|()| address),
            // SAFETY: the caller's duty.
            _ => unsafe { registration::pin(&self.context, address, bytes, access) },
        }
    }

    unsafe fn unregister(&self, place: Place, address: Address, _bytes: usize) {
        if place != Place::Device {
            // SAFETY: the caller's duty.
            unsafe { registration::unpin(&self.context, address) };
        }
    }

    fn load(&self, code: &KernelCode) -> Result<(CudaFunction, KernelLimits)> {
        let (gpu, entry) = code.gpu.as_ref().ok_or_else(|| bad_kernel(&code.name, "it has no body for CUDA"))?;
        let missing = || bad_kernel(&code.name, &format!("its code has no entry point {entry:?}"));
        let EntryPoint { mut function, limits, .. } =
            CudaModule::load(self, gpu, &code.name)?.function(entry)?.ok_or_else(missing)?;
        function.slots = ArgumentSlot::of_signature(code.params);
        Ok((function, limits))
    }

    fn runs_gpu_body(&self, _code: &KernelCode) -> bool {
        true
    }

    fn load_module(&self, code: &GpuCode, kernel: &str) -> Result<Box<dyn LoadedModule<Self>>> {
        Ok(Box::new(CudaModule::load(self, code, kernel)?))
    }

    #[inline]
    unsafe fn launch(&self, stream: &CudaStream, function: &CudaFunction, grid: &Grid, words: &[u64]) -> Result<()> {
        // SAFETY: the caller's duty.
        unsafe { function.launch(stream, grid, ArgumentWords { words, slots: &function.slots }) }
    }

    #[inline]
    unsafe fn launch_with(
        &self,
        stream: &CudaStream,
        function: &CudaFunction,
        (grid, arguments): (&Grid, ArgumentWords<'_>),
        _context: impl LaunchContext,
    ) -> Result<()> {
        // SAFETY: the caller's duty.
        unsafe { function.launch(stream, grid, arguments) }
    }

    fn resident_blocks(&self, function: &CudaFunction, grid: &Grid) -> Result<u32> {
        Ok(function.blocks_per_multiprocessor(grid)? * self.info.multiprocessors)
    }

    unsafe fn capture(&self, origin: &CudaStream, submit: &mut dyn FnMut() -> Result<()>) -> Result<Option<CudaGraph>> {
        self.has_patchable_graphs().then(|| CudaGraph::capture(origin, submit)).transpose()
    }

    unsafe fn replay(&self, stream: &CudaStream, graph: &mut CudaGraph) -> Result<()> {
        // SAFETY: the caller's duty.
        unsafe { graph.launch(stream) }
    }

    fn graph_builder(&self) -> Result<Option<Box<dyn GraphBuilder<Self> + '_>>> {
        Ok(if self.has_patchable_graphs() { Some(Box::new(Builder::new(&self.context)?)) } else { None })
    }

    /// The sanitizer misses the order of a graph's branches, so under it core submits the operations to streams.
    fn has_patchable_graphs(&self) -> bool {
        self.context.sanitizer.is_none()
    }

    unsafe fn capture_foreign(
        &self,
        stream: &CudaStream,
        submit: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Box<dyn CapturedWork<Self>>> {
        Ok(Box::new(Captured::new(stream, &mut || self.run_foreign(&mut *submit))?))
    }

    fn trim(&self) -> Result<()> {
        self.context.destroy_retired();
        self.pool.trim()
    }

    fn after_synchronize(&self) -> Result<()> {
        self.pool.notice_frees()
    }

    fn stream_depth(&self) -> usize {
        STREAM_DEPTH
    }

    #[inline]
    fn check_not_capturing(&self, stream: &CudaStream) -> Result<()> {
        stream.check_not_capturing()
    }

    fn is_any_gate_shut(&self) -> bool {
        gate::is_any_shut()
    }

    /// A trap in one context makes the calls of every other fail, while their kernels and copies go on.
    fn fault_stops_work(&self) -> bool {
        false
    }

    fn reserved(&self) -> Option<usize> {
        self.pool.reserved().ok()
    }

    fn free_memory(&self) -> Result<Option<usize>> {
        self.context.with_cudarc("cuMemGetInfo", |cudarc| cudarc.mem_get_info()).map(|(free, _)| Some(free))
    }

    /// cuBLAS and NCCL use whichever context is current, and cudarc binds none for them.
    fn run_foreign(&self, submit: impl FnOnce() -> Result<()>) -> Result<()> {
        let _entered = self.context.enter()?;
        submit()
    }

    #[cfg(feature = "nvtx")]
    #[inline]
    fn annotate<R>(&self, name: &str, submit: impl FnOnce() -> R) -> R {
        let _range = crate::nvtx::Range::open(name);
        submit()
    }
}

impl fmt::Debug for Cuda {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cuda").field("info", &self.info).finish_non_exhaustive()
    }
}
