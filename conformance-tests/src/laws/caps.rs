//! M3's caps: on dropped memory that waits for work, on the pinned cache, and on spare events.

use std::sync::mpsc;

use gpu_stream::{Counters, DeviceOptions};

use super::support::*;

register! {
    m3_an_allocation_over_the_cap_waits_for_running_work;
    m3_an_allocation_over_the_cap_waits_while_an_unrelated_gate_is_shut;
    m3_an_allocation_over_the_cap_waits_again_once_a_gate_is_open;
    m3_an_allocation_over_the_cap_waits_for_another_devices_work [two_devices];
    m3_dropped_downloads_count_against_the_cap;
    m3_the_uploads_of_many_queues_count_against_the_cap;
    m3_a_stream_that_is_leased_again_and_again_holds_its_submitter_back;
    m3_no_allocation_waits_behind_a_gate;
    m3_no_allocation_waits_behind_a_gate_on_a_queue_that_was_waited_for;
    m3_no_allocation_waits_behind_a_gate_on_another_device [two_devices];
    m3_no_allocation_waits_behind_a_host_step;
    m3_no_allocation_waits_behind_a_raw_gate;
    m3_no_allocation_waits_behind_a_gate_in_the_legacy_order;
    m3_no_allocation_waits_behind_a_raw_gate_in_the_legacy_order;
    m3_no_allocation_waits_behind_an_earlier_leases_gate;
    m3_no_allocation_waits_behind_the_later_gate_of_an_earlier_lease;
    m3_no_allocation_waits_behind_an_earlier_replays_gate;
    m3_the_pinned_cache_keeps_to_its_cap;
    m3_the_pinned_cache_is_left_alone_while_a_gate_is_shut;
    m3_spare_events_keep_to_their_cap;
}

/// The bytes of each buffer.
const SIZE: usize = 64 << 10;
const CAP: usize = 2 * SIZE;
const ROUNDS: usize = 8;

fn capped<B: Backend>(rig: &Rig<B>, waits: Waits) -> Result<Rig<B>> {
    rig.another(0, DeviceOptions::from(waits).dropped_bytes(CAP))
}

/// Allocates device and pinned buffers, uses them on `slow`, and drops them. Gives the most of each that was waiting.
fn run_ahead<B: Backend>(rig: &Rig<B>, slow: &Queue<B>) -> Result<[usize; 2]> {
    let (quick, mut most) = (rig.queue("quick")?, [0; 2]);
    let mut note = |pick: fn(Counters) -> usize, kind: usize| most[kind] = most[kind].max(pick(rig.counters()));
    // One kind at a time, as a wait for one would hide that the other has none.
    for _ in 0..ROUNDS {
        let mut x = quick.zeros::<u8>(SIZE)?;
        note(|counters| counters.device_bytes_dropped, 0);
        slow.wait_for([&quick])?;
        rig.kernels.delay(slow, 2000)?;
        slow.fill(&mut x, 1)?;
    }
    let x = slow.zeros::<u8>(SIZE)?;
    for _ in 0..ROUNDS {
        let mut host = rig.pinned::<u8>(SIZE)?;
        note(|counters| counters.pinned_bytes_dropped, 1);
        rig.kernels.delay(slow, 2000)?;
        slow.copy(&x, &mut host)?;
    }
    Ok(most)
}

fn assert_waits<B: Backend>(rig: &Rig<B>, slow: &Queue<B>) -> Verdict {
    let most = run_ahead(rig, slow)?;
    assert!(most.iter().all(|bytes| *bytes <= CAP), "{most:?} bytes were waiting, with a cap of {CAP}");
    Ok(())
}

fn assert_goes_on<B: Backend>(rig: &Rig<B>, stalled: &Queue<B>) -> Verdict {
    let most = run_ahead(rig, stalled)?;
    assert!(most.iter().all(|bytes| *bytes > CAP), "only {most:?} bytes were waiting, so the queue was not stalled");
    Ok(())
}

/// Holds the queue's raw stream until the gate is dropped.
fn hold_raw<B: Backend>(rig: &Rig<B>, queue: &Queue<B>) -> Result<B::Gate> {
    let gate = rig.backend().gate()?;
    rig.backend().hold(queue.raw()?, &gate).map(|()| gate)
}

/// The legacy queue and a blocking one.
fn legacy_pair<B: Backend>(rig: &Rig<B>) -> Result<[Queue<B>; 2]> {
    Ok([rig.default_queue()?, rig.queue(StreamOptions::new("blocking").kind(StreamKind::Blocking))?])
}

fn m3_an_allocation_over_the_cap_waits_for_running_work<B: Backend>(rig: &Rig<B>) -> Verdict {
    for waits in [Waits::Auto, Waits::Strict] {
        let rig = capped(rig, waits)?;
        assert_waits(&rig, &rig.queue("slow")?)?;
    }
    Ok(())
}

fn m3_an_allocation_over_the_cap_waits_while_an_unrelated_gate_is_shut<B: Backend>(rig: &Rig<B>) -> Verdict {
    let rig = capped(rig, Waits::Auto)?;
    let [unrelated, slow] = rig.queues(["unrelated", "slow"])?;
    let _gate = rig.hold(&unrelated)?;
    assert_waits(&rig, &slow)
}

fn m3_an_allocation_over_the_cap_waits_again_once_a_gate_is_open<B: Backend>(rig: &Rig<B>) -> Verdict {
    let rig = capped(rig, Waits::Auto)?;
    let slow = rig.queue("slow")?;
    rig.hold(&slow)?.open();
    slow.host_step(|| Ok(()))?.synchronize()?;
    assert_waits(&rig, &slow)
}

fn m3_an_allocation_over_the_cap_waits_for_another_devices_work<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (other, rig) = (rig.another(1, Waits::Auto)?, capped(rig, Waits::Auto)?);
    let (quick, slow) = (rig.queue("quick")?, other.queue("slow")?);
    let mut target = slow.zeros::<u8>(SIZE)?;
    for _ in 0..ROUNDS {
        let x = quick.zeros::<u8>(SIZE)?;
        assert!(rig.counters().device_bytes_dropped <= CAP, "{:?}", rig.counters());
        other.kernels.delay(&slow, 2000)?;
        slow.copy(&x, &mut target)?;
    }
    Ok(())
}

fn m3_the_uploads_of_many_queues_count_against_the_cap<B: Backend>(rig: &Rig<B>) -> Verdict {
    let rig = capped(rig, Waits::Auto)?;
    let slow = rig.queue("slow")?;
    let mut x = slow.zeros::<u8>(SIZE)?;
    for _ in 0..ROUNDS {
        rig.kernels.delay(&slow, 2000)?;
        slow.fill(&mut x, 0)?;
        rig.queue("upload")?.upload_into(&vec![1; SIZE], &mut x)?;
        let bytes = rig.counters().pinned_bytes;
        assert!(bytes <= CAP + SIZE, "{bytes} bytes of pinned memory, with a cap of {CAP}");
    }
    Ok(())
}

fn m3_a_stream_that_is_leased_again_and_again_holds_its_submitter_back<B: Backend>(rig: &Rig<B>) -> Verdict {
    const PER_LEASE: usize = 100;
    let (rig, depth) = (rig.another(0, Waits::Strict)?, rig.backend().stream_depth().min(10_000));
    let pool = rig.queue_pool(1, "leased")?;
    // Long enough for a host that is not held back to get far ahead.
    rig.kernels.delay(&*pool.acquire()?, 100_000)?;
    let first = recorded(&*pool.acquire()?)?;
    for _ in 0..depth / PER_LEASE + 2 {
        let lease = pool.acquire()?;
        (0..PER_LEASE).try_for_each(|_| rig.kernels.delay(&lease, 0))?;
    }
    assert!(depth < rig.backend().stream_depth() || first.peek()?, "more than {depth} operations are queued");
    Ok(())
}

fn m3_dropped_downloads_count_against_the_cap<B: Backend>(rig: &Rig<B>) -> Verdict {
    let rig = capped(rig, Waits::Auto)?;
    let slow = rig.queue("slow")?;
    let x = slow.zeros::<u8>(SIZE)?;
    for _ in 0..ROUNDS {
        rig.kernels.delay(&slow, 2000)?;
        let _download = slow.download(&x)?;
        let bytes = rig.counters().pinned_bytes;
        assert!(bytes <= CAP + SIZE, "{bytes} bytes of pinned memory, with one download and a cap of {CAP}");
    }
    Ok(())
}

fn m3_no_allocation_waits_behind_a_gate<B: Backend>(rig: &Rig<B>) -> Verdict {
    let rig = capped(rig, Waits::Auto)?;
    let stalled = rig.queue("stalled")?;
    let _gate = rig.hold(&stalled)?;
    assert_goes_on(&rig, &stalled)
}

fn m3_no_allocation_waits_behind_a_gate_on_a_queue_that_was_waited_for<B: Backend>(rig: &Rig<B>) -> Verdict {
    let rig = capped(rig, Waits::Auto)?;
    let [held, stalled] = rig.queues(["held", "stalled"])?;
    let _gate = rig.hold(&held)?;
    stalled.wait_for([&held])?;
    drop(held);
    assert_goes_on(&rig, &stalled)
}

fn m3_no_allocation_waits_behind_a_gate_on_another_device<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (other, rig) = (rig.another(1, Waits::Auto)?, capped(rig, Waits::Auto)?);
    let (held, stalled) = (other.queue("held")?, rig.queue("stalled")?);
    let _gate = hold_raw(&other, &held)?;
    stalled.wait(&recorded(&held)?)?;
    assert_goes_on(&rig, &stalled)
}

fn m3_no_allocation_waits_behind_a_host_step<B: Backend>(rig: &Rig<B>) -> Verdict {
    let rig = capped(rig, Waits::Auto)?;
    let (stalled, (release, released)) = (rig.queue("stalled")?, mpsc::channel());
    let step = stalled.host_step(move || released.recv().map_err(Error::other))?;
    assert_goes_on(&rig, &stalled)?;
    release.send(()).unwrap();
    Ok(step.synchronize()?)
}

fn m3_no_allocation_waits_behind_a_raw_gate<B: Backend>(rig: &Rig<B>) -> Verdict {
    let rig = capped(rig, Waits::Auto)?;
    let stalled = rig.queue("stalled")?;
    let _gate = hold_raw(&rig, &stalled)?;
    assert_goes_on(&rig, &stalled)
}

fn m3_no_allocation_waits_behind_a_gate_in_the_legacy_order<B: Backend>(rig: &Rig<B>) -> Verdict {
    let rigs = [capped(rig, Waits::Auto)?, capped(rig, Waits::Auto)?];
    for (held, rig) in rigs.iter().enumerate() {
        let pair = legacy_pair(rig)?;
        let _gate = rig.hold(&pair[held])?;
        assert_goes_on(rig, &pair[1 - held])?;
    }
    Ok(())
}

fn m3_no_allocation_waits_behind_a_raw_gate_in_the_legacy_order<B: Backend>(rig: &Rig<B>) -> Verdict {
    let rigs = [capped(rig, Waits::Auto)?, capped(rig, Waits::Auto)?];
    for (held, rig) in rigs.iter().enumerate() {
        let pair = legacy_pair(rig)?;
        let _gate = hold_raw(rig, &pair[held])?;
        assert_goes_on(rig, &pair[1 - held])?;
    }
    Ok(())
}

fn m3_no_allocation_waits_behind_an_earlier_leases_gate<B: Backend>(rig: &Rig<B>) -> Verdict {
    let rig = capped(rig, Waits::Strict)?;
    let pool = rig.queue_pool(1, "leased")?;
    let _gate = rig.hold(&*pool.acquire()?)?;
    assert_goes_on(&rig, &*pool.acquire()?)
}

fn m3_no_allocation_waits_behind_the_later_gate_of_an_earlier_lease<B: Backend>(rig: &Rig<B>) -> Verdict {
    let rig = capped(rig, Waits::Strict)?;
    let pool = rig.queue_pool(1, "leased")?;
    let earlier = Queue::clone(&*pool.acquire()?);
    let later = pool.acquire()?;
    let _gate = rig.hold(&earlier)?;
    assert_goes_on(&rig, &later)
}

fn m3_no_allocation_waits_behind_an_earlier_replays_gate<B: Backend>(rig: &Rig<B>) -> Verdict {
    let rig = capped(rig, Waits::Auto)?;
    let ([held, stalled], recorder) = (rig.queues(["held", "stalled"])?, rig.record_graph());
    // It writes no buffer, so only the graph itself orders its replays.
    rig.kernels.delay(&recorder.queue("lane")?, 0)?;
    let graph = recorder.finish()?;
    let _gate = rig.hold(&held)?;
    held.replay(&graph)?;
    stalled.replay(&graph)?;
    assert_goes_on(&rig, &stalled)
}

/// Pinned buffers that each need a block of a new size.
fn pinned_sizes() -> impl Iterator<Item = usize> {
    (4..=8).map(|quarters| quarters * SIZE / 4)
}

fn m3_the_pinned_cache_keeps_to_its_cap<B: Backend>(rig: &Rig<B>) -> Verdict {
    // A backend that cannot tell whether a gate is shut keeps its cache until `trim`.
    if rig.backend().is_any_gate_shut() {
        return Ok(());
    }
    let rig = rig.another(0, DeviceOptions::default().pinned_cache_bytes(CAP))?;
    for bytes in pinned_sizes() {
        let _buffer = rig.pinned::<u8>(bytes)?;
        assert!(rig.counters().pinned_bytes_cached <= CAP, "{:?}", rig.counters());
    }
    rig.synchronize()?;
    // The latest block stays, and fills the cap.
    assert_eq!(rig.counters().pinned_bytes_cached, CAP);
    Ok(())
}

fn m3_the_pinned_cache_is_left_alone_while_a_gate_is_shut<B: Backend>(rig: &Rig<B>) -> Verdict {
    let rig = rig.another(0, DeviceOptions::default().pinned_cache_bytes(CAP))?;
    let _gate = rig.hold(&rig.queue("held")?)?;
    pinned_sizes().try_for_each(|bytes| rig.pinned::<u8>(bytes).map(drop))?;
    assert_eq!(rig.counters().pinned_bytes_cached, pinned_sizes().sum::<usize>());
    Ok(())
}

fn m3_spare_events_keep_to_their_cap<B: Backend>(rig: &Rig<B>) -> Verdict {
    let rig = rig.another(0, DeviceOptions::default().spare_events(8))?;
    let (before, queue) = (rig.counters().live_events, rig.queue("behind")?);
    fall_behind(&rig, &queue)?;
    assert!(rig.counters().spare_events <= 8, "{:?}", rig.counters());
    drop(queue);
    rig.synchronize()?;
    let after = rig.counters();
    assert!(after.spare_events == 8 && after.live_events <= before + 8, "from {before} events to {after:?}");
    Ok(())
}
