//! B1: which calls a batch defers, which submit it, and that each gives what it would outside.

use gpu_stream::{Args, Hazard, Job, Place, backend::contain};

use super::support::*;

register! {
    b1_a_batch_gives_the_values_of_direct_calls;
    b1_a_batch_gives_its_closures_result;
    b1_launches_fills_copies_allocations_small_uploads_and_keyed_work_are_deferred [keyed_work];
    b1_every_other_call_submits_first;
    b1_a_poll_says_yes_only_once_the_pending_work_is_done;
    b1_clones_of_the_queue_are_in_the_batch_and_other_queues_are_not;
    b1_bad_input_is_refused_at_the_call;
    b1_a_guard_refuses_a_deferred_call;
    b1_deferred_copies_count_against_the_budget;
    b1_strict_refuses_a_deferred_call_at_the_call [strict];
    b1_strict_checks_other_queues_and_the_host_against_pending_work [strict];
    b1_a_record_inside_a_batch_covers_nothing_later [strict];
    b1_an_error_or_a_panic_in_the_closure_submits_and_ends_the_batch;
    b1_batches_nest;
    b1_a_batch_on_a_recording_queue_records;
    b1_an_upload_takes_its_values_at_the_call;
    b1_uploads_beyond_the_staging_memory_do_not_hang [unseeded];
    b1_a_batch_of_thousands_of_operations_is_submitted_in_stretches [unseeded, long];
    b1_a_fault_inside_a_batch_reaches_everyone;
}

const LARGEST_DEFERRED_UPLOAD: usize = 2 << 20;

/// Each operation depends on the one before, by each kind of conflict in turn.
fn step<B: Backend>(rig: &Rig<B>, queue: &Queue<B>, [x, y, z]: &mut [Buffer<B, u32>; 3], run: u32) -> Result<()> {
    bump(rig, queue, x.slice(1..)?, run + 1)?;
    rig.kernels.add(queue, &*x, &mut *y)?;
    queue.upload_into(&[run, 3], x.slice_mut(..2)?)?;
    let mut sum = queue.zeros::<u32>(4)?;
    rig.kernels.add(queue, &*x, &mut sum)?;
    rig.kernels.add(queue, &*y, &mut sum)?;
    queue.copy(sum.slice(1..)?, z.slice_mut(..3)?)?;
    queue.fill(z.slice_mut(2..)?, run)?;
    rig.kernels.add(queue, &*z, x)
}

fn b1_a_batch_gives_the_values_of_direct_calls<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, mut direct, mut batched) = (rig.queue("compute")?, ready(rig)?, ready(rig)?);
    for run in 0..RUNS {
        step(rig, &queue, &mut direct, run)?;
        queue.batch(|queue| step(rig, queue, &mut batched, run))?;
        for (direct, batched) in direct.iter().zip(&batched) {
            let expected = fetch(&queue, direct)?;
            assert!(expected != [0; 4]);
            assert_eq!(fetch(&queue, batched)?, expected, "in run {run}");
        }
    }
    assert_cached(rig);
    Ok(())
}

fn b1_a_batch_gives_its_closures_result<B: Backend>(rig: &Rig<B>) -> Verdict {
    let queue = rig.queue("compute")?;
    for run in 0..RUNS {
        assert_eq!(queue.batch(|inner| Ok((inner.id(), run)))?, (queue.id(), run));
    }
    assert!(queue.is_done()? && stretches(rig) == 0, "an empty batch submits nothing");
    Ok(())
}

fn b1_launches_fills_copies_allocations_small_uploads_and_keyed_work_are_deferred<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (theirs, queue, [mut x, mut y]) = (Theirs::new(rig), rig.queue("compute")?, ready(rig)?);
    let (values, mut host) = (pattern(LARGEST_DEFERRED_UPLOAD), rig.pinned(4)?);
    let uploaded = queue.batch(|queue| {
        set(rig, queue, &mut x, 7)?;
        queue.copy(&x, &mut y)?;
        queue.try_copy(&x, &mut host)?;
        queue.copy(&host, &mut y)?;
        queue.copy_2d(x.pitched(1, 2, 2)?, y.pitched_mut(1, 2, 3)?)?;
        let mut zeros = queue.zeros::<u32>(4)?;
        // SAFETY: nothing reads it.
        drop(unsafe { queue.uninit::<u32>(4) }?);
        theirs.copy(queue, &y, (&mut zeros, Place::Device), 3)?;
        queue.upload_into(&[1, 2, 3, 4], &mut y)?;
        queue.upload_2d(&[10, 20], 1, y.pitched_mut(1, 2, 2)?)?;
        rig.kernels.add(queue, &zeros, &mut y)?;
        rig.kernels.add(queue, &queue.upload_bytes(bytemuck::bytes_of(&[100_u32; 4]))?, &mut y)?;
        let uploaded = queue.upload(&values)?;
        assert_eq!(stretches(rig), 0);
        Ok(uploaded)
    })?;
    assert_eq!(stretches(rig), 1);
    assert_eq!(fetch(&queue, &y)?, [117, 109, 127, 104]);
    assert_same(&fetch(&queue, &uploaded)?, &values);
    Ok(())
}

fn b1_every_other_call_submits_first<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([far], [idle], [mut x]) = (ready(&rig.another(0, Waits::Auto)?)?, ready(rig)?, ready(rig)?);
    let ([queue, other], gate) = (rig.queues(["compute", "other"])?, rig.gate()?);
    let graph = graph_of(rig, |lane, _| Ok(bump(rig, lane, &idle, 1)?))?;
    let large = pattern(LARGEST_DEFERRED_UPLOAD + 1);
    gate.open();
    let follow = |queue: &Queue<B>| {
        let _gate = rig.hold(&other)?;
        queue.wait(&recorded(&other)?)
    };
    type Named<'a, B> = (&'a str, &'a dyn Fn(&Queue<B>) -> Result<()>);
    let calls: &[Named<'_, B>] = &[
        ("record", &|queue| recorded(queue).map(drop)),
        ("record of a timing event", &|queue| queue.record(&queue.event(EventKind::Timing)?)),
        ("wait", &follow),
        ("hold", &|queue| queue.hold(&gate)),
        ("token", &|queue| queue.token().map(drop)),
        ("timed", &|queue| queue.timed(|| Ok(())).map(drop)),
        ("notify", &|queue| {
            queue.notify(|outcome| outcome.unwrap());
            Ok(())
        }),
        ("fence", &|queue| {
            queue.fence(&Job::new(|outcome| _ = outcome.unwrap()));
            Ok(())
        }),
        ("is_done", &|queue| queue.is_done().map(drop)),
        ("synchronize", &|queue| queue.synchronize()),
        ("host_step", &|queue| queue.host_step(|| Ok(())).map(drop)),
        ("download", &|queue| queue.download(&idle).map(drop)),
        ("download_into", &|queue| queue.download_into(&idle, &mut [0; 4])),
        ("a large upload", &|queue| queue.upload(&large).map(drop)),
        ("a large upload_async", &|queue| Ok(block_on(queue.upload_async(large.clone())).map(drop)?)),
        ("a copy between pinned buffers", &|queue| queue.copy(&rig.pinned::<u8>(1)?, &mut rig.pinned(1)?)),
        ("a copy between devices", &|queue| queue.copy(&far, &mut queue.zeros(4)?)),
        ("replay", &|queue| queue.replay(&graph)),
        ("foreign work with no key", &|queue| claim(queue, Args::new().read(&idle))),
        ("raw", &|queue| queue.raw().map(drop)),
    ];
    for (value, (name, call)) in (1..).zip(calls) {
        let before = stretches(rig);
        queue.batch(|queue| {
            set(rig, queue, &mut x, value)?;
            assert_eq!(stretches(rig), before, "before {name}");
            call(queue)?;
            let after = stretches(rig);
            assert!(after > before, "{name} did not submit");
            (0..3).try_for_each(|_| bump(rig, queue, &x, 100))?;
            assert_eq!(stretches(rig), after, "the batch did not go on after {name}");
            Ok(())
        })?;
        assert_eq!(fetch(&queue, &x)?, [value + 300; 4], "around {name}");
    }
    Ok(())
}

fn b1_a_poll_says_yes_only_once_the_pending_work_is_done<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [mut x]) = (rig.queue("compute")?, ready(rig)?);
    for poll in [Queue::is_done, Queue::peek] {
        let before = stretches(rig);
        queue.batch(|queue| {
            set(rig, queue, &mut x, 7)?;
            assert!(!poll(queue)? || stretches(rig) > before, "it is done, and its work was never submitted");
            poll_until(|| queue.is_done())
        })?;
    }
    Ok(())
}

fn b1_clones_of_the_queue_are_in_the_batch_and_other_queues_are_not<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([queue, other], [mut x, mut y, mut z]) = (rig.queues(["compute", "other"])?, ready(rig)?);
    let earlier_clone = queue.clone();
    queue.batch(|queue| {
        set(rig, &earlier_clone, &mut x, 7)?;
        set(rig, &other, &mut z, 9)?;
        assert_eq!(fetch(&other, &z)?, [9; 4]);
        rig.kernels.add(&queue.labelled("sum"), &x, &mut y)?;
        assert_eq!(stretches(rig), 0);
        Ok(())
    })?;
    assert_eq!((stretches(rig), fetch(&queue, &y)?), (1, vec![7; 4]));
    Ok(())
}

fn b1_bad_input_is_refused_at_the_call<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [mut x, mut y], [mut far]) =
        (rig.queue("compute")?, ready(rig)?, ready(&rig.another(0, Waits::Auto)?)?);
    for run in 1..=RUNS {
        queue.batch(|queue| {
            set(rig, queue, &mut x, run)?;
            assert_err!(queue.copy(x.slice(..3)?, &mut y), Error::LengthMismatch { from: 3, to: 4, .. });
            assert_err!(queue.upload_into(&[7; 5], &mut y), Error::LengthMismatch { from: 5, to: 4, .. });
            assert_err!(queue.copy_2d(x.pitched(1, 2, 2)?, y.pitched_mut(2, 1, 2)?), Error::ShapeMismatch { .. });
            assert_err!(queue.fill(&mut far, 1), Error::WrongDevice { .. });
            assert_err!(queue.zeros::<u32>(usize::MAX), Error::BadLayout(_));
            assert_err!(rig.kernels.add(queue, x.slice(..3)?, &mut y), Error::Rejected { .. });
            for grid in [Grid::new([0, 1, 1], [1; 3]), Grid::new([1; 3], [4096, 1, 1])] {
                assert_err!(queue.launch(&rig.kernels.bump, grid, (&y, 1)), Error::BadGrid { .. });
            }
            queue.copy(&x, &mut y)
        })?;
        assert_eq!(fetch(&queue, &y)?, [run; 4]);
    }
    assert_cached(rig);
    queue.batch(|queue| {
        set(rig, queue, &mut x, 50)?;
        assert_err!(queue.zeros::<u8>(1 << 50), Error::OutOfMemory { place: Place::Device, .. });
        queue.copy(&x, &mut y)
    })?;
    assert_eq!(fetch(&queue, &y)?, [50; 4]);
    Ok(())
}

fn b1_a_guard_refuses_a_deferred_call<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (theirs, queue, [mut x]) = (Theirs::new(rig), rig.queue("compute")?, ready(rig)?);
    let mut host = rig.pinned::<u32>(4)?;
    for run in 1..=RUNS {
        let guard = host.read()?.into_owned();
        queue.batch(|queue| {
            set(rig, queue, &mut x, run)?;
            assert_err!(queue.copy(&x, &mut host), Error::Guarded { .. });
            assert_err!(theirs.copy(queue, &x, (&mut host, Place::Pinned), 4), Error::Guarded { .. });
            assert_eq!(*guard, [run - 1; 4]);
            drop(guard);
            queue.copy(&x, &mut host)
        })?;
    }
    assert_eq!(*host.read()?, [RUNS; 4]);
    Ok(())
}

fn b1_deferred_copies_count_against_the_budget<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [mut x, mut y]) = (rig.queue(StreamOptions::new("compute").copy_budget(40))?, ready(rig)?);
    let gate = rig.hold(&queue)?;
    queue.batch(|queue| {
        set(rig, queue, &mut x, 7)?;
        (0..2).try_for_each(|_| queue.try_copy(&x, &mut y))?;
        assert_err!(queue.try_copy(&x, &mut y), Error::OverBudget { in_flight: 32, .. });
        gate.open();
        queue.room_for(40).synchronize()?;
        // Each waits for room that only the batch's own copies can give back.
        (0..8).try_for_each(|_| bump(rig, queue, &x, 1).and_then(|()| queue.copy(&x, &mut y)))
    })?;
    assert_eq!((fetch(&queue, &y)?, queue.bytes_in_flight()), (vec![15; 4], 0));
    Ok(())
}

fn b1_strict_refuses_a_deferred_call_at_the_call<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([producer, queue], [mut x, mut y]) = (rig.queues(["producer", "compute"])?, ready(rig)?);
    for run in 1..=RUNS {
        producer.fill(&mut x, run)?;
        queue.batch(|queue| {
            set(rig, queue, &mut y, 10)?;
            assert_err!(rig.kernels.add(queue, &x, &mut y), Error::Race(race) if race.hazard == Hazard::ReadAfterWrite);
            assert_err!(queue.fill(&mut x, 0), Error::Race(race) if race.hazard == Hazard::WriteAfterWrite);
            assert_err!(queue.upload_into(&[0; 4], &mut x), Error::Race(_));
            queue.wait_for([&producer])?;
            rig.kernels.add(queue, &x, &mut y)
        })?;
        assert_eq!(fetch(&queue, &y)?, [10 + run; 4]);
    }
    assert_cached(rig);
    assert_eq!(rig.counters().waits_added, 0);
    Ok(())
}

fn b1_strict_checks_other_queues_and_the_host_against_pending_work<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (theirs, [queue, other], [mut x]) = (Theirs::new(rig), rig.queues(["compute", "other"])?, ready(rig)?);
    let mut host = rig.pinned::<u32>(4)?;
    let assert_races = |x: &Buffer<B, u32>, host: &Pinned<B, u32>| {
        assert_err!(other.download(x), Error::Race(race) if race.earlier.queue_id() == Some(queue.id()));
        assert_err!(on_new_thread(|| other.download(x).map(drop)), Error::Race(_));
        assert_err!(host.read(), Error::Race(race) if race.earlier.queue_name() == Some("compute"));
    };
    for run in 1..=RUNS {
        queue.batch(|queue| {
            set(rig, queue, &mut x, run)?;
            theirs.copy(queue, &x, (&mut host, Place::Pinned), 4)?;
            assert_races(&x, &host);
            Ok(())
        })?;
        // Finished work is a hazard until the program observes it.
        poll_until(|| rig.settle().and_then(|()| queue.peek()))?;
        assert_races(&x, &host);
        queue.synchronize()?;
        assert_eq!([fetch(&other, &x)?, host.read()?.to_vec()], [[run; 4]; 2]);
    }
    Ok(())
}

fn b1_a_record_inside_a_batch_covers_nothing_later<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([queue, other], [mut x, mut y]) = (rig.queues(["compute", "other"])?, ready(rig)?);
    for run in 1..=RUNS {
        let between = queue.batch(|queue| {
            set(rig, queue, &mut x, run)?;
            let between = recorded(queue)?;
            set(rig, queue, &mut y, run).map(|()| between)
        })?;
        other.wait(&between)?;
        assert_eq!(fetch(&other, &x)?, [run; 4]);
        assert_err!(other.download(&y), Error::Race(_));
    }
    assert_cached(rig);
    Ok(())
}

fn b1_an_error_or_a_panic_in_the_closure_submits_and_ends_the_batch<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [mut x]) = (rig.queue("compute")?, ready(rig)?);
    for run in 1..=2 * RUNS {
        let before = stretches(rig);
        let outcome = contain(|| {
            queue.batch(|queue| -> Result<()> {
                let mut temporary = queue.zeros(4)?;
                set(rig, queue, &mut temporary, run)?;
                queue.copy(&temporary, &mut x)?;
                if run % 2 == 0 { Err(Error::EmptyPool) } else { panic_quietly("in the closure") }
            })
        });
        match run % 2 {
            0 => assert_err!(outcome?, Error::EmptyPool),
            _ => assert_err!(outcome, Error::Panicked { .. }),
        }
        assert_eq!(stretches(rig), before + 1);
        (0..3).try_for_each(|_| bump(rig, &queue, &x, 100))?;
        assert_eq!(fetch(&queue, &x)?, [run + 300; 4]);
        assert_eq!(stretches(rig), before + 1, "later calls are still deferred");
    }
    assert_cached(rig);
    Ok(())
}

fn b1_batches_nest<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [mut x, mut y]) = (rig.queue("compute")?, ready(rig)?);
    for run in 1..=RUNS {
        queue.batch(|outer| {
            set(rig, outer, &mut x, run)?;
            outer.batch(|inner| inner.batch(|_| outer.copy(&x, &mut y)))?;
            assert_err!(
                outer.batch(|inner| bump(rig, inner, &y, 10).and(Err::<(), _>(Error::EmptyPool))),
                Error::EmptyPool
            );
            let panicked = contain(|| outer.batch(|_| -> Result<()> { panic_quietly("in the inner closure") }));
            assert_err!(panicked, Error::Panicked { .. });
            (0..3).try_for_each(|_| rig.kernels.add(outer, &x, &mut y))
        })?;
        assert_eq!(stretches(rig), u64::from(run), "the inner batches are part of the outer one");
        assert_eq!(fetch(&queue, &y)?, [4 * run + 10; 4]);
    }
    assert_cached(rig);
    Ok(())
}

fn b1_a_batch_on_a_recording_queue_records<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [mut x, mut y]) = (rig.queue("player")?, ready(rig)?);
    let graph = graph_of(rig, |lane, _| {
        Ok(lane.batch(|lane| {
            set(rig, lane, &mut x, 7)?;
            assert_err!(lane.zeros::<u32>(4), Error::NotRecordable { .. });
            rig.kernels.add(lane, &x, &mut y)
        })?)
    })?;
    assert_eq!(fetch(&queue, &y)?, [0; 4]);
    queue.batch(|queue| (0..2).try_for_each(|_| queue.replay(&graph).and_then(|()| bump(rig, queue, &y, 1))))?;
    assert_eq!(fetch(&queue, &y)?, [16; 4]);
    Ok(())
}

fn b1_an_upload_takes_its_values_at_the_call<B: Backend>(rig: &Rig<B>) -> Verdict {
    const ROUNDS: u32 = 3 * RUNS;
    let (queue, [mut x]) = (rig.queue("compute")?, ready(rig)?);
    let mut rows = queue.zeros::<u32>(4 * ROUNDS as usize)?;
    // The held runs are all submitted before one starts, so none may share its staging memory with another.
    let mut gates = Vec::new();
    for (run, mut row) in (1..).zip(rows.view_mut().chunks(4)?) {
        gates.extend((run > BUILDING_RUN).then(|| rig.hold(&queue)).transpose()?);
        queue.batch(|queue| {
            let mut values = [run; 4];
            queue.upload_into(&values, &mut x)?;
            values.fill(1000 * run);
            let new = queue.upload(&values)?;
            values.fill(u32::MAX);
            rig.kernels.add(queue, &x, row.view_mut())?;
            rig.kernels.add(queue, &new, row)
        })?;
    }
    drop(gates);
    assert_eq!(fetch(&queue, &rows)?, (1..=ROUNDS).flat_map(|run| [1001 * run; 4]).collect::<Vec<_>>());
    assert_cached(rig);
    Ok(())
}

fn b1_uploads_beyond_the_staging_memory_do_not_hang<B: Backend>(rig: &Rig<B>) -> Verdict {
    const UPLOADS: usize = 48;
    let (queue, mut values) = (rig.queue("compute")?, pattern(LARGEST_DEFERRED_UPLOAD));
    let (mut target, mut firsts) = (queue.zeros::<u8>(values.len())?, queue.zeros::<u8>(UPLOADS)?);
    queue.batch(|queue| {
        (0..UPLOADS).try_for_each(|at| {
            values[0] = at as u8;
            queue.upload_into(&values, &mut target)?;
            assert!(rig.counters().pinned_bytes <= 36 * LARGEST_DEFERRED_UPLOAD, "{:?}", rig.counters());
            queue.copy(target.slice(..1)?, firsts.slice_mut(at..=at)?)
        })
    })?;
    assert_eq!(fetch(&queue, &firsts)?, (0..UPLOADS as u8).collect::<Vec<_>>());
    Ok(())
}

fn b1_a_batch_of_thousands_of_operations_is_submitted_in_stretches<B: Backend>(rig: &Rig<B>) -> Verdict {
    const LONGEST_STRETCH: u32 = 2048;
    let (queue, [mut x, mut y]) = (rig.queue("compute")?, ready(rig)?);
    queue.batch(|queue| {
        (0..LONGEST_STRETCH / 2 + 1).try_for_each(|value| {
            queue.fill(&mut x, value)?;
            queue.copy(x.slice(..1)?, y.slice_mut(value as usize % 4..)?.narrow(..1)?)
        })?;
        // Without graphs, a stretch must also fit its stream.
        let room = if rig.backend().has_patchable_graphs() { usize::MAX } else { rig.backend().stream_depth() - 1 };
        assert_eq!(stretches(rig), (u64::from(LONGEST_STRETCH) + 1) / (room as u64).min(LONGEST_STRETCH.into()));
        Ok(())
    })?;
    assert_eq!(fetch(&queue, &y)?, [1024, 1021, 1022, 1023]);
    Ok(())
}

fn b1_a_fault_inside_a_batch_reaches_everyone<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([queue, reader], [mut x]) = (rig.queues(["doomed", "reader"])?, ready(rig)?);
    let gate = rig.hold(&queue)?;
    queue.batch(|queue| {
        set(rig, queue, &mut x, 7)?;
        queue.launch(&rig.kernels.trap, Grid::new([1; 3], [1; 3]), ())
    })?;
    let (token, download) = (queue.token()?, reader.download(&x)?);
    gate.open();
    assert_err!(token.synchronize(), Error::Fault { .. });
    assert_err!(download.synchronize(), Error::Fault { .. });
    assert_err!(queue.batch(|queue| set(rig, queue, &mut x, 1)), Error::Fault { .. });
    assert_err!(rig.synchronize(), Error::Fault { .. });
    Ok(())
}
