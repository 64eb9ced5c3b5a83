//! C2 and C3: who drives completions, and what that costs while nothing happens.

use std::time::{Duration, Instant};

use cpu_time::ThreadTime;
use gpu_stream::{Backlog, DeviceOptions, Drive, FixedPool, Idle, Reactor, ReactorOptions, Watched};

use super::support::*;

register! {
    c2_the_worker_runs_callbacks_unasked<S> [unseeded];
    c2_without_a_worker_callbacks_wait_for_reap<S> [manual];
    c2_reap_finishes_one_entry_even_after_its_deadline<S> [manual];
    c2_reap_does_not_wait_for_an_entry_that_is_not_ready<S> [manual];
    c2_a_stream_reaps_only_its_own_callbacks<S> [manual];
    c2_a_loop_of_reaps_ends<S> [manual];
    c2_blocking_calls_and_futures_need_no_worker<S> [manual];
    c2_a_dropped_reactor_abandons_no_callback [unseeded];
    c2_a_callback_after_an_event_outlives_a_device_without_a_worker [unseeded];
    c3_the_worker_starts_on_need_and_ends_when_idle<S> [unseeded];
    c3_long_waits_sleep [unseeded];
    c3_a_device_that_spins_gives_the_same_results [unseeded];
}

fn far_off() -> Instant {
    Instant::now() + Duration::from_secs(3600)
}

/// Gives `stream` this many callbacks that are ready, and the log of those that ran.
fn with_ready_callbacks(stream: &impl Completions, count: usize) -> Result<Log<Result<()>>> {
    let log = Log::new();
    (0..count).for_each(|_| stream.notify(log.sink()));
    stream.synchronize()?;
    Ok(log)
}

fn c2_the_worker_runs_callbacks_unasked<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let (sender, ran) = std::sync::mpsc::channel();
    rig.stream::<S>("only")?.notify(move |outcome| sender.send(outcome).unwrap());
    Ok(ran.recv().unwrap()?)
}

fn c2_without_a_worker_callbacks_wait_for_reap<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let [first, second] = rig.streams::<S, 2>(["first", "second"])?;
    let logs = [with_ready_callbacks(&first, 100)?, with_ready_callbacks(&second, 1)?];
    let ran = || logs.each_ref().map(|log| log.entries().len());
    rig.settle()?;
    assert_eq!((ran(), rig.reactor().has_work(), rig.reactor().has_thread()), ([0, 0], true, false));
    assert_eq!(rig.reactor().reap(far_off()), Backlog::Empty);
    assert_eq!((ran(), rig.reactor().has_work(), first.has_work()), ([100, 1], false, false));
    Ok(())
}

fn c2_reap_finishes_one_entry_even_after_its_deadline<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let (stream, passed) = (rig.stream::<S>("only")?, Instant::now());
    let log = with_ready_callbacks(&stream, 3)?;
    assert_eq!((rig.reactor().reap(passed), log.entries().len()), (Backlog::Remaining, 1));
    assert_eq!((stream.reap(passed), log.entries().len()), (Backlog::Remaining, 2));
    assert_eq!((rig.reactor().reap(passed), log.entries().len()), (Backlog::Empty, 3));
    Ok(())
}

fn c2_reap_does_not_wait_for_an_entry_that_is_not_ready<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let [stalled, free] = rig.streams::<S, 2>(["stalled", "free"])?;
    let _gate = rig.hold(&stalled)?;
    stalled.notify(drop);
    let log = with_ready_callbacks(&free, 1)?;
    assert_eq!((rig.reactor().reap(Instant::now()), log.entries().len()), (Backlog::Remaining, 1));
    assert_eq!([rig.reactor().reap(far_off()), stalled.reap(far_off())], [Backlog::Remaining; 2]);
    Ok(())
}

fn c2_a_stream_reaps_only_its_own_callbacks<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let [mine, theirs] = rig.streams::<S, 2>(["mine", "theirs"])?;
    let logs = [with_ready_callbacks(&theirs, 2)?, with_ready_callbacks(&mine, 2)?];
    assert_eq!(mine.reap(far_off()), Backlog::Empty);
    assert_eq!((logs.map(|log| log.entries().len()), theirs.has_work()), ([0, 2], true));
    Ok(())
}

fn c2_a_loop_of_reaps_ends<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let stream = rig.stream::<S>("only")?;
    stream.put(&rig.cells, 0, 7)?;
    stream.notify(drop);
    poll_until(|| Ok(rig.reactor().reap(Instant::now()) == Backlog::Empty))?;
    assert_eq!(rig.cells.get(0)?, 7);
    Ok(())
}

fn c2_blocking_calls_and_futures_need_no_worker<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let (stream, pool, log) = (rig.stream::<S>("only")?, FixedPool::new([()], rig.reactor()), Log::new());
    stream.put(&rig.cells, 0, 7)?;
    stream.token()?.hold_lease(pool.acquire()?);
    stream.token()?.hold_lease(pool.acquire()?);
    stream.token()?.hold_lease(block_on(pool.acquire_async())?);
    stream.notify(log.sink());
    stream.synchronize_callbacks()?;
    block_on(stream.token()?)?;
    assert_eq!((rig.cells.get(0)?, log.entries().len(), rig.reactor().has_thread()), (7, 1, false));
    Ok(())
}

fn c2_a_dropped_reactor_abandons_no_callback<B: Backend>(rig: &Rig<B>) -> Verdict {
    let reactor = Reactor::new(ReactorOptions::default().drive(Drive::Manual));
    let stream = Watched::new(rig.backend().stream(&"only".into())?, &reactor);
    let (gate, (sender, ran)) = (rig.hold(&stream)?, std::sync::mpsc::channel());
    stream.notify(move |outcome| sender.send(outcome).unwrap());
    drop((stream, reactor));
    gate.open();
    Ok(ran.recv().expect("the callback was dropped")?)
}

fn c2_a_callback_after_an_event_outlives_a_device_without_a_worker<B: Backend>(rig: &Rig<B>) -> Verdict {
    let device = Device::new(rig.open_backend(0)?, DeviceOptions::default().drive(Drive::Manual));
    let (queue, (sender, ran)) = (device.queue("only")?, std::sync::mpsc::channel());
    queue.notify_after(recorded(&queue)?, move |outcome| sender.send(outcome).unwrap());
    drop((queue, device));
    Ok(ran.recv().expect("the callback was dropped")?)
}

fn c3_the_worker_starts_on_need_and_ends_when_idle<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let stream = rig.stream::<S>("only")?;
    stream.put(&rig.cells, 0, 7)?;
    stream.token()?.synchronize()?;
    for _ in 0..2 {
        assert!(!rig.reactor().has_thread());
        let gate = rig.hold(&stream)?;
        stream.notify(drop);
        assert!(rig.reactor().has_thread());
        gate.open();
        poll_until(|| Ok(!rig.reactor().has_thread()))?;
        assert!(!stream.has_work());
    }
    Ok(())
}

/// Load only takes processor time away from a waiter, so it cannot fail this.
fn c3_long_waits_sleep<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, log, began) = (rig.queue("slow")?, Log::new(), Instant::now());
    rig.kernels.delay(&queue, 200_000)?;
    let sink = log.sink();
    queue.notify(|_| sink(ThreadTime::now().as_duration()));
    let host_began = ThreadTime::now();
    queue.synchronize()?;
    let host = host_began.elapsed();
    queue.synchronize_callbacks()?;
    let (worker, wall) = (log.entries()[0], began.elapsed());
    assert!(host.max(worker) < wall / 2, "in {wall:?}, the host used {host:?} and the worker {worker:?}");
    Ok(())
}

fn c3_a_device_that_spins_gives_the_same_results<B: Backend>(rig: &Rig<B>) -> Verdict {
    let rig = rig.another(0, DeviceOptions::default().idle(Idle::Spin))?;
    let (queue, log) = (rig.queue("only")?, Log::new());
    rig.kernels.delay(&queue, 1000)?;
    queue.notify(log.sink());
    assert_eq!(block_on(queue.download(&queue.upload(&[7_u32])?)?)?, [7]);
    poll_until(|| Ok(!rig.reactor().has_thread()))?;
    assert!(matches!(log.entries()[..], [Ok(())]));
    Ok(())
}
