//! The traits and all synchronization logic of [gpu-stream](https://docs.rs/gpu-stream). It knows no backend.
//!
//! Programs depend on `gpu-stream`, which re-exports what is promised to stay. The crate has seven layers. Each is a
//! folder, and imports only from those listed above it:
//!
//! | Layer | Holds |
//! | --- | --- |
//! | `base` | [`Error`], [`Access`], [`Place`], [`Grid`], [`GpuCode`], [`StreamOptions`], locks, and running user code |
//! | `order` | Clocks, histories, and the one function from conflicts to waits or a race |
//! | `traits` | [`Stream`], [`Event`], [`Pool`], [`SyncToken`], and the types in their signatures |
//! | [`backend`] | What a device must implement |
//! | `sync` | Logic over the traits: [`Reactor`], [`Completions`], [`Token`], [`FixedPool`], [`AuxStream`], [`CopyBudget`] |
//! | `engine` | Timelines, heaps, device state, commands, and submitting |
//! | `api` | [`Device`], [`Queue`], [`Buffer`], [`Pinned`], [`Kernel`], [`Graph`] |

mod api;
pub mod backend;
mod base;
mod engine;
mod order;
mod sync;
mod traits;

#[doc(no_inline)]
pub use bytemuck::{self, Pod};

pub use crate::{
    api::{
        Args, Argument, Arguments, AtomicElement, Bare, Buffer, Counters, Device, DeviceOptions, DevicePlace, Download,
        Foreign, Function, Gate, Graph, In, InOut, Kernel, KernelDef, Memory, Module, Param, Pinned, PinnedPlace,
        Queue, QueueEvent, RawArgs, RawSlice, ReadGuard, Readable, Recorder, Shared, Signature, View, View2d, ViewMut,
        ViewMut2d, Writable, WriteGuard,
    },
    backend::Backend,
    base::{
        Access, CompileOptions, Error, GpuCode, Grid, Hazard, Idle, LayoutProblem, Place, Priority, PriorityRange,
        Race, RaceSide, Refused, Result, StreamId, StreamKind, StreamOptions, TimingProblem,
    },
    engine::{Trace, TracedOperation},
    order::Waits,
    sync::{
        Admission, Aux, AuxStream, Backlog, Completions, CopyBudget, Drive, FixedPool, Fork, Job, JobTimes, Reactor,
        ReactorOptions, Token, Watched,
    },
    traits::{Acquire, Event, EventKind, Lease, Pool, Pooled, Stream, SyncToken, stream_sync},
};
