//! What a stream can be told to do, as data that a graph can keep.

use std::{any::Any, fmt, sync::Arc};

use super::{MemoryWait, Run};
use crate::{
    abi::{Result, Status, UserData},
    report::CallSite,
};

/// A launch, a copy, a fill or the like. Each launch of a graph runs it again.
pub(crate) trait Work: Any + Send + Sync {
    fn name(&self) -> OperationName;

    /// Does the work, and tells `run` what it has touched. An error is a sticky fault.
    fn run(&self, run: &mut Run<'_>) -> Result;
}

#[derive(Clone, Copy)]
pub(crate) enum HostFunction {
    /// It is skipped after a fault.
    Plain(extern "C" fn(UserData), UserData),
    /// It gets the program's handle for its stream, and the fault if there is one.
    Callback(extern "C" fn(crate::abi::Handle, Status, UserData), crate::abi::Handle, UserData),
}

#[derive(Clone)]
pub(crate) enum Command {
    /// It only takes a place in the order, as a record of an event or a wait for one does.
    Marker,
    Work(Arc<dyn Work>),
    Host(HostFunction),
    Wait(MemoryWait),
}

impl<W: Work> From<W> for Command {
    fn from(work: W) -> Self {
        Self::Work(Arc::new(work))
    }
}

/// What findings and traces call an operation.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum OperationName {
    Kernel(Arc<str>),
    /// With its article, as in "a copy".
    Other(&'static str),
}

impl OperationName {
    /// A stream-ordered one, or a graph's.
    pub(crate) const ALLOCATION: Self = Self::Other("the allocation");

    pub(crate) fn with_definite_article(&self) -> String {
        let name = self.to_string();
        name.strip_prefix("a ").map_or(name.clone(), |noun| format!("the {noun}"))
    }

    pub(crate) fn kernel(&self) -> Option<&str> {
        if let Self::Kernel(name) = self { Some(name) } else { None }
    }
}

impl fmt::Display for OperationName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kernel(name) => write!(f, "kernel {name:?}"),
            Self::Other(name) => f.write_str(name),
        }
    }
}

/// What an operation is, and which call of the program's made it.
#[derive(Clone)]
pub(crate) struct Origin {
    pub(crate) name: OperationName,
    pub(crate) site: CallSite,
    /// For a node, the launch of its graph.
    pub(crate) graph_launch: Option<CallSite>,
}

impl Origin {
    /// For a command that the call in progress makes.
    pub(crate) fn of(command: &Command) -> Self {
        Self::at(command, CallSite::capture())
    }

    pub(crate) fn at(command: &Command, site: CallSite) -> Self {
        let name = match command {
            Command::Marker => OperationName::Other("a marker"),
            Command::Work(work) => work.name(),
            Command::Host(_) => OperationName::Other("a host function"),
            Command::Wait(_) => OperationName::Other("a wait on memory"),
        };
        Self { name, site, graph_launch: None }
    }
}
