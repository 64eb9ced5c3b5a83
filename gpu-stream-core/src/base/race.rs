//! The report of a race.

use std::{fmt, ops::Range, panic::Location};

use super::{Access, BufferName, ElementType, OpName, RecordedAccess, Site, StreamId};

/// Two conflicting accesses that nothing orders. The later one was refused.
///
/// ```text
/// race on buffer "x", elements 0..4096 (read after write)
///   written by upload on "copy"       at src/main.rs:3
///   read by "scale" on "compute"      at src/main.rs:6
///   nothing orders them: make "compute" wait for "copy" first
/// ```
#[derive(Clone)]
#[non_exhaustive]
pub struct Race {
    /// The kind of conflict.
    pub hazard: Hazard,
    /// The buffer's name, if it was given one.
    pub buffer: Option<String>,
    /// Where the buffer was made.
    pub allocated_at: &'static Location<'static>,
    /// Elements that both touch, counted from the start of the whole buffer, in its type and not in a view's or a
    /// part's. Of two 2D regions, they are those in the last row that both have.
    pub elements: Range<usize>,
    /// The bytes of those elements that both touch. Only after a cast can they be fewer than all.
    pub bytes: Range<usize>,
    /// The access that was submitted first.
    pub earlier: RaceSide,
    /// The access that was refused.
    pub later: RaceSide,
    element: usize,
}

/// The kind of a [`Race`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Hazard {
    /// The read may see old data.
    ReadAfterWrite,
    /// The write may destroy data that has yet to be read.
    WriteAfterRead,
    /// Either write may be the one that lasts.
    WriteAfterWrite,
}

/// One of the two accesses of a [`Race`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RaceSide {
    /// How it uses the range. A shared access counts as a write in [`Race::hazard`].
    pub access: Access,
    /// The source line that submitted it, or that recorded it into a graph.
    pub location: &'static Location<'static>,
    /// For an operation of a graph, the source line of the replay.
    pub replayed_at: Option<&'static Location<'static>>,
    queue: Option<(StreamId, String)>,
    name: OpName,
}

/// An access in a graph, with a run of bytes on which it races.
type RecordedRun<'a> = (&'a RecordedAccess, Range<usize>);

impl RaceSide {
    /// `queue` is its id and name; `None` for the host.
    pub(crate) fn new(access: Access, queue: Option<(StreamId, &str)>, site: Site<'_>) -> Self {
        let queue = queue.map(|(id, name)| (id, name.to_owned()));
        Self { access, queue, location: site.location, replayed_at: None, name: site.name.clone() }
    }

    /// Turns a replay into one of its operations with this access to `bytes`, and narrows those to the operation's.
    fn name_recorded(
        &mut self,
        buffer: u64,
        bytes: &mut Range<usize>,
        choose: impl for<'a> FnOnce(std::vec::IntoIter<RecordedRun<'a>>) -> Option<RecordedRun<'a>>,
    ) {
        let OpName::Replay(replay) = self.name.clone() else { return };
        let alike = replay.accesses.iter().filter(|it| it.buffer == buffer && it.access == self.access);
        let racing = alike.filter_map(|it| Some((it, it.extent.last_overlap(&bytes.clone().into())?)));
        if let Some((named, run)) = choose(racing.collect::<Vec<_>>().into_iter()) {
            self.replayed_at = Some(self.location);
            (self.name, self.location, *bytes) = (replay.name_of(&named.name).clone(), named.location, run);
        }
    }

    /// The operation's label, its kernel's name, or a word such as `upload`.
    pub fn operation(&self) -> &str {
        self.name.as_str()
    }

    /// Its queue's id; `None` for the host.
    pub fn queue_id(&self) -> Option<StreamId> {
        self.queue.as_ref().map(|(id, _)| *id)
    }

    /// Its queue's name; `None` for the host.
    pub fn queue_name(&self) -> Option<&str> {
        self.queue.as_ref().map(|(_, name)| name.as_str())
    }

    fn describe(&self) -> String {
        let verb = match self.access {
            Access::Read => "read",
            Access::Write => "written",
            Access::Shared => "updated",
        };
        match &self.queue {
            Some((_, queue)) => format!("{verb} by {} on {queue:?}", self.name),
            None => format!("{verb} by the host"),
        }
    }
}

impl Race {
    pub(crate) fn new(
        buffer: &BufferName,
        mut bytes: Range<usize>,
        mut earlier: RaceSide,
        mut later: RaceSide,
    ) -> Self {
        let hazard = match (earlier.access, later.access) {
            (Access::Read, _) => Hazard::WriteAfterRead,
            (_, Access::Read) => Hazard::ReadAfterWrite,
            _ => Hazard::WriteAfterWrite,
        };
        let BufferName { serial, given, allocated_at, element: ElementType { size: element, .. } } = buffer.clone();
        // As if the graph's operations had been submitted: the first that races is refused, and the last is named.
        later.name_recorded(serial, &mut bytes, |mut racing| racing.next());
        earlier.name_recorded(serial, &mut bytes, |racing| racing.max_by_key(|(_, run)| run.end));
        let elements = bytes.start / element..bytes.end.div_ceil(element);
        Self { hazard, buffer: given, allocated_at, elements, bytes, earlier, later, element }
    }

    /// The wait that would order the two. [`Stream::wait_for`](crate::Stream::wait_for) is the shortest way to add it.
    pub fn fix(&self) -> String {
        let earlier = self.earlier.queue_name().unwrap_or_default();
        match &self.later.queue {
            None => format!("synchronize {earlier:?} first"),
            Some((_, later)) if later == earlier => {
                format!("these are two queues or two leases named {later:?}; make the second wait for the first")
            }
            Some((_, later)) => format!("make {later:?} wait for {earlier:?} first"),
        }
    }
}

impl fmt::Display for Hazard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ReadAfterWrite => "read after write",
            Self::WriteAfterRead => "write after read",
            Self::WriteAfterWrite => "write after write",
        })
    }
}

/// Prints the full report, because `unwrap` and `main` show errors through `Debug`.
impl fmt::Debug for Race {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}\n")
    }
}

impl fmt::Display for Race {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let buffer = BufferName {
            serial: 0,
            given: self.buffer.clone(),
            allocated_at: self.allocated_at,
            element: ElementType::BYTE,
        };
        let has_whole_elements = self.bytes.len() == self.elements.len() * self.element;
        let (unit, range) = if has_whole_elements { ("elements", &self.elements) } else { ("bytes", &self.bytes) };
        writeln!(f, "race on {buffer}, {unit} {range:?} ({})", self.hazard)?;
        let sides = [&self.earlier, &self.later].map(|side| (side.describe(), side));
        let width = sides.iter().map(|(text, _)| text.chars().count()).fold(32, usize::max).min(80);
        for (text, RaceSide { location, replayed_at, .. }) in sides {
            let replay = replayed_at.map(|at| format!(", replayed at {}:{}", at.file(), at.line())).unwrap_or_default();
            writeln!(f, "  {text:width$}  at {}:{}{replay}", location.file(), location.line())?;
        }
        write!(f, "  nothing orders them: {}", self.fix())
    }
}
