//! S1, S4, M1, G1 and B3 beside a thread that is stuck in a submission: it holds up no poll, no drop and no other queue.

use std::{
    sync::{
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
        mpsc,
    },
    thread,
};

use gpu_stream::{Foreign, Graph};

use super::support::*;

register! {
    s4_is_done_does_not_wait_for_another_threads_submission [unseeded];
    s4_is_done_does_not_wait_for_a_full_queue [unseeded];
    s4_is_done_of_the_legacy_queue_does_not_wait_for_a_full_blocking_queue [unseeded];
    s1_a_full_blocking_queue_stalls_no_other [unseeded];
    b3_a_batch_that_fills_its_stream_waits_for_room_and_stalls_no_other_queue [unseeded];
    m1_dropping_an_exposed_blocking_queue_does_not_wait_for_a_full_one [unseeded];
    m1_dropping_a_queue_graph_or_event_does_not_wait_for_a_full_queue [unseeded];
    g1_a_replay_on_a_full_queue_holds_up_no_other_queues_replay [unseeded];
}

/// A stream that takes more operations than this is never filled.
const MOST_OPERATIONS: usize = 10_000;

fn blocking_queue<B: Backend>(rig: &Rig<B>, name: &str) -> Result<Queue<B>> {
    rig.queue(StreamOptions::new(name).kind(StreamKind::Blocking))
}

fn small_graph<B: Backend>(rig: &Rig<B>) -> Result<Graph<B>> {
    let ([mut x], recorder) = (ready(rig)?, rig.record_graph());
    recorder.queue("lane")?.fill(&mut x, 1)?;
    recorder.finish()
}

/// Runs `check` while `queue` is held, and another thread that has filled it waits for room.
fn while_full<B: Backend, R>(rig: &Rig<B>, queue: &Queue<B>, check: impl FnOnce() -> Verdict<R>) -> Verdict<R> {
    while_filled_by(rig, queue, |flood| flood(), |_| check())
}

/// [`while_full`], where that thread calls the flood inside `around`. `check` gets the count of launches begun.
fn while_filled_by<B: Backend, R>(
    rig: &Rig<B>,
    queue: &Queue<B>,
    around: impl FnOnce(&dyn Fn() -> Result<()>) -> Result<()> + Send,
    check: impl FnOnce(&AtomicUsize) -> Verdict<R>,
) -> Verdict<R> {
    let (submitted, is_over) = (AtomicUsize::new(0), AtomicBool::new(false));
    let flood = || {
        while !is_over.load(SeqCst) && submitted.fetch_add(1, SeqCst) < MOST_OPERATIONS {
            rig.kernels.delay(queue, 0)?;
        }
        Result::<()>::Ok(())
    };
    let least = Some(rig.backend().stream_depth()).filter(|depth| *depth < MOST_OPERATIONS).unwrap_or(1);
    thread::scope(|scope| {
        let gate = rig.hold(queue)?;
        let flood = scope.spawn(move || around(&flood));
        poll_until(|| {
            let before = submitted.load(SeqCst);
            rig.settle()?;
            Ok(flood.is_finished() || (before >= least && before == submitted.load(SeqCst)))
        })?;
        let checked = check(&submitted);
        is_over.store(true, SeqCst);
        gate.open();
        joined(flood)?;
        checked
    })
}

fn s4_is_done_does_not_wait_for_another_threads_submission<B: Backend>(rig: &Rig<B>) -> Verdict {
    for queue in [&rig.queue("work")?, &blocking_queue(rig, "blocking")?, &rig.default_queue()?] {
        let earlier = queue.token()?;
        thread::scope(|scope| {
            let ((began, has_begun), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
            let submitter = scope.spawn(move || {
                let slow_call = Foreign::<()>::new("slow call", |()| ()).on(|_: &B::Stream, ()| {
                    began.send(()).unwrap();
                    released.recv().map_err(Error::other)
                });
                // SAFETY: it submits nothing.
                unsafe { queue.submit_foreign(slow_call, ()) }
            });
            has_begun.recv().unwrap();
            queue.is_done().and(earlier.is_done()).and(rig.default_queue()?.is_done())?;
            release.send(()).unwrap();
            joined(submitter)
        })?;
    }
    Ok(())
}

fn s4_is_done_does_not_wait_for_a_full_queue<B: Backend>(rig: &Rig<B>) -> Verdict {
    let full = rig.queue("full")?;
    assert!(!while_full(rig, &full, || Ok(full.is_done()?))?);
    Ok(())
}

fn s4_is_done_of_the_legacy_queue_does_not_wait_for_a_full_blocking_queue<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (legacy, full) = (rig.default_queue()?, blocking_queue(rig, "full")?);
    assert!(!while_full(rig, &full, || Ok(legacy.is_done()?))?);
    Ok(())
}

fn s1_a_full_blocking_queue_stalls_no_other<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (full, idle, [mut x]) = (blocking_queue(rig, "full")?, blocking_queue(rig, "idle")?, ready(rig)?);
    while_full(rig, &full, || Ok(idle.fill(&mut x, 7).and_then(|()| idle.synchronize())?))
}

fn b3_a_batch_that_fills_its_stream_waits_for_room_and_stalls_no_other_queue<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([full, other], [mut y]) = (rig.queues(["full", "other"])?, ready(rig)?);
    let in_a_batch = |flood: &dyn Fn() -> Result<()>| full.batch(|_| flood());
    while_filled_by(rig, &full, in_a_batch, |launches| {
        // It submits what is pending, which must fit.
        assert!(!full.is_done()?);
        other.fill(&mut y, 7).and_then(|()| other.synchronize())?;
        (0..50).try_for_each(|_| rig.settle())?;
        let launches = launches.load(SeqCst);
        assert!(launches <= rig.backend().stream_depth(), "{launches} launches were begun");
        Ok(())
    })
}

fn m1_dropping_an_exposed_blocking_queue_does_not_wait_for_a_full_one<B: Backend>(rig: &Rig<B>) -> Verdict {
    for full in [blocking_queue(rig, "full")?, rig.default_queue()?] {
        let idle = blocking_queue(rig, "idle")?;
        idle.raw()?;
        while_full(rig, &full, || {
            drop(idle);
            Ok(())
        })?;
        rig.synchronize()?;
    }
    Ok(())
}

fn m1_dropping_a_queue_graph_or_event_does_not_wait_for_a_full_queue<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (full, dropped) = (rig.queue("full")?, (rig.queue("idle")?, small_graph(rig)?, rig.event(EventKind::Timing)?));
    while_full(rig, &full, || {
        drop(dropped);
        Ok(())
    })
}

fn g1_a_replay_on_a_full_queue_holds_up_no_other_queues_replay<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([full, other], graph) = (rig.queues(["full", "other"])?, small_graph(rig)?);
    thread::scope(|scope| {
        let held_back = while_full(rig, &full, || {
            let (began, has_begun) = mpsc::channel();
            let (full, graph) = (&full, &graph);
            let held_back = scope.spawn(move || began.send(()).map_err(Error::other).and_then(|()| full.replay(graph)));
            has_begun.recv().unwrap();
            (0..5).try_for_each(|_| rig.settle())?;
            other.replay(graph)?;
            Ok(held_back)
        })?;
        Ok(joined(held_back)?)
    })
}
