//! M3: in steady state nothing grows.

use std::sync::Arc;

use gpu_stream::Counters;

use super::support::*;

register! {
    m3_a_repeated_round_needs_nothing_new;
    m3_short_lived_queues_leave_nothing_behind;
    m3_short_lived_strict_queues_leave_nothing_behind [strict];
    m3_submission_alone_reclaims_finished_events;
    m3_a_read_replaces_the_reads_it_follows;
    m3_equal_neighbouring_ranges_merge;
    m3_trim_gives_the_caches_back;
}

fn held(counters: Counters) -> [usize; 4] {
    [counters.queues, counters.held_events, counters.device_bytes, counters.pinned_bytes + counters.pinned_bytes_cached]
}

/// Runs `round` many times. It holds no more afterwards than after a few, and keeps few events.
fn assert_flat<B: Backend>(rig: &Rig<B>, mut round: impl FnMut() -> Verdict) -> Verdict {
    let mut after = |rounds| -> Verdict<Counters> {
        for _ in 0..rounds {
            round()?;
            rig.synchronize()?;
        }
        Ok(rig.counters())
    };
    let (warm, late) = (after(4)?, after(100)?);
    assert_eq!(held(late), held(warm));
    assert!(late.live_events <= warm.live_events + 8, "from {warm:?} to {late:?}");
    Ok(())
}

fn m3_a_repeated_round_needs_nothing_new<B: Backend>(rig: &Rig<B>) -> Verdict {
    let [copy, compute] = rig.queues(["copy", "compute"])?;
    assert_flat(rig, || {
        // The gate makes each round need as much at once, however fast the device is.
        let gate = rig.hold(&copy)?;
        let (x, mut y) = (copy.upload(&[1; 64])?, compute.zeros::<u32>(64)?);
        rig.kernels.add(&compute, &x, &mut y)?;
        let download = copy.download(&y)?;
        gate.open();
        assert_eq!(download.synchronize()?, [1; 64]);
        Ok(())
    })
}

fn m3_short_lived_queues_leave_nothing_behind<B: Backend>(rig: &Rig<B>) -> Verdict {
    let [weights] = ready(rig)?;
    assert_flat(rig, || {
        let queue = rig.queue("request")?;
        Ok(rig.kernels.add(&queue, &weights, &mut queue.zeros::<u32>(4)?)?)
    })
}

fn m3_short_lived_strict_queues_leave_nothing_behind<B: Backend>(rig: &Rig<B>) -> Verdict {
    m3_short_lived_queues_leave_nothing_behind(rig)
}

fn m3_submission_alone_reclaims_finished_events<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [mut x]) = (rig.queue("never synchronized")?, ready(rig)?);
    for _ in 0..20 {
        (0..50).try_for_each(|value| queue.fill(&mut x, value))?;
        // This asks the raw stream, so the queue learns nothing.
        poll_until(|| rig.settle().and_then(|()| queue.peek()))?;
    }
    let events = rig.counters().live_events;
    assert!(events < 250, "{events} events for 1,000 operations");
    Ok(())
}

/// How many records of `x` a write meets that follows all of `author`'s pending work. Each is a skipped wait.
fn records<B: Backend>(rig: &Rig<B>, author: &Queue<B>, x: &mut Buffer<B, u32>) -> Result<u64> {
    let (writer, before) = (rig.queue("writer")?, rig.counters().waits_skipped);
    writer.wait_for([author])?;
    writer.fill(x, 0)?;
    Ok(rig.counters().waits_skipped - before)
}

fn m3_a_read_replaces_the_reads_it_follows<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (reader, [mut y]) = (rig.queue("reader")?, ready(rig)?);
    let _gate = rig.hold(&reader)?;
    let mut x = reader.zeros::<u32>(4)?;
    (0..100).try_for_each(|_| rig.kernels.add(&reader, &x, &mut y))?;
    let records = records(rig, &reader, &mut x)?;
    assert!((1..=2).contains(&records), "{records} records for a write and its readers");
    Ok(())
}

fn m3_equal_neighbouring_ranges_merge<B: Backend>(rig: &Rig<B>) -> Verdict {
    let reader = rig.queue("reader")?;
    let _gate = rig.hold(&reader)?;
    let (mut x, mut y) = (reader.zeros::<u32>(100)?, reader.zeros::<u32>(100)?);
    (0..100).try_for_each(|at| rig.kernels.add(&reader, x.slice(at..=at)?, y.slice_mut(..1)?))?;
    rig.kernels.add(&reader, &x, &mut y)?;
    let records = records(rig, &reader, &mut x)?;
    assert!((1..=2).contains(&records), "{records} records for a range that is used as a whole");
    Ok(())
}

fn m3_trim_gives_the_caches_back<B: Backend>(rig: &Rig<B>) -> Verdict {
    // Far more than a backend's pool may have to keep for the buffers that are still alive.
    let device_bytes = if rig.backend().reserved().is_some() { 256 << 20 } else { 1 << 20 };
    let (queue, at_first) = (rig.queue("user")?, rig.counters());
    drop((rig.pinned::<u8>(1 << 20)?, queue.zeros::<u8>(device_bytes)?));
    fall_behind(rig, &queue)?;
    // Only a backend that runs CPU bodies loads this, and keeps the body with the kernel.
    let in_body = Arc::new(());
    let kept = in_body.clone();
    drop(rig.load(&KernelDef::<()>::new("dropped", move |_, ()| _ = Arc::strong_count(&kept))));
    rig.synchronize()?;
    let before = rig.counters();
    rig.trim()?;
    let after = rig.counters();
    assert_eq!((before.pinned_bytes_cached, after.pinned_bytes_cached), (1 << 20, 0));
    assert!(
        after.device_bytes_cached <= before.device_bytes_cached.min(device_bytes / 2),
        "from {before:?} to {after:?}"
    );
    // The queue is alive, so its newest operation keeps an event, and so may its next.
    assert!(after.spare_events == 0 && after.live_events <= at_first.live_events + 2, "from {at_first:?} to {after:?}");
    assert_eq!(Arc::strong_count(&in_body), 1, "a dropped kernel is still loaded");
    Ok(())
}
