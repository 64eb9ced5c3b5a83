//! What programs use: typed, safe handles over the engine.

mod device;
mod graph;
mod kernel;
mod memory;
mod queue;

pub use device::{Counters, Device, DeviceOptions, Gate};
pub use graph::{Graph, Recorder};
pub use kernel::{
    Argument, Arguments, AtomicElement, Bare, Foreign, In, InOut, Kernel, KernelDef, Param, RawSlice, Shared, Signature,
};
pub use memory::{Buffer, DevicePlace, Memory, Pinned, PinnedPlace, ReadGuard, View, ViewMut, WriteGuard};
pub use queue::{Download, Queue, QueueEvent};
