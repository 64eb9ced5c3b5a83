//! What a node does.

use std::{any::Any, sync::Arc};

use super::{GraphMemory, kernel_nodes::KernelNode};
use crate::{
    abi::{Handle, Result, Status, UserData, require},
    engine::{Command, HostFunction},
    event::Event,
    kernel::KernelLaunch,
    memory::{Fill, MemoryCopy},
    report,
    stream::{MemoryOperation, Stream},
};

/// Values of `CUgraphNodeType`.
pub(super) mod kind {
    pub(crate) const KERNEL: u32 = 0;
    pub(crate) const COPY: u32 = 1;
    pub(crate) const FILL: u32 = 2;
    pub(crate) const HOST: u32 = 3;
    pub(crate) const CHILD: u32 = 4;
    pub(crate) const EMPTY: u32 = 5;
    pub(crate) const WAIT_EVENT: u32 = 6;
    pub(crate) const RECORD_EVENT: u32 = 7;
    pub(crate) const SIGNAL_SEMAPHORES: u32 = 8;
    pub(crate) const WAIT_SEMAPHORES: u32 = 9;
    pub(crate) const ALLOCATE: u32 = 10;
    pub(crate) const FREE: u32 = 11;
    pub(crate) const MEMORY_OPERATIONS: u32 = 12;
    pub(crate) const CONDITIONAL: u32 = 13;
}

#[derive(Clone, Copy)]
pub(super) struct Child {
    pub(super) graph: Handle,
    /// The node takes the program's graph over, and does not copy it.
    pub(super) is_moved: bool,
}

/// Waits for words of memory, and writes of them, one after another.
pub(super) struct Batch {
    pub(super) context: Handle,
    pub(super) operations: Vec<MemoryOperation>,
    pub(super) commands: Vec<Command>,
}

#[derive(Clone)]
pub(super) enum Task {
    Kernel(KernelNode),
    Copy(Arc<MemoryCopy>),
    Fill(Arc<Fill>),
    Host(extern "C" fn(UserData), UserData),
    Child(Child),
    Empty,
    WaitEvent(Handle, Arc<Event>),
    RecordEvent(Handle, Arc<Event>),
    Allocate(Arc<GraphMemory>),
    Free(Arc<GraphMemory>),
    MemoryOperations(Arc<Batch>),
}

impl Task {
    /// For what a stream that is being captured is given.
    pub(super) fn of(command: Command, stream: &Stream) -> Result<Self> {
        match command {
            Command::Marker => Ok(Self::Empty),
            Command::Host(HostFunction::Plain(function, data)) => Ok(Self::Host(function, data)),
            Command::Work(work) => {
                let (name, work): (_, Arc<dyn Any + Send + Sync>) = (work.name(), work);
                (work.downcast::<KernelLaunch>().map(|launch| Self::Kernel(KernelNode::captured(launch, stream))))
                    .or_else(|work| work.downcast().map(Self::Copy))
                    .or_else(|work| work.downcast().map(Self::Fill))
                    .map_err(|_| report::unsupported(format_args!("the capture of {name}")))
            }
            Command::Host(HostFunction::Callback(..)) | Command::Wait(_) => Err(Status::STREAM_CAPTURE_UNSUPPORTED),
        }
    }

    pub(super) fn memory_operations(context: Handle, operations: Vec<MemoryOperation>) -> Result<Self> {
        let commands = MemoryOperation::commands(&operations)?;
        Ok(Self::MemoryOperations(Arc::new(Batch { context, operations, commands })))
    }

    pub(super) fn kind(&self) -> u32 {
        match self {
            Self::Kernel(_) => kind::KERNEL,
            Self::Copy(_) => kind::COPY,
            Self::Fill(_) => kind::FILL,
            Self::Host(..) => kind::HOST,
            Self::Child(_) => kind::CHILD,
            Self::Empty => kind::EMPTY,
            Self::WaitEvent(..) => kind::WAIT_EVENT,
            Self::RecordEvent(..) => kind::RECORD_EVENT,
            Self::Allocate(_) => kind::ALLOCATE,
            Self::Free(_) => kind::FREE,
            Self::MemoryOperations(_) => kind::MEMORY_OPERATIONS,
        }
    }

    pub(super) fn child(&self) -> Option<Handle> {
        if let Self::Child(child) = self { Some(child.graph) } else { None }
    }

    pub(super) fn has_memory(&self) -> bool {
        matches!(self, Self::Allocate(_) | Self::Free(_))
    }

    /// Whether it is a kernel, a copy or a fill.
    pub(super) fn is_device_work(&self) -> bool {
        matches!(self, Self::Kernel(_) | Self::Copy(_) | Self::Fill(_))
    }

    /// What a node that has `old` becomes when it is given these parameters.
    pub(super) fn in_place_of(self, old: &Self) -> Result<Self> {
        require(self.kind() == old.kind())?;
        match (self, old) {
            (Self::Kernel(new), Self::Kernel(old)) => new.with_attributes_of(old).map(Self::Kernel),
            (new, _) => Ok(new),
        }
    }
}
