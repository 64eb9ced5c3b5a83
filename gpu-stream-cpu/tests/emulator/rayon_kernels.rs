//! Kernels that use rayon: their jobs mix neither with other streams nor with the program's own jobs.

use std::collections::HashSet;

use gpu_stream_core::{Grid, InOut, KernelDef, Result, Stream};
use gpu_stream_cpu::Schedule;
use rayon::prelude::*;

use crate::support::{Log, device, launch, threads};

#[test]
fn a_kernel_that_waits_in_a_join_takes_on_no_other_stream() -> Result<()> {
    let device = device(threads(2));
    let (short, long, log) = (device.queue("short")?, device.queue("long")?, Log::default());
    let shared = log.clone();
    launch(&short, move || {
        let second_half = || {
            shared.note("another thread has the second half");
            shared.wait_for(2);
        };
        rayon::join(|| shared.wait_for(1), second_half);
        shared.note("the short kernel ends");
    })?;
    log.wait_for(1);
    let shared = log.clone();
    // If it ran inside the join, the short kernel could not end before it.
    launch(&long, move || {
        shared.note("the long kernel begins");
        shared.wait_for(4);
    })?;
    short.synchronize()?;
    assert!(!long.is_done()?);
    log.note("released");
    long.synchronize()
}

#[test]
fn the_programs_rayon_jobs_may_launch_rayon_kernels_under_a_seed() -> Result<()> {
    let programs_pool =
        rayon::ThreadPoolBuilder::new().num_threads(4).thread_name(|_| "program".into()).build().unwrap();
    let ones = KernelDef::<(InOut<u32>,)>::new("ones", |_, (x,)| {
        // On the program's pool, a body that waits in a join could take one of the program's jobs.
        assert!(std::thread::current().name().is_none_or(|name| name != "program"));
        x.par_chunks_mut(8).for_each(|chunk| chunk.fill(1));
    });
    for seed in 0..6 {
        let device = device(threads(2).schedule(Schedule::Seeded(seed)));
        let ones = device.load(&ones)?;
        let job = |_| {
            let queue = device.queue("job")?;
            let mut x = queue.zeros::<u32>(64)?;
            queue.launch(&ones, Grid::linear(64), (&mut x,))?;
            queue.download(&x)?.synchronize().map(|values| assert_eq!(values, [1; 64]))
        };
        programs_pool.install(|| (0..32).into_par_iter().try_for_each(job))?;
    }
    Ok(())
}

#[test]
fn a_kernel_may_broadcast() -> Result<()> {
    for options in [threads(3), threads(3).schedule(Schedule::Seeded(0))] {
        let (queue, log) = (device(options).queue("work")?, Log::default());
        let (reached, ended) = (log.noting("reached"), log.clone());
        launch(&queue, move || _ = rayon::broadcast(|_| reached()))?;
        // On another thread, so that a hang fails the test.
        std::thread::spawn(move || ended.note(queue.synchronize().is_ok()));
        log.wait_for(4);
        assert_eq!(log.entries(), ["reached", "reached", "reached", "true"]);
    }
    Ok(())
}

/// So a kernel that waits in a join cannot be held up by a job of another.
#[test]
fn kernels_that_run_at_once_share_no_thread_and_later_ones_get_fewer() -> Result<()> {
    let (device, arrivals, workers) = (device(threads(8)), Log::default(), Log::default());
    for _ in 0..8 {
        let (arrivals, workers) = (arrivals.clone(), workers.clone());
        launch(&device.queue("meeting")?, move || {
            arrivals.note(rayon::current_num_threads());
            arrivals.wait_for(8);
            rayon::broadcast(|_| workers.note(format!("{:?}", std::thread::current().id())));
        })?;
    }
    arrivals.wait_for(8);
    let mut sizes = arrivals.entries();
    sizes.sort();
    assert_eq!(sizes, ["4", "4", "5", "6", "8", "8", "8", "8"]);
    workers.wait_for(51);
    assert_eq!(HashSet::<String>::from_iter(workers.entries()).len(), 51);
    device.synchronize()
}

#[test]
fn a_kernel_may_split_while_the_emulators_threads_are_still_starting() -> Result<()> {
    let ended = Log::default();
    for round in 1..=500 {
        let (queue, end) = (device(threads(8)).queue("work")?, ended.noting(round));
        launch(&queue, move || {
            (0..64).into_par_iter().with_max_len(1).for_each(|_| std::thread::yield_now());
            end();
        })?;
        ended.wait_for(round);
    }
    Ok(())
}
