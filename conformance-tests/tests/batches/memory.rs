//! B4: temporaries on a device that knows what was written, and whose memory can run out.

use std::{
    num::NonZeroUsize,
    sync::{Arc, Mutex, mpsc},
    time::Duration,
};

use conformance_tests::kernels::Kernels;
use gpu_stream::{
    Access, Error, Place, Result,
    cpu::{Bodies, Cpu, Emulator, EmulatorOptions, Problem, Schedule},
    prelude::*,
};

use crate::support::*;

const LEN: usize = 16 << 10;
const BYTES: usize = LEN * size_of::<u32>();

fn uninit(queue: &Queue<Cpu>, len: usize) -> Result<Buffer<Cpu, u32>> {
    // SAFETY: the emulator's memory is initialised, and these tests use no value that was not written.
    unsafe { queue.uninit(len) }
}

/// Runs four chains of temporaries. From `first_checked_run` on, the first stands still until the others have ended.
fn check_independent_chains(steps: u32, len: usize, first_checked_run: u32) -> Result<()> {
    const CHAINS: u32 = 4;
    let queue = queue_on(EmulatorOptions::default().threads(NonZeroUsize::new(4).unwrap()))?;
    let (finish, finished) = mpsc::channel();
    let finished = Mutex::new(finished);
    let next =
        KernelDef::<(In<u32>, InOut<u32>, [u32; 3])>::new("next", move |_, (input, output, [run, chain, step])| {
            output[0] = input[0] + 1;
            if run >= first_checked_run && (chain, step) == (0, 1) {
                let mut ends = (1..CHAINS).map(|_| finished.lock().unwrap().recv_timeout(Duration::from_secs(30)));
                assert!(ends.all(|end| end.is_ok()), "in run {run}, another chain waits for the first");
            } else if run >= first_checked_run && chain > 0 && step == steps {
                finish.send(()).unwrap();
            }
        });
    let (next, mut results) = (queue.device().load(&next)?, queue.zeros::<u32>(CHAINS as usize)?);
    for run in 0..RUNS {
        queue.batch(|queue| {
            (0..).zip(results.view_mut().chunks(1)?).try_for_each(|(chain, result)| {
                let mut input = queue.upload(&[run + chain])?;
                for step in 1..=steps {
                    let mut output = if step % 2 == 0 { queue.zeros(len) } else { uninit(queue, len) }?;
                    queue.launch(&next, Grid::linear(1), (&input, &mut output, [run, chain, step]))?;
                    input = output;
                }
                queue.copy(input.slice(..1)?, result)
            })
        })?;
        assert_eq!(fetch(&queue, &results)?, (0..CHAINS).map(|chain| run + chain + steps).collect::<Vec<_>>());
    }
    Ok(())
}

#[test]
fn b4_a_few_small_temporaries_never_chain_independent_work() -> Result<()> {
    check_independent_chains(3, 1, 0)
}

/// In the first run, an allocation cannot know what its buffer is for.
#[test]
fn b4_reusing_temporaries_does_not_chain_independent_work_from_the_second_run_on() -> Result<()> {
    check_independent_chains(6, 1, 1)?;
    check_independent_chains(50, 1, 1)?;
    check_independent_chains(6, 1 << 18, 1)
}

#[test]
fn b4_a_reused_uninit_temporary_counts_as_unwritten_again() -> Result<()> {
    for (schedule, faulty_run) in SCHEDULES.into_iter().flat_map(|schedule| [(schedule, 0), (schedule, RUNS)]) {
        let queue = queue_on(EmulatorOptions::from(schedule).bodies(Bodies::Gpu))?;
        let (kernels, mut sum) = (Kernels::load(&queue.device())?, queue.zeros::<u32>(4)?);
        for run in 0..=faulty_run {
            let outcome = queue.batch(|queue| {
                (0..3).try_for_each(|step| {
                    let mut temporary = uninit(queue, 4)?;
                    let written = if (run, step) == (faulty_run, 2) { 3 } else { 4 };
                    queue.copy(sum.slice(..written)?, temporary.slice_mut(..written)?)?;
                    kernels.add(queue, &temporary, &mut sum)
                })
            });
            assert_eq!(
                outcome.and_then(|()| queue.synchronize()).is_err(),
                run == faulty_run,
                "{schedule:?}, run {run}"
            );
        }
        let device = queue.device();
        let report = device.backend().report().expect("the interpreter has found it");
        assert_eq!((&report.problem, report.access.as_ref().map(|it| it.element)), (&Problem::Uninitialised, Some(3)));
    }
    Ok(())
}

/// Each step has a temporary of its own, and is independent of all others. Gives each step's result, which is its number.
fn independent_steps(queue: &Queue<Cpu>, steps: u32, len: impl Fn(usize) -> usize) -> Result<Buffer<Cpu, u32>> {
    let mut results = queue.zeros::<u32>(steps as usize)?;
    queue.batch(|queue| {
        (0..).zip(results.view_mut().chunks(1)?).try_for_each(|(step, result)| {
            let mut temporary = queue.zeros::<u32>(len(step as usize))?;
            queue.fill(temporary.slice_mut(..1)?, step)?;
            queue.copy(temporary.slice(..1)?, result)
        })
    })?;
    Ok(results)
}

#[test]
fn b4_a_batch_runs_in_the_memory_that_direct_calls_need() -> Result<()> {
    const STEPS: u32 = 40;
    let lens: [fn(usize) -> usize; 3] = [|_| LEN, |step| (step + 1) * LEN / 20, |step| (40 - step) * LEN / 20];
    for schedule in SCHEDULES {
        let queue = queue_on(EmulatorOptions::from(schedule).memory(2 * BYTES + BYTES / 4))?;
        for len in lens.into_iter().flat_map(|len| [len; 3]) {
            assert_eq!(fetch(&queue, &independent_steps(&queue, STEPS, len)?)?, (0..STEPS).collect::<Vec<_>>());
        }
    }
    Ok(())
}

#[test]
fn b4_memory_that_batches_keep_goes_to_whoever_runs_short() -> Result<()> {
    for schedule in SCHEDULES {
        let queue = queue_on(EmulatorOptions::from(schedule).memory(4 * BYTES))?;
        for taker in [queue.clone(), queue.device().queue("other")?] {
            (0..RUNS).try_for_each(|_| independent_steps(&queue, 2, |_| LEN).map(drop))?;
            assert!(queue.device().counters().batch_bytes_cached >= BYTES);
            queue.synchronize()?;
            assert_eq!(queue.device().free_memory()?, 4 * BYTES);
            taker.zeros::<u32>(4 * LEN)?;
        }
    }
    Ok(())
}

#[test]
fn b3_an_allocation_that_runs_short_gets_the_memory_that_pending_work_holds() -> Result<()> {
    for schedule in SCHEDULES {
        let queue = queue_on(EmulatorOptions::from(schedule).memory(4 * BYTES))?;
        let (other, mut result) = (queue.device().queue("other")?, queue.zeros::<u32>(1)?);
        for run in 0..2 * RUNS {
            let older = (run % 2 == 0).then(|| queue.zeros::<u32>(3 * LEN)).transpose()?;
            queue.batch(|queue| {
                let mut large = older.map_or_else(|| queue.zeros(3 * LEN), Ok)?;
                queue.fill(large.slice_mut(..1)?, run)?;
                queue.copy(large.slice(..1)?, &mut result)?;
                drop(large);
                std::thread::scope(|scope| scope.spawn(|| other.zeros::<u32>(3 * LEN).map(drop)).join().unwrap())
            })?;
            assert_eq!(fetch(&queue, &result)?, [run]);
        }
    }
    Ok(())
}

#[test]
fn b1_running_out_of_memory_refuses_that_call_and_the_batch_goes_on() -> Result<()> {
    for schedule in SCHEDULES {
        let queue = queue_on(EmulatorOptions::from(schedule).memory(4 * BYTES))?;
        let (device, mut result) = (queue.device(), queue.zeros::<u32>(1)?);
        for run in 0..RUNS {
            queue.batch(|queue| {
                let mut first = queue.zeros::<u32>(2 * LEN)?;
                queue.fill(first.slice_mut(..1)?, run)?;
                let refused = queue.zeros::<u32>(2 * LEN);
                assert!(matches!(refused, Err(Error::OutOfMemory { place: Place::Device, .. })), "{refused:?}");
                queue.copy(first.slice(..1)?, &mut result)?;
                drop(first);
                queue.zeros::<u32>(3 * LEN).map(drop)
            })?;
            assert_eq!(fetch(&queue, &result)?, [run]);
        }
        drop(result);
        device.trim()?;
        queue.zeros::<u32>(4 * LEN)?;
    }
    Ok(())
}

#[test]
fn b1_whichever_allocation_of_a_batch_fails_its_call_can_be_made_again() -> Result<()> {
    fn retry<T>(mut call: impl FnMut() -> Result<T>) -> Result<T> {
        call().or_else(|error| if matches!(error, Error::OutOfMemory { .. }) { call() } else { Err(error) })
    }
    for schedule in SCHEDULES {
        for nth in 1.. {
            let queue = queue_on(schedule)?;
            let (device, mut sum) = (queue.device(), queue.zeros::<u32>(4)?);
            let kernels = Kernels::load(&device)?;
            device.backend().fail_allocation(nth);
            for run in 1..=RUNS {
                queue.batch(|queue| {
                    let (input, mut output) = (retry(|| queue.upload(&[run; 4]))?, retry(|| queue.zeros(4))?);
                    retry(|| queue.upload_into(&[100, 100], output.slice_mut(2..)?))?;
                    kernels.add(queue, &input, &mut output)?;
                    kernels.add(queue, &output, &mut sum)
                })?;
            }
            let has_failed_none = device.backend().has_pending_injection();
            assert_eq!(retry(|| fetch(&queue, &sum))?, [15, 15, 515, 515], "{schedule:?}, allocation {nth}");
            drop(sum);
            device.trim()?;
            let left = device.counters();
            assert_eq!([left.device_bytes, left.batch_bytes_cached, left.pinned_bytes], [0; 3]);
            if has_failed_none {
                assert!(nth > 3, "there are two temporaries and the staging memory");
                break;
            }
        }
    }
    Ok(())
}

#[test]
fn b4_a_new_kernel_is_not_taken_for_a_dropped_one_and_trim_unloads_that() -> Result<()> {
    let (queue, in_bodies) = (queue_on(EmulatorOptions::default())?, Arc::new(()));
    let mut x = queue.zeros::<u32>(1)?;
    for amount in 1..=10 {
        let kept = in_bodies.clone();
        let add = queue.device().load(&KernelDef::<(InOut<u32>,)>::new("add", move |_, (x,)| {
            let _kept = &kept;
            x[0] += amount;
        }))?;
        for _ in 0..RUNS {
            queue.batch(|queue| {
                queue.fill(&mut x, 0)?;
                (0..2).try_for_each(|_| queue.launch(&add, Grid::linear(1), (&mut x,)))
            })?;
            assert_eq!(fetch(&queue, &x)?, [2 * amount]);
        }
    }
    queue.device().trim()?;
    assert_eq!(Arc::strong_count(&in_bodies), 1);
    Ok(())
}

#[test]
fn b4_buffers_of_odd_sizes_fit_a_batch_if_they_fit_the_device() -> Result<()> {
    let queue = queue_on(EmulatorOptions::default().memory(64 * BYTES))?;
    let buffers: Vec<_> = queue.batch(|queue| (0..63).map(|_| queue.zeros::<u32>(LEN + 1)).collect())?;
    assert_eq!(queue.device().counters().device_bytes, buffers.len() * (BYTES + 4));
    Ok(())
}

#[test]
fn b4_a_chain_of_large_temporaries_that_grow_keeps_to_the_cap() -> Result<()> {
    const CAP: usize = 256 << 20;
    let options = gpu_stream::DeviceOptions::default().batch_bytes(CAP);
    let device = Device::new(Emulator::new(EmulatorOptions::default().memory(64 << 30))?.open(0)?, options);
    let (queue, len_of) = (device.queue("compute")?, |step: usize| (16 << 20) + step * (400 << 10));
    let taken = || device.backend().free_memory().map(|free| device.info().memory - free.unwrap());
    queue.batch(|queue| {
        let mut input = queue.zeros::<u32>(1)?;
        for step in 0..100 {
            let mut output = uninit(queue, len_of(step))?;
            queue.copy(input.slice(..1)?, output.slice_mut(..1)?)?;
            // What earlier stretches have left, what this one has dropped, and the buffers.
            assert!(taken()? <= 2 * CAP + 3 * size_of::<u32>() * len_of(step), "{} bytes at step {step}", taken()?);
            input = output;
        }
        Ok(())
    })
}

#[test]
fn b4_a_temporary_that_grows_a_little_on_each_run_seldom_moves() -> Result<()> {
    let queue = queue_on(EmulatorOptions::default())?;
    let address_at = |len| queue.batch(|queue| Ok(queue.zeros::<u32>(len)?.address()));
    let mut addresses: Vec<_> = (1025..=2048).map(address_at).collect::<Result<_>>()?;
    addresses.dedup();
    assert!(addresses.len() <= 16, "it had {} addresses", addresses.len());
    Ok(())
}

#[test]
fn b4_a_batch_with_the_same_kernels_in_a_chain_does_not_chain_an_independent_one() -> Result<()> {
    let mut has_overtaken = false;
    for seed in 0..12 {
        let queue = queue_on(Schedule::Seeded(seed))?;
        let (marker, source) = (Marker::load(&queue.device())?, queue.zeros::<u32>(1)?);
        let results = [queue.zeros::<u32>(1)?, queue.zeros(1)?];
        let chains = |queue: &Queue<Cpu>, sources: [&Buffer<Cpu, u32>; 2]| {
            (0..).zip(sources).try_for_each(|(chain, source)| {
                let mut input = uninit(queue, 1 << 18)?;
                marker.launch(queue, chain, |args| args.read(source).write(&mut input))?;
                for _ in 0..3 {
                    let mut output = uninit(queue, 1 << 18)?;
                    marker.launch(queue, chain, |args| args.read(&input).write(&mut output))?;
                    input = output;
                }
                marker.launch(queue, chain, |args| args.read(&input).declare(&results[chain as usize], Access::Write))
            })
        };
        for run in 0..RUNS {
            queue.batch(|queue| chains(queue, [&source, &results[0]]))?;
            marker.take(&queue)?;
            queue.batch(|queue| chains(queue, [&source, &source]))?;
            has_overtaken |= marker.take(&queue)?[0] == 1 && run == RUNS - 1;
        }
    }
    assert!(has_overtaken, "the second chain never began first");
    Ok(())
}
