//! Operations, their order, and when they run. The README in this folder has the rules.

mod command;
mod fault;
mod host_functions;
mod memory_wait;
mod operation;
mod order;
mod run;
mod scheduler;
mod timeline;

pub(crate) use command::{Command, HostFunction, OperationName, Origin, Work};
pub(crate) use fault::{ContextFault, DeviceFault};
pub(crate) use memory_wait::{Comparison, MemoryWait, MemoryWord};
#[cfg(test)]
pub(crate) use operation::TestStream;
pub(crate) use operation::{Operation, StreamLabel};
pub(crate) use run::Run;
pub(crate) use scheduler::{has_shut_down, start};
pub(crate) use timeline::{Submitted, Timeline};
