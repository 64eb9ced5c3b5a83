//! Stream operations that the file format does not have: casts, 2D regions, run-time argument lists and graphs.

use std::fmt;

use gpu_stream::Access;

use super::{Name, region::Region};

/// One operation of a stream. A region of one row is used as a range, where there is a call for that.
#[derive(Clone, Debug)]
pub(super) enum Work {
    /// Declares a device buffer of `len` elements of `u32`.
    Alloc { name: Name, len: usize, contents: Contents },
    /// Sets each element of one row on the device to the start of the pattern.
    Fill(Region, Pattern),
    /// Between regions of one shape in two buffers, at least one on the device.
    Copy { from: Region, to: Region },
    /// From a slice that has `padding` elements after each row.
    Upload { to: Region, padding: usize, pattern: Pattern },
    /// Blocks the host, and asserts the bytes that arrive in such a slice.
    Download { from: Region, padding: usize, expected: Vec<u8> },
    /// Adds a scalar to each `u32` of one row on the device, as a shared access.
    Bump(Region, u32),
    /// Foreign work with a run-time list, which has the effects' operands. If it is keyed, some effect touches a byte.
    Foreign { effects: Vec<Effect>, is_keyed: bool },
    /// Records a graph, and replays it once.
    Replay(Vec<Recorded>),
}

/// What a new buffer starts with.
#[derive(Clone, Copy, Debug)]
pub(super) enum Contents {
    /// Anything. The next access must write all of it.
    Uninit,
    /// By `upload_bytes` from an odd address, and a cast of the buffer.
    Bytes(Pattern),
    /// By `upload_async`.
    Async(Pattern),
}

/// Bytes that count up from this one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pattern(pub(super) u8);

/// What foreign work does, in order.
#[derive(Clone, Debug)]
pub(super) enum Effect {
    /// Has the access, and makes no use of it.
    Unused(Operand, Access),
    /// Sets each byte of a region on the device.
    Fill(Operand, u8),
    /// Between disjoint regions of one shape, at least one on the device. They may be in one buffer.
    Copy { from: Operand, to: Operand },
}

/// Memory in a run-time list.
#[derive(Clone, Debug)]
pub(super) struct Operand {
    pub(super) region: Region,
    /// The argument is then the buffer's base address. A write that is not declared is its buffer's only operand.
    pub(super) is_declared: bool,
}

/// A fill or a copy in a graph, on a queue of its own.
#[derive(Clone, Debug)]
pub(super) struct Recorded {
    pub(super) work: Work,
    /// The indices of the earlier ones that it conflicts with.
    pub(super) follows: Vec<usize>,
}

impl Pattern {
    pub(super) fn bytes(self, len: usize) -> Vec<u8> {
        (0..len).map(|index| self.0.wrapping_add(index as u8)).collect()
    }
}

impl Effect {
    /// A copy's source comes first.
    pub(super) fn operands(&self) -> Vec<(&Operand, Access)> {
        match self {
            Self::Unused(operand, access) => vec![(operand, *access)],
            Self::Fill(to, _) => vec![(to, Access::Write)],
            Self::Copy { from, to } => vec![(from, Access::Read), (to, Access::Write)],
        }
    }
}

impl Work {
    /// The memory that the operation uses, and how.
    pub(super) fn accesses(&self) -> Vec<(Region, Access)> {
        match *self {
            Self::Alloc { ref name, len, .. } => {
                let whole = Region { buffer: name.clone(), element: 4, start: 0, width: len, height: 1, pitch: len };
                vec![(whole, Access::Write)]
            }
            Self::Fill(ref to, _) | Self::Upload { ref to, .. } => vec![(to.clone(), Access::Write)],
            Self::Copy { ref from, ref to } => vec![(from.clone(), Access::Read), (to.clone(), Access::Write)],
            Self::Download { ref from, .. } => vec![(from.clone(), Access::Read)],
            Self::Bump(ref to, _) => vec![(to.clone(), Access::Shared)],
            Self::Foreign { ref effects, .. } => {
                let operands = effects.iter().flat_map(Effect::operands);
                operands.map(|(operand, access)| (operand.region.clone(), access)).collect()
            }
            Self::Replay(ref graph) => graph.iter().flat_map(|recorded| recorded.work.accesses()).collect(),
        }
    }
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Alloc { name, len, contents: Contents::Uninit } => write!(f, "uninit {name} {len}"),
            Self::Alloc { name, len, contents: Contents::Bytes(it) } => write!(f, "upload-bytes {name} {len} {it}"),
            Self::Alloc { name, len, contents: Contents::Async(it) } => write!(f, "upload-async {name} {len} {it}"),
            Self::Fill(to, pattern) => write!(f, "fill {to} {pattern}"),
            Self::Copy { from, to } => write!(f, "copy {from} {to}"),
            Self::Upload { to, padding, pattern } => write!(f, "upload {to} padding {padding} {pattern}"),
            Self::Download { from, padding, expected } => write!(f, "download {from} padding {padding} {expected:?}"),
            Self::Bump(to, amount) => write!(f, "bump {to} {amount}"),
            Self::Foreign { effects, is_keyed } => {
                write!(f, "{}foreign {{ {} }}", if *is_keyed { "keyed " } else { "" }, list(effects.iter()))
            }
            Self::Replay(graph) => write!(f, "replay {{ {} }}", list(graph.iter().map(|recorded| &recorded.work))),
        }
    }
}

fn list(items: impl Iterator<Item = impl fmt::Display>) -> String {
    items.map(|item| item.to_string()).collect::<Vec<_>>().join("; ")
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}..", self.0)
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unused(operand, access) => write!(f, "unused {access:?} {operand}"),
            Self::Fill(to, byte) => write!(f, "fill {to} {byte}"),
            Self::Copy { from, to } => write!(f, "copy {from} {to}"),
        }
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.is_declared { "declared " } else { "" }, self.region)
    }
}
