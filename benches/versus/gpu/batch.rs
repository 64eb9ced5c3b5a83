//! Steps of many small operations, written as ordinary calls on one queue inside a batch.

use std::time::Duration;

use gpu_stream::{
    Counters, Error, Foreign, Result,
    cuda::{Cuda, CudaStream},
    prelude::*,
};

use super::{
    Floats, Ours,
    bare::{self, Bare, SMALL, cu},
    blas::{self, Blas},
    one_thread,
};
use crate::measure::{Bench, time_each};

/// Kernels in a step.
const KERNELS: usize = 200;
const CHAINS: usize = 8;
const SHORT_KERNEL: Duration = Duration::from_micros(2);
/// Steps in a round, and before the first.
const STEPS: usize = 20;

pub fn run(bench: &Bench, ours: &Ours, bare: &Bare) -> Result<()> {
    [chain, wide, temporaries, cublas, fresh].into_iter().try_for_each(|rows| rows(bench, ours, bare))
}

/// Makes rounds of `step`, which gets a number that it has never had. A round gives the seconds for each step.
fn rounds(mut step: impl FnMut(u32) -> Result<()>) -> impl FnMut() -> Result<f64> {
    let mut numbers = 0..;
    move || time_each(STEPS, || numbers.by_ref().take(STEPS).try_for_each(&mut step))
}

/// What each step of a row must do to the counters.
#[derive(Clone, Copy)]
enum Expected {
    Hit { patches: usize },
    Miss,
}

/// Rounds of `step` in a batch, and then a synchronize. All but the first fail unless each step went as `expected`.
fn batched<'a>(
    ours: &'a Ours,
    expected: Expected,
    mut step: impl FnMut(&Queue<Cuda>, u32) -> Result<()> + 'a,
) -> Result<impl FnMut() -> Result<f64> + 'a> {
    let (queue, mut is_warm) = (ours.device.queue("bench")?, false);
    let mut round = rounds(move |number| queue.batch(|queue| step(queue, number)).and_then(|()| queue.synchronize()));
    let read = |c: Counters| [c.batch_hits, c.batch_patches, c.batch_misses, c.batch_rebuilds, c.foreign_captures];
    let expected = match expected {
        Expected::Hit { patches } => [1, patches, 0, 0, 0],
        Expected::Miss => [0, 0, 1, 0, 0],
    }
    .map(|count| (count * STEPS) as u64);
    Ok(move || {
        let (before, seconds, after) = (read(ours.device.counters()), round()?, read(ours.device.counters()));
        let found: [_; 5] = std::array::from_fn(|index| after[index] - before[index]);
        if std::mem::replace(&mut is_warm, true) && found != expected {
            let counts = "a round's hits, patches, misses, rebuilds and captures";
            return Err(Error::other(format!("{counts} were {found:?}, and should be {expected:?}")));
        }
        Ok(seconds)
    })
}

fn bare_chain(bare: &Bare, buffers: impl Fn(usize) -> [u64; 2]) -> impl FnMut() -> Result<f64> {
    let stream = bare::stream();
    rounds(move |number| {
        (0..KERNELS).for_each(|index| bare.step(buffers(index), number).launch(*stream));
        stream.synchronize()
    })
}

fn chain(bench: &Bench, ours: &Ours, bare: &Bare) -> Result<()> {
    let [mut x, mut y] = ours.buffers()?;
    let tracked = batched(ours, Expected::Hit { patches: KERNELS }, |queue, number| {
        (0..KERNELS / 2).try_for_each(|_| {
            queue.launch(&ours.step, one_thread(), (&x, &mut y, number))?;
            queue.launch(&ours.step, one_thread(), (&y, &mut x, number))
        })
    })?;
    let pair = [(); 2].map(|()| bare::alloc(4 * SMALL));
    let in_turn = |index: usize| [*pair[index % 2], *pair[(index + 1) % 2]];
    bench.versus("batch-chain", tracked, bare_chain(bare, in_turn))?;

    let (stream, graph) = (bare::stream(), bare::Chains::new(1, KERNELS, |index| bare.step(in_turn(index), 0)));
    let by_hand = rounds(|number| {
        (0..KERNELS).for_each(|index| graph.patch(index, bare.step(in_turn(index), number)));
        graph.launch(*stream);
        stream.synchronize()
    });
    bench.versus("batch-chain-floor", by_hand, bare_chain(bare, in_turn))
}

fn wide(bench: &Bench, ours: &Ours, bare: &Bare) -> Result<()> {
    const CHANGING: usize = 20;
    const LENGTH: usize = KERNELS / CHAINS;
    if !bench.wants("batch-wide") && !bench.wants("batch-wide-floor") {
        return Ok(());
    }
    let (short, mut buffers) = (bare.cycles_for(SHORT_KERNEL)?, ours.buffers::<CHAINS>()?);
    let is_changing = |index: usize| index.is_multiple_of(KERNELS / CHANGING);
    let cycles = |index, number: u32| short + i64::from(is_changing(index) && number % 2 == 1);
    let tracked = batched(ours, Expected::Hit { patches: CHANGING }, |queue, number| {
        (0..KERNELS).try_for_each(|index| {
            queue.launch(&ours.busy, one_thread(), (&mut buffers[index / LENGTH], cycles(index, number)))
        })
    })?;
    let streams = [(); CHAINS].map(|()| bare::stream());
    // The streams take turns, so that all of them have work from the start.
    let on_streams = |number| {
        for link in 0..LENGTH {
            for (chain, stream) in streams.iter().enumerate() {
                bare.launch_busy(**stream, cycles(chain * LENGTH + link, number));
            }
        }
        streams.iter().try_for_each(|stream| stream.synchronize())
    };
    bench.versus("batch-wide", tracked, rounds(on_streams))?;

    let graph = bare::Chains::new(CHAINS, LENGTH, |_| bare.busy(short));
    let by_hand = rounds(|number| {
        let changing = (0..KERNELS).filter(|index| is_changing(*index));
        changing.for_each(|index| graph.patch(index, bare.busy(cycles(index, number))));
        graph.launch(*streams[0]);
        streams[0].synchronize()
    });
    bench.versus("batch-wide-floor", by_hand, rounds(on_streams))
}

fn temporaries(bench: &Bench, ours: &Ours, bare: &Bare) -> Result<()> {
    let [first] = ours.buffers()?;
    let tracked = batched(ours, Expected::Hit { patches: KERNELS }, |queue, number| {
        let next = |input: &Floats| {
            // SAFETY: the kernel reads nothing.
            let mut output = unsafe { queue.uninit(SMALL) }?;
            queue.launch(&ours.step, one_thread(), (input, &mut output, number)).map(|()| output)
        };
        (1..KERNELS).try_fold(next(&first)?, |input, _| next(&input)).map(drop)
    })?;
    let buffers = Vec::from_iter((0..=KERNELS).map(|_| bare::alloc(4 * SMALL)));
    bench.versus("batch-temporaries", tracked, bare_chain(bare, |index| [*buffers[index], *buffers[index + 1]]))
}

fn cublas(bench: &Bench, ours: &Ours, bare: &Bare) -> Result<()> {
    const PRODUCTS: usize = 48;
    const SIDE: usize = 768;
    /// A matrix, a vector, their product, and the workspace.
    type Product = (In<f32>, In<f32>, InOut<f32>, InOut<f32>);
    if !bench.wants("batch-cublas") && !bench.wants("batch-cublas-floor") {
        return Ok(());
    }
    if !blas::is_present() {
        eprintln!("batch-cublas was skipped: cuBLAS is not on the loader's path");
        return Ok(());
    }
    let set_up = ours.device.queue("set-up")?;
    let zeros = |len| set_up.zeros::<f32>(len);
    let matrices = (0..PRODUCTS).map(|_| zeros(SIDE * SIDE)).collect::<Result<Vec<_>>>()?;
    let (mut x, mut y, mut workspace) = (zeros(SIDE)?, zeros(SIDE)?, zeros(blas::WORKSPACE_BYTES / 4)?);
    set_up.synchronize()?;
    // The two sides never run at once, so they can share their memory.
    let [their_x, their_y, their_workspace] = [&x, &y, &workspace].map(|buffer| buffer.address().0);
    let their_matrices = Vec::from_iter(matrices.iter().map(|matrix| matrix.address().0));

    let blas = Blas::new();
    let tracked = batched(ours, Expected::Hit { patches: 0 }, |queue, _| {
        matrices.iter().try_for_each(|matrix| {
            let product = Foreign::<Product>::new("product", |_| unreachable!("CUDA runs no CPU body")).on(
                |stream: &CudaStream, (matrix, x, y, workspace)| {
                    blas.bind(stream.cu_stream(), workspace.address().0);
                    blas.multiply(SIDE, [matrix, x, y].map(|slice| slice.address().0));
                    Ok(())
                },
            );
            // SAFETY: the call depends on the side and the arguments alone, and uses only them and the given stream.
            unsafe { queue.submit_foreign(product.keyed(SIDE), (matrix, &x, &mut y, &mut workspace)) }?;
            queue.launch(&ours.step, one_thread(), (&y, &mut x, 0))
        })
    })?;
    let (stream, theirs) = (bare::stream(), Blas::new());
    theirs.bind(stream.handle(), their_workspace);
    let submit = || {
        for matrix in &their_matrices {
            theirs.multiply(SIDE, [*matrix, their_x, their_y]);
            bare.step([their_y, their_x], 0).launch(*stream);
        }
    };
    let on_a_stream = |_| {
        submit();
        stream.synchronize()
    };
    bench.versus("batch-cublas", tracked, rounds(on_a_stream))?;

    let graph = bare::graph(*stream, submit);
    let by_hand = rounds(|_| {
        cu!(cuGraphLaunch(*graph, stream.handle()));
        stream.synchronize()
    });
    bench.versus("batch-cublas-floor", by_hand, rounds(on_a_stream))
}

/// Each kernel extends one of the chains, which the step's number picks at random. So the edges are always new.
fn fresh(bench: &Bench, ours: &Ours, bare: &Bare) -> Result<()> {
    if !bench.wants("batch-fresh") {
        return Ok(());
    }
    let cycles = bare.cycles_for(SHORT_KERNEL)?;
    let steps = || {
        ours.buffers::<CHAINS>().map(|mut buffers| {
            move |queue: &Queue<Cuda>, number: u32| {
                let mut random = fastrand::Rng::with_seed(number.into());
                (0..KERNELS).try_for_each(|_| {
                    queue.launch(&ours.busy, one_thread(), (&mut buffers[random.usize(..CHAINS)], cycles))
                })
            }
        })
    };
    let (queue, mut step) = (ours.device.queue("bench")?, steps()?);
    let unbatched = rounds(|number| step(&queue, number).and_then(|()| queue.synchronize()));
    bench.versus("batch-fresh", batched(ours, Expected::Miss, steps()?)?, unbatched)
}
