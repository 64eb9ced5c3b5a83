//! Launching a stretch: directly if its shape is new, and otherwise as a cached graph with the changed steps patched.
//!
//! A *shape* is the kinds of a stretch's nodes, and its edges. Without graphs the cache works just the same, so that
//! the counters mean the same, but every run is spread over lanes.

use std::{
    hash::BuildHasher,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use foldhash::quality::FixedState;

use super::{Origin, Stretch, Temporaries, cached::CachedShape, warnings::MissStreaks};
use crate::{
    backend::Backend,
    base::{Error, Priority, Recent, Result, StreamOptions, contain},
    engine::{
        DeviceCore,
        graph::{Lanes, StepTracer},
    },
    order::{Dependencies, Schedule, WrittenBytes},
    traits::Stream,
};

/// The queue's own stream, and sixteen more.
const MOST_LANES: usize = 17;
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

/// Steps that are on their stream.
#[derive(Default)]
pub(crate) struct Launched {
    /// The room that they take there, in launches.
    pub(crate) work: usize,
    /// The first error that the driver gave for a step. The other steps run all the same, as they would unbatched.
    pub(crate) rejection: Option<Error>,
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
        stretch.expected_head = self.expected(origin).map(|index| self.shapes[index].head_len).filter(|len| *len > 0);
        stretch
    }

    fn expected(&self, origin: Origin) -> Option<usize> {
        self.shapes.iter().rposition(|shape| shape.is_expected() && shape.stretch.origin == origin)
    }

    /// # Safety
    /// - As for [`StreamBatches::launch`](super::StreamBatches::launch).
    pub(super) unsafe fn launch_head(&mut self, stretch: &mut Stretch<B>, mut target: Target<'_, B>) -> Result<()> {
        let len = stretch.step_count();
        (stretch.expected_head, self.has_found_edges) = (None, false);
        let is_head = |index: &usize| self.shapes[*index].head_len == len && self.shapes[*index].begins_with(stretch);
        let Some(index) = self.expected(stretch.origin).filter(|_| !stretch.is_uncacheable).filter(is_head) else {
            return Ok(());
        };
        let mut shape = self.shapes.remove(index);
        // SAFETY: the caller's duty.
        if unsafe { shape.patch(stretch, target.device) } {
            // SAFETY: the caller's duty.
            stretch.head = Some((len, unsafe { self.run(Some(&mut shape), stretch, 0, &mut target) }?));
            self.shapes.push(shape);
        }
        Ok(())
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
        let (head_len, head) = stretch.head.take().unwrap_or_default();
        // SAFETY: the caller's duty.
        let mut run = unsafe { self.prepare(&stretch, head_len, &target) };
        let shape = if let Run::Hit(shape) | Run::Built(shape) = &mut run { Some(shape) } else { None };
        // SAFETY: the caller's duty, and the head is on the stream.
        let rest = contain(|| unsafe { self.run(shape, &stretch, head_len, &mut target) });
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
        let origin = stretch.origin;
        self.shapes.iter_mut().filter(|other| other.stretch.origin == origin).for_each(|other| other.note_run(false));
        if let Run::Hit(mut shape) | Run::Built(mut shape) = run {
            self.streaks.end(origin);
            shape.note_run(true);
            std::mem::swap(&mut shape.stretch, &mut stretch);
            self.shapes.push(shape);
            if self.shapes.len() > self.most_shapes {
                self.shapes.remove(0);
                target.device.batches.warnings.cache_is_full(origin, self.most_shapes);
            }
        }
        self.spare = Some(stretch);
        rest?.map(|rest| Launched { work: head.work + rest.work, rejection: head.rejection.or(rest.rejection) })
    }

    /// Patches the stretch's graph, or builds one if its shape has repeated. `head_len` steps have been launched.
    ///
    /// # Safety
    /// - The stretch is valid on the target's device, and its memory is allocated.
    unsafe fn prepare(&mut self, stretch: &Stretch<B>, head_len: usize, target: &Target<'_, B>) -> Run<B> {
        if stretch.step_count() == 0 || stretch.is_uncacheable || self.most_shapes == 0 {
            return Run::Miss;
        }
        let has_repeated = match self.take_cached(stretch) {
            Some(shape) if head_len > 0 && head_len != shape.head_len => {
                self.shapes.push(shape);
                return Run::Miss;
            }
            // SAFETY: the caller's duty.
            Some(mut shape) => match unsafe { shape.patch(stretch, target.device) } {
                true => return Run::Hit(shape),
                false => true,
            },
            None => self.has_found_edges && self.seen.get(&self.shape_hash(stretch)).is_some(),
        };
        // A full stream would block in the driver, under the queue's lock. A graph takes one place there.
        let is_too_long = || target.device.runs_batches_as_graphs() && !(target.has_room)(stretch.step_count());
        if !(head_len == 0 && target.device.backend.may_build_graphs() && (has_repeated || is_too_long())) {
            return Run::Miss;
        }
        self.find_edges(stretch);
        // So that a shape which was pushed out must repeat again, and too many shapes do not rebuild on every run.
        self.seen.remove(&self.shape_hash(stretch));
        // SAFETY: the caller's duty.
        let built = unsafe { CachedShape::build(stretch, &self.dependencies, target) };
        // If the backend refuses, the steps run directly, and a bad one gives its own error.
        built
            .inspect_err(|error| target.device.batches.warnings.no_graph(stretch.origin, error))
            .map_or(Run::Miss, Run::Built)
    }

    /// Takes the stretch's shape out of the cache, if it is there. Unless its kinds are new, a miss finds its edges.
    fn take_cached(&mut self, stretch: &Stretch<B>) -> Option<CachedShape<B>> {
        let has_same_kinds =
            |shape: &CachedShape<B>| shape.stretch.hash == stretch.hash && shape.stretch.kinds == stretch.kinds;
        let has_same_conflicts = |shape: &CachedShape<B>| {
            shape.written.keeps_conflicts(&shape.stretch.accesses, &shape.stretch.accesses, &stretch.accesses)
        };
        if let Some(index) = self.shapes.iter().rposition(|shape| has_same_kinds(shape) && has_same_conflicts(shape)) {
            return Some(self.shapes.remove(index));
        }
        if self.seen.get(&stretch.hash).is_none() && !self.shapes.iter().any(has_same_kinds) {
            return None;
        }
        self.find_edges(stretch);
        let edges = self.dependencies.edges();
        let index = self.shapes.iter().rposition(|shape| has_same_kinds(shape) && shape.edges == *edges)?;
        let mut shape = self.shapes.remove(index);
        // Its writes may have moved.
        shape.written = WrittenBytes::default();
        Some(shape)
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

    /// Submits the steps from `first` on: by the shape's graphs, or without those in turn, or over lanes.
    ///
    /// # Safety
    /// - As for [`launch`](Self::launch). The stream has the earlier steps, and the shape is patched for the stretch.
    unsafe fn run(
        &mut self,
        shape: Option<&mut CachedShape<B>>,
        stretch: &Stretch<B>,
        first: usize,
        target: &mut Target<'_, B>,
    ) -> Result<Launched> {
        if let Some(shape) = shape.filter(|shape| shape.has_graphs()) {
            // SAFETY: the caller's duty.
            let (work, outcome) = unsafe { shape.launch(first..stretch.step_count(), target) };
            return Ok(Launched { work, rejection: outcome.err() });
        }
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
        // Making a stream may wait for all work on a GPU, so behind a gate the lanes that there are must do.
        let may_add_lanes = || device.backend.shares_host_cores() || !device.backend.is_any_gate_shut();
        let most_lanes = || if may_add_lanes() { MOST_LANES } else { self.lanes.as_ref().map_or(1, Lanes::count) };
        let schedule = (!device.runs_batches_as_graphs()).then(|| stretch.spread(&self.dependencies, most_lanes()));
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
                if step >= first {
                    run(step, stream, Some(schedule));
                }
                Ok(())
            })?,
            None => (first..steps.len()).for_each(|step| run(step, origin, None)),
        }
        Ok(Launched { work: steps.len() - first, rejection })
    }
}
