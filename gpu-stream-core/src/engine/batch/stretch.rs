//! Deferred operations that will be submitted together.

use std::{hash::BuildHasher, ops::Range, panic::Location, sync::Arc};

use foldhash::quality::FixedState;

use super::{Launched, captures::Capture};
use crate::{
    backend::{Address, ArgumentWords, Backend, GraphNode, LaunchContext, LaunchDescription, MemoryAccess},
    base::{Access, Grid, OpName, Place, Result, Site},
    engine::{BufferAccess, Command, LoadedKernel, Operation, Span, graph::Steps},
    order::{Dependencies, Schedule, StepAccess},
};

/// A stretch ends after this many operations. The first launch of a graph of twice as many nodes blocks in the driver.
pub(crate) const MOST_OPERATIONS: usize = 2048;
/// A longer upload is worth running beside other work.
const LONGEST_QUICK_UPLOAD: usize = 64 << 10;

/// Where a stretch comes from: the line of its batch, and how many stretches came before it in that run.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Origin {
    pub(crate) batch: &'static Location<'static>,
    pub(crate) index: usize,
}

/// What a step does.
enum Action<B: Backend> {
    Command(Command<'static, LoadedKernel<B>>),
    Captured(Arc<Capture<B>>),
    /// The CPU body of foreign work, by its index in [`Stretch::bodies`]. It is never in a graph.
    Body {
        index: usize,
        words: Vec<u64>,
    },
    /// A new buffer of `bytes` begins with nothing written, in a block of `block_bytes`. It is never in a graph.
    Unwritten {
        address: Address,
        bytes: usize,
        block_bytes: usize,
    },
}

/// One deferred operation. It keeps no buffer alive.
pub(super) struct Step<B: Backend> {
    action: Action<B>,
    pub(super) name: OpName,
    pub(super) location: &'static Location<'static>,
    /// It gives a new buffer its first contents.
    pub(super) is_allocation: bool,
    accesses: Range<u32>,
    /// Taken at the call, as the buffers may be gone when it is launched.
    description: Option<Box<LaunchDescription>>,
}

impl<B: Backend> Step<B> {
    pub(super) fn site(&self) -> Site<'_> {
        Site { name: &self.name, location: self.location }
    }

    #[inline]
    pub(super) fn pinned_bytes(&self) -> usize {
        if let Action::Command(command) = &self.action { command.pinned_bytes() } else { 0 }
    }

    pub(super) fn is_quick_allocation(&self) -> bool {
        self.is_allocation && self.pinned_bytes() <= LONGEST_QUICK_UPLOAD
    }

    /// Whether a graph's nodes for `old`, a step of the same kinds, must be patched to do this one.
    #[inline]
    pub(super) fn differs_from(&self, old: &Self) -> bool {
        match (&self.action, &old.action) {
            (Action::Command(new), Action::Command(old)) => new != old,
            (Action::Captured(new), Action::Captured(old)) => !Arc::ptr_eq(new, old),
            (Action::Body { words: new, .. }, Action::Body { words: old, .. }) => new != old,
            (Action::Unwritten { .. }, Action::Unwritten { .. }) => false,
            _ => true,
        }
    }
}

/// What a patch cannot change about a node: its type, its kernel, and the kinds of memory that it copies between.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct NodeKind(u64);

#[derive(Clone, Copy)]
enum NodeType {
    Empty,
    Fill,
    Copy,
    Launch,
    CooperativeLaunch,
    Foreign,
    Unwritten,
}

impl NodeKind {
    #[inline]
    fn new(node_type: NodeType, detail: u64) -> Self {
        Self(detail << 4 | (node_type as u64) << 1)
    }

    #[inline]
    fn of<B: Backend>(node: &GraphNode<'_, B>) -> Self {
        let is_pinned = |place| u64::from(place == Place::Pinned);
        match node {
            GraphNode::Launch { function, grid, .. } => {
                let node_type = if grid.is_cooperative { NodeType::CooperativeLaunch } else { NodeType::Launch };
                // A cached step keeps its kernel, so no other can get that address.
                Self::new(node_type, std::ptr::from_ref(*function).addr() as u64)
            }
            GraphNode::Fill { word, .. } => Self::new(NodeType::Fill, word.size() as u64),
            GraphNode::Copy { from, to, shape } => Self::new(
                NodeType::Copy,
                u64::from(shape.height > 1) << 2 | is_pinned(from.place) << 1 | is_pinned(to.place),
            ),
            GraphNode::Child(_) => Self::new(NodeType::Empty, 0),
        }
    }

    /// The key is left out, so that work with a new key replaces the old in the same graph, if it has as many nodes.
    fn of_foreign(name: &str, node_count: usize) -> Self {
        Self::new(NodeType::Foreign, FixedState::default().hash_one((name, node_count)))
    }

    pub(super) fn begins_step(self) -> bool {
        self.0 & 1 == 1
    }
}

/// The operations that a batch has deferred since it last submitted any. To its timeline they are one operation.
pub(crate) struct Stretch<B: Backend> {
    /// Those past `len` are left from an earlier run. Overwriting them with their like allocates nothing.
    steps: Vec<Step<B>>,
    len: usize,
    pub(super) kinds: Vec<NodeKind>,
    /// Of `kinds`.
    pub(crate) hash: u64,
    pub(super) accesses: Vec<StepAccess>,
    bodies: Vec<B::Function>,
    pub(super) origin: Origin,
    /// No graph can hold one of its steps.
    pub(crate) is_uncacheable: bool,
    /// It counts those that leave no step, too.
    pub(crate) operation_count: usize,
    /// Whether the operation that is being added is an allocation.
    pub(crate) is_allocating: bool,
    /// At this many steps it may be the head of a cached shape.
    pub(super) expected_head: Option<usize>,
    /// How many steps have been launched as that head, and with what outcome.
    pub(super) head: Option<(usize, Launched)>,
}

impl<B: Backend> Stretch<B> {
    pub(super) fn new(origin: Origin) -> Self {
        let (steps, len, kinds, hash, accesses, bodies, is_uncacheable, operation_count, is_allocating) =
            Default::default();
        Self {
            steps,
            len,
            kinds,
            hash,
            accesses,
            bodies,
            origin,
            is_uncacheable,
            operation_count,
            is_allocating,
            expected_head: None,
            head: None,
        }
    }

    pub(super) fn restart(&mut self, origin: Origin) {
        self.kinds.clear();
        self.accesses.clear();
        (self.len, self.hash, self.origin, self.is_uncacheable, self.operation_count) = (0, 0, origin, false, 0);
    }

    #[inline]
    pub(crate) fn may_be_head(&self) -> bool {
        self.expected_head == Some(self.len)
    }

    pub(super) fn spread(&self, dependencies: &Dependencies, most_lanes: usize) -> Schedule {
        Schedule::spread(dependencies, most_lanes, |step| self.steps[step].is_quick_allocation())
    }

    /// Makes a step do what `new` does, which is of the same kinds.
    pub(super) fn copy_step(&mut self, index: usize, new: &Step<B>) {
        match (&mut self.steps[index].action, &new.action) {
            (Action::Command(old), Action::Command(new)) => old.set(new),
            (Action::Captured(old), Action::Captured(new)) => *old = new.clone(),
            (Action::Body { words: old, .. }, Action::Body { words: new, .. }) => old.clone_from(new),
            _ => {}
        }
    }

    pub(super) fn steps(&self) -> &[Step<B>] {
        &self.steps[..self.len]
    }

    /// The caller keeps them until the stretch has finished.
    pub(crate) fn take_bodies(&mut self) -> Vec<B::Function> {
        std::mem::take(&mut self.bodies)
    }

    pub(crate) fn step_count(&self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn add_command(
        &mut self,
        backend: &B,
        (operation, context): (&Operation<'_, B>, impl LaunchContext),
        command: &Command<'_, LoadedKernel<B>>,
    ) {
        let first_kind = self.kinds.len();
        let _ = command.for_each_node(backend, |node| {
            self.add_kind(NodeKind::of(&node), self.kinds.len() == first_kind);
            Ok(())
        });
        if self.kinds.len() == first_kind {
            self.add_kind(NodeKind::new(NodeType::Empty, 0), true);
        }
        let step = self.add_step(operation.site, context.accesses());
        match &mut step.action {
            Action::Command(old) => old.set(command),
            action => *action = Action::Command(command.clone().into_owned()),
        }
        if matches!(command, Command::Launch { kernel, .. } if backend.needs_description(&kernel.0)) {
            step.description = Some(Box::new(context.describe()));
        }
    }

    pub(crate) fn add_captured(&mut self, operation: &Operation<'_, B>, capture: Arc<Capture<B>>) {
        self.is_uncacheable |= !capture.work.can_be_child();
        let step = self.add_foreign(operation, capture.work.node_count());
        step.action = Action::Captured(capture);
    }

    pub(crate) fn add_body(
        &mut self,
        backend: &B,
        (operation, context): (&Operation<'_, B>, impl LaunchContext),
        (body, words): (B::Function, &[u64]),
    ) {
        let description = backend.needs_description(&body).then(|| Box::new(context.describe()));
        let action = Action::Body { index: self.bodies.len(), words: words.to_vec() };
        self.bodies.push(body);
        let step = self.add_foreign(operation, 1);
        (step.action, step.description) = (action, description);
    }

    /// It counts as a write of the buffer's whole block, which an earlier and larger buffer may have had.
    pub(crate) fn add_unwritten(&mut self, site: Site<'_>, buffer: Span<'_, B>) {
        let block_bytes = buffer.allocation.block.bytes();
        let block = Span { bytes: block_bytes, ..buffer }.with_access(Access::Write).in_memory();
        self.add_kind(NodeKind::new(NodeType::Unwritten, 0), true);
        self.add_step(site, [block].into_iter()).action =
            Action::Unwritten { address: buffer.address(), bytes: buffer.bytes, block_bytes };
    }

    fn add_foreign(&mut self, operation: &Operation<'_, B>, node_count: usize) -> &mut Step<B> {
        self.add_kind(NodeKind::of_foreign(operation.site.name.as_str(), node_count), true);
        self.add_step(operation.site, operation.accesses.iter().map(BufferAccess::in_memory))
    }

    #[inline]
    fn add_kind(&mut self, NodeKind(kind): NodeKind, begins_step: bool) {
        let kind = kind | u64::from(begins_step);
        self.kinds.push(NodeKind(kind));
        self.hash = mix(self.hash, kind);
    }

    /// The caller sets its action.
    #[inline]
    fn add_step(&mut self, site: Site<'_>, accesses: impl Iterator<Item = MemoryAccess>) -> &mut Step<B> {
        let (index, first_access, Site { name, location }) = (self.len, self.accesses.len() as u32, site);
        for MemoryAccess { extent, access } in accesses.filter(|access| !access.extent.is_empty()) {
            self.accesses.push(StepAccess { extent, step: index as u32, space: 0, access });
        }
        if index == self.steps.len() {
            let (action, name) = (Action::Command(Command::NOTHING), name.clone());
            self.steps.push(Step { action, name, location, is_allocation: false, accesses: 0..0, description: None });
        }
        self.len += 1;
        let step = &mut self.steps[index];
        step.name.set(name);
        (step.location, step.is_allocation, step.description) = (location, self.is_allocating, None);
        step.accesses = first_access..self.accesses.len() as u32;
        step
    }

    /// # Safety
    /// - The step's memory stays allocated, and `stream` follows all that it conflicts with.
    pub(super) unsafe fn run_step(&self, backend: &B, stream: &B::Stream, index: usize) -> Result<()> {
        let step = &self.steps[index];
        let accesses = &self.accesses[step.accesses.start as usize..step.accesses.end as usize];
        let context = StepContext { accesses, description: step.description.as_deref() };
        // SAFETY: it was validated when it was deferred, and the rest is the caller's duty.
        backend.annotate(step.name.as_str(), || unsafe {
            match &step.action {
                Action::Command(command) => command.run(backend, stream, context),
                Action::Captured(capture) => capture.work.launch(stream),
                Action::Body { index, words } => {
                    let launch = (&Grid::new([1; 3], [1; 3]), ArgumentWords { words, slots: &[] });
                    backend.launch_with(stream, &self.bodies[*index], launch, context)
                }
                &Action::Unwritten { address, bytes, block_bytes } => {
                    backend.note_unwritten_on(stream, address, bytes, block_bytes)
                }
            }
        })
    }
}

impl<B: Backend> Steps<B> for Stretch<B> {
    #[inline]
    fn for_each_node(
        &self,
        backend: &B,
        step: usize,
        mut visit: impl FnMut(GraphNode<'_, B>) -> Result<()>,
    ) -> Result<()> {
        match &self.steps[step].action {
            Action::Command(command) => command.for_each_node(backend, visit),
            Action::Captured(capture) => visit(GraphNode::Child(&*capture.work)),
            Action::Body { .. } | Action::Unwritten { .. } => unreachable!("these are deferred only onto lanes"),
        }
    }
}

/// A hash that can go on with another value. It only finds candidates, or guides a choice that is right either way.
#[inline]
pub(crate) fn mix(hash: u64, value: u64) -> u64 {
    (hash.rotate_left(23) ^ value).wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

struct StepContext<'a> {
    accesses: &'a [StepAccess],
    description: Option<&'a LaunchDescription>,
}

impl LaunchContext for StepContext<'_> {
    fn accesses(&self) -> impl Iterator<Item = MemoryAccess> {
        self.accesses.iter().map(|&StepAccess { extent, access, .. }| MemoryAccess { extent, access })
    }

    fn describe(&self) -> LaunchDescription {
        self.description.expect("the backend said that it needs none").clone()
    }
}
