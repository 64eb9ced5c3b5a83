//! The one error type.

use std::sync::Arc;

use super::{Place, Race};

/// The result of every fallible call in the library.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call was refused, or why work did not finish.
///
/// Only [`Error::Fault`] is sticky. A call that was refused for any other reason changed nothing.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's doc covers its fields")]
pub enum Error {
    /// The backend cannot run here: no driver, no GPU, no such library, or not compiled in.
    #[error("{what} is not available: {reason}")]
    Unavailable { what: &'static str, reason: String },

    /// There are `count` devices, and `ordinal` is not one of them.
    #[error("there is no device {ordinal}: this machine has {count}")]
    NoSuchDevice { ordinal: usize, count: usize },

    /// A buffer, event, gate, kernel or graph was used on a device that it does not belong to.
    #[error("the {what} belongs to another device")]
    WrongDevice { what: &'static str },

    /// A buffer was used on a device whose [`Waits`](crate::Waits) differs from that of its own.
    #[error("the buffer's device and the queue's device must both be Auto or both be Strict")]
    MixedWaits,

    /// The options do not go together.
    #[error("bad options: {reason}")]
    #[non_exhaustive]
    BadOptions { reason: &'static str },

    /// An allocation of `bytes` failed, even after everything that could be reclaimed was.
    #[error("out of {place} memory: {bytes} bytes were asked for")]
    OutOfMemory { place: Place, bytes: usize },

    /// The range `start..end` is reversed, or does not lie within `len` elements.
    #[error("the range {start}..{end} does not lie within {len} elements")]
    #[non_exhaustive]
    BadRange { start: usize, end: usize, len: usize },

    /// A copy's two sides differ in length.
    #[error("cannot copy {from} elements into {to}")]
    #[non_exhaustive]
    LengthMismatch { from: usize, to: usize },

    /// A 2D copy's two sides differ in width or height. Each is given as `[width, height]`, in elements.
    #[error("cannot copy {} rows of {} elements into {} rows of {}", from[1], from[0], to[1], to[0])]
    #[non_exhaustive]
    ShapeMismatch { from: [usize; 2], to: [usize; 2] },

    /// No buffer or view can have this element type and length, or no kernel this signature.
    #[error("bad layout: {0}")]
    BadLayout(LayoutProblem),

    /// The grid is empty, or larger than the device or the kernel allows.
    #[error("bad grid: {what} is {found}, and must be in {min}..={max}")]
    #[non_exhaustive]
    BadGrid { what: &'static str, found: u64, min: u64, max: u64 },

    /// A launch does not meet a `requirement` that the kernel's definition states.
    #[error("kernel {kernel:?} requires that {requirement}")]
    #[non_exhaustive]
    Rejected { kernel: String, requirement: String },

    /// A kernel has no body for this backend, its code did not compile or load, or it has other parameters than were
    /// given. For a whole module `kernel` is empty.
    #[error("{}: {log}", describe_bad_kernel(kernel))]
    BadKernel { kernel: String, log: String },

    /// A module has no `__device__` or `__constant__` variable of this `name`.
    #[error("the module has no global {name:?}")]
    #[non_exhaustive]
    NoSuchGlobal { name: String },

    /// The memory does not start at a multiple of the element type's alignment.
    #[error(
        "the type needs an alignment of {alignment} bytes, and the memory starts {excess} bytes past such an address"
    )]
    #[non_exhaustive]
    Misaligned { alignment: usize, excess: usize },

    /// The memory's size is no multiple of the element type's.
    #[error("{bytes} bytes are not a whole number of elements of {element} bytes")]
    #[non_exhaustive]
    PartialElement { bytes: usize, element: usize },

    /// A 2D region's pitch is less than its width.
    #[error("a pitch of {pitch} elements is less than the width of {width}")]
    #[non_exhaustive]
    OverlappingRows { width: usize, pitch: usize },

    /// The rows of a 2D region reach past the end of their buffer, view or slice. All these numbers count elements.
    #[error("{height} rows of {width} elements, {pitch} elements apart, do not lie within a {within} of {len}")]
    #[non_exhaustive]
    BadRegion { width: usize, height: usize, pitch: usize, within: &'static str, len: usize },

    /// A tile does not lie within its 2D region.
    #[error("the {axis} {start}..{end} do not lie within a region of {len} {axis}")]
    #[non_exhaustive]
    BadTile { axis: &'static str, start: usize, end: usize, len: usize },

    /// Foreign work asked its list for an argument that is not there, or as another type than it has.
    #[error("argument {index} is not {expected}")]
    #[non_exhaustive]
    BadArgument { index: usize, expected: String },

    /// Memory from elsewhere cannot be registered or borrowed.
    #[error("the memory cannot be used: {reason}")]
    BadMemory { reason: String },

    /// The operation would change memory that was registered as read-only.
    #[error("{buffer} was registered as read-only")]
    #[non_exhaustive]
    ReadOnly { buffer: String },

    /// The memory cannot be given away, as it is borrowed or is a module's global.
    #[error("{buffer} is not the library's to give away")]
    #[non_exhaustive]
    NotOwned { buffer: String },

    /// Under [`Waits::Strict`](crate::Waits::Strict), nothing orders two conflicting accesses.
    #[error("{0}")]
    Race(Box<Race>),

    /// The access conflicts with a live host guard, which was taken at `taken_at`. A large download that has no memory
    /// for a snapshot guards its source too.
    #[error("{buffer} is held by a host guard taken at {taken_at}: drop the guard first")]
    #[non_exhaustive]
    Guarded { buffer: String, taken_at: &'static std::panic::Location<'static> },

    /// Two arguments of one operation overlap, and their accesses conflict.
    #[error("two arguments overlap in {buffer}, and one of them changes it")]
    #[non_exhaustive]
    Aliased { buffer: String },

    /// The memory cannot be given away, or a global be taken again, while a graph or another part of it is alive.
    #[error("{buffer} is still shared with a graph or with another part of it")]
    #[non_exhaustive]
    StillShared { buffer: String },

    /// Two parts cannot be joined, as the second does not start where the first ends.
    #[error("the two parts are not neighbours in one buffer")]
    NotAdjacent,

    /// There is no elapsed time to report.
    #[error("no elapsed time: {0}")]
    NoElapsedTime(TimingProblem),

    /// A copy of `bytes` does not fit beside the `in_flight` bytes within the copy `budget`.
    #[error("a copy of {bytes} bytes is over budget: {in_flight} of {budget} are in flight")]
    #[non_exhaustive]
    OverBudget { bytes: usize, in_flight: usize, budget: usize },

    /// The pool has capacity zero, so it can never give a lease.
    #[error("the pool has capacity zero")]
    EmptyPool,

    /// The `call` was made `inside` code that it might have to wait for.
    #[error("{call} is refused inside {inside}, where it could wait for itself")]
    #[non_exhaustive]
    WouldHang { call: &'static str, inside: &'static str },

    /// A graph cannot hold this `operation`.
    #[error("{operation} cannot be recorded in a graph")]
    #[non_exhaustive]
    NotRecordable { operation: &'static str },

    /// A queue or event of a graph recording was used outside that recording.
    #[error("the {what} belongs to a graph recording, and cannot be used outside it")]
    #[non_exhaustive]
    OutsideRecording { what: &'static str },

    /// A stream capture would swallow the call, or be ruined by it. The call can be made again after that capture.
    #[error("the stream is being captured into a graph, or is the default stream while a blocking one is")]
    Capturing,

    /// The device was opened before this process was forked. Neither its threads nor its GPU came along.
    #[error(
        "this process is the child of a fork, and cannot use a device that was opened before the fork: fork first, or start a new program"
    )]
    Forked,

    /// Under a seeded schedule, the host waits and nothing can run. The `report` says who waits for what.
    #[error("deadlock: {report}")]
    Deadlock { report: String },

    /// The device has faulted for good, and all that is unfinished gets this error.
    #[error("device fault: {cause}")]
    Fault { cause: String },

    /// A callback, host step or host task panicked.
    #[error("host code panicked: {message}")]
    Panicked { message: String },

    /// The driver refused a `call` with this `code`.
    #[error("{call} failed: {message} ({code})")]
    Driver { call: &'static str, code: i32, message: String },

    /// An error from outside the library, such as that of a host task or of foreign work.
    #[error(transparent)]
    Other(Arc<dyn std::error::Error + Send + Sync>),

    /// [Keyed](crate::Foreign::keyed) foreign work put nothing on the stream that it was given.
    #[error("foreign work {name:?} put nothing on the stream that it was given: set the library's stream on each call")]
    #[non_exhaustive]
    EmptyCapture { name: String },

    /// [Keyed](crate::Foreign::keyed) foreign work differs from earlier work with the same key and arguments.
    #[error("foreign work {name:?} has changed although its key has not: {difference}")]
    #[non_exhaustive]
    IncompleteKey { name: String, difference: String },
}

fn describe_bad_kernel(kernel: &str) -> String {
    match kernel {
        "" => "the module cannot be loaded".to_owned(),
        _ => format!("kernel {kernel:?} cannot be loaded or launched"),
    }
}

impl Error {
    /// [`Error::BadOptions`], for a backend's own options.
    #[doc(hidden)]
    pub fn bad_options(reason: &'static str) -> Self {
        Self::BadOptions { reason }
    }

    /// Wraps an error from outside the library.
    pub fn other(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Other(error.into().into())
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::other(error)
    }
}

/// Why [`Error::BadLayout`] was returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LayoutProblem {
    /// The element type has size zero.
    #[error("the type has size zero")]
    ZeroSized,
    /// The size in bytes exceeds `isize::MAX`.
    #[error("the size in bytes overflows")]
    Overflow,
    /// The element type needs more than [`ALIGNMENT`](crate::backend::ALIGNMENT).
    #[error("the type is aligned to more than 256 bytes")]
    Overaligned,
    /// Chunks were asked to have no elements.
    #[error("a chunk cannot have length zero")]
    EmptyChunk,
    /// A kernel's parameters exceed CUDA's limit.
    #[error("the parameters take more than 4 KiB in a signature, or 32,764 bytes in a list")]
    TooManyParameterBytes,
}

/// Why [`Error::NoElapsedTime`] was returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TimingProblem {
    /// An event is [`EventKind::Plain`](crate::EventKind::Plain), or the token was not timed.
    #[error("timing was not asked for")]
    Untimed,
    /// An event was never recorded.
    #[error("an event was never recorded")]
    Unrecorded,
    /// The work has not finished.
    #[error("the work has not finished")]
    Pending,
    /// The end came before the start.
    #[error("the end came before the start")]
    Reversed,
}

/// A refused call's error, with the value that the call would have consumed.
#[derive(thiserror::Error)]
#[error("{error}")]
#[non_exhaustive]
pub struct Refused<T> {
    /// Why the call was refused.
    pub error: Error,
    /// The value, unchanged.
    pub value: T,
}

impl<T> Refused<T> {
    /// Pairs an error with the value to hand back.
    pub fn new(error: Error, value: T) -> Self {
        Self { error, value }
    }
}

impl<T> std::fmt::Debug for Refused<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Refused").field("error", &self.error).finish_non_exhaustive()
    }
}

impl<T> From<Refused<T>> for Error {
    fn from(refused: Refused<T>) -> Self {
        refused.error
    }
}
