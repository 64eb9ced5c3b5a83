//! A shape in the cache: its graphs, and the run that they were last set for.
//!
//! Where all later steps of a long stretch follow all earlier ones, it is cut in two graphs. The *head* can then be
//! launched as soon as its calls have been made, so that the device works while the closure goes on.

use std::{ops::Range, sync::atomic::Ordering::Relaxed};

use super::{Stretch, Target};
use crate::{
    backend::Backend,
    base::Result,
    engine::{DeviceCore, graph::PatchableGraph},
    order::{Dependencies, Edges, Schedule, WrittenBytes},
    traits::Stream,
};

/// A graph's launch takes the host a microsecond for each of its branches, so they are limited.
const MOST_BRANCHES: usize = 32;
/// This many patches, or branches, take as much room on a stream as one launch.
const PATCHES_PER_LAUNCH: usize = 64;
const BRANCHES_PER_LAUNCH: usize = 8;
/// With fewer steps, a second launch would cost more than the head start gains.
const FEWEST_STEPS_TO_CUT: usize = 48;
/// How often a shape must run in a row before its head is launched early. Each wrong guess multiplies that.
const RUNS_BEFORE_GUESSING: u32 = 3;

pub(super) struct CachedShape<B: Backend> {
    /// What the graphs do now.
    pub(super) stretch: Box<Stretch<B>>,
    pub(super) edges: Edges,
    /// By `stretch`.
    pub(super) written: WrittenBytes,
    /// Zero if it is not cut.
    pub(super) head_len: usize,
    /// The head's, and that of the rest. Where batches run over lanes there is neither.
    graphs: [Option<PatchableGraph<B>>; 2],
    branch_count: usize,
    /// How many steps have been patched since its last launch.
    patch_count: usize,
    /// [`Heap::unpin_count`](crate::engine::memory::Heap::unpin_count) when all its nodes were last set.
    unpin_count: usize,
    /// With no other shape from its origin in between.
    runs_in_a_row: u32,
    runs_before_guessing: u32,
}

impl<B: Backend> CachedShape<B> {
    /// The caller swaps `stretch` in once it has run.
    ///
    /// # Safety
    /// - The stretch has these dependencies, is valid on the target's device, and its memory is allocated.
    pub(super) unsafe fn build(
        stretch: &Stretch<B>,
        dependencies: &Dependencies,
        target: &Target<'_, B>,
    ) -> Result<Self> {
        let (backend, schedule) = (&*target.device.backend, stretch.spread(dependencies, MOST_BRANCHES));
        // A trace shows what a queue waited for at the first step of a stretch, so it has no heads.
        let head_len = if target.device.tracer.is_some() { 0 } else { find_cut(stretch, dependencies, &schedule) };
        let (edges, (head, rest)) = (schedule.as_edges(dependencies.edges()), schedule.order.split_at(head_len));
        let build = |order: &[u32]| {
            let builds = target.device.runs_batches_as_graphs() && !order.is_empty();
            let (builder, order) =
                (if builds { backend.graph_builder()? } else { None }, order.iter().map(|step| *step as usize));
            // SAFETY: the caller's duty. The edges from the rest to the head are kept by the stream.
            let build = |builder| unsafe {
                PatchableGraph::build(backend, builder, (stretch, &edges), order, |_| target.stream.priority())
            };
            builder.map(build).transpose()
        };
        Ok(Self {
            stretch: Box::new(Stretch::new(stretch.origin)),
            edges: dependencies.edges().clone(),
            written: WrittenBytes::default(),
            head_len,
            graphs: [build(head)?, build(rest)?],
            branch_count: schedule.lane_count,
            patch_count: 0,
            unpin_count: target.device.heap.unpin_count(),
            runs_in_a_row: 0,
            runs_before_guessing: RUNS_BEFORE_GUESSING,
        })
    }

    /// Whether its origin's next stretch will probably have this shape.
    pub(super) fn is_expected(&self) -> bool {
        self.runs_in_a_row >= self.runs_before_guessing
    }

    /// Its origin has had a stretch of this shape, or of another.
    pub(super) fn note_run(&mut self, is_own: bool) {
        if !is_own && self.is_expected() {
            self.runs_before_guessing = self.runs_before_guessing.saturating_mul(4);
        }
        self.runs_in_a_row = if is_own { self.runs_in_a_row.saturating_add(1) } else { 0 };
    }

    /// Whether `stretch`, which is as long as the head, has the head's kinds and edges.
    pub(super) fn begins_with(&self, stretch: &Stretch<B>) -> bool {
        let own = &self.stretch.accesses;
        let own = &own[..own.partition_point(|access| (access.step as usize) < self.head_len)];
        let goes_on = self.stretch.kinds.get(stretch.kinds.len()).is_some_and(|next| next.begins_step());
        goes_on
            && self.stretch.kinds.starts_with(&stretch.kinds)
            && self.written.keeps_conflicts(&self.stretch.accesses, own, &stretch.accesses)
    }

    /// Makes the graphs do what `stretch` does, as far as that goes. If it could not, the shape must be dropped.
    ///
    /// # Safety
    /// - The stretch has the kinds of the shape or of its head, is valid on this device, and its memory is allocated.
    pub(super) unsafe fn patch(&mut self, stretch: &Stretch<B>, device: &DeviceCore<B>) -> bool {
        let (before, unpin_count) = (self.patch_count, device.heap.unpin_count());
        let is_head = stretch.step_count() == self.head_len;
        for (index, new) in stretch.steps().iter().enumerate() {
            if !new.differs_from(&self.stretch.steps()[index])
                && (unpin_count == self.unpin_count || new.pinned_bytes() == 0)
            {
                continue;
            }
            let graph = self.graphs[usize::from(index >= self.head_len)].as_mut();
            // SAFETY: the caller's duty.
            let patched = graph.map(|graph| unsafe { graph.patch(&device.backend, stretch, index) });
            if matches!(patched, Some(Ok(false) | Err(_))) {
                device.batches.warnings.no_patch(stretch.origin, new.site().into());
                return false;
            }
            if is_head {
                // The rest of the stretch may turn out to have another shape, and then nothing is swapped in.
                self.stretch.copy_step(index, new);
            }
            self.patch_count += 1;
        }
        device.batches.counts.patches.fetch_add((self.patch_count - before) as u64, Relaxed);
        self.unpin_count = if is_head { self.unpin_count } else { unpin_count };
        true
    }

    pub(super) fn has_graphs(&self) -> bool {
        self.graphs[1].is_some()
    }

    /// Launches the graphs of `steps`, and gives the room that they take on the stream, and the driver's first error.
    ///
    /// # Safety
    /// - They are patched for a stretch whose duties hold, and the stream follows the steps before them.
    pub(super) unsafe fn launch(&mut self, steps: Range<usize>, target: &Target<'_, B>) -> (usize, Result<()>) {
        let chosen = usize::from(steps.start > 0)..1 + usize::from(steps.end > self.head_len);
        let (mut work, mut outcome) = (std::mem::take(&mut self.patch_count) / PATCHES_PER_LAUNCH, Ok(()));
        for graph in self.graphs[chosen].iter_mut().flatten() {
            // SAFETY: the caller's duty.
            outcome = outcome.and(target.device.backend.annotate("batch", || unsafe { graph.launch(target.stream) }));
            work += 1 + self.branch_count / BRANCHES_PER_LAUNCH;
        }
        (work, outcome)
    }
}

/// The length of a head that orders no independent work, or zero. Allocations do not count as work.
///
/// The host takes a fraction of the device's time for a step, so a head of a sixth keeps the device busy meanwhile.
fn find_cut<B: Backend>(stretch: &Stretch<B>, dependencies: &Dependencies, schedule: &Schedule) -> usize {
    let count = stretch.step_count();
    if count < FEWEST_STEPS_TO_CUT {
        return 0;
    }
    let work: Vec<_> =
        (0..count as u32).filter(|step| !stretch.steps()[*step as usize].is_quick_allocation()).collect();
    // For each piece of work, the first that it does not follow, which may be itself.
    let first_unfollowed = |step: &u32| work.iter().find(|earlier| !dependencies.follows(*step, **earlier)).copied();
    let unfollowed: Vec<_> = work.iter().filter_map(first_unfollowed).collect();
    (count / 6..=count / 2)
        .find(|&cut| {
            let later = &unfollowed[work.partition_point(|step| (*step as usize) < cut)..];
            later.iter().all(|step| *step as usize >= cut)
                && schedule.order[..cut].iter().all(|step| (*step as usize) < cut)
        })
        .unwrap_or(0)
}
