//! A program as data, and how it prints.

use std::{fmt, ops::Range, sync::Arc};

use gpu_stream::{Access, Place, StreamKind};

/// What a program calls a stream, event, gate or buffer.
pub type Name = Arc<str>;

/// The name of the legacy default stream.
pub(super) const DEFAULT: &str = "default";

/// Statements whose names, kinds and ranges are all valid. It prints as text that parses to the same program.
#[derive(Clone, PartialEq, Eq)]
pub struct Program(pub(super) Arc<[Line]>);

/// A statement with its place in the file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    /// Counted from 1.
    pub number: usize,
    /// What the line says.
    pub statement: Statement,
}

/// A declaration, or something that a stream or the host does.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "docs/litmus.md defines each statement")]
pub enum Statement {
    Stream { name: Name, kind: StreamKind, priority: Option<i32> },
    Event(Name),
    Gate(Name),
    Buffer { name: Name, place: Place, len: usize },
    On(Name, Action),
    Host(HostAction),
}

/// What is submitted to a stream.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "docs/litmus.md defines each statement")]
pub enum Action {
    Alloc { name: Name, len: usize },
    Fill(Slice, u32),
    Copy { from: Slice, to: Slice },
    Add { from: Slice, to: Slice },
    Delay { micros: u64 },
    Record(Name),
    Wait(Name),
    After(Vec<Name>),
    Hold(Name),
}

/// What the host does.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "docs/litmus.md defines each statement")]
pub enum HostAction {
    Open(Name),
    Sync(Target),
    SyncAll,
    Poll(Target),
    Pending(Target),
    Fill(Slice, u32),
    Expect(Slice, u32),
    Drop(Name),
}

/// What the host waits for or asks about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// All that was submitted to a stream.
    Stream(Name),
    /// An event's latest record.
    Event(Name),
}

/// A range of a buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slice {
    /// The buffer.
    pub buffer: Name,
    /// The elements.
    pub range: Range<usize>,
}

impl Program {
    /// The statements, in order.
    pub fn lines(&self) -> &[Line] {
        &self.0
    }
}

impl Statement {
    /// The memory that the statement reads and writes.
    pub(super) fn accesses(&self) -> Vec<(Slice, Access)> {
        match self {
            Self::On(_, Action::Alloc { name, len }) => {
                vec![(Slice { buffer: name.clone(), range: 0..*len }, Access::Write)]
            }
            Self::On(_, Action::Copy { from, to } | Action::Add { from, to }) => {
                vec![(from.clone(), Access::Read), (to.clone(), Access::Write)]
            }
            Self::On(_, Action::Fill(to, _)) | Self::Host(HostAction::Fill(to, _)) => vec![(to.clone(), Access::Write)],
            Self::Host(HostAction::Expect(from, _)) => vec![(from.clone(), Access::Read)],
            _ => Vec::new(),
        }
    }
}

/// Blank lines keep each statement on its line, as outcomes name lines.
impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut next = 1;
        for Line { number, statement } in self.lines() {
            writeln!(f, "{}{statement}", "\n".repeat(number - next))?;
            next = number + 1;
        }
        Ok(())
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

impl fmt::Display for Statement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stream { name, kind, priority } => {
                write!(f, "stream {name}{}", if *kind == StreamKind::Blocking { " blocking" } else { "" })?;
                priority.map_or(Ok(()), |priority| write!(f, " priority {priority}"))
            }
            Self::Event(name) => write!(f, "event {name}"),
            Self::Gate(name) => write!(f, "gate {name}"),
            Self::Buffer { name, place: Place::Pinned, len } => write!(f, "pinned {name} {len}"),
            Self::Buffer { name, len, .. } => write!(f, "device {name} {len}"),
            Self::On(stream, action) => write!(f, "{stream}: {action}"),
            Self::Host(action) => write!(f, "host: {action}"),
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Alloc { name, len } => write!(f, "alloc {name} {len}"),
            Self::Fill(to, value) => write!(f, "fill {to} {value}"),
            Self::Copy { from, to } => write!(f, "copy {from} {to}"),
            Self::Add { from, to } => write!(f, "add {from} {to}"),
            Self::Delay { micros } => write!(f, "delay {micros}"),
            Self::Record(event) => write!(f, "record {event}"),
            Self::Wait(event) => write!(f, "wait {event}"),
            Self::After(streams) => write!(f, "after {}", streams.join(" ")),
            Self::Hold(gate) => write!(f, "hold {gate}"),
        }
    }
}

impl fmt::Display for HostAction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Open(gate) => write!(f, "open {gate}"),
            Self::Sync(target) => write!(f, "sync {target}"),
            Self::SyncAll => f.write_str("sync all"),
            Self::Poll(target) => write!(f, "poll {target}"),
            Self::Pending(target) => write!(f, "pending {target}"),
            Self::Fill(to, value) => write!(f, "fill {to} {value}"),
            Self::Expect(from, value) => write!(f, "expect {from} {value}"),
            Self::Drop(name) => write!(f, "drop {name}"),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Stream(name) | Self::Event(name)) = self;
        f.write_str(name)
    }
}

impl fmt::Display for Slice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{:?}]", self.buffer, self.range)
    }
}
