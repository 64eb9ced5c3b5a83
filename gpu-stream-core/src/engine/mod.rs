//! The state behind devices, queues and buffers, and the one path by which work reaches a stream.
//!
//! Everything here is untyped: buffers are bytes and ranges, and arguments are words.

mod command;
mod device;
mod graph;
mod memory;
mod queue;
mod timeline;
mod trace;

pub(crate) use command::{Command, Endpoint, LoadedKernel};
pub(crate) use device::{DeviceCore, GateCore};
pub(crate) use graph::{GraphCore, RecordedPoint, RecorderCore, RecordingQueue};
pub(crate) use memory::{Allocation, BufferAccess, GuardRequest, HostGuard, OwnedSpan, Span, bytes_of};
pub(crate) use queue::{DownloadSlot, MOST_PARAMS, Operation, QueueCore, WhenFull, is_between_pinned, slot_len};
pub(crate) use timeline::{OpHandle, QueuePosition};
pub use trace::{Trace, TracedOperation};
