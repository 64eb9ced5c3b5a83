//! What programs use: typed, safe handles over the engine.

mod device;
mod graph;
mod kernel;
mod memory;
mod queue;

pub use device::{Counters, Device, DeviceOptions, Gate};
pub use graph::{Graph, Recorder};
pub use kernel::{
    Args, Argument, Arguments, AtomicElement, Bare, Foreign, Function, In, InOut, Kernel, KernelDef, Module, Param,
    RawArgs, RawSlice, Shared, Signature,
};
pub use memory::{
    Buffer, DevicePlace, Memory, Pinned, PinnedPlace, ReadGuard, Readable, View, View2d, ViewMut, ViewMut2d, Writable,
    WriteGuard,
};
pub use queue::{Download, Queue, QueueEvent};
