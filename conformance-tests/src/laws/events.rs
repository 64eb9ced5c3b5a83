//! S2 to S4 and S9: what a wait binds to, what done means, and elapsed time.

use std::time::Duration;

use gpu_stream::{FixedPool, TimingProblem, stream_sync};

use super::support::*;

register! {
    s2_a_wait_holds_later_work_until_the_record<S>;
    s2_a_wait_ignores_a_later_record_that_is_pending<S>;
    s2_a_wait_ignores_a_later_record_that_is_done<S>;
    s2_a_wait_outlives_its_event<S>;
    s2_a_wait_survives_the_recycling_of_its_event<S>;
    s2_order_is_transitive<S>;
    s2_a_stream_can_wait_for_a_set_with_itself_in_it<S>;
    s3_an_unrecorded_event_is_done<S>;
    s3_a_wait_for_an_unrecorded_event_does_nothing<S>;
    s4_not_ready_is_a_value<S>;
    s4_done_stays_done_until_the_next_record<S>;
    s4_a_loop_of_polls_ends<S>;
    s9_elapsed_time_covers_the_work_between_two_events [unseeded];
    s9_elapsed_time_needs_two_finished_timing_events<S>;
    s9_elapsed_time_does_not_run_backwards<S> [unseeded];
    s9_elapsed_time_needs_one_device<S> [two_devices];
}

/// Has `first` write behind a gate, lets `order` make `second` wait, and checks that `second` sees the write.
fn assert_orders<B: Backend, S: Subject<B>>(rig: &Rig<B>, order: impl FnOnce(&S, &S) -> Verdict) -> Verdict {
    let [first, second] = rig.streams::<S, 2>(["first", "second"])?;
    let gate = rig.hold(&first)?;
    first.put(&rig.cells, 0, 7)?;
    order(&first, &second)?;
    second.pass(&rig.cells, 0, 1)?;
    assert!(rig.is_stalled(&second)?, "the waiting stream went ahead");
    gate.open();
    second.synchronize()?;
    assert_eq!(rig.cells.get(1)?, 7);
    Ok(())
}

fn s2_a_wait_holds_later_work_until_the_record<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let event = rig.stream::<S>("maker")?.event(EventKind::Plain)?;
    assert_orders::<B, S>(rig, |first, second| Ok(stream_sync(first, second, &event)?))
}

fn s2_a_wait_ignores_a_later_record_that_is_pending<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let [first, second] = rig.streams::<S, 2>(["first", "second"])?;
    let early = rig.hold(&first)?;
    first.put(&rig.cells, 0, 7)?;
    let event = recorded(&first)?;
    second.wait(&event)?;
    let _late = rig.hold(&first)?;
    first.record(&event)?;
    second.pass(&rig.cells, 0, 1)?;
    early.open();
    second.synchronize()?;
    assert_eq!(rig.cells.get(1)?, 7);
    assert!(!event.is_done()?);
    Ok(())
}

fn s2_a_wait_ignores_a_later_record_that_is_done<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let idle = rig.stream::<S>("idle")?;
    let event = idle.event(EventKind::Plain)?;
    assert_orders::<B, S>(rig, |first, second| {
        stream_sync(first, second, &event)?;
        idle.record(&event)?;
        Ok(event.synchronize()?)
    })
}

fn s2_a_wait_outlives_its_event<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    assert_orders::<B, S>(rig, |first, second| Ok(second.wait(&recorded(first)?)?))
}

fn s2_a_wait_survives_the_recycling_of_its_event<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let idle = rig.stream::<S>("idle")?;
    let pool = FixedPool::new([idle.event(EventKind::Plain)?], rig.reactor());
    assert_orders::<B, S>(rig, |first, second| {
        stream_sync(first, second, &*pool.acquire()?)?;
        Ok(idle.record(&*pool.acquire()?)?)
    })
}

fn s2_order_is_transitive<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let between = rig.stream::<S>("between")?;
    assert_orders::<B, S>(rig, |first, second| {
        between.wait(&recorded(first)?)?;
        Ok(second.wait(&recorded(&between)?)?)
    })
}

fn s2_a_stream_can_wait_for_a_set_with_itself_in_it<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let idle = rig.stream::<S>("idle")?;
    assert_orders::<B, S>(rig, |first, second| {
        second.wait_for([])?;
        Ok(second.wait_for([&idle, second, first])?)
    })
}

fn s3_an_unrecorded_event_is_done<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let stream = rig.stream::<S>("stalled")?;
    let _gate = rig.hold(&stream)?;
    for kind in [EventKind::Plain, EventKind::Timing] {
        let event = stream.event(kind)?;
        assert!(event.is_done()?);
        event.synchronize()?;
    }
    Ok(())
}

fn s3_a_wait_for_an_unrecorded_event_does_nothing<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let [stalled, waiter] = rig.streams::<S, 2>(["stalled", "waiter"])?;
    let event = stalled.event(EventKind::Plain)?;
    waiter.wait(&event)?;
    let _gate = rig.hold(&stalled)?;
    stalled.record(&event)?;
    waiter.put(&rig.cells, 0, 7)?;
    waiter.synchronize()?;
    assert_eq!(rig.cells.get(0)?, 7);
    Ok(())
}

fn s4_not_ready_is_a_value<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let stream = rig.stream::<S>("stalled")?;
    assert!(stream.is_done()?, "a new stream has no work");
    let gate = rig.hold(&stream)?;
    stream.put(&rig.cells, 0, 7)?;
    let event = recorded(&stream)?;
    rig.settle()?;
    assert_eq!([event.is_done()?, event.peek()?, stream.is_done()?, stream.peek()?], [false; 4]);
    gate.open();
    stream.synchronize()?;
    assert_eq!([event.is_done()?, event.peek()?, stream.is_done()?, stream.peek()?], [true; 4]);
    Ok(())
}

fn s4_done_stays_done_until_the_next_record<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let stream = rig.stream::<S>("only")?;
    let event = recorded(&stream)?;
    event.synchronize()?;
    // Enough work for a queue to reuse its events several times over.
    for value in 0..200 {
        stream.put(&rig.cells, 0, value)?;
    }
    stream.synchronize()?;
    let gate = rig.hold(&stream)?;
    for value in 0..200 {
        stream.put(&rig.cells, 0, value)?;
        assert!(event.is_done()?);
    }
    stream.record(&event)?;
    assert!(!event.is_done()?);
    gate.open();
    Ok(event.synchronize()?)
}

fn s4_a_loop_of_polls_ends<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let stream = rig.stream::<S>("polled")?;
    stream.put(&rig.cells, 0, 1)?;
    poll_until(|| stream.is_done())?;
    stream.put(&rig.cells, 1, 2)?;
    let event = recorded(&stream)?;
    poll_until(|| event.is_done())?;
    stream.put(&rig.cells, 2, 3)?;
    let token = stream.token()?;
    poll_until(|| token.is_done())?;
    assert_eq!([rig.cells.get(0)?, rig.cells.get(1)?, rig.cells.get(2)?], [1, 2, 3]);
    Ok(())
}

fn timing<S: Stream>(stream: &S) -> Result<S::Event> {
    let event = stream.event(EventKind::Timing)?;
    stream.record(&event)?;
    Ok(event)
}

fn s9_elapsed_time_covers_the_work_between_two_events<B: Backend>(rig: &Rig<B>) -> Verdict {
    let [first, second] = rig.queues(["first", "second"])?;
    let began = std::time::Instant::now();
    let start = timing(&first)?;
    rig.kernels.delay(&first, 3000)?;
    second.wait_for([&first])?;
    let end = timing(&second)?;
    end.synchronize()?;
    // The margins are for the two clocks' resolution.
    let bounds = Duration::from_millis(2)..began.elapsed() + Duration::from_millis(1);
    let elapsed = end.elapsed_since(&start)?;
    assert!(bounds.contains(&elapsed), "{elapsed:?} is not in {bounds:?}");
    Ok(())
}

fn s9_elapsed_time_needs_two_finished_timing_events<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let stream = rig.stream::<S>("timed")?;
    let (finished, plain, unrecorded) = (timing(&stream)?, recorded(&stream)?, stream.event(EventKind::Timing)?);
    stream.synchronize()?;
    let gate = rig.hold(&stream)?;
    let pending = timing(&stream)?;
    let cases = [
        (&plain, TimingProblem::Untimed),
        (&unrecorded, TimingProblem::Unrecorded),
        (&pending, TimingProblem::Pending),
    ];
    for (event, expected) in cases {
        assert_err!(event.elapsed_since(&finished), Error::NoElapsedTime(problem) if problem == expected);
        assert_err!(finished.elapsed_since(event), Error::NoElapsedTime(problem) if problem == expected);
    }
    gate.open();
    pending.synchronize()?;
    pending.elapsed_since(&finished)?;
    Ok(())
}

fn s9_elapsed_time_does_not_run_backwards<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let stream = rig.stream::<S>("timed")?;
    let start = timing(&stream)?;
    start.synchronize()?;
    rig.settle()?;
    let end = timing(&stream)?;
    end.synchronize()?;
    assert_err!(start.elapsed_since(&end), Error::NoElapsedTime(TimingProblem::Reversed));
    Ok(())
}

fn s9_elapsed_time_needs_one_device<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let far = rig.another(1, rig.waits())?;
    let (start, end) = (timing(&rig.stream::<S>("near")?)?, timing(&far.stream::<S>("far")?)?);
    start.synchronize()?;
    end.synchronize()?;
    assert_err!(end.elapsed_since(&start), Error::WrongDevice { what: "event" });
    Ok(())
}
