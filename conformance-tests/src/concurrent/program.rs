//! What a concurrent program is made of. Queues, parts, graphs and tallies go by their indices.

use std::{collections::BTreeSet, fmt, ops::Range, sync::Arc};

use gpu_stream::{Aux, EventKind, StreamKind};

use super::cells::{Size, is_mark};

/// Who orders a program's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    /// The library, under `Waits::Auto`.
    Auto,
    /// The program, under `Waits::Strict`, with every wait that it needs.
    Strict,
    /// The same, but it also has [`Action::Stray`].
    Careless,
}

/// Whether a program has batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Batches {
    None,
    /// Threads and callbacks wrap some of their steps in batches, and repeat those with other values and cells.
    Repeated,
}

#[derive(Clone)]
pub(super) struct Program {
    pub(super) mode: Mode,
    pub(super) queues: Vec<QueuePlan>,
    pub(super) parts: Vec<PartPlan>,
    /// Each is recorded on two queues in turn.
    pub(super) graphs: Vec<Vec<Op>>,
    pub(super) tallies: Vec<TallyPlan>,
    pub(super) threads: Vec<Vec<Step>>,
    /// Reads everything, once the threads and their callbacks have ended.
    pub(super) ending: Vec<Step>,
}

/// A queue that all threads share, with an `AuxStream` and an event that is recorded nowhere else.
#[derive(Clone, Copy, Debug)]
pub(super) struct QueuePlan {
    pub(super) kind: StreamKind,
    pub(super) copy_budget: Option<usize>,
    pub(super) aux: Aux,
    pub(super) event: EventKind,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct PartPlan {
    pub(super) size: Size,
    /// The one thread that uses it, with its callbacks.
    pub(super) owner: Option<usize>,
    /// Whether it is split from the same buffer as the part before it.
    pub(super) adjoins: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct TallyPlan {
    pub(super) size: Size,
    pub(super) counting: Counting,
    /// Under Strict, the queue whose order stands in for the host's.
    pub(super) home: usize,
}

/// How an update adds one to a tally.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Counting {
    /// With shared accesses, by a replay or one launch.
    Bumps,
    /// With writes, by a replay.
    Adds,
    /// It uploads the next number. A look replays a graph that copies the marks out, which no borrow keeps apart.
    Uploads,
}

impl TallyPlan {
    /// Whether a look finds the count in `cell`, and not zero. Kernels on wide gaps would be slow.
    pub(super) fn counts_in(&self, cell: usize) -> bool {
        is_mark(cell) || (self.size == Size::Small && self.counting != Counting::Uploads)
    }
}

#[derive(Clone)]
pub(super) struct Step {
    /// Unique in its program.
    pub(super) number: usize,
    pub(super) action: Action,
}

#[derive(Clone, Debug)]
pub(super) enum Action {
    Work(Op, Way),
    /// Fills a part on a queue that nothing follows or observes. The part's next user leaves out its wait, must get a
    /// `Race`, and then tries again with the wait.
    Stray {
        part: usize,
        value: u32,
    },
    Update {
        tally: usize,
        times: usize,
        by_launch: bool,
        way: Way,
    },
    Look {
        tally: usize,
        queue: usize,
        fetch: Fetch,
    },
    Notify {
        queue: usize,
        steps: Arc<[Step]>,
    },
    /// Takes the steps inside a batch of this queue, whichever queues they use.
    Batch {
        queue: usize,
        steps: Arc<[Step]>,
    },
    Delay {
        queue: usize,
        micros: u64,
    },
    /// A wait that nothing needs.
    Wait {
        earlier: usize,
        later: usize,
        follow: Follow,
    },
    /// Collects a download that any thread left for later.
    Collect,
    SynchronizeCallbacks {
        queue: usize,
    },
    SynchronizeDevice,
}

/// Work on parts. With two parts, it is on the same cells of both.
#[derive(Clone, Debug)]
pub(super) enum Op {
    Fill {
        to: Span,
        value: u32,
    },
    Bump {
        to: Span,
        amount: u32,
    },
    Add {
        from: usize,
        to: Span,
    },
    Copy {
        from: usize,
        to: Span,
    },
    /// Each cell gets `base` plus its index.
    Upload {
        to: Span,
        base: u32,
        is_pinned: bool,
    },
    /// Adds a new buffer with such values, and drops it at once.
    AddUpload {
        to: Span,
        base: u32,
    },
    Download {
        from: Span,
        fetch: Fetch,
    },
    Replay {
        graph: usize,
    },
    /// Sets each byte, through a cast.
    FillBytes {
        to: Span,
        byte: u8,
    },
    /// Awaits a new buffer with the values of an `Upload`, and copies from it.
    UploadAsync {
        to: Span,
        base: u32,
    },
    /// This and the rest are on the span's [`rows`](super::cells::rows) alone.
    Upload2d {
        to: Span,
        base: u32,
    },
    Download2d {
        from: Span,
    },
    Copy2d {
        from: usize,
        to: Span,
    },
    /// By foreign work, which declares each row as a page of a pool.
    CopyPages {
        from: usize,
        to: Span,
    },
}

#[derive(Clone)]
pub(super) struct Span {
    pub(super) part: usize,
    pub(super) cells: Range<usize>,
}

/// How a download's values reach the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fetch {
    Into,
    Synchronize,
    Await,
    Later,
    Never,
    /// By a copy to a buffer from the pool.
    Pinned,
}

/// Where work goes, and under Strict, how it is ordered.
#[derive(Clone, Copy, Debug)]
pub(super) struct Way {
    pub(super) queue: usize,
    pub(super) route: Route,
    pub(super) follow: Follow,
}

/// Under Strict, the way's queue follows the work whatever its route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    Direct,
    Fork,
    Leased,
    NewQueue,
}

/// A means to order work after a shared queue's.
#[derive(Clone, Copy, Debug)]
pub(super) enum Follow {
    WaitFor,
    SharedEvent,
    /// A callback observes the record at about the time of the wait.
    WatchedEvent,
    LeasedEvent,
    Synchronize,
    Token,
    Poll,
}

impl Program {
    /// The parts that `op` touches.
    pub(super) fn parts_of(&self, op: &Op) -> BTreeSet<usize> {
        match op {
            Op::Fill { to, .. }
            | Op::Bump { to, .. }
            | Op::Upload { to, .. }
            | Op::AddUpload { to, .. }
            | Op::FillBytes { to, .. }
            | Op::UploadAsync { to, .. }
            | Op::Upload2d { to, .. } => [to.part].into(),
            Op::Add { from, to } | Op::Copy { from, to } | Op::Copy2d { from, to } | Op::CopyPages { from, to } => {
                [*from, to.part].into()
            }
            Op::Download { from, .. } | Op::Download2d { from } => [from.part].into(),
            Op::Replay { graph } => self.graphs[*graph].iter().flat_map(|op| self.parts_of(op)).collect(),
        }
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{:?}]", self.part, self.cells)
    }
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "step {}: {:?}", self.number, self.action)
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "mode {:?}", self.mode)?;
        list(f, "queue", &self.queues)?;
        list(f, "part", &self.parts)?;
        list(f, "graph", &self.graphs)?;
        list(f, "tally", &self.tallies)?;
        for (index, steps) in self.threads.iter().enumerate() {
            writeln!(f, "thread {index}")?;
            outline(f, steps, 2)?;
        }
        writeln!(f, "ending")?;
        outline(f, &self.ending, 2)
    }
}

fn list(f: &mut fmt::Formatter<'_>, name: &str, items: &[impl fmt::Debug]) -> fmt::Result {
    items.iter().enumerate().try_for_each(|(index, item)| writeln!(f, "{name} {index}: {item:?}"))
}

fn outline(f: &mut fmt::Formatter<'_>, steps: &[Step], indent: usize) -> fmt::Result {
    steps.iter().try_for_each(|step| match &step.action {
        Action::Notify { queue, steps } => {
            writeln!(f, "{:indent$}step {}: Notify {{ queue: {queue} }}", "", step.number)?;
            outline(f, steps, indent + 2)
        }
        Action::Batch { queue, steps } => {
            writeln!(f, "{:indent$}step {}: Batch {{ queue: {queue} }}", "", step.number)?;
            outline(f, steps, indent + 2)
        }
        _ => writeln!(f, "{:indent$}{step:?}", ""),
    })
}
