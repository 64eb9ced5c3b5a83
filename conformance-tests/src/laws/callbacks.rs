//! C1: each callback runs once, after its work, and in order.

use std::sync::{Arc, Mutex, mpsc};

use gpu_stream::{FixedPool, Job};

use super::support::*;

register! {
    c1_a_callback_runs_once_and_after_its_work<S>;
    c1_callbacks_run_in_order_and_never_two_at_a_time<S> [unseeded];
    c1_a_stalled_stream_holds_up_no_other_streams_callbacks<S>;
    c1_markers_fences_and_recorded_events_share_one_fifo<S>;
    c1_a_job_closes_after_its_fences_on_all_streams<S>;
    c1_callbacks_outlive_their_stream<S>;
    c1_the_legacy_queue_keeps_its_callbacks_between_handles;
    c1_a_callback_may_submit_work;
    c1_a_callback_may_drop_its_own_device [unseeded];
    c1_a_callbacks_panic_is_contained_and_reported<S>;
    c1_a_jobs_panic_is_reported_whoever_closes_it<S>;
    c1_the_panic_of_a_job_that_a_callback_holds_is_reported<S>;
    c1_a_blocking_call_in_a_callback_works_or_is_refused<S>;
    c1_a_callback_does_not_stall_its_stream<S> [unseeded];
}

/// A callback that logs `entry` if its work succeeded.
fn logging<T: Clone + Send + 'static>(log: &Log<T>, entry: T) -> impl FnOnce(Result<()>) + Send + use<T> {
    let sink = log.sink();
    move |outcome| outcome.map(|()| sink(entry)).unwrap()
}

fn c1_a_callback_runs_once_and_after_its_work<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let (stream, log) = (rig.stream::<S>("only")?, Log::new());
    let gate = rig.hold(&stream)?;
    stream.put(&rig.cells, 0, 7)?;
    stream.notify(logging(&log, "ran"));
    rig.settle()?;
    assert!(stream.has_work() && log.entries().is_empty());
    gate.open();
    stream.synchronize_callbacks()?;
    assert_eq!((log.entries(), rig.cells.get(0)?), (vec!["ran"], 7));
    Ok(())
}

fn c1_callbacks_run_in_order_and_never_two_at_a_time<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let (stream, log) = (rig.stream::<S>("only")?, Log::new());
    let gate = rig.hold(&stream)?;
    for index in 0..100 {
        let log = log.clone();
        stream.put(&rig.cells, 0, index)?;
        stream.notify(move |_| {
            log.push(2 * index);
            std::thread::yield_now();
            log.push(2 * index + 1);
        });
    }
    // These compete with the worker.
    let reap = || poll_until(|| Ok(stream.reap(std::time::Instant::now()) == gpu_stream::Backlog::Empty));
    std::thread::scope(|scope| {
        let reapers = [scope.spawn(reap), scope.spawn(reap)];
        gate.open();
        reapers.into_iter().try_for_each(joined)
    })?;
    assert_eq!(log.entries(), (0..200).collect::<Vec<_>>());
    Ok(())
}

fn c1_a_stalled_stream_holds_up_no_other_streams_callbacks<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let ([stalled, free], log) = (rig.streams::<S, 2>(["stalled", "free"])?, Log::new());
    let _gate = rig.hold(&stalled)?;
    stalled.notify(logging(&log, "stalled"));
    free.notify(logging(&log, "free"));
    free.synchronize_callbacks()?;
    assert_eq!(log.entries(), ["free"]);
    Ok(())
}

fn c1_markers_fences_and_recorded_events_share_one_fifo<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let ([stream, other], log) = (rig.streams::<S, 2>(["stream", "other"])?, Log::new());
    let (gate, close) = (rig.hold(&other)?, logging(&log, "fence"));
    let job = Job::new(|outcome| close(outcome.map(drop)));
    stream.notify_after(recorded(&other)?, logging(&log, "event"));
    stream.mark_start(&job);
    stream.fence(&job);
    stream.notify(logging(&log, "notification"));
    stream.synchronize()?;
    rig.settle()?;
    assert!(job.started().is_none() && log.entries().is_empty());
    drop(job);
    gate.open();
    stream.synchronize_callbacks()?;
    assert_eq!(log.entries(), ["event", "fence", "notification"]);
    Ok(())
}

fn c1_a_job_closes_after_its_fences_on_all_streams<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let ([fast, slow], log) = (rig.streams::<S, 2>(["fast", "slow"])?, Log::new());
    let (gate, job) = (rig.hold(&slow)?, Job::new(log.sink()));
    fast.mark_start(&job);
    fast.fence(&job);
    slow.fence(&job);
    fast.synchronize_callbacks()?;
    let started = job.started();
    drop(job);
    assert!(started.is_some() && log.entries().is_empty());
    gate.open();
    slow.synchronize_callbacks()?;
    assert!(matches!(log.entries()[..], [Ok(times)] if times.started == started && Some(times.finished) >= started));
    Ok(())
}

fn c1_callbacks_outlive_their_stream<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let (stream, log) = (rig.stream::<S>("dropped")?, Log::new());
    let gate = rig.hold(&stream)?;
    stream.notify(logging(&log, "ran"));
    drop(stream);
    assert!(log.entries().is_empty());
    gate.open();
    rig.reactor().synchronize()?;
    assert_eq!(log.entries(), ["ran"]);
    Ok(())
}

fn c1_the_legacy_queue_keeps_its_callbacks_between_handles<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (gate, log) = (rig.hold(&rig.default_queue()?)?, Log::new());
    for index in 0..3 {
        let sink = log.sink();
        rig.default_queue()?.notify(move |_| sink(index));
    }
    assert!(rig.default_queue()?.has_work());
    gate.open();
    rig.default_queue()?.synchronize_callbacks()?;
    assert_eq!(log.entries(), [0, 1, 2]);
    Ok(())
}

fn c1_a_callback_may_submit_work<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, log) = (rig.queue("only")?, Log::new());
    let (same, sink) = (queue.clone(), log.sink());
    queue.notify(move |_| {
        let x = same.upload(&[1_u32, 2]).unwrap();
        same.clone().notify(move |_| sink(fetch(&same, &x)));
    });
    rig.reactor().synchronize()?;
    assert_eq!(log.entries().remove(0)?, [1, 2]);
    Ok(())
}

fn c1_a_callback_may_drop_its_own_device<B: Backend>(rig: &Rig<B>) -> Verdict {
    let device = Device::new(rig.open_backend(0)?, Waits::Auto);
    let (queue, (give, take), (sender, dropped)) = (device.queue("only")?, mpsc::channel(), mpsc::channel());
    let memory = (queue.upload(&[1_u8])?, device.pinned::<u8>(1)?);
    queue.notify(move |outcome| {
        drop(take.recv().unwrap());
        sender.send(outcome).unwrap();
    });
    give.send((queue, memory, device)).unwrap();
    Ok(dropped.recv().expect("the callback panicked")?)
}

fn c1_a_callbacks_panic_is_contained_and_reported<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let (stream, log) = (rig.stream::<S>("only")?, Log::new());
    stream.notify(|_| panic_quietly("in a callback"));
    stream.notify(logging(&log, "the next"));
    stream.synchronize_callbacks()?;
    assert_eq!(log.entries(), ["the next"]);
    assert!(matches!(&rig.reactor().take_panics()[..], [Error::Panicked { message }] if message == "in a callback"));
    assert!(rig.reactor().take_panics().is_empty());
    Ok(())
}

fn c1_a_jobs_panic_is_reported_whoever_closes_it<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let stream = rig.stream::<S>("only")?;
    let [by_fence, by_host] = ["by a fence", "by the host"].map(|name| Job::new(move |_| panic_quietly(name)));
    let gate = rig.hold(&stream)?;
    stream.fence(&by_fence);
    stream.fence(&by_host);
    drop((by_fence, gate));
    stream.synchronize_callbacks()?;
    drop(by_host);
    let panics = rig.reactor().take_panics();
    assert!(
        panics
            .iter()
            .map(Error::to_string)
            .zip(["by a fence", "by the host"])
            .all(|(panic, name)| panic.contains(name))
    );
    assert_eq!(panics.len(), 2);
    Ok(())
}

fn c1_the_panic_of_a_job_that_a_callback_holds_is_reported<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let (stream, job) = (rig.stream::<S>("only")?, Job::new(|_| panic_quietly("in a job")));
    stream.notify(move |_| drop(job));
    stream.synchronize_callbacks()?;
    assert!(matches!(&rig.reactor().take_panics()[..], [Error::Panicked { message }] if message == "in a job"));
    Ok(())
}

fn c1_a_blocking_call_in_a_callback_works_or_is_refused<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let (stream, pool) = (Arc::new(rig.stream::<S>("only")?), FixedPool::new([()], rig.reactor()));
    let (_only_lease, outcomes) = (pool.acquire()?, Arc::new(Mutex::new(None)));
    let (same, reactor, theirs) = (stream.clone(), rig.reactor().clone(), outcomes.clone());
    stream.notify(move |_| {
        let on_the_device =
            [same.synchronize(), same.token().and_then(|token| token.synchronize()), same.token().and_then(block_on)];
        let on_the_host = [
            same.synchronize_callbacks(),
            reactor.synchronize(),
            pool.acquire().map(drop),
            block_on(pool.acquire_async()).map(drop),
        ];
        *theirs.lock().unwrap() = Some((on_the_device, on_the_host));
    });
    rig.reactor().synchronize()?;
    let (on_the_device, on_the_host) = outcomes.lock().unwrap().take().expect("the callback panicked");
    on_the_host.into_iter().for_each(|outcome| assert_err!(outcome, Error::WouldHang { inside: "a callback", .. }));
    Ok(on_the_device.into_iter().collect::<Result<()>>()?)
}

fn c1_a_callback_does_not_stall_its_stream<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let (stream, (entered, is_inside), (release, released)) =
        (rig.stream::<S>("only")?, mpsc::channel(), mpsc::channel::<()>());
    stream.notify(move |_| {
        entered.send(()).unwrap();
        released.recv().unwrap_err();
    });
    is_inside.recv().unwrap();
    stream.put(&rig.cells, 0, 7)?;
    stream.token()?.synchronize()?;
    assert!(rig.cells.get(0)? == 7 && stream.has_work());
    drop(release);
    Ok(())
}
