//! F1: a fault is sticky, and reaches everyone who waits. On hardware each of these has a process of its own.

use std::time::Duration;

use gpu_stream::Job;

use super::support::*;
use crate::harness::Shut;

register! {
    f1_a_fault_is_an_error_on_every_stream_and_event<S>;
    f1_a_fault_is_sticky;
    f1_a_fault_reaches_every_callback<S>;
    f1_a_fault_reaches_all_that_is_pending;
    f1_a_fault_wakes_blocked_threads [unseeded];
    f1_a_token_keeps_the_outcome_it_had_before_a_fault;
    f1_a_fault_releases_what_tokens_hold_and_the_copy_budget;
    f1_a_host_step_behind_a_fault_does_not_run;
    f1_a_fault_reaches_a_device_that_waits_for_its_work [two_devices];
}

macro_rules! assert_fault {
    ($($result:expr),+ $(,)?) => {
        $(assert_err!($result, Error::Fault { .. });)+
    };
}

/// A queue that faults when the gate opens.
fn doomed<B: Backend>(rig: &Rig<B>, options: impl Into<StreamOptions>) -> Result<(Queue<B>, Shut)> {
    let queue = rig.queue(options)?;
    let gate = rig.hold(&queue)?;
    queue.launch(&rig.kernels.trap, Grid::new([1; 3], [1; 3]), ())?;
    Ok((queue, gate))
}

fn f1_a_fault_is_an_error_on_every_stream_and_event<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let bystander = rig.stream::<S>("bystander")?;
    let _never_opened = rig.hold(&bystander)?;
    let (event, token) = (recorded(&bystander)?, bystander.token()?);
    let (queue, gate) = doomed(rig, "doomed")?;
    assert!(!queue.is_done()?);
    gate.open();
    assert_fault!(queue.synchronize(), bystander.is_done(), bystander.synchronize());
    assert_fault!(event.is_done(), event.synchronize(), token.is_done(), token.synchronize());
    Ok(())
}

fn f1_a_fault_is_sticky<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (idle, pool, [mut x]) = (rig.queue("idle")?, rig.queue_pool(1, "pool")?, ready(rig)?);
    let (queue, gate) = doomed(rig, "doomed")?;
    gate.open();
    for _ in 0..2 {
        assert_fault!(queue.synchronize(), queue.is_done(), queue.token(), idle.synchronize(), rig.synchronize());
        assert_fault!(idle.fill(&mut x, 1), idle.zeros::<u32>(1), idle.upload(&[1_u32]), fetch(&idle, &x));
        assert_fault!(rig.queue("new"), rig.backend().check(), pool.try_acquire(), rig.trim());
    }
    Ok(())
}

fn f1_a_fault_reaches_every_callback<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let (stream, log) = (rig.stream::<S>("bystander")?, Log::new());
    let _never_opened = rig.hold(&stream)?;
    let (_queue, gate) = doomed(rig, "doomed")?;
    stream.notify(log.sink());
    stream.notify_after(recorded(&stream)?, log.sink());
    let sink = log.sink();
    stream.fence(&Job::new(|outcome| sink(outcome.map(drop))));
    gate.open();
    stream.synchronize_callbacks()?;
    stream.notify(log.sink());
    stream.synchronize_callbacks()?;
    assert_eq!(log.entries().len(), 4);
    log.entries().into_iter().for_each(|outcome| assert_err!(outcome, Error::Fault { .. }));
    Ok(())
}

/// Each future is on a thread of its own, and has returned `Pending` before the trap.
fn f1_a_fault_reaches_all_that_is_pending<B: Backend>(rig: &Rig<B>) -> Verdict {
    type Waiter<'a> = std::pin::Pin<Box<dyn Future<Output = Result<()>> + Send + 'a>>;
    let (pool, mut host, [x]) = (rig.queue_pool(1, "pool")?, rig.pinned::<u32>(4)?, ready(rig)?);
    let _never_returned = pool.acquire()?;
    let (queue, gate) = doomed(rig, StreamOptions::new("doomed").copy_budget(32))?;
    queue.copy(&x, &mut host)?;
    let (download, read, log) = (queue.download(&x)?, host.read_async(), Log::new());
    queue.notify(log.sink());
    let mut waiters: [Waiter<'_>; 6] = [
        Box::pin(queue.token()?),
        Box::pin(Token::finished(Ok(())).with_child(queue.token()?)),
        Box::pin(queue.room_for(32)),
        Box::pin(async { download.await.map(drop) }),
        Box::pin(async { read.await.map(drop) }),
        Box::pin(async { pool.acquire_async().await.map(drop) }),
    ];
    assert!(waiters.iter_mut().all(|waiter| poll_once(waiter).is_pending()));
    std::thread::scope(|scope| {
        let threads = waiters.map(|waiter| scope.spawn(|| block_on(waiter)));
        let settled = rig.settle();
        gate.open();
        for (index, outcome) in threads.map(joined).into_iter().enumerate() {
            assert!(matches!(outcome, Err(Error::Fault { .. })), "waiter {index} got {outcome:?}");
        }
        settled
    })?;
    queue.synchronize_callbacks()?;
    assert!(matches!(log.entries()[..], [Err(Error::Fault { .. })]));
    Ok(())
}

fn f1_a_fault_wakes_blocked_threads<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (pool, mut host, [x, mut y]) = (rig.queue_pool(1, "pool")?, rig.pinned::<u32>(4)?, ready(rig)?);
    let _never_returned = pool.acquire()?;
    let (queue, gate) = doomed(rig, StreamOptions::new("doomed").copy_budget(16))?;
    queue.copy(&x, &mut host)?;
    let token = queue.token()?;
    std::thread::scope(|scope| {
        let threads = [
            scope.spawn(|| queue.synchronize()),
            scope.spawn(|| token.synchronize()),
            scope.spawn(|| host.read().map(drop)),
            scope.spawn(|| queue.copy(&x, &mut y)),
            scope.spawn(|| pool.acquire().map(drop)),
            scope.spawn(|| pool.acquire_timeout(Duration::MAX).map(drop)),
        ];
        rig.settle()?;
        gate.open();
        for (index, outcome) in threads.map(joined).into_iter().enumerate() {
            assert!(matches!(outcome, Err(Error::Fault { .. })), "thread {index} got {outcome:?}");
        }
        Ok(())
    })
}

fn f1_a_token_keeps_the_outcome_it_had_before_a_fault<B: Backend>(rig: &Rig<B>) -> Verdict {
    let earlier = rig.queue("earlier")?.token()?;
    earlier.synchronize()?;
    let (queue, gate) = doomed(rig, "doomed")?;
    let later = queue.token()?;
    gate.open();
    assert_fault!(later.synchronize(), later.is_done(), later.synchronize());
    assert!(later.to_string().contains("failed"), "{later}");
    assert!(earlier.is_done()?);
    Ok(earlier.synchronize()?)
}

fn f1_a_fault_releases_what_tokens_hold_and_the_copy_budget<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (pool, before) = (rig.event_pool(1, EventKind::Plain)?, rig.counters().device_bytes);
    let [x, mut y] = ready(rig)?;
    let (queue, gate) = doomed(rig, StreamOptions::new("doomed").copy_budget(64))?;
    queue.copy(&x, &mut y)?;
    drop((x, y));
    let token = queue.token()?;
    token.hold_lease(pool.acquire()?);
    assert_eq!((pool.available(), queue.bytes_in_flight(), rig.counters().device_bytes), (0, 16, before + 32));
    gate.open();
    assert_fault!(token.synchronize());
    assert_eq!((pool.available(), queue.bytes_in_flight(), rig.counters().device_bytes), (1, 0, before));
    Ok(())
}

fn f1_a_fault_reaches_a_device_that_waits_for_its_work<B: Backend>(rig: &Rig<B>) -> Verdict {
    let other = rig.another(1, Waits::Auto)?;
    let (waiter, (queue, gate)) = (other.queue("waiter")?, doomed(rig, "doomed")?);
    waiter.wait_for([&queue])?;
    gate.open();
    assert_fault!(waiter.synchronize(), other.backend().check());
    Ok(())
}

fn f1_a_host_step_behind_a_fault_does_not_run<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ((queue, gate), log) = (doomed(rig, "doomed")?, Log::new());
    let sink = log.sink();
    let step = queue.host_step(|| {
        sink("ran");
        Ok(())
    })?;
    gate.open();
    assert_fault!(step.synchronize());
    assert!(log.entries().is_empty());
    Ok(())
}
