//! What it costs to learn that work is done.

use std::{
    ffi::c_void,
    ops::Range,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use cpu_time::ProcessTime;
use gpu_stream::{Result, prelude::*};

use super::{
    Ours,
    bare::{self, Bare, cu},
    one_thread,
};
use crate::measure::{Bench, time_each};

pub fn run(bench: &Bench, ours: &Ours, bare: &Bare) -> Result<()> {
    [notify, await_empty, await_irregular, sync_short].into_iter().try_for_each(|rows| rows(bench, ours, bare))
}

fn notify(bench: &Bench, ours: &Ours, bare: &Bare) -> Result<()> {
    const COUNT: usize = 1000;
    static RAN: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn count(_: *mut c_void) {
        RAN.fetch_add(1, Ordering::Relaxed);
    }
    let all_ran = |time| {
        assert_eq!(RAN.swap(0, Ordering::Relaxed), COUNT);
        time
    };
    let (queue, [a, b, mut out], stream) = (ours.device.queue("bench")?, ours.buffers()?, bare::stream());
    let mut callbacks = || {
        for _ in 0..COUNT {
            ours.launch(&queue, &a, &b, &mut out)?;
            queue.notify(|outcome| _ = RAN.fetch_add(outcome.is_ok().into(), Ordering::Relaxed));
        }
        queue.synchronize_callbacks()
    };
    let host_functions = || {
        for _ in 0..COUNT {
            bare.launch_empty(*stream);
            cu!(cuLaunchHostFunc(stream.handle(), Some(count), std::ptr::null_mut()));
        }
        stream.synchronize()
    };
    bench.versus("notify", || all_ran(time_each(COUNT, &mut callbacks)), || all_ran(time_each(COUNT, host_functions)))
}

/// The seconds for each of `count` rounds of `launch` and an await, on an executor that parks its thread.
fn awaited(count: usize, queue: &Queue<impl Backend>, mut launch: impl FnMut(usize) -> Result<()>) -> Result<f64> {
    time_each(count, || {
        pollster::block_on(async {
            for index in 0..count {
                launch(index)?;
                queue.token()?.await?;
            }
            Ok(())
        })
    })
}

fn synchronized(count: usize, stream: bare::Stream, launch: impl Fn(usize)) -> Result<f64> {
    time_each(count, || {
        (0..count).try_for_each(|index| {
            launch(index);
            stream.synchronize()
        })
    })
}

fn await_empty(bench: &Bench, ours: &Ours, bare: &Bare) -> Result<()> {
    const COUNT: usize = 500;
    let (queue, [a, b, mut out], stream) = (ours.device.queue("bench")?, ours.buffers()?, bare::stream());
    bench.versus(
        "await-empty",
        || awaited(COUNT, &queue, |_| ours.launch(&queue, &a, &b, &mut out)),
        || synchronized(COUNT, *stream, |_| bare.launch_empty(*stream)),
    )
}

/// The cycles of `count` kernels, each of a random length within `millis`.
fn random_lengths(bare: &Bare, count: usize, millis: Range<f64>) -> Result<Vec<i64>> {
    let (per_milli, mut rng) = (bare.cycles_for(Duration::from_millis(1))? as f64, fastrand::Rng::with_seed(0));
    Ok((0..count).map(|_| (per_milli * (millis.start + rng.f64() * (millis.end - millis.start))) as i64).collect())
}

fn await_irregular(bench: &Bench, ours: &Ours, bare: &Bare) -> Result<()> {
    const COUNT: usize = 20;
    let (queue, [mut out], stream) = (ours.device.queue("bench")?, ours.buffers()?, bare::stream());
    let lengths = random_lengths(bare, COUNT, 0.5..5.0)?;
    let mut waits =
        || awaited(COUNT, &queue, |index| queue.launch(&ours.busy, one_thread(), (&mut out, lengths[index])));
    let by_hand = || synchronized(COUNT, *stream, |index| bare.launch_busy(*stream, lengths[index]));
    bench.versus("await-irregular", &mut waits, by_hand)?;
    bench.rounds("await-irregular-cpu", |_| {
        let all_threads = ProcessTime::now();
        waits().map(|wall| (all_threads.elapsed().as_secs_f64() / COUNT as f64, wall))
    })
}

fn sync_short(bench: &Bench, ours: &Ours, bare: &Bare) -> Result<()> {
    const COUNT: usize = 50;
    let (queue, [mut out], stream) = (ours.device.queue("bench")?, ours.buffers()?, bare::stream());
    let (lengths, source, target) = (random_lengths(bare, COUNT, 0.3..0.5)?, bare::alloc(4), bare::alloc_pinned(4));
    let mut downloads = || {
        lengths.iter().try_for_each(|cycles| {
            queue.launch(&ours.busy, one_thread(), (&mut out, *cycles))?;
            queue.download_into(out.slice(..1)?, &mut [0.0])
        })
    };
    let by_hand = |index: usize| {
        bare.launch_busy(*stream, lengths[index]);
        cu!(cuMemcpyDtoHAsync_v2(*target, *source, 4, stream.handle()));
    };
    bench.versus("sync-short", || time_each(COUNT, &mut downloads), || synchronized(COUNT, *stream, by_hand))
}
