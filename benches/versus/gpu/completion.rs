//! What it costs to learn that work is done.

use std::{
    ffi::c_void,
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
    [notify, await_empty, await_2ms].into_iter().try_for_each(|rows| rows(bench, ours, bare))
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
fn awaited(count: usize, queue: &Queue<impl Backend>, mut launch: impl FnMut() -> Result<()>) -> Result<f64> {
    time_each(count, || {
        pollster::block_on(async {
            for _ in 0..count {
                launch()?;
                queue.token()?.await?;
            }
            Ok(())
        })
    })
}

fn synchronized(count: usize, stream: bare::Stream, launch: impl Fn()) -> Result<f64> {
    time_each(count, || {
        (0..count).try_for_each(|_| {
            launch();
            stream.synchronize()
        })
    })
}

fn await_empty(bench: &Bench, ours: &Ours, bare: &Bare) -> Result<()> {
    const COUNT: usize = 500;
    let (queue, [a, b, mut out], stream) = (ours.device.queue("bench")?, ours.buffers()?, bare::stream());
    bench.versus(
        "await-empty",
        || awaited(COUNT, &queue, || ours.launch(&queue, &a, &b, &mut out)),
        || synchronized(COUNT, *stream, || bare.launch_empty(*stream)),
    )
}

fn await_2ms(bench: &Bench, ours: &Ours, bare: &Bare) -> Result<()> {
    const COUNT: usize = 20;
    let (queue, [mut out], stream) = (ours.device.queue("bench")?, ours.buffers()?, bare::stream());
    let cycles = bare.cycles_for(Duration::from_millis(2))?;
    let mut waits = || awaited(COUNT, &queue, || queue.launch(&ours.busy, one_thread(), (&mut out, cycles)));
    bench.versus("await-2ms", &mut waits, || synchronized(COUNT, *stream, || bare.launch_busy(*stream, cycles)))?;
    bench.rounds("await-2ms-cpu", |_| {
        let all_threads = ProcessTime::now();
        waits().map(|wall| (all_threads.elapsed().as_secs_f64() / COUNT as f64, wall))
    })
}
