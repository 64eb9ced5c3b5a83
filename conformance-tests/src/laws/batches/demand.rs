//! B3: whatever needs a pending operation submits the batch so far, and does not wait for the closure.

use std::{
    sync::{Barrier, Mutex, mpsc},
    thread,
};

use gpu_stream::{DeviceOptions, Place};

use super::support::*;

register! {
    b3_another_queue_reads_what_is_pending;
    b3_another_queue_overwrites_what_pending_work_reads;
    b3_a_replay_follows_what_is_pending;
    b3_another_devices_copy_follows_what_is_pending;
    b3_a_host_guard_follows_what_is_pending;
    b3_tokens_events_and_synchronizes_cover_what_is_pending [strict];
    b3_a_callback_may_need_what_is_pending;
    b3_another_threads_call_on_the_queue_comes_after_what_is_pending [strict];
    b3_the_legacy_order_holds_for_pending_work [strict];
    b3_a_synchronize_of_the_legacy_queue_covers_pending_work [strict];
    b3_an_allocation_over_the_cap_does_not_wait_for_the_closure;
    b3_no_batch_waits_behind_another_queues_gate;
    b3_no_batch_waits_behind_another_queues_host_step [unseeded];
    b3_nested_batches_of_two_queues_may_need_each_other;
    b3_two_threads_batches_may_need_each_other_at_once;
    b3_two_threads_may_batch_one_queue;
}

/// Calls `need` in the closure of a batch, [`RUNS`] times on its thread and as often on another that the closure waits
/// for. Each time, work is pending that sets the buffer to the number that `need` gets.
fn with_pending_work<B: Backend>(
    rig: &Rig<B>,
    queue: &Queue<B>,
    need: impl Fn(&mut Buffer<B, u32>, u32) -> Result<()> + Sync,
) -> Verdict {
    let ([mut x, after], hits) = (ready(rig)?, rig.counters().batch_hits);
    for run in 1..=2 * RUNS {
        queue.batch(|queue| {
            set(rig, queue, &mut x, run)?;
            if run % 2 == 0 { need(&mut x, run) } else { on_new_thread(|| need(&mut x, run)) }?;
            (0..3).try_for_each(|_| bump(rig, queue, &after, 1))
        })?;
    }
    assert_eq!(fetch(queue, &after)?, [6 * RUNS; 4]);
    assert!(rig.counters().batch_hits > hits);
    Ok(())
}

fn b3_another_queue_reads_what_is_pending<B: Backend>(rig: &Rig<B>) -> Verdict {
    let [queue, reader] = rig.queues(["compute", "reader"])?;
    with_pending_work(rig, &queue, |x, value| {
        assert_eq!(fetch(&reader, &*x)?, [value; 4]);
        Ok(())
    })
}

fn b3_another_queue_overwrites_what_pending_work_reads<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([queue, writer], [mut x, mut y]) = (rig.queues(["compute", "writer"])?, ready(rig)?);
    for run in 1..=RUNS {
        let gate = hold_in_run(rig, &queue, run)?;
        queue.batch(|queue| {
            set(rig, queue, &mut y, 100)?;
            rig.kernels.add(queue, &x, &mut y)?;
            writer.fill(&mut x, run)?;
            assert!(gate.is_none() || rig.is_stalled(&writer)?);
            drop(gate);
            writer.synchronize()
        })?;
        assert_eq!(fetch(&queue, &y)?, [100 + run - 1; 4]);
    }
    assert_cached(rig);
    Ok(())
}

fn b3_a_replay_follows_what_is_pending<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([queue, player], [mut x, mut y]) = (rig.queues(["compute", "player"])?, ready(rig)?);
    let graph = graph_of(rig, |lane, _| Ok(lane.copy(&x, &mut y)?))?;
    for run in 1..=RUNS {
        queue.batch(|queue| {
            set(rig, queue, &mut x, run)?;
            player.replay(&graph)?;
            queue.fill(&mut x, 0)?;
            assert_eq!(fetch(&player, &y)?, [run; 4]);
            Ok(())
        })?;
    }
    Ok(())
}

fn b3_another_devices_copy_follows_what_is_pending<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, far) = (rig.queue("compute")?, rig.another(0, Waits::Auto)?.queue("far")?);
    with_pending_work(rig, &queue, |x, value| {
        let mut copy = far.zeros::<u32>(4)?;
        far.copy(&*x, &mut copy)?;
        assert_eq!(fetch(&far, &copy)?, [value; 4]);
        Ok(())
    })
}

fn b3_a_host_guard_follows_what_is_pending<B: Backend>(rig: &Rig<B>) -> Verdict {
    type Look<B> = fn(&mut Pinned<B, u32>) -> Result<Vec<u32>>;
    let looks: [Look<B>; 4] = [
        |host| Ok(host.read()?.to_vec()),
        |host| Ok(host.write()?.to_vec()),
        |host| Ok(block_on(host.read_async())?.to_vec()),
        |host| Ok(block_on(host.write_async())?.to_vec()),
    ];
    let (theirs, queue, [mut x]) = (Theirs::new(rig), rig.queue("compute")?, ready(rig)?);
    let mut host = rig.pinned::<u32>(4)?;
    for (run, look) in (1..).zip(looks.into_iter().flat_map(|look| [look; 4])) {
        queue.batch(|queue| {
            set(rig, queue, &mut x, run)?;
            if run & 2 == 0 {
                queue.copy(&x, &mut host)
            } else {
                theirs.copy(queue, &x, (&mut host, Place::Pinned), 4)
            }?;
            assert_eq!(if run & 1 == 0 { look(&mut host) } else { on_new_thread(|| look(&mut host)) }?, [run; 4]);
            queue.copy(&host, &mut x)?;
            host.write()?.fill(0);
            Ok(())
        })?;
        assert_eq!(fetch(&queue, &x)?, [run; 4]);
    }
    Ok(())
}

/// The device is strict, so the reader gets a race unless the means has ordered it.
fn b3_tokens_events_and_synchronizes_cover_what_is_pending<B: Backend>(rig: &Rig<B>) -> Verdict {
    let [queue, reader] = rig.queues(["compute", "reader"])?;
    let means: [&(dyn Fn() -> Result<()> + Sync); 9] = [
        &|| queue.token()?.synchronize(),
        &|| block_on(queue.token()?.into_future()),
        &|| recorded(&queue)?.synchronize(),
        &|| reader.wait(&recorded(&queue)?),
        &|| reader.wait_for([&queue]),
        &|| poll_until(|| queue.is_done()),
        &|| queue.synchronize(),
        &|| rig.synchronize(),
        &|| {
            queue.notify(|outcome| outcome.unwrap());
            queue.synchronize_callbacks()
        },
    ];
    let check = |order: &(dyn Fn() -> Result<()> + Sync), x: &Buffer<B, u32>, value| {
        order()?;
        assert_eq!(fetch(&reader, x)?, [value; 4]);
        Ok(())
    };
    means.into_iter().try_for_each(|order| with_pending_work(rig, &queue, |x, value| check(order, x, value)))?;
    let [mut x] = ready(rig)?;
    queue.batch(|queue| {
        set(rig, queue, &mut x, 7)?;
        check(&|| rig.trim(), &x, 7)?;
        set(rig, queue, &mut x, 8)?;
        on_new_thread(|| check(&|| rig.trim(), &x, 8))
    })?;
    Ok(())
}

fn b3_a_callback_may_need_what_is_pending<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([queue, other], log) = (rig.queues(["compute", "other"])?, Log::new());
    for run in 1..=RUNS {
        queue.batch(|queue| {
            let (mut x, reader, sink) = (queue.zeros(4)?, other.clone(), log.sink());
            set(rig, queue, &mut x, run)?;
            other.notify(move |_| sink(fetch(&reader, &x).unwrap()));
            other.synchronize_callbacks()
        })?;
    }
    assert_eq!(log.entries(), (1..=RUNS).map(|run| [run; 4]).collect::<Vec<_>>());
    Ok(())
}

fn b3_another_threads_call_on_the_queue_comes_after_what_is_pending<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [mut x, mut y]) = (rig.queue("shared")?, ready(rig)?);
    for run in 1..=RUNS {
        let before = stretches(rig);
        queue.batch(|queue| {
            set(rig, queue, &mut x, run)?;
            on_new_thread(|| queue.copy(&x, &mut y))?;
            assert_eq!(stretches(rig), before + 1);
            set(rig, queue, &mut x, 100)?;
            rig.kernels.add(queue, &x, &mut y)
        })?;
        assert_eq!(fetch(&queue, &y)?, [run + 100; 4]);
    }
    assert_cached(rig);
    Ok(())
}

fn legacy_and_blocking<B: Backend>(rig: &Rig<B>) -> Result<[Queue<B>; 2]> {
    Ok([rig.default_queue()?, rig.queue(StreamOptions::new("blocking").kind(StreamKind::Blocking))?])
}

fn b3_the_legacy_order_holds_for_pending_work<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([legacy, blocking], [mut x, mut y, mut z]) = (legacy_and_blocking(rig)?, ready(rig)?);
    for (batched, other) in [(&legacy, &blocking), (&blocking, &legacy)] {
        for run in 1..=2 * RUNS {
            let gate = hold_in_run(rig, batched, run)?;
            batched.batch(|queue| {
                set(rig, queue, &mut x, run)?;
                let mut pass_on = |other: &Queue<B>| other.copy(&x, &mut y).and_then(|()| bump(rig, other, &y, 100));
                if run % 2 == 0 { pass_on(other) } else { other.batch(pass_on) }?;
                queue.fill(&mut x, 0)?;
                queue.copy(&y, &mut z)
            })?;
            rig.settle()?;
            drop(gate);
            assert_eq!(fetch(other, &z)?, [run + 100; 4]);
        }
    }
    assert_cached(rig);
    Ok(())
}

fn b3_a_synchronize_of_the_legacy_queue_covers_pending_work<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([legacy, blocking], reader) = (legacy_and_blocking(rig)?, rig.queue("reader")?);
    let means: [Call<B>; 3] =
        [Queue::synchronize, |legacy| poll_until(|| legacy.is_done()), |legacy| recorded(legacy)?.synchronize()];
    means.into_iter().try_for_each(|observe| {
        with_pending_work(rig, &blocking, |x, value| {
            observe(&legacy)?;
            assert_eq!(fetch(&reader, &*x)?, [value; 4]);
            Ok(())
        })
    })
}

fn b3_an_allocation_over_the_cap_does_not_wait_for_the_closure<B: Backend>(rig: &Rig<B>) -> Verdict {
    const LEN: usize = 16 << 10;
    let rig = &rig.another(0, DeviceOptions::default().dropped_bytes(LEN))?;
    let ([queue, other], [mut sum]) = (rig.queues(["compute", "other"])?, ready(rig)?);
    let inputs = (0..6).map(|_| queue.upload(&[1_u32; LEN])).collect::<Result<Vec<_>>>()?;
    queue.batch(|queue| {
        inputs.into_iter().enumerate().try_for_each(|(index, input)| {
            rig.kernels.add(queue, input.slice(..4)?, &mut sum)?;
            drop(input);
            match index % 3 {
                0 => queue.zeros::<u32>(LEN),
                1 => other.zeros(LEN),
                _ => on_new_thread(|| other.zeros(LEN)),
            }
            .map(drop)
        })
    })?;
    assert_eq!(fetch(&queue, &sum)?, [6; 4]);
    Ok(())
}

/// Runs many wide shapes three times each. A CUDA driver that built graphs for them would wait for all other work.
fn run_many_wide_shapes<B: Backend>(queue: &Queue<B>) -> Verdict {
    const SHAPES: u32 = 24;
    let mut rows = queue.zeros::<u32>(16)?;
    for length in (1..=SHAPES).flat_map(|length| [length; 3]) {
        queue.batch(|queue| {
            (0..length).try_for_each(|_| queue.fill(rows.slice_mut(..1)?, 0))?;
            rows.view_mut().chunks(1)?.try_for_each(|row| queue.fill(row, length))
        })?;
    }
    assert_eq!(fetch(queue, &rows)?, [SHAPES; 16]);
    Ok(())
}

fn b3_no_batch_waits_behind_another_queues_gate<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (theirs, [stalled, queue], [mut x]) = (Theirs::new(rig), rig.queues(["stalled", "compute"])?, ready(rig)?);
    let (mut targets, gate) = (ready::<B, 48>(rig)?, rig.hold(&stalled)?);
    run_many_wide_shapes(&queue)?;
    // Each target would need a capture, and each capture a graph of its own.
    for (run, target) in (1..).zip(&mut targets) {
        queue.batch(|queue| {
            set(rig, queue, &mut x, run).and_then(|()| theirs.copy(queue, &x, (target, Place::Device), 4))
        })?;
        assert_eq!(fetch(&queue, &*target)?, [run; 4]);
    }
    gate.open();
    let hits = rig.counters().batch_hits;
    (0..RUNS).try_for_each(|_| queue.batch(|queue| set(rig, queue, &mut x, 7)))?;
    assert!(rig.counters().batch_hits > hits, "nothing is cached even now");
    Ok(())
}

fn b3_no_batch_waits_behind_another_queues_host_step<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([stalled, queue], (_release, released)) = (rig.queues(["stalled", "compute"])?, mpsc::channel::<()>());
    stalled.host_step(move || released.recv().or(Ok(())))?;
    run_many_wide_shapes(&queue)
}

fn b3_nested_batches_of_two_queues_may_need_each_other<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([left, right], [mut x, mut y]) = (rig.queues(["left", "right"])?, ready(rig)?);
    for run in 1..=RUNS {
        left.batch(|left| {
            right.batch(|right| {
                set(rig, left, &mut x, run)?;
                set(rig, right, &mut y, run)?;
                (0..3).try_for_each(|_| {
                    rig.kernels.add(left, &y, &mut x)?;
                    rig.kernels.add(right, &x, &mut y)
                })
            })
        })?;
        assert_eq!([fetch(&left, &x)?, fetch(&left, &y)?], [[13 * run; 4], [21 * run; 4]]);
    }
    assert_cached(rig);
    Ok(())
}

/// Both threads have pending work, and then each needs the other's at the same moment.
fn b3_two_threads_batches_may_need_each_other_at_once<B: Backend>(rig: &Rig<B>) -> Verdict {
    const ROUNDS: u32 = 40;
    let ((to_left, at_left), (to_right, at_right)) = (mpsc::channel(), mpsc::channel());
    let ([left, right], [x, y]) = (rig.queues(["left", "right"])?, ready(rig)?);
    let play = |queue: &Queue<B>, mut own: Buffer<B, u32>, give: mpsc::Sender<_>, take: mpsc::Receiver<_>| {
        queue.batch(|queue| {
            for _ in 0..ROUNDS {
                (0..3).try_for_each(|_| bump(rig, queue, &own, 1))?;
                give.send(own).expect("the other thread has failed");
                own = take.recv().expect("the other thread has failed");
                let mut copy = queue.zeros::<u32>(4)?;
                queue.copy(&own, &mut copy)?;
                own = copy;
            }
            fetch(queue, &own)
        })
    };
    thread::scope(|scope| {
        let other = scope.spawn(|| play(&right, y, to_left, at_right));
        assert_eq!([play(&left, x, to_right, at_left)?, joined(other)?], [[3 * ROUNDS; 4]; 2]);
        Ok(())
    })
}

fn b3_two_threads_may_batch_one_queue<B: Backend>(rig: &Rig<B>) -> Verdict {
    const ROUNDS: u32 = 30;
    let (queue, [sum]) = (rig.queue("shared")?, ready(rig)?);
    let (sum, start) = (Mutex::new(sum), Barrier::new(2));
    let play = || {
        start.wait();
        (1..=ROUNDS).try_for_each(|round| {
            queue.batch(|queue| {
                let mut term = queue.zeros(4)?;
                set(rig, queue, &mut term, round)?;
                thread::yield_now();
                rig.kernels.add(queue, &term, &mut *sum.lock().unwrap())
            })
        })
    };
    thread::scope(|scope| {
        let other = scope.spawn(play);
        play().and(joined(other))
    })?;
    assert_eq!(fetch(&queue, &*sum.lock().unwrap())?, [ROUNDS * (ROUNDS + 1); 4]);
    Ok(())
}
