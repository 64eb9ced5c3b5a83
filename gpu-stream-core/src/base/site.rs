//! What reports call operations and buffers, and the source lines that they name.

use std::{fmt, panic::Location, sync::Arc};

use super::{Access, ElementType, Extent};

/// What an operation is called in reports, traces and profilers.
#[derive(Clone, Debug)]
pub(crate) enum OpName {
    /// One of the library's, such as `upload`.
    Builtin(&'static str),
    /// The name of a kernel or of foreign work.
    Given(Arc<str>),
    Label(Arc<str>),
    /// A graph's replay. Reports name the recorded operation that made the access instead.
    Replay(Arc<Replay>),
}

#[derive(Debug)]
pub(crate) struct Replay {
    pub(crate) accesses: Arc<[RecordedAccess]>,
    /// That of the queue which replays.
    pub(crate) label: Option<OpName>,
}

impl Replay {
    /// The replay's label stands for an operation that was recorded with none.
    pub(crate) fn name_of<'a>(&'a self, recorded: &'a OpName) -> &'a OpName {
        self.label.as_ref().filter(|_| !matches!(recorded, OpName::Label(_))).unwrap_or(recorded)
    }
}

/// An access of an operation in a graph.
#[derive(Debug)]
pub(crate) struct RecordedAccess {
    /// [`BufferName::serial`].
    pub(crate) buffer: u64,
    pub(crate) extent: Extent,
    pub(crate) access: Access,
    pub(crate) name: OpName,
    pub(crate) location: &'static Location<'static>,
}

impl OpName {
    pub(crate) fn as_str(&self) -> &str {
        match self {
            Self::Builtin(name) => name,
            Self::Given(name) | Self::Label(name) => name,
            Self::Replay(_) => "replay",
        }
    }

    /// Like `clone_from`, but leaves an equal name's refcount alone: threads that launch one kernel would contend for it.
    #[inline]
    pub(crate) fn set(&mut self, name: &Self) {
        match (&*self, name) {
            (Self::Given(old), Self::Given(new)) | (Self::Label(old), Self::Label(new))
                if Arc::ptr_eq(old, new) || old == new => {}
            (Self::Replay(old), Self::Replay(new)) if Arc::ptr_eq(old, new) => {}
            _ => *self = name.clone(),
        }
    }
}

impl fmt::Display for OpName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Given(name) | Self::Label(name) => write!(f, "{name:?}"),
            _ => f.write_str(self.as_str()),
        }
    }
}

/// What an operation is called, and where the program submitted it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Site<'a> {
    pub(crate) name: &'a OpName,
    pub(crate) location: &'static Location<'static>,
}

/// What a buffer is called in reports: its name, or else the line that made it.
#[derive(Clone, Debug)]
pub(crate) struct BufferName {
    /// No other buffer has the same.
    pub(crate) serial: u64,
    pub(crate) given: Option<String>,
    pub(crate) allocated_at: &'static Location<'static>,
    /// The elements that reports count in.
    pub(crate) element: ElementType,
}

impl fmt::Display for BufferName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.given {
            Some(name) => write!(f, "buffer {name:?}"),
            None => write!(f, "the buffer made at {}:{}", self.allocated_at.file(), self.allocated_at.line()),
        }
    }
}
