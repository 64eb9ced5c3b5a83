//! Multi-stream GPU code, written once. It runs on CUDA, and on a CPU emulator with the same semantics.
//!
//! ```
//! use gpu_stream::{Result, cpu::Cpu, prelude::*};
//!
//! fn round_trip<B: Backend>(device: &Device<B>, values: &[u32]) -> Result<Vec<u32>> {
//!     let (up, down) = (device.queue("up")?, device.queue("down")?);
//!     let buffer = up.upload(values)?;
//!     down.download(&buffer)?.synchronize() // `&buffer` is a read, so `down` waits for `up`
//! }
//!
//! assert_eq!(round_trip(&Device::<Cpu>::open(0)?, &[1, 2, 3])?, [1, 2, 3]);
//! # Result::<()>::Ok(())
//! ```
//!
//! | To | Start at |
//! | --- | --- |
//! | Submit work | [`Device`], [`Queue`], [`Memory`], [`KernelDef`] |
//! | Run many small kernels faster | [`Queue::batch`], [`Graph`] |
//! | Run kernels that exist already | [`Module`], [`Args`], [`View2d`] |
//! | Learn that it is done | [`Completions`], [`Token`], [`Download`] |
//! | Share and overlap streams | [`FixedPool`], [`AuxStream`] |
//! | Find ordering bugs | [`Waits::Strict`], [`cpu::explore`], [`Gate`] |
//! | Find bugs in kernels, with no GPU | [`cpu::Checks`], [`cpu::Report`], [`cpu::Bodies`] |
//! | Pick a backend at run time | [`with_backend!`] |
//!
//! | Feature | Adds |
//! | --- | --- |
//! | `cuda` | The CUDA backend. It builds with no toolkit |
//! | `nvrtc` | Kernels from CUDA C, compiled at run time for either backend |
//! | `nvtx` | Queue and operation names in Nsight |
//! | `trace` (default) | Timelines as Chrome JSON and as SVG |

#[cfg(doctest)]
#[path = "../tests/compile_fail/cases.rs"]
mod compile_fail;
#[cfg(doctest)]
mod manual;
mod select;
#[cfg(feature = "trace")]
pub mod trace;

// Each name is listed, as each is promised to stay. Core may have more.
pub use gpu_stream_core::{
    Access, Acquire, Admission, Args, Argument, Arguments, AtomicElement, Aux, AuxStream, Backend, Backlog, Bare,
    Buffer, CompileOptions, Completions, CopyBudget, Counters, Device, DeviceOptions, DevicePlace, Download, Drive,
    Error, Event, EventKind, FixedPool, Foreign, Fork, Function, Gate, GpuCode, Graph, Grid, Hazard, Idle, In, InOut,
    Job, JobTimes, Kernel, KernelDef, LayoutProblem, Lease, Memory, Module, Param, Pinned, PinnedPlace, Place, Pool,
    Pooled, Priority, PriorityRange, Queue, QueueEvent, Race, RaceSide, RawArgs, RawSlice, Reactor, ReactorOptions,
    ReadGuard, Readable, Recorder, Refused, Result, Shared, Signature, Stream, StreamId, StreamKind, StreamOptions,
    SyncToken, TimingProblem, Token, Trace, TracedOperation, View, View2d, ViewMut, ViewMut2d, Waits, Watched,
    Writable, WriteGuard, stream_sync,
};
#[doc(no_inline)]
pub use gpu_stream_core::{Pod, bytemuck};
#[doc(inline)]
pub use gpu_stream_cpu as cpu;
pub use select::BackendKind;

cfg_if::cfg_if! {
    if #[cfg(feature = "cuda")] {
        #[doc(inline)]
        pub use gpu_stream_cuda as cuda;
    }
}

/// The seam between the library and a device. Users need this module only to write a backend, or for raw streams.
///
/// A backend validates nothing that core can: ranges, lengths, grids and hazards are checked above it, and so is
/// the device of each buffer and kernel. Raw streams and events are public, so they check their own arguments.
pub mod backend {
    pub use gpu_stream_core::backend::{
        ALIGNMENT, Address, Attempt, Backend, Backoff, CopyShape, DeviceInfo, HostBody, KernelCode, KernelLimits,
        ParamKind, Passing, Region, Stepper, Word, as_kernel_body, contain, permit_blocking, poll_until,
    };
}

/// The traits, and the types that nearly every program names.
pub mod prelude {
    #[cfg(feature = "cuda")]
    pub use crate::cuda::{CudarcDevice, CudarcQueue};
    pub use crate::{
        Backend, Buffer, Completions, Device, Event, GpuCode, Grid, In, InOut, Kernel, KernelDef, Pinned, Pool, Queue,
        Shared, Stream, StreamOptions, SyncToken, Token, Waits,
    };
}
