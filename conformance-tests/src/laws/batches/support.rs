//! What the laws of batches share.

use gpu_stream::{Args, Foreign, Memory, Place, RawArgs, backend::Region};

use crate::harness::Shut;
pub(super) use crate::laws::support::*;

/// Enough runs of one shape that the last ones come from the cache, with their temporaries settled.
pub(super) const RUNS: u32 = 6;

/// The run in which a shape's graph is built, counted from 1. On CUDA that cannot be done while a gate is shut.
pub(super) const BUILDING_RUN: u32 = 2;

/// Stalls `queue` in each run but that one.
pub(super) fn hold_in_run<B: Backend>(rig: &Rig<B>, queue: &Queue<B>, run: u32) -> Result<Option<Shut>> {
    (run != BUILDING_RUN).then(|| rig.hold(queue)).transpose()
}

/// How many stretches have been submitted.
pub(super) fn stretches<B: Backend>(device: &Device<B>) -> u64 {
    let counters = device.counters();
    counters.batch_hits + counters.batch_misses + counters.batch_rebuilds
}

/// So that a law about cached shapes cannot pass without one.
#[track_caller]
pub(super) fn assert_cached<B: Backend>(device: &Device<B>) {
    assert!(device.counters().batch_hits > 0, "no batch ran from the cache: {:?}", device.counters());
}

#[track_caller]
pub(super) fn bump<'a, B: Backend>(
    rig: &Rig<B>,
    queue: &Queue<B>,
    counts: impl Into<View<'a, B, u32>>,
    amount: u32,
) -> Result<()> {
    let counts = counts.into();
    queue.launch(&rig.kernels.bump, Grid::linear(counts.len()), (counts, amount))
}

/// Sets each of the four elements of `x` to `value`, by two chains that are independent of each other.
pub(super) fn set<B: Backend>(rig: &Rig<B>, queue: &Queue<B>, x: &mut Buffer<B, u32>, value: u32) -> Result<()> {
    [0..2, 2..4].into_iter().try_for_each(|half| {
        queue.fill(x.slice_mut(half.clone())?, value - 1)?;
        bump(rig, queue, x.slice(half)?, 1)
    })
}

/// One batch whose shape no other `number` below 256 has. It adds 8 to each element of `x`.
pub(super) fn numbered_shape<B: Backend>(
    rig: &Rig<B>,
    queue: &Queue<B>,
    number: u32,
    (ones, x): (&Buffer<B, u32>, &mut Buffer<B, u32>),
) -> Result<()> {
    queue.batch(|queue| {
        (0..8).try_for_each(|bit| match number >> bit & 1 {
            0 => bump(rig, queue, &*x, 1),
            _ => rig.kernels.add(queue, ones, &mut *x),
        })
    })
}

/// Another library, whose one call is keyed.
pub(super) struct Theirs {
    has_cpu_body: bool,
}

impl Theirs {
    /// No gate may be shut.
    pub(super) fn new<B: Backend>(rig: &Rig<B>) -> Self {
        Self { has_cpu_body: runs_cpu_bodies(rig) }
    }

    /// Copies the first `len` elements. That number is the key, and no argument.
    #[track_caller]
    pub(super) fn copy<B: Backend, P>(
        &self,
        queue: &Queue<B>,
        from: &Buffer<B, u32>,
        (to, place): (&mut Memory<B, u32, P>, Place),
        len: usize,
    ) -> Result<()> {
        assert!((1..=from.len().min(to.len())).contains(&len));
        let device = queue.device();
        let mut work = Foreign::<RawArgs>::new("their copy", move |raw| {
            let [from, to] = [0, 1].map(|index| raw.address(index).unwrap().as_ptr::<u32>());
            // SAFETY: both arguments have that many elements.
            unsafe { to.copy_from(from, len) }
        });
        if !self.has_cpu_body {
            work = work.on(|stream: &B::Stream, raw: RawArgs| {
                let region = |place, address| Region { owner: device.backend(), place, address };
                let (from, to) = (region(Place::Device, raw.address(0)?), region(place, raw.address(1)?));
                // SAFETY: as for the CPU body; and the borrows make them disjoint.
                unsafe { device.backend().copy(stream, from, to, 4 * len) }
            });
        }
        // SAFETY: the work goes on the given stream, touches only its arguments, and depends on nothing else but `len`.
        unsafe { queue.submit_foreign_with(work.keyed(len), Args::new().read(from).write(to)) }
    }
}
