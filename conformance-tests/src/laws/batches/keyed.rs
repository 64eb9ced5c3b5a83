//! B1 for keyed foreign work.

use std::cell::Cell;

use gpu_stream::{DeviceOptions, Foreign, Place, RawSlice, backend::Word};

use super::support::*;

register! {
    b1_keyed_work_follows_its_key_and_its_arguments [keyed_work];
    b1_keyed_work_is_ordered_like_a_kernel;
    b1_keyed_work_is_checked_like_a_kernel [strict];
    b1_outside_a_batch_a_key_changes_nothing;
    b1_the_error_or_panic_of_keyed_work_goes_to_its_submitter;
    b1_a_library_is_called_again_only_when_name_key_or_arguments_change [captures];
    b1_an_empty_capture_is_refused [captures];
    b1_the_check_of_keys_refuses_one_that_is_incomplete [captures];
}

/// Submits keyed work on `x` that has only the native body `native`.
///
/// # Safety
/// - `native` touches only the slice, on the stream that it gets.
#[track_caller]
unsafe fn submit_native<B: Backend>(
    queue: &Queue<B>,
    (name, key): (&str, u32),
    x: &mut Buffer<B, u32>,
    native: impl FnOnce(&B::Stream, RawSlice<u32>) -> Result<()>,
) -> Result<()> {
    let work = Foreign::<(InOut<u32>,)>::new(name, |_| panic!("the native body has precedence"));
    // SAFETY: the caller's duty. With a wrong key, the work of these laws still touches only `x`.
    unsafe { queue.submit_foreign(work.on(|stream, (x,)| native(stream, x)).keyed(key), (x,)) }
}

/// Another library's fill, which counts its `calls`.
#[track_caller]
fn their_fill<B: Backend>(
    queue: &Queue<B>,
    name_and_key: (&str, u32),
    (x, value): (&mut Buffer<B, u32>, u32),
    calls: &Cell<u64>,
) -> Result<()> {
    let fill = |stream: &B::Stream, x: RawSlice<u32>| {
        calls.set(calls.get() + 1);
        // SAFETY: this is the work's argument.
        unsafe { queue.device().backend().fill(stream, x.address(), Word::U32(value), x.len()) }
    };
    // SAFETY: it fills the slice, on the given stream.
    unsafe { submit_native(queue, name_and_key, x, fill) }
}

fn b1_keyed_work_follows_its_key_and_its_arguments<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (theirs, queue, [mut x], mut targets) =
        (Theirs::new(rig), rig.queue("compute")?, ready(rig)?, ready::<B, 2>(rig)?);
    for run in 1..=24_u32 {
        let (len, y) = (run as usize / 3 % 4 + 1, &mut targets[run as usize / 2 % 2]);
        queue.batch(|queue| {
            set(rig, queue, &mut x, run)?;
            queue.fill(&mut *y, 0)?;
            theirs.copy(queue, &x, (y, Place::Device), len)?;
            queue.fill(&mut x, 0)?;
            bump(rig, queue, &*y, 100)
        })?;
        assert_eq!(fetch(&queue, &*y)?, [vec![100 + run; len], vec![100; 4 - len]].concat());
    }
    assert_eq!(stretches(rig), 24);
    assert_cached(rig);
    Ok(())
}

fn b1_keyed_work_is_ordered_like_a_kernel<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (theirs, [before, queue, after]) = (Theirs::new(rig), rig.queues(["before", "compute", "after"])?);
    let [mut x, mut y] = ready(rig)?;
    for run in 1..=RUNS {
        let gate = hold_in_run(rig, &before, run)?;
        before.fill(&mut x, run)?;
        queue.batch(|queue| theirs.copy(queue, &x, (&mut y, Place::Device), 4))?;
        let download = after.download(&y)?;
        assert!(gate.is_none() || rig.is_stalled(&after)?);
        drop(gate);
        assert_eq!(download.synchronize()?, [run; 4]);
    }
    Ok(())
}

fn b1_keyed_work_is_checked_like_a_kernel<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (theirs, [other, queue], [mut x, mut y]) = (Theirs::new(rig), rig.queues(["other", "compute"])?, ready(rig)?);
    other.fill(&mut x, 7)?;
    queue.batch(|queue| {
        let refused = theirs.copy(queue, &x, (&mut y, Place::Device), 4);
        assert_err!(refused, Error::Race(race) if race.later.operation() == "their copy");
        queue.wait_for([&other])?;
        theirs.copy(queue, &x, (&mut y, Place::Device), 2)?;
        assert_err!(other.download(&y), Error::Race(race) if race.earlier.operation() == "their copy");
        Ok(())
    })?;
    assert_eq!(fetch(&queue, &y)?, [7, 7, 0, 0]);
    Ok(())
}

fn b1_outside_a_batch_a_key_changes_nothing<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [mut x], calls) = (rig.queue("compute")?, ready(rig)?, Cell::new(0));
    (0..3).try_for_each(|_| their_fill(&queue, ("fill", 7), (&mut x, 7), &calls))?;
    assert_eq!((fetch(&queue, &x)?, calls.get(), rig.counters().foreign_captures), (vec![7; 4], 3, 0));
    Ok(())
}

fn b1_the_error_or_panic_of_keyed_work_goes_to_its_submitter<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [mut x, mut y]) = (rig.queue("compute")?, ready(rig)?);
    for run in 1..=RUNS {
        queue.batch(|queue| {
            set(rig, queue, &mut y, run)?;
            // SAFETY: none of the native bodies touches memory.
            let mut submit = |native: &dyn Fn() -> Result<()>| unsafe {
                submit_native(queue, ("fill", run), &mut x, |_, _| native())
            };
            assert_err!(submit(&|| Err(Error::other("bad handle"))), Error::Other(_));
            assert_err!(submit(&|| panic_quietly("in their code")), Error::Panicked { .. });
            assert_err!(submit(&|| queue.synchronize()), Error::WouldHang { inside: "foreign work", .. });
            // A failure is not kept for the key.
            their_fill(queue, ("fill", run), (&mut x, run), &Cell::new(0))?;
            rig.kernels.add(queue, &x, &mut y)
        })?;
        assert_eq!(fetch(&queue, &y)?, [2 * run; 4]);
    }
    Ok(())
}

fn b1_a_library_is_called_again_only_when_name_key_or_arguments_change<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [mut x, mut y], calls) = (rig.queue("compute")?, ready(rig)?, Cell::new(0));
    let calls_after = |name, key, target: &mut Buffer<B, u32>, value| -> Result<u64> {
        for run in 0..RUNS {
            queue.batch(|queue| {
                their_fill(queue, (name, key), (target, value), &calls)?;
                (0..2).try_for_each(|_| bump(rig, queue, &*target, run))
            })?;
            assert_eq!(fetch(&queue, &*target)?, [value + 2 * run; 4]);
        }
        assert_eq!(rig.counters().foreign_captures, calls.get());
        Ok(calls.get())
    };
    assert_eq!(calls_after("fill", 1, &mut x, 10)?, 1);
    assert_eq!(calls_after("fill", 2, &mut x, 20)?, 2);
    assert_eq!(calls_after("fill", 2, &mut y, 20)?, 3);
    assert_eq!(calls_after("another fill", 2, &mut y, 30)?, 4);
    assert_cached(rig);
    Ok(())
}

fn b1_an_empty_capture_is_refused<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [mut x]) = (rig.queue("compute")?, ready(rig)?);
    for run in 1..=RUNS {
        queue.batch(|queue| {
            set(rig, queue, &mut x, run)?;
            // SAFETY: it touches nothing.
            let refused = unsafe { submit_native(queue, ("elsewhere", 0), &mut x, |_, _| Ok(())) };
            assert_err!(refused, Error::EmptyCapture { name, .. } if name == "elsewhere");
            bump(rig, queue, &x, 100)
        })?;
        assert_eq!(fetch(&queue, &x)?, [run + 100; 4]);
    }
    Ok(())
}

fn b1_the_check_of_keys_refuses_one_that_is_incomplete<B: Backend>(rig: &Rig<B>) -> Verdict {
    let rig = &rig.another(0, DeviceOptions::default().check_foreign_keys(true))?;
    let (queue, [mut x], calls) = (rig.queue("compute")?, ready(rig)?, Cell::new(0));
    let mut fill = |key, value| queue.batch(|queue| their_fill(queue, ("fill", key), (&mut x, value), &calls));
    (0..RUNS).try_for_each(|_| fill(1, 10))?;
    assert_eq!(calls.get(), u64::from(RUNS));
    fill(2, 20)?;
    assert_err!(fill(2, 21), Error::IncompleteKey { name, .. } if name == "fill");
    assert_eq!(fetch(&queue, &x)?, [20; 4]);
    Ok(())
}
