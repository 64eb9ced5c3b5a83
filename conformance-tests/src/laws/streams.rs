//! S1 and S5 to S8: order within a stream, drops, the legacy default stream, priorities and devices.

use gpu_stream::{Priority, PriorityRange};

use super::support::*;

register! {
    s1_work_on_one_stream_runs_in_submission_order<S>;
    s1_a_stalled_stream_stalls_no_other<S>;
    s5_a_dropped_busy_stream_completes_its_work<S>;
    s5_dropping_a_pending_event_does_not_block<S>;
    s6_streams_are_non_blocking_unless_asked<S>;
    s6_the_legacy_stream_follows_all_blocking_streams<S>;
    s6_blocking_streams_follow_the_legacy_stream<S>;
    s6_blocking_streams_do_not_follow_each_other<S>;
    s6_synchronizing_the_legacy_stream_covers_blocking_streams<S>;
    s7_priority_is_clamped_and_can_be_read_back<S>;
    s7_relative_priority_counts_from_the_middle<S>;
    s7_priority_promises_no_order<S>;
    s8_a_stream_is_on_the_device_that_was_asked_for<S> [two_devices];
    s8_a_bad_ordinal_is_an_error;
    s8_a_wait_may_cross_devices<S> [two_devices];
    s8_a_record_may_not_cross_devices<S> [two_devices];
    s8_every_call_works_from_any_thread<S>;
    s8_queues_and_memory_work_from_any_thread;
}

fn of_kind<B: Backend, S: Subject<B>>(rig: &Rig<B>, kind: StreamKind) -> Result<S> {
    rig.stream(StreamOptions::new(format!("{kind:?}")).kind(kind))
}

fn s1_work_on_one_stream_runs_in_submission_order<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let (stream, cells) = (rig.stream::<S>("only")?, &rig.cells);
    let gate = rig.hold(&stream)?;
    for value in 1..=32 {
        stream.put(cells, 0, value)?;
        stream.pass(cells, 0, value as usize)?;
    }
    gate.open();
    stream.synchronize()?;
    for value in 1..=32 {
        assert_eq!(cells.get(value as usize)?, value);
    }
    Ok(())
}

fn s1_a_stalled_stream_stalls_no_other<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let [stalled, free] = rig.streams::<S, 2>(["stalled", "free"])?;
    let _gate = rig.hold(&stalled)?;
    free.put(&rig.cells, 0, 7)?;
    free.synchronize()?;
    assert_eq!(rig.cells.get(0)?, 7);
    assert!(rig.is_stalled(&stalled)?);
    Ok(())
}

fn s5_a_dropped_busy_stream_completes_its_work<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let stream = rig.stream::<S>("dropped")?;
    let gate = rig.hold(&stream)?;
    stream.put(&rig.cells, 0, 7)?;
    let event = recorded(&stream)?;
    drop(stream);
    assert!(!event.is_done()?);
    gate.open();
    event.synchronize()?;
    assert_eq!(rig.cells.get(0)?, 7);
    Ok(())
}

fn s5_dropping_a_pending_event_does_not_block<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let stream = rig.stream::<S>("busy")?;
    let gate = rig.hold(&stream)?;
    for kind in [EventKind::Plain, EventKind::Timing] {
        stream.record(&stream.event(kind)?)?;
    }
    stream.put(&rig.cells, 0, 7)?;
    gate.open();
    stream.synchronize()?;
    assert_eq!(rig.cells.get(0)?, 7);
    Ok(())
}

fn s6_streams_are_non_blocking_unless_asked<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let (plain, legacy) = (rig.stream::<S>("plain")?, of_kind::<B, S>(rig, StreamKind::LegacyDefault)?);
    assert_eq!((plain.kind(), legacy.kind()), (StreamKind::NonBlocking, StreamKind::LegacyDefault));
    assert_eq!(legacy.id(), of_kind::<B, S>(rig, StreamKind::LegacyDefault)?.id());
    assert_ne!(legacy.id(), plain.id());
    for (stalled, free, value) in [(&plain, &legacy, 1), (&legacy, &plain, 2)] {
        let gate = rig.hold(stalled)?;
        free.put(&rig.cells, 0, value)?;
        free.synchronize()?;
        assert_eq!(rig.cells.get(0)?, value);
        gate.open();
    }
    Ok(())
}

fn s6_the_legacy_stream_follows_all_blocking_streams<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let legacy = of_kind::<B, S>(rig, StreamKind::LegacyDefault)?;
    let blocking = [of_kind::<B, S>(rig, StreamKind::Blocking)?, of_kind(rig, StreamKind::Blocking)?];
    for (stream, value) in blocking.iter().zip(1..) {
        assert_eq!(stream.kind(), StreamKind::Blocking);
        assert_follows(rig, stream, &legacy, value)?;
    }
    Ok(())
}

fn s6_blocking_streams_follow_the_legacy_stream<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let legacy = of_kind::<B, S>(rig, StreamKind::LegacyDefault)?;
    assert_follows(rig, &legacy, &of_kind(rig, StreamKind::Blocking)?, 7)
}

/// With no wait between them.
fn assert_follows<B: Backend, S: Subject<B>>(rig: &Rig<B>, first: &S, second: &S, value: u32) -> Verdict {
    let gate = rig.hold(first)?;
    first.put(&rig.cells, 0, value)?;
    second.pass(&rig.cells, 0, 1)?;
    let passed = recorded(second)?;
    rig.settle()?;
    assert!(!passed.is_done()?, "the second stream went ahead");
    gate.open();
    passed.synchronize()?;
    assert_eq!(rig.cells.get(1)?, value);
    Ok(())
}

fn s6_blocking_streams_do_not_follow_each_other<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let (stalled, free) = (of_kind::<B, S>(rig, StreamKind::Blocking)?, of_kind::<B, S>(rig, StreamKind::Blocking)?);
    let _gate = rig.hold(&stalled)?;
    free.put(&rig.cells, 0, 7)?;
    free.synchronize()?;
    assert_eq!(rig.cells.get(0)?, 7);
    Ok(())
}

fn s6_synchronizing_the_legacy_stream_covers_blocking_streams<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let legacy = of_kind::<B, S>(rig, StreamKind::LegacyDefault)?;
    let blocking = of_kind::<B, S>(rig, StreamKind::Blocking)?;
    let gate = rig.hold(&blocking)?;
    blocking.put(&rig.cells, 0, 7)?;
    let written = recorded(&blocking)?;
    assert!(rig.is_stalled(&legacy)?);
    gate.open();
    legacy.synchronize()?;
    assert!(written.peek()?);
    assert_eq!(rig.cells.get(0)?, 7);
    Ok(())
}

fn with_priority<B: Backend, S: Subject<B>>(rig: &Rig<B>, priority: Priority) -> Result<S> {
    rig.stream(StreamOptions::new(format!("{priority:?}")).priority(priority))
}

fn s7_priority_is_clamped_and_can_be_read_back<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let PriorityRange { least, greatest } = rig.info().priorities;
    assert!(greatest < least, "lower numbers are more urgent");
    let within = (greatest..=least).map(|number| (number, number));
    for (asked, given) in within.chain([(least + 1, least), (i32::MAX, least), (i32::MIN, greatest)]) {
        let stream = with_priority::<B, S>(rig, Priority::Absolute(asked))?;
        assert_eq!((stream.priority(), stream.sibling()?.priority()), (given, given), "asked for {asked}");
    }
    assert_eq!(rig.stream::<S>("plain")?.priority(), least);
    Ok(())
}

fn s7_relative_priority_counts_from_the_middle<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let PriorityRange { least, greatest } = rig.info().priorities;
    let middle = (least + greatest) / 2;
    for (offset, given) in [(0, middle), (-1, middle - 1), (1, middle + 1), (i32::MIN, greatest), (i32::MAX, least)] {
        let stream = with_priority::<B, S>(rig, Priority::Relative(offset))?;
        assert_eq!(stream.priority(), given.clamp(greatest, least), "offset {offset}");
    }
    Ok(())
}

fn s7_priority_promises_no_order<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let urgent = with_priority::<B, S>(rig, Priority::Relative(i32::MIN))?;
    let lazy = with_priority::<B, S>(rig, Priority::Relative(i32::MAX))?;
    let gate = rig.hold(&urgent)?;
    urgent.put(&rig.cells, 0, 1)?;
    lazy.put(&rig.cells, 1, 2)?;
    lazy.synchronize()?;
    assert!(!urgent.is_done()?);
    gate.open();
    Ok(urgent.synchronize()?)
}

fn s8_a_stream_is_on_the_device_that_was_asked_for<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    for (ordinal, rig) in [rig, &rig.another(1, rig.waits())?].into_iter().enumerate() {
        let stream = rig.stream::<S>("here")?;
        assert_eq!([rig.info().ordinal, stream.ordinal(), stream.sibling()?.ordinal()], [ordinal; 3]);
    }
    Ok(())
}

fn s8_a_bad_ordinal_is_an_error<B: Backend>(rig: &Rig<B>) -> Verdict {
    let devices = B::device_count()?;
    for bad in [devices, usize::MAX] {
        assert_err!(rig.open_backend(bad), Error::NoSuchDevice { ordinal, count } if (ordinal, count) == (bad, devices));
    }
    Ok(())
}

fn s8_a_wait_may_cross_devices<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let far_rig = rig.another(1, rig.waits())?;
    let (near, far) = (rig.stream::<S>("near")?, far_rig.stream::<S>("far")?);
    let gate = rig.hold(&near)?;
    near.put(&rig.cells, 0, 7)?;
    far.wait(&recorded(&near)?)?;
    far.put(&far_rig.cells, 0, 8)?;
    assert!(far_rig.is_stalled(&far)?);
    gate.open();
    far.synchronize()?;
    assert_eq!((rig.cells.get(0)?, far_rig.cells.get(0)?), (7, 8));
    Ok(())
}

fn s8_a_record_may_not_cross_devices<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let (near, far) = (rig.stream::<S>("near")?, rig.another(1, rig.waits())?.stream::<S>("far")?);
    let event = near.event(EventKind::Plain)?;
    assert_err!(far.record(&event), Error::WrongDevice { what: "event" });
    near.record(&event)?;
    Ok(event.synchronize()?)
}

fn s8_every_call_works_from_any_thread<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let stream = on_new_thread(|| rig.stream::<S>("travelling"))?;
    let sibling = on_new_thread(|| stream.sibling())?;
    let event = on_new_thread(|| stream.event(EventKind::Timing))?;
    on_new_thread(|| stream.put(&rig.cells, 0, 7))?;
    on_new_thread(|| stream.record(&event))?;
    on_new_thread(|| sibling.wait(&event))?;
    on_new_thread(|| sibling.pass(&rig.cells, 0, 1))?;
    on_new_thread(|| event.synchronize())?;
    on_new_thread(|| sibling.synchronize())?;
    assert!(on_new_thread(|| event.is_done())? && on_new_thread(|| sibling.is_done())?);
    on_new_thread(|| event.elapsed_since(&event))?;
    on_new_thread(move || drop(event));
    on_new_thread(move || drop((stream, sibling)));
    assert_eq!(rig.cells.get(1)?, 7);
    Ok(())
}

fn s8_queues_and_memory_work_from_any_thread<B: Backend>(rig: &Rig<B>) -> Verdict {
    let device = on_new_thread(|| rig.open_backend(0).map(|backend| Device::new(backend, Waits::Auto)))?;
    let kernels = on_new_thread(|| rig.load_kernels(&device))?;
    let queue = on_new_thread(|| device.queue("travelling"))?;
    let x = on_new_thread(|| queue.upload(&[1_u32, 2]))?;
    let mut y = on_new_thread(|| queue.zeros::<u32>(2))?;
    let mut host = on_new_thread(|| device.pinned::<u32>(2))?;
    on_new_thread(|| kernels.add(&queue, &x, &mut y))?;
    on_new_thread(|| queue.copy(&y, &mut host))?;
    assert_eq!(on_new_thread(|| host.read().map(|values| values.to_vec()))?, [1, 2]);
    on_new_thread(move || drop((x, y, host, kernels)));
    on_new_thread(|| device.trim())?;
    on_new_thread(move || drop(queue));
    on_new_thread(move || drop(device));
    Ok(())
}
