//! The seam between the library and a device. Users need this module only to write a backend, or for raw streams.
//!
//! A backend validates nothing that core can: ranges, lengths, grids and hazards are checked above it, and so is
//! the device of each buffer and kernel. Raw streams and events are public, so they check their own arguments.

mod code;
mod cuda_c;
mod graph;
mod info;
mod memory;
mod module;
mod stepper;

pub use code::{HostBody, KernelCode, KernelLimits, ParamKind, Passing};
#[cfg(feature = "nvrtc")]
pub use cuda_c::Nvrtc;
pub use cuda_c::{CompileTarget, Compiled, Symbols, compile_cuda_c};
pub use graph::{CapturedWork, ExecutableGraph, GraphBuilder, GraphNode};
pub use info::DeviceInfo;
pub use memory::{ALIGNMENT, Address, Attempt, CopyShape, FirstContents, Region, Word};
pub use module::{
    ArgumentSlot, ArgumentWords, EntryPoint, LaunchContext, LaunchDescription, LoadedModule, MemoryAccess, NamedAccess,
    check_block_shape,
};
pub use stepper::{DeviceAudit, HostSide, Stepper};

use std::sync::Arc;

pub use crate::base::{
    AccessSet, Backoff, ElementType, Extent, Process, RangeSet, as_kernel_body, contain, lend, note_fault,
    permit_blocking, poll_until, yield_briefly_until,
};
// For the stand-in driver of `gpu-stream-check`. They are not promised to stay.
#[doc(hidden)]
pub use crate::order::{Clock, Frontier};
use crate::{
    base::{Access, Error, GpuCode, Grid, Place, Result, StreamOptions},
    traits::{Event, EventKind, Stream},
};

/// One open device: its types, and its few raw operations.
///
/// Operations that take a stream are ordered on it, and return before they run.
///
/// # Safety
///
/// Queues and buffers are safe only because of these promises:
/// - Streams and events keep the order that [`Stream`] and [`Event`] describe, the legacy default stream's included.
/// - An event is done only when the work before it has finished, and its writes are visible to the host.
/// - [`Error::Fault`] is returned only once none of the device's work runs or ever will, unless
///   [`fault_stops_work`](Self::fault_stops_work) says otherwise.
/// - From then on, every call on the device that can fail gives that fault. A stream of another device that waits for
///   its unfinished work does not go on either: that device faults too.
/// - Allocations are disjoint, aligned to [`ALIGNMENT`], and valid until freed. A pinned [`Address`] is a host pointer.
/// - Each operation touches only the memory that it is given, and a call that fails has submitted nothing.
/// - A held stream does not go on until its gate is opened or dropped.
pub unsafe trait Backend: Send + Sync + Sized + 'static {
    /// A raw stream.
    type Stream: Stream<Event = Self::Event>;
    /// A raw event.
    type Event: Event;
    /// A loaded kernel. It is dropped only when no launch of it is in flight, and that may block.
    type Function: Send + Sync + 'static;
    /// A gate, made shut. Dropping it opens it.
    type Gate: Send + Sync + 'static;
    /// A captured graph. It may be dropped while it runs. Without graphs, use [`Infallible`](std::convert::Infallible).
    type Graph: Send + 'static;

    /// How many devices there are. With no driver or no device, an error that says so.
    fn device_count() -> Result<usize>;

    /// Opens the device with this ordinal.
    fn open(ordinal: usize) -> Result<Self>;

    /// Describes the device.
    fn info(&self) -> &DeviceInfo;

    /// The device's fault, if it has one. Never blocks.
    fn check(&self) -> Result<()>;

    /// A new stream, or a handle to the legacy default stream if that kind is asked for.
    fn stream(&self, options: &StreamOptions) -> Result<Self::Stream>;

    /// A new event.
    fn event(&self, kind: EventKind) -> Result<Self::Event>;

    /// A new gate.
    fn gate(&self) -> Result<Self::Gate>;

    /// Stalls `stream` until `gate` is open. Both must be of this device.
    fn hold(&self, stream: &Self::Stream, gate: &Self::Gate) -> Result<()>;

    /// Opens `gate` for good.
    fn open_gate(&self, gate: &Self::Gate);

    /// Uninitialised device memory, usable by work that follows this point of `stream`. `bytes` is not zero.
    ///
    /// More than the device has is [`Error::OutOfMemory`].
    fn alloc(&self, stream: &Self::Stream, bytes: usize, attempt: Attempt) -> Result<Address>;

    /// Frees device memory in `stream`'s order, or without one, now. Never blocks. After a fault it may do nothing.
    ///
    /// # Safety
    /// - `address` and `bytes` are those of a live device allocation of this device.
    /// - Every access to it is ordered before this point of `stream`; without one, it has finished.
    unsafe fn free(&self, stream: Option<&Self::Stream>, address: Address, bytes: usize);

    /// Whether a new buffer of `bytes` may get the memory of a dropped one in stream order, with no `free` and no `alloc`.
    #[doc(hidden)]
    fn may_recycle(&self, bytes: usize, contents: FirstContents) -> bool {
        let _ = (bytes, contents);
        false
    }

    /// The program gets this new allocation with nothing written to it. For backends that look for reads of such memory.
    #[doc(hidden)]
    fn note_unwritten(&self, address: Address, bytes: usize) {
        let _ = (address, bytes);
    }

    /// Whether batches may keep the memory of their temporaries, and give it to new buffers in stream order.
    #[doc(hidden)]
    fn may_keep_temporaries(&self) -> bool {
        self.may_recycle(1, FirstContents::Written)
    }

    /// `note_unwritten` at this point of `stream`, for the first `bytes` of an allocation that earlier work may have used.
    ///
    /// # Safety
    /// - As for a `fill` of the whole allocation, which has `allocated` bytes.
    #[doc(hidden)]
    unsafe fn note_unwritten_on(
        &self,
        stream: &Self::Stream,
        address: Address,
        bytes: usize,
        allocated: usize,
    ) -> Result<()> {
        let _ = (stream, address, bytes, allocated);
        Ok(())
    }

    /// Work that the backend does not see has these accesses at this point of `stream`, and may write all but the reads.
    #[doc(hidden)]
    fn note_writes(&self, stream: &Self::Stream, accesses: impl Iterator<Item = MemoryAccess>) -> Result<()> {
        let _ = (stream, accesses);
        Ok(())
    }

    /// Uninitialised pinned memory that every device can copy from and to. `bytes` is not zero.
    fn alloc_pinned(&self, bytes: usize, attempt: Attempt) -> Result<Address>;

    /// Frees pinned memory. It may block.
    ///
    /// # Safety
    /// - `address` and `bytes` are those of a live pinned allocation of this device.
    /// - Every access to it has finished.
    unsafe fn free_pinned(&self, address: Address, bytes: usize);

    /// Writes `count` copies of `word` at `address`.
    ///
    /// # Safety
    /// - The range is device memory of this device, aligned to the word, and not empty.
    /// - It stays allocated, and no conflicting access is unordered with this one.
    unsafe fn fill(&self, stream: &Self::Stream, address: Address, word: Word, count: usize) -> Result<()>;

    /// Writes zeros over all of an allocation that nothing has touched, or that `may_recycle` has allowed.
    ///
    /// # Safety
    /// - As for `fill`; and the range is that of such an allocation.
    #[doc(hidden)]
    unsafe fn zero_new(&self, stream: &Self::Stream, address: Address, bytes: usize) -> Result<()> {
        // SAFETY: the caller's duty.
        unsafe { self.fill(stream, address, Word::U8(0), bytes) }
    }

    /// Copies `bytes`.
    ///
    /// # Safety
    /// - The ranges are disjoint and not empty, and at least one is device memory of this device.
    /// - They stay allocated, and no conflicting access is unordered with these.
    unsafe fn copy(
        &self,
        stream: &Self::Stream,
        from: Region<'_, Self>,
        to: Region<'_, Self>,
        bytes: usize,
    ) -> Result<()>;

    /// Copies rows that have gaps between them on at least one side. By default it makes a copy for each.
    ///
    /// # Safety
    /// - As for [`copy`](Self::copy), for each row.
    unsafe fn copy_2d(
        &self,
        stream: &Self::Stream,
        from: Region<'_, Self>,
        to: Region<'_, Self>,
        shape: CopyShape,
    ) -> Result<()> {
        let CopyShape { width, height, from_pitch, to_pitch } = shape;
        // SAFETY: the caller's duty.
        (0..height).try_for_each(|row| unsafe {
            self.copy(stream, from.offset(row * from_pitch), to.offset(row * to_pitch), width)
        })
    }

    /// Makes memory that the backend did not allocate usable like its own, and gives the address at which kernels find
    /// it. With [`Access::Read`] nothing will write it. Memory that is unfit gets [`Error::BadMemory`].
    ///
    /// Device memory may be registered several times over, and pinned memory not. By default it is [`Error::Unavailable`].
    ///
    /// # Safety
    /// - The range is not empty, and stays valid until it is unregistered. For [`Place::Pinned`] it is host memory.
    unsafe fn register(&self, place: Place, address: Address, bytes: usize, access: Access) -> Result<Address> {
        let _ = (address, bytes, access);
        let reason = format!("this backend cannot use {place} memory that it did not allocate");
        Err(Error::Unavailable { what: "memory from elsewhere", reason })
    }

    /// Undoes [`register`](Self::register). For pinned memory it may block.
    ///
    /// # Safety
    /// - The arguments are those of a registration, and every access through that has finished.
    unsafe fn unregister(&self, place: Place, address: Address, bytes: usize) {
        let _ = (place, address, bytes);
    }

    /// Loads the body of `code` that this backend can run, or gives [`Error::BadKernel`] if
    /// there is none. It may block.
    fn load(&self, code: &KernelCode) -> Result<(Self::Function, KernelLimits)>;

    /// Launches a kernel. `words` holds its arguments, as [`ParamKind`] describes.
    ///
    /// # Safety
    /// - `function` is of this device, and `grid` and `words` meet its definition and its limits.
    /// - The slices stay allocated, and no conflicting access is unordered with theirs.
    unsafe fn launch(&self, stream: &Self::Stream, function: &Self::Function, grid: &Grid, words: &[u64])
    -> Result<()>;

    /// How many blocks of `function`, with the threads and shared memory of `grid`, can run at once. That is the most
    /// for a [cooperative](Grid::cooperative) launch. By default it is zero, which refuses them all.
    fn resident_blocks(&self, function: &Self::Function, grid: &Grid) -> Result<u32> {
        let _ = (function, grid);
        Ok(0)
    }

    /// Whether `code` is to be loaded with `load_module`, and not with `load`. It has a GPU body.
    #[doc(hidden)]
    fn runs_gpu_body(&self, code: &KernelCode) -> bool {
        let _ = code;
        false
    }

    /// Loads code with its globals. Code that does not load is `Error::BadKernel` for `kernel`, which may be empty. It may block.
    #[doc(hidden)]
    fn load_module(&self, code: &GpuCode, kernel: &str) -> Result<Box<dyn LoadedModule<Self>>> {
        let _ = (code, kernel);
        Err(Error::Unavailable { what: "GPU code", reason: "this backend runs none".to_owned() })
    }

    /// A module's `function` as the GPU body of `code`, for a backend that needs more of the kernel than that.
    #[doc(hidden)]
    fn bind_function(&self, function: &Self::Function, code: &KernelCode) -> Option<Self::Function> {
        let _ = (function, code);
        None
    }

    /// `launch` with all that core knows of the arguments. A function of a module needs this.
    ///
    /// # Safety
    /// - As for `launch`, where the context's accesses are all that the kernel touches.
    #[doc(hidden)]
    #[inline]
    unsafe fn launch_with(
        &self,
        stream: &Self::Stream,
        function: &Self::Function,
        (grid, arguments): (&Grid, ArgumentWords<'_>),
        context: impl LaunchContext,
    ) -> Result<()> {
        let _ = context;
        // SAFETY: the caller's duty.
        unsafe { self.launch(stream, function, grid, arguments.words) }
    }

    /// Whether `launch_with` may ask for the description of a launch of `function`. A batch must then take it beforehand.
    #[doc(hidden)]
    fn needs_description(&self, function: &Self::Function) -> bool {
        let _ = function;
        !self.has_patchable_graphs()
    }

    /// Builds a graph from what `submit` puts on `origin` and on streams forked from it, and runs none of it.
    ///
    /// A backend without graphs gives `None` and does not call `submit`: core then submits again for each replay.
    ///
    /// # Safety
    /// - No queue is on `origin`, or on a stream that `submit` forks from it.
    unsafe fn capture(
        &self,
        origin: &Self::Stream,
        submit: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Option<Self::Graph>> {
        let _ = (origin, submit);
        Ok(None)
    }

    /// Runs a graph from [`capture`](Self::capture).
    ///
    /// # Safety
    /// - The duties of each operation in the graph hold again.
    unsafe fn replay(&self, stream: &Self::Stream, graph: &mut Self::Graph) -> Result<()>;

    /// A new graph with no nodes, if the backend has such graphs. Core prefers it to `capture`.
    #[doc(hidden)]
    fn graph_builder(&self) -> Result<Option<Box<dyn GraphBuilder<Self> + '_>>> {
        Ok(None)
    }

    /// Whether the backend has `graph_builder` and `capture_foreign`. If not, core spreads a batch over several streams.
    #[doc(hidden)]
    fn has_patchable_graphs(&self) -> bool {
        false
    }

    /// Whether a batch may become a graph now. Building one may wait for all work on the device, and so hang behind a gate.
    #[doc(hidden)]
    fn may_build_graphs(&self) -> bool {
        !(self.has_patchable_graphs() && self.is_any_gate_shut())
    }

    /// Captures what `submit`, which is foreign work, puts on `stream`, and runs none of it. The capture ends whatever happens.
    ///
    /// # Safety
    /// - No queue is on `stream`, and no other thread uses it.
    #[doc(hidden)]
    unsafe fn capture_foreign(
        &self,
        stream: &Self::Stream,
        submit: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Box<dyn CapturedWork<Self>>> {
        let _ = (stream, submit);
        Err(Error::Unavailable { what: "capturing foreign work", reason: "this backend has no graphs".to_owned() })
    }

    /// Gives unused device memory back to the system. It may block.
    fn trim(&self) -> Result<()> {
        Ok(())
    }

    /// The device memory that the backend holds, in use or kept for reuse, if it keeps any.
    fn reserved(&self) -> Option<usize> {
        None
    }

    /// The device memory that nobody holds, not even the backend, if it can tell.
    fn free_memory(&self) -> Result<Option<usize>> {
        Ok(None)
    }

    /// The host has waited for all the device's queues. The backend may now let others have the memory that is free.
    fn after_synchronize(&self) -> Result<()> {
        Ok(())
    }

    /// How many operations a stream takes before a submission would block. Core waits for room itself, holding no lock.
    fn stream_depth(&self) -> usize {
        usize::MAX
    }

    /// Refuses with [`Error::Capturing`] if work put on `stream` now would not simply run.
    ///
    /// Core asks before it uses a stream whose handle the program has.
    fn check_not_capturing(&self, stream: &Self::Stream) -> Result<()> {
        let _ = stream;
        Ok(())
    }

    /// Whether any stream that this device's work could wait for may be held at a shut gate.
    fn is_any_gate_shut(&self) -> bool {
        true
    }

    /// Whether its work runs on the host's own cores, which a thread that waits should then soon give up.
    fn shares_host_cores(&self) -> bool {
        false
    }

    /// Whether a fault proves that the device's work has stopped. If not, core never reuses memory that it was using.
    fn fault_stops_work(&self) -> bool {
        true
    }

    /// The schedule, if work runs only when the host lets it.
    fn stepper(&self) -> Option<Arc<dyn Stepper>> {
        None
    }

    /// Calls `submit`, which submits the operation `name`. For profilers.
    #[inline]
    fn annotate<R>(&self, name: &str, submit: impl FnOnce() -> R) -> R {
        let _ = name;
        submit()
    }

    /// Calls `submit`, which is foreign work, with the thread set up as other libraries expect for this device.
    fn run_foreign(&self, submit: impl FnOnce() -> Result<()>) -> Result<()> {
        submit()
    }

    /// The host is about to touch pinned memory. For backends that check accesses on their own.
    fn begin_host_access(&self, address: Address, bytes: usize, access: Access) -> Result<()> {
        let _ = (address, bytes, access);
        Ok(())
    }

    /// Ends an access that [`begin_host_access`](Self::begin_host_access) accepted.
    fn end_host_access(&self, address: Address, bytes: usize, access: Access) {
        let _ = (address, bytes, access);
    }
}
