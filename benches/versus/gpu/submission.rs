//! What it costs to submit work.

use std::{sync::Barrier, time::Instant};

use cudarc::driver::{LaunchConfig, PushKernelArg};
use gpu_stream::{Aux, AuxStream, Error, Result, prelude::*};

use super::{
    Ours, PTX,
    bare::{self, Bare, SMALL, cu},
};
use crate::measure::{Bench, time_each};

/// Launches in a round.
const COUNT: usize = 2000;
const WIDTH: usize = 8;

pub fn run(bench: &Bench, ours: &Ours, bare: &Bare) -> Result<()> {
    [launch, ping_pong, fork_join, stencil, threads, graph].into_iter().try_for_each(|rows| rows(bench, ours, bare))
}

fn launch(bench: &Bench, ours: &Ours, bare: &Bare) -> Result<()> {
    let (queue, [a, b, mut out]) = (ours.device.queue("bench")?, ours.buffers()?);
    let mut tracked = || {
        time_each(COUNT, || {
            (0..COUNT).try_for_each(|_| ours.launch(&queue, &a, &b, &mut out))?;
            queue.synchronize()
        })
    };
    let (stream, event) = (bare::stream(), bare::event());
    let by_hand = |after_each: &dyn Fn()| {
        time_each(COUNT, || {
            for _ in 0..COUNT {
                bare.launch_empty(*stream);
                after_each();
            }
            stream.synchronize()
        })
    };
    bench.versus("launch", &mut tracked, || by_hand(&|| {}))?;
    bench.versus("launch-floor", || by_hand(&|| stream.record(*event)), || by_hand(&|| {}))?;

    let theirs = bare.context.new_stream().map_err(Error::other)?;
    let function =
        bare.context.load_module(PTX.into()).and_then(|module| module.load_function("empty")).map_err(Error::other)?;
    let zeros = || theirs.alloc_zeros::<f32>(SMALL).map_err(Error::other);
    let (x, y, mut z) = (zeros()?, zeros()?, zeros()?);
    let config = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
    bench.versus("launch-cudarc", tracked, || {
        time_each(COUNT, || {
            for _ in 0..COUNT {
                let mut launch = theirs.launch_builder(&function);
                launch.arg(&x).arg(&SMALL).arg(&y).arg(&SMALL).arg(&mut z).arg(&SMALL);
                // SAFETY: these are the kernel's parameters, and it touches nothing.
                unsafe { launch.launch(config) }.map_err(Error::other)?;
            }
            theirs.synchronize().map_err(Error::other)
        })
    })
}

fn ping_pong(bench: &Bench, ours: &Ours, bare: &Bare) -> Result<()> {
    let (queues, [constant, mut x, mut y]) = (ours.queues(2)?, ours.buffers()?);
    let mut tracked = || {
        for _ in 0..COUNT / 2 {
            ours.launch(&queues[0], &constant, &x, &mut y)?;
            ours.launch(&queues[1], &constant, &y, &mut x)?;
        }
        queues[1].synchronize()
    };
    let (streams, event) = ([bare::stream(), bare::stream()], bare::event());
    let by_hand = || {
        for stream in streams.iter().cycle().take(COUNT) {
            stream.wait(*event);
            bare.launch_empty(**stream);
            stream.record(*event);
        }
        streams[1].synchronize()
    };
    bench.versus("ping-pong", || time_each(COUNT, &mut tracked), || time_each(COUNT, by_hand))
}

fn fork_join(bench: &Bench, ours: &Ours, bare: &Bare) -> Result<()> {
    const FORKS: usize = COUNT / 2;
    let (pair, [a, b, mut x, mut y]) = (AuxStream::new(ours.device.queue("bench")?, Aux::On)?, ours.buffers()?);
    let mut tracked = || {
        for _ in 0..FORKS {
            let aux = pair.scope()?;
            ours.launch(&aux, &a, &b, &mut x)?;
            ours.launch(pair.primary(), &a, &b, &mut y)?;
            aux.join()?;
        }
        pair.primary().synchronize()
    };
    let (primary, aux, event) = (bare::stream(), bare::stream(), bare::event());
    let by_hand = || {
        for _ in 0..FORKS {
            primary.record(*event);
            aux.wait(*event);
            bare.launch_empty(*aux);
            bare.launch_empty(*primary);
            aux.record(*event);
            primary.wait(*event);
        }
        primary.synchronize()
    };
    bench.versus("fork-join", || time_each(FORKS, &mut tracked), || time_each(FORKS, by_hand))
}

/// Each task reads its two neighbours' cells of the step before. It is the host's time that counts, as the
/// baseline has no dependencies for the device to wait out.
fn stencil(bench: &Bench, ours: &Ours, bare: &Bare) -> Result<()> {
    const STEPS: usize = 100;
    const TASKS: usize = STEPS * WIDTH;
    let neighbours = |cell: usize| [(cell + WIDTH - 1) % WIDTH, (cell + 1) % WIDTH];
    let (queues, mut old, mut new) = (ours.queues(WIDTH)?, ours.buffers::<WIDTH>()?, ours.buffers::<WIDTH>()?);
    let tracked = || {
        let time = time_each(TASKS, || {
            for _ in 0..STEPS {
                for (cell, queue) in queues.iter().enumerate() {
                    let [left, right] = neighbours(cell);
                    ours.launch(queue, &old[left], &old[right], &mut new[cell])?;
                }
                std::mem::swap(&mut old, &mut new);
            }
            Ok(())
        });
        ours.device.synchronize().and(time)
    };
    let streams = [(); WIDTH].map(|()| bare::stream());
    let until_idle = |time| streams.iter().try_for_each(|stream| stream.synchronize()).and(time);
    let launches = || {
        until_idle(time_each(TASKS, || {
            (0..TASKS).for_each(|_| bare.launch_empty(*streams[0]));
            Ok(())
        }))
    };
    bench.versus("stencil", tracked, launches)?;

    let events = [(); 2].map(|()| [(); WIDTH].map(|()| bare::event()));
    let by_hand = || {
        for step in 0..STEPS {
            for (cell, stream) in streams.iter().enumerate() {
                neighbours(cell).into_iter().for_each(|neighbour| stream.wait(*events[(step + 1) % 2][neighbour]));
                bare.launch_empty(**stream);
                stream.record(*events[step % 2][cell]);
            }
        }
        Ok(())
    };
    bench.versus("stencil-floor", || until_idle(time_each(TASKS, by_hand)), launches)
}

/// The seconds for each launch, from when all threads are ready until the last has finished.
fn on_threads<T: Send>(parts: &mut [T], work: impl Fn(&mut T) -> Result<()> + Sync) -> Result<f64> {
    let (ready, launches) = (Barrier::new(parts.len()), COUNT * parts.len());
    let timed = |part| {
        ready.wait();
        let start = Instant::now();
        work(part).map(|()| (start, Instant::now()))
    };
    let spans: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = parts.iter_mut().map(|part| scope.spawn(|| timed(part))).collect();
        threads.into_iter().map(|thread| thread.join().expect("no panic")).collect::<Result<_>>()
    })?;
    let (start, end) = spans.into_iter().reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).expect("there are threads");
    Ok((end - start).as_secs_f64() / launches as f64)
}

fn threads(bench: &Bench, ours: &Ours, bare: &Bare) -> Result<()> {
    let [shared] = ours.buffers()?;
    let mut parts: Vec<_> =
        (0..WIDTH).map(|_| Ok((ours.device.queue("bench")?, ours.buffers()?))).collect::<Result<_>>()?;
    let tracked = || {
        on_threads(&mut parts, |(queue, [own, out])| {
            (0..COUNT).try_for_each(|_| ours.launch(queue, &shared, own, out))?;
            queue.synchronize()
        })
    };
    let streams = [(); WIDTH].map(|()| (bare::stream(), bare::event()));
    let by_hand = |after_each: fn(bare::Stream, bare::Event)| {
        on_threads(&mut streams.each_ref(), |(stream, event)| {
            bare.bind_to_thread();
            for _ in 0..COUNT {
                bare.launch_empty(**stream);
                after_each(**stream, **event);
            }
            stream.synchronize()
        })
    };
    bench.versus("threads", tracked, || by_hand(|_, _| {}))?;
    bench.versus("threads-floor", || by_hand(bare::Stream::record), || by_hand(|_, _| {}))
}

fn graph(bench: &Bench, ours: &Ours, bare: &Bare) -> Result<()> {
    const KERNELS: usize = 100;
    const REPLAYS: usize = 50;
    let (recorder, [a, b, mut out]) = (ours.device.record_graph(), ours.buffers()?);
    let recording = recorder.queue("bench")?;
    (0..KERNELS).try_for_each(|_| ours.launch(&recording, &a, &b, &mut out))?;
    let (graph, queue) = (recorder.finish()?, ours.device.queue("bench")?);
    let replay = || (0..REPLAYS).try_for_each(|_| queue.replay(&graph).and_then(|()| queue.synchronize()));
    let stream = bare::stream();
    let theirs = bare::graph(*stream, || (0..KERNELS).for_each(|_| bare.launch_empty(*stream)));
    let by_hand = || {
        (0..REPLAYS).try_for_each(|_| {
            cu!(cuGraphLaunch(*theirs, stream.handle()));
            stream.synchronize()
        })
    };
    bench.versus("graph", || time_each(REPLAYS, replay), || time_each(REPLAYS, by_hand))
}
