//! The CUDA driver as a [`Backend`].

use std::{fmt, sync::Arc};

use cudarc::driver::CudaContext;
use gpu_stream_core::{
    Backend, Error, Event, EventKind, Grid, Place, PriorityRange, Result, Stream, StreamKind, StreamOptions,
    backend::{Address, Attempt, DeviceInfo, KernelCode, KernelLimits, Region, Word},
};

use crate::{
    CudaEvent, CudaFunction, CudaGate, CudaGraph, CudaStream,
    context::Context,
    driver::{self, Driver, call, unavailable},
    gate::{self, Gates},
    memory::{self, MemoryPool},
};

/// Just under the number of launches at which the driver blocks, which also stops other threads' creating and destroying.
const STREAM_DEPTH: usize = 1016;

/// One CUDA device. [`Backend::open`] uses its primary context, which the CUDA runtime uses too.
pub struct Cuda {
    info: DeviceInfo,
    pool: MemoryPool,
    gates: Arc<Gates>,
    /// A query of any event gives the context's fault.
    probe: CudaEvent,
    pub(crate) context: Arc<Context>,
}

impl Cuda {
    /// The backend on a context of cudarc's, whose settings stay as they are, except that loading a kernel raises its
    /// stack size if a launch would.
    ///
    /// If the context has no stream of cudarc's yet, cudarc synchronizes it, as it does for any first stream.
    pub fn on_context(context: Arc<CudaContext>) -> Result<Self> {
        let context = Context::new(Driver::load()?, context)?;
        if !context.cudarc.has_async_alloc() {
            return Err(unavailable(
                "the device has no stream-ordered memory pools, as under Windows TCC and on some vGPUs",
            ));
        }
        let (mut least, mut greatest) = (0, 0);
        // SAFETY: the pointers are valid.
        unsafe { call!(context.enter(), cuCtxGetStreamPriorityRange(&mut least, &mut greatest)) }?;
        let name = context.with_cudarc("cuDeviceGetName", |cudarc| cudarc.name())?;
        let memory = context.with_cudarc("cuDeviceTotalMem", |cudarc| cudarc.total_mem())?;
        let info = DeviceInfo::new(context.cudarc.ordinal(), name, memory, PriorityRange { least, greatest });
        let housekeeping = CudaStream::new(&context, StreamKind::NonBlocking, least)?;
        let probe = housekeeping.event(EventKind::Plain)?;
        housekeeping.record(&probe)?;
        Ok(Self { info, pool: MemoryPool::new(housekeeping)?, gates: Gates::new(&context), probe, context })
    }

    /// The context as cudarc's.
    pub fn context(&self) -> &Arc<CudaContext> {
        &self.context.cudarc
    }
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
        let driver = Driver::load()?;
        let count = driver.device_count()?;
        if ordinal >= count {
            return Err(Error::NoSuchDevice { ordinal, count });
        }
        // cudarc would replace this thread's current context, and putting one back is unsafe if it was destroyed.
        let retain = std::thread::Builder::new().spawn(move || CudaContext::new(ordinal))?;
        let context = retain.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        let context = context.map_err(|error| driver::error("cuDevicePrimaryCtxRetain", error.0))?;
        // With tracking on, cudarc's first stream would wait for all other work on the GPU.
        // SAFETY: this handle is new and private, so it has no slices to track.
        unsafe { context.disable_event_tracking() };
        let backend = Self::on_context(context)?;
        // SAFETY: as above.
        unsafe { backend.context().enable_event_tracking() };
        Ok(backend)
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
        let (entered, stream, source, target) = (self.context.enter(), stream.cu_stream(), from.address, to.address);
        let (source_context, target_context) = (from.owner.context.handle(), to.owner.context.handle());
        // SAFETY: the caller's duty. Pinned memory is portable, so any context can use it.
        unsafe {
            match (from.place, to.place) {
                (Place::Pinned, _) => call!(entered, cuMemcpyHtoDAsync_v2(target.0, source.as_ptr(), bytes, stream)),
                (_, Place::Pinned) => call!(entered, cuMemcpyDtoHAsync_v2(target.as_ptr(), source.0, bytes, stream)),
                _ if source_context == target_context => {
                    call!(entered, cuMemcpyDtoDAsync_v2(target.0, source.0, bytes, stream))
                }
                _ => {
                    call!(entered, cuMemcpyPeerAsync(target.0, target_context, source.0, source_context, bytes, stream))
                }
            }
        }
    }

    fn load(&self, code: &KernelCode) -> Result<(CudaFunction, KernelLimits)> {
        CudaFunction::load(&self.context, code)
    }

    #[inline]
    unsafe fn launch(&self, stream: &CudaStream, function: &CudaFunction, grid: &Grid, words: &[u64]) -> Result<()> {
        // SAFETY: the caller's duty.
        unsafe { function.launch(stream, grid, words) }
    }

    unsafe fn capture(&self, origin: &CudaStream, submit: &mut dyn FnMut() -> Result<()>) -> Result<Option<CudaGraph>> {
        CudaGraph::capture(origin, submit).map(Some)
    }

    unsafe fn replay(&self, stream: &CudaStream, graph: &mut CudaGraph) -> Result<()> {
        // SAFETY: the caller's duty.
        unsafe { graph.launch(stream) }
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
