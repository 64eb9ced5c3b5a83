//! Launching a stretch: directly if its shape is new, and otherwise as a cached graph with the changed steps patched.
//!
//! A *shape* is the kinds of a stretch's nodes, and its edges. Without graphs the cache works just the same, so that
//! the counters mean the same, but every run is spread over lanes.

use std::{
    hash::BuildHasher,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use foldhash::quality::FixedState;

use super::{Origin, Stretch, Temporaries, warnings::MissStreaks};
use crate::{
    backend::Backend,
    base::{Error, Priority, Recent, Result, StreamOptions, contain},
    engine::{
        DeviceCore,
        graph::{Lanes, PatchableGraph, StepTracer},
    },
    order::{Dependencies, Edges, Schedule, WrittenBytes},
    traits::Stream,
};

/// The queue's own stream, and sixteen more.
const MOST_LANES: usize = 17;
/// A graph's launch takes the host a microsecond for each of its branches, so they are limited.
const MOST_BRANCHES: usize = 32;
/// This many patches, or branches, take as much room on a stream as one launch.
const PATCHES_PER_LAUNCH: usize = 64;
const BRANCHES_PER_LAUNCH: usize = 8;
/// A shape counts as repeated if it comes again within about this many others.
const REMEMBERED_SHAPES: usize = 256;

/// The queue that a stretch is launched on.
pub(crate) struct Target<'a, B: Backend> {
    pub(crate) device: &'a DeviceCore<B>,
    pub(crate) stream: &'a B::Stream,
    pub(crate) queue: &'a Arc<str>,
    pub(crate) tracer: Option<StepTracer<'a, B>>,
    /// Whether the stream takes this many more operations without blocking.
    pub(crate) has_room: &'a dyn Fn(usize) -> bool,
    /// Keeps CPU bodies until the stretch has finished.
    pub(crate) bodies: &'a mut Vec<B::Function>,
}

/// A stretch that is on its stream.
pub(crate) struct Launched {
    /// The room that it takes there, in launches.
    pub(crate) work: usize,
    /// The first error that the driver gave for a step. The other steps run all the same, as they would unbatched.
    pub(crate) rejection: Option<Error>,
}

struct CachedShape<B: Backend> {
    /// The latest run, which is what the graph does now.
    stretch: Box<Stretch<B>>,
    edges: Edges,
    /// By `stretch`.
    written: WrittenBytes,
    graph: Option<PatchableGraph<B>>,
    branch_count: usize,
    /// How many steps were patched for the latest run.
    patch_count: usize,
    /// [`Heap::unpin_count`](crate::engine::memory::Heap::unpin_count) at that run.
    unpin_count: usize,
}

/// How a stretch runs.
enum Run<B: Backend> {
    Hit(CachedShape<B>),
    Built(CachedShape<B>),
    Miss,
}

pub(super) struct ShapeCache<B: Backend> {
    /// The one that was used last is last.
    shapes: Vec<CachedShape<B>>,
    most_shapes: usize,
    /// The hashes of shapes that have run directly, and those of their kinds alone.
    seen: Recent<u64, ()>,
    spare: Option<Box<Stretch<B>>>,
    dependencies: Dependencies,
    /// Whether those are of the stretch that is being launched. They are found only when they are needed.
    has_found_edges: bool,
    lanes: Option<Lanes<B>>,
    streaks: MissStreaks,
}

impl<B: Backend> ShapeCache<B> {
    pub(super) fn new(most_shapes: usize) -> Self {
        let seen = Recent::new(REMEMBERED_SHAPES.max(most_shapes).saturating_mul(2));
        let (shapes, spare, dependencies, has_found_edges, lanes, streaks) = Default::default();
        Self { shapes, most_shapes, seen, spare, dependencies, has_found_edges, lanes, streaks }
    }

    pub(super) fn len(&self) -> usize {
        self.shapes.len()
    }

    pub(super) fn clear(&mut self) {
        *self = Self::new(self.most_shapes);
    }

    pub(super) fn empty_stretch(&mut self, origin: Origin) -> Box<Stretch<B>> {
        let mut stretch = self.spare.take().unwrap_or_else(|| Box::new(Stretch::new(origin)));
        stretch.restart(origin);
        stretch
    }

    /// # Safety
    /// - As for [`StreamBatches::launch`](super::StreamBatches::launch).
    pub(super) unsafe fn launch(
        &mut self,
        mut stretch: Box<Stretch<B>>,
        mut target: Target<'_, B>,
        temporaries: &Temporaries<B>,
    ) -> Result<Launched> {
        self.has_found_edges = false;
        // SAFETY: the caller's duty.
        let mut run = unsafe { self.prepare(&stretch, &target) };
        // SAFETY: the caller's duty, and the edges or the stream order the steps' conflicts.
        let launched = contain(|| unsafe {
            match &mut run {
                Run::Hit(CachedShape { graph: Some(graph), branch_count, patch_count, .. })
                | Run::Built(CachedShape { graph: Some(graph), branch_count, patch_count, .. }) => {
                    let rejection = target.device.backend.annotate("batch", || graph.launch(target.stream)).err();
                    let work = 1 + *branch_count / BRANCHES_PER_LAUNCH + *patch_count / PATCHES_PER_LAUNCH;
                    Ok(Launched { work, rejection })
                }
                _ => self.run_steps(&stretch, &mut target),
            }
        });
        // The device is busy now, so the rest costs no time.
        *target.bodies = stretch.take_bodies();
        let counts = &target.device.batches.counts;
        match run {
            Run::Hit(_) => _ = counts.hits.fetch_add(1, Relaxed),
            Run::Built(_) => _ = counts.rebuilds.fetch_add(1, Relaxed),
            Run::Miss if stretch.step_count() > 0 => self.note_miss(&stretch, target.device),
            Run::Miss => {}
        }
        temporaries.end_stretch(&stretch, &mut self.dependencies, !matches!(run, Run::Hit(_)));
        if let Run::Hit(mut shape) | Run::Built(mut shape) = run {
            self.streaks.end(stretch.origin);
            std::mem::swap(&mut shape.stretch, &mut stretch);
            self.shapes.push(shape);
            self.shapes.drain(..self.shapes.len().saturating_sub(self.most_shapes));
        }
        self.spare = Some(stretch);
        launched?
    }

    /// Patches the stretch's graph, or builds one if its shape has repeated.
    ///
    /// # Safety
    /// - The stretch is valid on the target's device, and its memory is allocated.
    unsafe fn prepare(&mut self, stretch: &Stretch<B>, target: &Target<'_, B>) -> Run<B> {
        if stretch.step_count() == 0 || stretch.is_uncacheable || self.most_shapes == 0 {
            return Run::Miss;
        }
        let has_repeated = match self.take_cached(stretch) {
            // SAFETY: the caller's duty.
            Some(shape) => match unsafe { patch(shape, stretch, target.device) } {
                Some(shape) => return Run::Hit(shape),
                None => true,
            },
            None => self.has_found_edges && self.seen.get(&self.shape_hash(stretch)).is_some(),
        };
        // A full stream would block in the driver, under the queue's lock. A graph takes one place there.
        let is_too_long = || target.device.runs_batches_as_graphs() && !(target.has_room)(stretch.step_count());
        if !(target.device.backend.may_build_graphs() && (has_repeated || is_too_long())) {
            return Run::Miss;
        }
        // SAFETY: the caller's duty.
        unsafe { self.build(stretch, target) }.map_or(Run::Miss, Run::Built)
    }

    /// Takes the stretch's shape out of the cache, if it is there. Unless its kinds are new, a miss finds its edges.
    fn take_cached(&mut self, stretch: &Stretch<B>) -> Option<CachedShape<B>> {
        let has_same_kinds =
            |shape: &CachedShape<B>| shape.stretch.hash == stretch.hash && shape.stretch.kinds == stretch.kinds;
        let has_same_conflicts =
            |shape: &CachedShape<B>| shape.written.keeps_conflicts(&shape.stretch.accesses, &stretch.accesses);
        if let Some(index) = self.shapes.iter().rposition(|shape| has_same_kinds(shape) && has_same_conflicts(shape)) {
            return Some(self.shapes.remove(index));
        }
        if self.seen.get(&stretch.hash).is_none() && !self.shapes.iter().any(has_same_kinds) {
            return None;
        }
        self.find_edges(stretch);
        let edges = self.dependencies.edges();
        let index = self.shapes.iter().rposition(|shape| has_same_kinds(shape) && shape.edges == *edges)?;
        // Its writes may have moved.
        Some(CachedShape { written: WrittenBytes::default(), ..self.shapes.remove(index) })
    }

    fn find_edges(&mut self, stretch: &Stretch<B>) {
        if !std::mem::replace(&mut self.has_found_edges, true) {
            self.dependencies.find(stretch.step_count(), &stretch.accesses);
        }
    }

    /// The stretch's edges have been found.
    fn shape_hash(&self, stretch: &Stretch<B>) -> u64 {
        FixedState::default().hash_one((stretch.hash, self.dependencies.edges()))
    }

    fn note_miss(&mut self, stretch: &Stretch<B>, device: &DeviceCore<B>) {
        device.batches.counts.misses.fetch_add(1, Relaxed);
        if stretch.is_uncacheable || self.most_shapes == 0 {
            return;
        }
        self.find_edges(stretch);
        self.seen.insert(stretch.hash, ());
        self.seen.insert(self.shape_hash(stretch), ());
        self.streaks.extend(stretch, self.dependencies.edges(), &device.batches.warnings);
    }

    /// `None` if the backend refuses. The steps then run directly, and a bad one gives its own error.
    ///
    /// # Safety
    /// - The stretch is valid on the target's device, and its memory is allocated.
    unsafe fn build(&mut self, stretch: &Stretch<B>, target: &Target<'_, B>) -> Option<CachedShape<B>> {
        self.find_edges(stretch);
        // So that a shape which was pushed out must repeat again, and too many shapes do not rebuild on every run.
        self.seen.remove(&self.shape_hash(stretch));
        let (backend, edges) = (&*target.device.backend, self.dependencies.edges());
        let mut shape = CachedShape {
            stretch: Box::new(Stretch::new(stretch.origin)),
            edges: edges.clone(),
            written: WrittenBytes::default(),
            graph: None,
            branch_count: 0,
            patch_count: 0,
            unpin_count: target.device.heap.unpin_count(),
        };
        if target.device.runs_batches_as_graphs() {
            let schedule = spread(stretch, &self.dependencies, MOST_BRANCHES);
            let (steps, order) =
                ((stretch, &schedule.as_edges(edges)), schedule.order.iter().map(|step| *step as usize));
            // SAFETY: the caller's duty.
            let build = |builder| unsafe {
                PatchableGraph::build(backend, builder, steps, order, |_| target.stream.priority())
            };
            let graph = backend.graph_builder().and_then(|builder| builder.map(build).transpose());
            shape.graph = Some(
                graph.inspect_err(|error| target.device.batches.warnings.no_graph(stretch.origin, error)).ok()??,
            );
            shape.branch_count = schedule.lane_count;
        }
        Some(shape)
    }

    /// Submits each step: in turn where that is the quickest, and where there are no graphs, over lanes.
    ///
    /// # Safety
    /// - As for [`launch`](Self::launch).
    unsafe fn run_steps(&mut self, stretch: &Stretch<B>, target: &mut Target<'_, B>) -> Result<Launched> {
        let (device, origin, queue, mut rejection) = (target.device, target.stream, target.queue, None);
        if !device.runs_batches_as_graphs() {
            self.find_edges(stretch);
        }
        let (steps, edges) = (stretch.steps(), self.dependencies.edges());
        let mut run = |step: usize, stream: &B::Stream, schedule: Option<&Schedule>| {
            // SAFETY: the caller's duty; and the stream is the queue's, or a lane that follows the step's edges.
            let submit = || unsafe { stretch.run_step(&device.backend, stream, step) };
            let outcome = contain(|| match &mut target.tracer {
                Some(tracer) => {
                    let awaited = schedule.into_iter().flat_map(|schedule| schedule.awaited_by(edges, step));
                    tracer.around(stream, (step, awaited), (queue, steps[step].site()), submit)
                }
                None => submit(),
            });
            if let Ok(Err(error)) | Err(error) = outcome {
                rejection.get_or_insert(error);
            }
        };
        let schedule = (!device.runs_batches_as_graphs()).then(|| spread(stretch, &self.dependencies, MOST_LANES));
        let options_of_lane =
            |lane| StreamOptions::new(format!("{queue} (lane {lane})")).priority(Priority::Absolute(origin.priority()));
        // If there are no more streams to be had, the queue's own will do.
        let lanes = schedule.as_ref().and_then(|schedule| {
            let mut lanes = self.lanes.take().map_or_else(|| Lanes::new(device), Ok).ok()?;
            lanes.prepare(device, schedule, options_of_lane).ok()?;
            Some((&*self.lanes.insert(lanes), schedule))
        });
        match lanes {
            Some((lanes, schedule)) => lanes.run(origin, (edges, schedule), |step, stream| {
                run(step, stream, Some(schedule));
                Ok(())
            })?,
            None => (0..steps.len()).for_each(|step| run(step, origin, None)),
        }
        Ok(Launched { work: steps.len(), rejection })
    }
}

fn spread<B: Backend>(stretch: &Stretch<B>, dependencies: &Dependencies, most_lanes: usize) -> Schedule {
    Schedule::spread(dependencies, most_lanes, |step| stretch.steps()[step].is_quick_allocation())
}

/// Makes the shape's graph do what `stretch` does. `None` if a step cannot be patched.
///
/// # Safety
/// - The stretch has the shape's kinds, is valid on this device, and its memory is allocated.
unsafe fn patch<B: Backend>(
    mut shape: CachedShape<B>,
    stretch: &Stretch<B>,
    device: &DeviceCore<B>,
) -> Option<CachedShape<B>> {
    let (mut patch_count, unpin_count) = (0, device.heap.unpin_count());
    for (index, (new, old)) in stretch.steps().iter().zip(shape.stretch.steps()).enumerate() {
        if new.differs_from(old) || (unpin_count != shape.unpin_count && new.pinned_bytes() > 0) {
            // SAFETY: the caller's duty.
            let patched = shape.graph.as_mut().map(|graph| unsafe { graph.patch(&device.backend, stretch, index) });
            if matches!(patched, Some(Ok(false) | Err(_))) {
                device.batches.warnings.no_patch(stretch.origin, new.site().into());
                return None;
            }
            patch_count += 1;
        }
    }
    device.batches.counts.patches.fetch_add(patch_count as u64, Relaxed);
    Some(CachedShape { patch_count, unpin_count, ..shape })
}
