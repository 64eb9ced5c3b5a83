//! B2, and S1 and O2 around a batch: its operations keep their conflicts, and to other work a stretch is one operation.

use gpu_stream::{
    Place,
    backend::{Region, Word},
};

use super::support::*;

register! {
    b2_a_slow_operation_holds_back_those_that_conflict_with_it;
    b2_many_chains_fork_and_join;
    b2_raw_work_before_and_after_a_batch_keeps_its_place;
    b2_a_call_that_submits_keeps_its_place;
    b1_o2_each_run_of_a_shape_gets_the_waits_that_it_needs;
    b1_o2_a_wait_for_a_stretch_is_not_for_the_next_one;
}

/// Long enough that on a GPU, whatever wrongly runs beside a fill of it overtakes that fill.
const SLOW_LEN: usize = 1 << 20;

fn b2_a_slow_operation_holds_back_those_that_conflict_with_it<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [mut y]) = (rig.queue("compute")?, ready(rig)?);
    let (mut x, mut copy, end) = (queue.zeros::<u32>(SLOW_LEN)?, queue.zeros::<u32>(SLOW_LEN)?, SLOW_LEN - 4..);
    for run in 1..=RUNS as u8 {
        let word = u32::from_ne_bytes([run; 4]);
        queue.batch(|queue| {
            queue.fill(x.view_mut().cast()?, run)?;
            queue.copy(x.slice(end.clone())?, &mut y)?;
            queue.copy(&x, &mut copy)?;
            queue.fill(x.slice_mut(end.clone())?, 0)?;
            queue.fill(copy.slice_mut(SLOW_LEN - 2..)?, 1)
        })?;
        assert_eq!([fetch(&queue, &y)?, fetch(&queue, copy.slice(end.clone())?)?], [[word; 4], [word, word, 1, 1]]);
    }
    assert_cached(rig);
    Ok(())
}

/// There are more chains than a backend is likely to have streams for.
fn b2_many_chains_fork_and_join<B: Backend>(rig: &Rig<B>) -> Verdict {
    const CHAINS: u32 = 24;
    let (queue, [mut root]) = (rig.queue("compute")?, ready(rig)?);
    let mut rows = queue.zeros::<u32>(4 * CHAINS as usize)?;
    for run in 1..=RUNS {
        queue.batch(|queue| {
            queue.fill(&mut root, run)?;
            for (chain, mut row) in (0..).zip(rows.view_mut().chunks(4)?) {
                queue.copy(&root, row.view_mut())?;
                bump(rig, queue, row.view(), chain)?;
            }
            queue.fill(&mut root, 0)?;
            rows.view().chunks(4)?.try_for_each(|row| rig.kernels.add(queue, row, &mut root))
        })?;
        assert_eq!(fetch(&queue, &root)?, [(0..CHAINS).map(|chain| run + chain).sum::<u32>(); 4]);
    }
    assert_cached(rig);
    Ok(())
}

fn b2_raw_work_before_and_after_a_batch_keeps_its_place<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [x, y], backend) = (rig.queue("exposed")?, ready(rig)?, rig.backend());
    let region = |buffer: &Buffer<B, u32>| Region { owner: backend, place: Place::Device, address: buffer.address() };
    for run in 1..=RUNS {
        let (raw, gate) = (queue.raw()?, (run != BUILDING_RUN).then(|| backend.gate()).transpose()?);
        gate.iter().try_for_each(|gate| backend.hold(raw, gate))?;
        // SAFETY: `x` has four elements, and only this stream uses it.
        unsafe { backend.fill(raw, x.address(), Word::U32(run), 4) }?;
        queue.batch(|queue| x.view().chunks(1)?.try_for_each(|element| bump(rig, queue, element, 100)))?;
        // SAFETY: as above, and so for `y`.
        unsafe { backend.copy(raw, region(&x), region(&y), 16) }?;
        rig.settle()?;
        drop(gate);
        assert_eq!(fetch(&queue, &y)?, [run + 100; 4]);
    }
    assert_cached(rig);
    Ok(())
}

fn b2_a_call_that_submits_keeps_its_place<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([queue, early, late], [mut x, mut y]) = (rig.queues(["compute", "early", "late"])?, ready(rig)?);
    (0..BUILDING_RUN).try_for_each(|_| queue.batch(|queue| set(rig, queue, &mut x, 100)))?;
    for run in 1..=RUNS {
        let gate = queue.batch(|queue| {
            set(rig, queue, &mut x, run)?;
            let gate = rig.hold(queue)?;
            set(rig, queue, &mut y, run).map(|()| gate)
        })?;
        assert_eq!(fetch(&early, &x)?, [run; 4]);
        let download = late.download(y.slice(2..)?)?;
        assert!(rig.is_stalled(&late)?);
        gate.open();
        assert_eq!(download.synchronize()?, [run; 2]);
    }
    assert_cached(rig);
    Ok(())
}

fn b1_o2_each_run_of_a_shape_gets_the_waits_that_it_needs<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([producer, queue], [mut x, mut y, mut unrelated]) = (rig.queues(["producer", "compute"])?, ready(rig)?);
    for run in 1..=2 * RUNS {
        let (conflicts, before, gate) = (run % 2 == 1, rig.counters().waits_added, hold_in_run(rig, &producer, run)?);
        producer.fill(if conflicts { &mut x } else { &mut unrelated }, run)?;
        queue.batch(|queue| {
            x.view().chunks(1)?.zip(y.view_mut().chunks(1)?).try_for_each(|(x, y)| queue.copy(x, y))?;
            bump(rig, queue, &y, 100)
        })?;
        assert_eq!(rig.counters().waits_added - before, u64::from(conflicts));
        if conflicts {
            assert!(rig.is_stalled(&queue)?);
            drop(gate);
        }
        assert_eq!(fetch(&queue, &y)?, [100 + run - u32::from(!conflicts); 4]);
    }
    assert_cached(rig);
    Ok(())
}

fn b1_o2_a_wait_for_a_stretch_is_not_for_the_next_one<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([stalled, queue, reader], [mut x, mut y]) = (rig.queues(["stalled", "compute", "reader"])?, ready(rig)?);
    (0..BUILDING_RUN).try_for_each(|_| queue.batch(|queue| set(rig, queue, &mut x, 100)))?;
    for run in 1..=RUNS {
        let _gate = rig.hold(&stalled)?;
        stalled.fill(&mut y, 0)?;
        queue.batch(|queue| set(rig, queue, &mut x, run))?;
        queue.batch(|queue| set(rig, queue, &mut y, run))?;
        assert_eq!(fetch(&reader, &x)?, [run; 4]);
    }
    assert_cached(rig);
    Ok(())
}
