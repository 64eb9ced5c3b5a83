//! The traits and all synchronization logic of [gpu-stream](https://docs.rs/gpu-stream). It knows no backend.
//!
//! Programs depend on `gpu-stream`, which re-exports all of this. There are three floors:
//!
//! 1. The traits [`Stream`], [`Event`], [`Pool`] and [`SyncToken`], and [`Backend`] for a device's raw operations.
//! 2. Logic over those traits: [`AuxStream`], [`FixedPool`], [`Token`], [`Completions`], [`Reactor`], [`CopyBudget`].
//! 3. The safe layer: [`Device`], [`Queue`], [`Buffer`], [`Pinned`], [`Kernel`], [`Graph`].

pub mod backend;

mod backoff;
mod error;
mod stream_options;
mod sync;
mod traits;
mod user_code;

mod budget;
mod completion;
mod event_cache;
mod fork_join;
mod pool;
mod token;

mod device;
mod graph;
mod kernel;
mod memory;
mod order;
mod queue;
mod timeline;
mod trace;

#[doc(no_inline)]
pub use bytemuck::{self, Pod};

pub use crate::{
    backend::Backend,
    backoff::Idle,
    budget::{Admission, CopyBudget},
    completion::{Backlog, Completions, Drive, Job, JobTimes, Reactor, ReactorOptions, Watched},
    device::{Counters, Device, DeviceOptions, Gate},
    error::{Error, LayoutProblem, Refused, Result, TimingProblem},
    fork_join::{Aux, AuxStream, Fork, stream_sync},
    graph::{Graph, Recorder},
    kernel::{
        Argument, Arguments, AtomicElement, Bare, Foreign, GpuCode, Grid, In, InOut, Kernel, KernelDef, Param,
        RawSlice, Shared, Signature,
    },
    memory::{Buffer, DevicePlace, Memory, Pinned, PinnedPlace, Place, ReadGuard, View, ViewMut, WriteGuard},
    order::{Access, Hazard, Race, RaceSide, Waits},
    pool::{Acquire, FixedPool, Lease},
    queue::{Download, Queue, QueueEvent},
    stream_options::{Priority, PriorityRange, StreamId, StreamKind, StreamOptions},
    token::Token,
    trace::{Trace, TracedOperation},
    traits::{Event, EventKind, Pool, Stream, SyncToken},
};
