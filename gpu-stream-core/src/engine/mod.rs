//! The state behind devices, queues and buffers, and the one path by which work reaches a stream.
//!
//! Everything here is untyped: buffers are bytes and ranges, and arguments are words.

mod batch;
mod command;
mod context;
mod device;
mod gate;
mod graph;
mod memory;
mod module;
mod queue;
mod timeline;
mod trace;

pub(crate) use batch::{BatchOptions, ForeignKey};
pub(crate) use command::{Command, Endpoint, LoadedKernel, copy_rows};
pub(crate) use context::OperationContext;
pub(crate) use device::{Caps, DeviceCore, HostCopy, RunningCopy};
pub(crate) use gate::GateCore;
pub(crate) use graph::{GraphCore, RecordedPoint, RecorderCore, RecordingQueue};
pub(crate) use memory::{
    Allocation, Block, BufferAccess, GuardRequest, HostGuard, OwnedSpan, Span, Span2d, check_elements, layout_of,
    range_within,
};
pub(crate) use module::{EntryClaim, FunctionCore, ModuleCore};
pub(crate) use queue::{DownloadSlot, MOST_PARAMS, Operation, QueueCore, WhenFull, is_between_pinned, submit_blockers};
pub(crate) use timeline::{OpHandle, QueuePosition};
pub use trace::{Trace, TracedOperation};
