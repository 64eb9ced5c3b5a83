//! B4: buffers made, dropped and returned inside a batch, and the bounds on what batches keep.

use std::collections::HashSet;

use gpu_stream::{Counters, DeviceOptions, Place, backend::Address};

use super::support::*;

register! {
    b4_a_buffer_may_be_dropped_while_its_work_is_pending;
    b4_a_returned_buffer_keeps_its_values_through_later_runs;
    b4_a_returned_buffer_counts_as_written_by_its_queue [strict];
    b4_temporaries_get_the_same_addresses_from_the_second_run_on [kept_temporaries];
    b4_a_temporary_that_is_used_again_is_zero_again [kept_temporaries];
    b4_temporaries_may_change_their_sizes_or_be_empty;
    b4_a_temporary_is_not_reused_under_another_queues_work;
    b4_reusing_a_temporary_gives_no_race [strict];
    b4_a_long_batch_does_not_hold_all_its_temporaries [kept_temporaries];
    b4_leases_of_one_stream_share_its_caches_and_nothing_else [strict];
    b4_a_temporary_may_be_given_away_or_kept_by_a_graph;
    b4_pinned_memory_may_be_freed_between_runs;
    b4_a_cached_graph_keeps_no_buffer_alive;
    b4_cached_graphs_keep_to_their_cap_and_the_oldest_goes;
    b4_a_graph_may_leave_the_cache_while_it_runs;
    b4_memory_for_temporaries_keeps_to_its_cap [kept_temporaries];
    b4_batches_work_with_caps_of_zero;
    b4_trim_empties_the_caches [kept_temporaries];
    b4_a_dropped_queue_takes_its_caches_along [kept_temporaries];
}

/// The elements of a temporary whose memory is counted.
const LEN: usize = 16 << 10;
const BYTES: usize = LEN * size_of::<u32>();

/// Adds `steps` to `sum`, through as many temporaries, each dropped once the next is made from it. Gives their addresses.
fn chain<B: Backend>(rig: &Rig<B>, queue: &Queue<B>, steps: u32, sum: &mut Buffer<B, u32>) -> Result<Vec<Address>> {
    chain_of(rig, queue, (steps, LEN), sum)
}

fn chain_of<B: Backend>(
    rig: &Rig<B>,
    queue: &Queue<B>,
    (steps, len): (u32, usize),
    sum: &mut Buffer<B, u32>,
) -> Result<Vec<Address>> {
    let mut input = queue.zeros::<u32>(len)?;
    let mut addresses = vec![input.address()];
    for _ in 0..steps {
        let mut output = queue.zeros::<u32>(len)?;
        rig.kernels.add(queue, input.slice(..4)?, output.slice_mut(..4)?)?;
        bump(rig, queue, output.slice(..4)?, 1)?;
        addresses.push(output.address());
        input = output;
    }
    rig.kernels.add(queue, input.slice(..4)?, sum).map(|()| addresses)
}

fn settled<B: Backend>(rig: &Rig<B>) -> Result<Counters> {
    rig.synchronize().map(|()| rig.counters())
}

fn b4_a_buffer_may_be_dropped_while_its_work_is_pending<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([queue, other], [mut sum]) = (rig.queues(["compute", "other"])?, ready(rig)?);
    for run in 1..=RUNS {
        let (older, gate) = (other.upload(&[run; 4])?, hold_in_run(rig, &queue, run)?);
        // Then only the pending work keeps its memory.
        if run % 2 == 1 {
            other.synchronize()?;
        }
        let newer = queue.batch(|queue| {
            let inner = queue.upload(&[100; 4])?;
            queue.copy(&older, &mut sum)?;
            rig.kernels.add(queue, &inner, &mut sum)?;
            drop(older);
            on_new_thread(|| drop(inner));
            Ok([other.upload(&[9_u32; 4])?, queue.upload(&[9; 4])?])
        })?;
        other.synchronize()?;
        drop(gate);
        assert_eq!(
            [fetch(&queue, &sum)?, fetch(&queue, &newer[0])?, fetch(&queue, &newer[1])?],
            [[run + 100; 4], [9; 4], [9; 4]]
        );
    }
    Ok(())
}

fn b4_a_returned_buffer_keeps_its_values_through_later_runs<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([queue, reader], before) = (rig.queues(["compute", "reader"])?, settled(rig)?);
    let mut kept = Vec::new();
    for run in 1..=2 * RUNS {
        let returned = queue.batch(|queue| {
            let mut whole = queue.zeros::<u32>(8)?;
            let mut part = whole.split_off(4)?;
            set(rig, queue, &mut whole, run)?;
            rig.kernels.add(queue, &whole, &mut part).map(|()| part)
        })?;
        // Those that are dropped here may be the next run's.
        kept.extend((run % 3 != 0).then_some((run, returned)));
    }
    assert_cached(rig);
    drop(queue);
    rig.trim()?;
    for (run, buffer) in kept {
        assert_eq!(fetch(&reader, &buffer)?, [run; 4]);
    }
    assert_eq!(settled(rig)?.device_bytes, before.device_bytes);
    Ok(())
}

fn b4_a_returned_buffer_counts_as_written_by_its_queue<B: Backend>(rig: &Rig<B>) -> Verdict {
    let [queue, other] = rig.queues(["compute", "other"])?;
    for _ in 0..RUNS {
        // SAFETY: the fill below writes all of it.
        let (zeros, mut uninit) =
            queue.batch(|queue| Ok((queue.zeros::<u32>(4)?, unsafe { queue.uninit::<u32>(4) }?)))?;
        assert_err!(other.download(&zeros), Error::Race(race) if race.earlier.operation() == "zeros");
        assert_err!(other.fill(&mut uninit, 7), Error::Race(race) if race.earlier.operation() == "uninit");
        other.wait_for([&queue])?;
        other.fill(&mut uninit, 7)?;
        assert_eq!([fetch(&other, &zeros)?, fetch(&other, &uninit)?], [[0; 4], [7; 4]]);
    }
    Ok(())
}

fn b4_temporaries_get_the_same_addresses_from_the_second_run_on<B: Backend>(rig: &Rig<B>) -> Verdict {
    for runs_ahead in [false, true] {
        let (queue, [mut sum]) = (rig.queue("compute")?, ready(rig)?);
        let mut run = || {
            let addresses = queue.batch(|queue| chain(rig, queue, 5, &mut sum))?;
            if runs_ahead { Ok(()) } else { queue.synchronize() }.map(|()| addresses)
        };
        let (_, second) = (run()?, run()?);
        let gate = runs_ahead.then(|| rig.hold(&queue)).transpose()?;
        (0..2).try_for_each(|_| run().map(|addresses| assert_eq!(addresses, second)))?;
        let warm = rig.counters();
        (0..4).try_for_each(|_| run().map(|addresses| assert_eq!(addresses, second)))?;
        let late = rig.counters();
        assert_eq!((late.batch_hits, late.batch_patches), (warm.batch_hits + 4, warm.batch_patches));
        drop(gate);
        assert_eq!(fetch(&queue, &sum)?, [8 * 5; 4]);
    }
    Ok(())
}

fn b4_a_temporary_that_is_used_again_is_zero_again<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [mut sum], mut addresses) = (rig.queue("compute")?, ready(rig)?, Vec::new());
    for _ in 0..RUNS {
        queue.batch(|queue| {
            (0..3).try_for_each(|_| {
                let mut temporary = queue.zeros::<u32>(4)?;
                addresses.push(temporary.address());
                bump(rig, queue, &temporary, 1)?;
                rig.kernels.add(queue, &temporary, &mut sum)?;
                queue.fill(&mut temporary, 1000)
            })
        })?;
    }
    assert_eq!(fetch(&queue, &sum)?, [3 * RUNS; 4]);
    assert!(addresses.iter().collect::<HashSet<_>>().len() < addresses.len(), "none was used again");
    Ok(())
}

fn b4_temporaries_may_change_their_sizes_or_be_empty<B: Backend>(rig: &Rig<B>) -> Verdict {
    let queue = rig.queue("compute")?;
    for (run, len) in (1..).zip([4, 4, 4, 4, 5, 300, 300, 3, 0, 0, 0, 4, 1000, 999, 4]) {
        let result = queue.batch(|queue| {
            let (mut first, mut result) = (queue.zeros::<u32>(len)?, queue.zeros::<u32>(len)?);
            bump(rig, queue, &first, run)?;
            rig.kernels.add(queue, &first, &mut result)?;
            first = queue.upload(&vec![100; len])?;
            rig.kernels.add(queue, &first, &mut result).map(|()| result)
        })?;
        assert_eq!(fetch(&queue, &result)?, vec![run + 100; len]);
    }
    assert_cached(rig);
    Ok(())
}

/// The reader is stalled throughout, so it may neither lose its input nor stall the batches.
fn b4_a_temporary_is_not_reused_under_another_queues_work<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([queue, reader], [mut sum]) = (rig.queues(["compute", "reader"])?, ready(rig)?);
    let gate = rig.hold(&reader)?;
    for run in 1..=RUNS {
        let returned = queue.batch(|queue| {
            let mut dropped_inside = queue.zeros(4)?;
            set(rig, queue, &mut dropped_inside, run)?;
            rig.kernels.add(&reader, &dropped_inside, &mut sum)?;
            drop(dropped_inside);
            let mut returned = queue.zeros(4)?;
            set(rig, queue, &mut returned, 100 * run).map(|()| returned)
        })?;
        rig.kernels.add(&reader, &returned, &mut sum)?;
        drop(returned);
        queue.synchronize()?;
    }
    gate.open();
    assert_eq!(fetch(&reader, &sum)?, [101 * (1..=RUNS).sum::<u32>(); 4]);
    Ok(())
}

/// Nothing observes the reader, and a new buffer has no history, whatever memory it gets.
fn b4_reusing_a_temporary_gives_no_race<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([queue, reader], [mut sum]) = (rig.queues(["compute", "reader"])?, ready(rig)?);
    for run in 1..=RUNS {
        queue.batch(|queue| {
            let mut temporary = queue.zeros(4)?;
            set(rig, queue, &mut temporary, run)?;
            reader.wait_for([queue])?;
            rig.kernels.add(&reader, &temporary, &mut sum)
        })?;
        poll_until(|| rig.settle().and_then(|()| reader.peek()))?;
    }
    assert_err!(queue.download(&sum), Error::Race(_));
    assert_eq!(fetch(&reader, &sum)?, [(1..=RUNS).sum::<u32>(); 4]);
    Ok(())
}

/// A few small temporaries may be spared, as reuse orders work. Large ones are reused at once.
fn b4_a_long_batch_does_not_hold_all_its_temporaries<B: Backend>(rig: &Rig<B>) -> Verdict {
    for (len, steps, most) in [(4, 60, 20), (1 << 18, 12, 3)] {
        let (queue, [mut sum], before) = (rig.queue("compute")?, ready(rig)?, settled(rig)?);
        // Nothing finishes, so all reuse is in stream order. All four runs must fit on the stream.
        let gate = rig.hold(&queue)?;
        for run in 0..4 {
            let addresses = queue.batch(|queue| chain_of(rig, queue, (steps, len), &mut sum))?;
            let (distinct, now) = (addresses.iter().collect::<HashSet<_>>().len(), rig.counters());
            assert!(
                distinct <= most,
                "run {run} had {distinct} blocks for two temporaries of {len} elements at a time"
            );
            assert!(now.device_bytes + now.batch_bytes_cached <= before.device_bytes + most * 4 * len, "{now:?}");
        }
        gate.open();
        assert_eq!(fetch(&queue, &sum)?, [4 * steps; 4]);
    }
    Ok(())
}

fn b4_leases_of_one_stream_share_its_caches_and_nothing_else<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (pool, reader, mut results) = (rig.queue_pool(1, "leased")?, rig.queue("reader")?, Vec::new());
    for run in 1..=RUNS {
        let lease = pool.acquire()?;
        results.push(lease.batch(|queue| {
            let mut result = queue.zeros::<u32>(4)?;
            if let Some(earlier) = results.last() {
                assert_err!(queue.copy(earlier, &mut result), Error::Race(_));
            }
            bump(rig, queue, &result, run)?;
            chain(rig, queue, 3, &mut result).map(|_| result)
        })?);
    }
    rig.synchronize()?;
    for (run, result) in (1..).zip(&results) {
        assert_eq!(fetch(&reader, result)?, [run + 3; 4]);
    }
    assert_cached(rig);
    Ok(())
}

fn b4_a_temporary_may_be_given_away_or_kept_by_a_graph<B: Backend>(rig: &Rig<B>) -> Verdict {
    // No block has just this size.
    const ODD_LEN: usize = 1001;
    let (queue, [mut sum], before) = (rig.queue("compute")?, ready(rig)?, settled(rig)?);
    let (mut given, mut graphs) = (Vec::new(), Vec::new());
    for run in 1..=RUNS {
        let kept = queue.batch(|queue| {
            let (mut first, mut second) = (queue.zeros(ODD_LEN)?, queue.zeros(ODD_LEN)?);
            set(rig, queue, &mut first, run)?;
            set(rig, queue, &mut second, 100 * run)?;
            given.push(first.address());
            queue.release_raw(first)?;
            Ok(second)
        })?;
        graphs.push(graph_of(rig, |lane, _| Ok(rig.kernels.add(lane, kept.slice(..4)?, &mut sum)?))?);
    }
    for (address, graph) in given.into_iter().zip(graphs) {
        // SAFETY: this queue gave it away, and nothing has used it since.
        rig.kernels.add(&queue, unsafe { queue.adopt_raw::<u32>(address, ODD_LEN) }?.slice(..4)?, &mut sum)?;
        queue.replay(&graph)?;
    }
    assert_eq!(fetch(&queue, &sum)?, [101 * (1..=RUNS).sum::<u32>(); 4]);
    rig.trim()?;
    assert_eq!(rig.counters().device_bytes, before.device_bytes);
    Ok(())
}

/// With no cache, each run's pinned memory is new to the driver, and is likely to be where the last run's was.
fn b4_pinned_memory_may_be_freed_between_runs<B: Backend>(rig: &Rig<B>) -> Verdict {
    let rig = &rig.another(0, DeviceOptions::default().pinned_cache_bytes(0))?;
    let (theirs, queue, [mut x]) = (Theirs::new(rig), rig.queue("compute")?, ready(rig)?);
    for run in 1..=RUNS {
        let [mut input, mut output, mut their_output] = [rig.pinned(4)?, rig.pinned(4)?, rig.pinned(4)?];
        input.write()?.fill(run);
        queue.batch(|queue| {
            queue.copy(&input, &mut x)?;
            queue.upload_into(&[0], x.slice_mut(..1)?)?;
            queue.copy(&x, &mut output)?;
            theirs.copy(queue, &x, (&mut their_output, Place::Pinned), 4)
        })?;
        assert_eq!([&*output.read()?, &*their_output.read()?], [[0, run, run, run]; 2]);
        drop((input, output, their_output));
        rig.synchronize()?;
    }
    assert_cached(rig);
    Ok(())
}

fn b4_a_cached_graph_keeps_no_buffer_alive<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (theirs, queue, before) = (Theirs::new(rig), rig.queue("compute")?, settled(rig)?);
    for run in 1..=RUNS {
        let (mut x, mut host) = (queue.zeros::<u32>(LEN)?, rig.pinned::<u32>(LEN)?);
        queue.batch(|queue| {
            set(rig, queue, &mut x, run)?;
            theirs.copy(queue, &x, (&mut host, Place::Pinned), 4)
        })?;
        assert_eq!(host.read()?[..5], [run, run, run, run, 0]);
        drop((x, host));
        let after = settled(rig)?;
        assert_eq!([after.device_bytes, after.pinned_bytes], [before.device_bytes, before.pinned_bytes]);
    }
    assert_cached(rig);
    assert_eq!(rig.counters().batch_graphs, 1);
    Ok(())
}

fn b4_cached_graphs_keep_to_their_cap_and_the_oldest_goes<B: Backend>(rig: &Rig<B>) -> Verdict {
    let rig = &rig.another(0, DeviceOptions::default().batch_graphs(3))?;
    let (queue, [mut x]) = (rig.queue("compute")?, ready(rig)?);
    let (ones, mut runs) = (queue.upload(&[1; 4])?, 0);
    let mut is_a_hit = |number| -> Result<bool> {
        let hits = rig.counters().batch_hits;
        numbered_shape(rig, &queue, number, (&ones, &mut x))?;
        runs += 1;
        assert!(rig.counters().batch_graphs <= 3);
        Ok(rig.counters().batch_hits > hits)
    };
    assert_eq!([is_a_hit(0)?, is_a_hit(0)?], [false; 2]);
    for number in 1..10 {
        assert_eq!([is_a_hit(number)?, is_a_hit(number)?, is_a_hit(number)?], [false, false, true]);
        assert!(is_a_hit(0)?, "the shape in constant use went before number {number}");
    }
    assert_eq!([is_a_hit(8)?, is_a_hit(9)?, is_a_hit(1)?], [true, true, false]);
    // Shapes that never repeat push out no graph.
    (100..120).try_for_each(|number| is_a_hit(number).map(|is_a_hit| assert!(!is_a_hit)))?;
    assert!(is_a_hit(9)?);
    assert_eq!(fetch(&queue, &x)?, [8 * runs; 4]);
    Ok(())
}

fn b4_a_graph_may_leave_the_cache_while_it_runs<B: Backend>(rig: &Rig<B>) -> Verdict {
    let rig = &rig.another(0, DeviceOptions::default().batch_graphs(1))?;
    let (queue, [mut x]) = (rig.queue("compute")?, ready(rig)?);
    let ones = queue.upload(&[1; 4])?;
    // A long kernel keeps each graph queued while the next is built, as a gate cannot.
    rig.kernels.delay(&queue, 50_000)?;
    (0..11).try_for_each(|run| numbered_shape(rig, &queue, run / 3, (&ones, &mut x)))?;
    let gate = rig.hold(&queue)?;
    numbered_shape(rig, &queue, 3, (&ones, &mut x))?;
    drop(queue);
    gate.open();
    assert_eq!(fetch(&rig.queue("reader")?, &x)?, [8 * 12; 4]);
    assert_cached(rig);
    Ok(())
}

fn b4_memory_for_temporaries_keeps_to_its_cap<B: Backend>(rig: &Rig<B>) -> Verdict {
    let rig = &rig.another(0, DeviceOptions::default().batch_bytes(3 * BYTES))?;
    let (queue, [mut sum], before) = (rig.queue("compute")?, ready(rig)?, settled(rig)?);
    let mut most = 0;
    for count in [2, 2, 2, 8, 8, 8, 2] {
        queue.batch(|queue| {
            let temporaries = (0..count).map(|_| queue.zeros::<u32>(LEN)).collect::<Result<Vec<_>>>()?;
            temporaries.iter().try_for_each(|temporary| {
                bump(rig, queue, temporary.slice(..4)?, 1)?;
                rig.kernels.add(queue, temporary.slice(..4)?, &mut sum)
            })
        })?;
        let after = settled(rig)?;
        assert_eq!(after.device_bytes, before.device_bytes);
        most = most.max(after.batch_bytes_cached);
    }
    assert!((2 * BYTES..=3 * BYTES).contains(&most), "{most} bytes were kept");
    assert_eq!(fetch(&queue, &sum)?, [32; 4]);
    Ok(())
}

fn b4_batches_work_with_caps_of_zero<B: Backend>(rig: &Rig<B>) -> Verdict {
    let rig = &rig.another(0, DeviceOptions::default().batch_graphs(0).batch_bytes(0))?;
    let (queue, [mut sum]) = (rig.queue("compute")?, ready(rig)?);
    (0..RUNS).try_for_each(|_| queue.batch(|queue| chain(rig, queue, 3, &mut sum)).map(drop))?;
    assert_eq!(fetch(&queue, &sum)?, [3 * RUNS; 4]);
    assert_eq!(kept(settled(rig)?), [0; 2]);
    Ok(())
}

fn kept(counters: Counters) -> [usize; 2] {
    [counters.batch_graphs, counters.batch_bytes_cached]
}

/// Leaves `queue` with a cached graph and temporaries. It adds `3 * RUNS` to `sum`.
fn warm_up<B: Backend>(rig: &Rig<B>, queue: &Queue<B>, sum: &mut Buffer<B, u32>) -> Result<()> {
    (0..RUNS).try_for_each(|_| queue.batch(|queue| chain(rig, queue, 3, sum)).map(drop))?;
    assert!(kept(rig.counters()).iter().all(|count| *count > 0), "{:?}", rig.counters());
    Ok(())
}

fn b4_trim_empties_the_caches<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [mut sum], before) = (rig.queue("compute")?, ready(rig)?, settled(rig)?);
    for round in 1..=2 {
        warm_up(rig, &queue, &mut sum)?;
        rig.trim()?;
        assert_eq!((kept(rig.counters()), rig.counters().device_bytes), ([0; 2], before.device_bytes));
        assert_eq!(fetch(&queue, &sum)?, [round * 3 * RUNS; 4]);
    }
    Ok(())
}

fn b4_a_dropped_queue_takes_its_caches_along<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([mut sum], before) = (ready(rig)?, settled(rig)?);
    let queue = rig.queue("request")?;
    warm_up(rig, &queue, &mut sum)?;
    let gate = rig.hold(&queue)?;
    warm_up(rig, &queue, &mut sum)?;
    drop(queue);
    gate.open();
    let after = settled(rig)?;
    assert_eq!((kept(after), after.device_bytes, after.queues), ([0; 2], before.device_bytes, before.queues));
    assert_eq!(fetch(&rig.queue("reader")?, &sum)?, [6 * RUNS; 4]);
    Ok(())
}
