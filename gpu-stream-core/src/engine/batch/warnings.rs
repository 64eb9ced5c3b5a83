//! Telling the program, once for each place, what keeps a batch from running as one cached graph.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    panic::Location,
};

use super::{Origin, Stretch, stretch::NodeKind};
use crate::{
    backend::Backend,
    base::{Error, OpName, Site, locks::Mutex},
    order::Edges,
};

/// This many new shapes in a row from one place are worth a warning.
const LONG_STREAK: usize = 8;
/// Only a batch's first stretches are watched for that, so that a long batch takes no memory for each.
const WATCHED_STRETCHES: usize = 16;

/// A call of the program's, with its line where that is known.
#[derive(Clone)]
pub(crate) struct Call {
    name: OpName,
    location: Option<&'static Location<'static>>,
}

/// Why a call ends a stretch.
#[derive(Clone, Copy)]
pub(crate) enum Split {
    NotDeferred,
    NoKey,
    /// It comes from another queue or thread, or from the host.
    NeedsPendingWork,
    WaitsForStalledWork,
}

impl Call {
    #[track_caller]
    pub(crate) fn of_caller(name: &'static str) -> Self {
        Self { name: OpName::Builtin(name), location: Some(Location::caller()) }
    }
}

impl From<Site<'_>> for Call {
    fn from(site: Site<'_>) -> Self {
        Self { name: site.name.clone(), location: Some(site.location) }
    }
}

impl From<&'static str> for Call {
    fn from(name: &'static str) -> Self {
        Self { name: OpName::Builtin(name), location: None }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.name)?;
        self.location.map_or(Ok(()), |at| write!(f, " at {}:{}", at.file(), at.line()))
    }
}

/// A batch's line, a problem, and the line of the call that has it or else that call's name.
type Warning = (&'static Location<'static>, &'static str, Result<&'static Location<'static>, &'static str>);

/// The warnings that have been given. The program's source bounds their number.
#[derive(Default)]
pub(crate) struct Warnings(Mutex<HashSet<Warning>>);

impl Warnings {
    pub(crate) fn split(&self, batch: &'static Location<'static>, call: Call, why: Split) {
        let problem = match why {
            Split::NoKey => "is foreign work with no key, so it splits the batch; see `Foreign::keyed`",
            Split::NotDeferred if call.name.as_str() == "upload" => {
                "is over 2 MiB, so it splits the batch; move it out, or copy from pinned memory"
            }
            Split::NotDeferred => "is not deferred, so it splits the batch; move it before or after the batch",
            Split::NeedsPendingWork => {
                "is not in the batch and needs its pending work, so it splits the batch; move it after the batch"
            }
            Split::WaitsForStalledWork => "must wait for a gate, a host step or another batch, so it splits the batch",
        };
        if self.is_new(batch, "split", &call) {
            tracing::warn!("in the batch at {}:{}, {call} {problem}", batch.file(), batch.line());
        }
    }

    pub(super) fn cache_is_full(&self, Origin { batch, .. }: Origin, graphs: usize) {
        if self.0.lock().insert((batch, "full", Err(""))) {
            let (file, line) = (batch.file(), batch.line());
            tracing::warn!(
                "the batch at {file}:{line} has pushed a shape out of a cache of {graphs}; if more than that take turns, raise `batch_graphs`"
            );
        }
    }

    pub(crate) fn no_child(&self, batch: &'static Location<'static>, call: Call) {
        self.warn(batch, call, "cannot be part of a graph, so the batch is not cached; give its library a workspace");
    }

    pub(super) fn no_patch(&self, origin: Origin, call: Call) {
        self.warn(origin.batch, call, "has changed in a way that cannot be patched, so the batch's graph is rebuilt");
    }

    pub(super) fn no_graph(&self, origin: Origin, error: &Error) {
        if self.0.lock().insert((origin.batch, "no graph", Err(""))) {
            tracing::warn!(%error, "the batch at {}:{} is not cached, as no graph can be built", origin.batch.file(), origin.batch.line());
        }
    }

    fn warn(&self, batch: &'static Location<'static>, call: Call, problem: &'static str) {
        if self.is_new(batch, problem, &call) {
            tracing::warn!("in the batch at {}:{}, {call} {problem}", batch.file(), batch.line());
        }
    }

    fn is_new(&self, batch: &'static Location<'static>, problem: &'static str, call: &Call) -> bool {
        let name = if let OpName::Builtin(name) = call.name { name } else { "" };
        self.0.lock().insert((batch, problem, call.location.ok_or(name)))
    }
}

/// New shapes in a row from one place, and the last but one of a long streak.
#[derive(Default)]
struct Streak {
    len: usize,
    kinds: Vec<NodeKind>,
    edges: Edges,
}

#[derive(Default)]
pub(super) struct MissStreaks(HashMap<Origin, Streak>);

impl MissStreaks {
    #[inline]
    pub(super) fn end(&mut self, origin: Origin) {
        if !self.0.is_empty() {
            self.0.remove(&origin);
        }
    }

    /// Counts a stretch with a new shape. If the streak is long, it names the first step that is unlike the last run's.
    pub(super) fn extend<B: Backend>(&mut self, stretch: &Stretch<B>, edges: &Edges, warnings: &Warnings) {
        if stretch.origin.index >= WATCHED_STRETCHES {
            return;
        }
        let streak = self.0.entry(stretch.origin).or_default();
        streak.len += 1;
        if streak.len == LONG_STREAK - 1 {
            (streak.kinds, streak.edges) = (stretch.kinds.clone(), edges.clone());
        } else if streak.len == LONG_STREAK {
            if stretch.kinds == streak.kinds && *edges == streak.edges {
                let problem = "begins a shape that repeats and is not cached: no graph is built while a gate is shut or a host step is pending";
                return warnings.warn(stretch.origin.batch, stretch.steps()[0].site().into(), problem);
            }
            let equal_kinds = stretch.kinds.iter().zip(&streak.kinds).take_while(|(new, old)| new == old).count();
            let begun = stretch.kinds.iter().take(equal_kinds + 1).filter(|kind| kind.begins_step()).count();
            let is_alike =
                |step: &usize| *step < streak.edges.step_count() && edges.before(*step) == streak.edges.before(*step);
            let first_unlike = (0..begun - 1).take_while(is_alike).count();
            let problem = "is where the shape changes: the last 8 runs each had new kernels or dependencies, and only a shape that repeats is cached";
            warnings.warn(stretch.origin.batch, stretch.steps()[first_unlike].site().into(), problem);
        }
    }
}
