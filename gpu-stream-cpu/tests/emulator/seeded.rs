//! Seeded schedules, and their deadlock reports.

use std::{
    collections::HashSet,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    task::{Context, Poll},
    thread,
    time::{Duration, Instant},
};

use gpu_stream_core::{
    Backend, Completions, Error, Pool, Priority, Result, Stream, StreamOptions, SyncToken, Token, backend::poll_until,
};

use crate::support::{Log, device, launch, seed};

/// Everything that happens, in order, in a program with kernels, host steps, callbacks, a future and polls.
fn execution(number: u64) -> Result<Vec<String>> {
    let (device, log) = (device(seed(number)), Log::default());
    let queues = [device.queue("a")?, device.queue("b")?, device.queue("c")?];
    for round in 0..3 {
        for queue in &queues {
            let [kernel, step, callback] =
                ["kernel", "step", "callback"].map(|kind| log.noting(format!("{kind} {round} on {}", queue.name())));
            launch(queue, kernel)?;
            queue.notify(move |_| callback());
            drop(queue.host_step(move || {
                step();
                Ok(())
            })?);
        }
        queues[round].wait_for([&queues[(round + 1) % 3]])?;
    }
    pollster::block_on(queues[0].token()?.into_future())?;
    log.note("awaited");
    while !queues[1].is_done()? {
        log.note("polled");
    }
    device.synchronize()?;
    device.reactor().synchronize()?;
    Ok(log.entries())
}

#[test]
fn one_seed_gives_one_execution() -> Result<()> {
    for number in 0..30 {
        let first = execution(number)?;
        assert_eq!(first.iter().filter(|entry| entry.contains(" on ")).count(), 27);
        // Other threads, other addresses and other stream ids must make no difference.
        let again = [(); 3].map(|()| thread::spawn(move || execution(number)));
        for other in again {
            assert_eq!(other.join().unwrap()?, first, "seed {number}");
        }
    }
    Ok(())
}

#[test]
fn different_seeds_give_different_executions() -> Result<()> {
    let executions = (0..30).map(execution).collect::<Result<HashSet<_>>>()?;
    assert!(executions.len() >= 20, "only {} of 30 differ", executions.len());
    Ok(())
}

#[test]
fn seeds_reach_every_order_of_independent_streams_whatever_their_priority() -> Result<()> {
    let mut orders = HashSet::new();
    for number in 0..100 {
        let (device, log) = (device(seed(number)), Log::default());
        for priority in [-5, -2, 0] {
            let queue = device.queue(StreamOptions::default().priority(Priority::Absolute(priority)))?;
            launch(&queue, log.noting(priority))?;
        }
        device.synchronize()?;
        orders.insert(log.entries());
    }
    assert_eq!(orders.len(), 6, "{orders:?}");
    Ok(())
}

#[test]
fn nothing_runs_until_the_host_waits_or_polls() -> Result<()> {
    for number in 0..3 {
        let (device, log) = (device(seed(number)), Log::default());
        let (queue, other) = (device.queue("q")?, device.queue("other")?);
        (0..100).try_for_each(|index| launch(&queue, log.noting(index)))?;
        other.wait_for([&queue])?;
        assert!(!queue.peek()? && !other.peek()?);
        assert_eq!(log.entries(), [""; 0]);
        assert!(!queue.is_done()?);
        assert!(log.entries().len() <= 1, "a poll runs one step");
        other.synchronize()?;
        assert_eq!(log.entries().len(), 100);
    }
    Ok(())
}

#[test]
fn a_wait_runs_nothing_behind_its_token_and_some_seeds_run_nothing_beside_it() -> Result<()> {
    let mut runs = Vec::new();
    for number in 0..3 {
        let (device, log) = (device(seed(number)), Log::default());
        let (awaited, beside) = (device.queue("awaited")?, device.queue("beside")?);
        launch(&beside, log.noting("beside"))?;
        (0..20).try_for_each(|_| launch(&awaited, || {}))?;
        let token = awaited.token()?;
        launch(&awaited, log.noting("behind"))?;
        token.synchronize()?;
        runs.push(log.entries());
    }
    assert!(runs.iter().flatten().all(|entry| entry == "beside") && runs.iter().any(Vec::is_empty), "{runs:?}");
    Ok(())
}

#[test]
fn a_submission_runs_no_callback() -> Result<()> {
    let (device, log) = (device(seed(0)), Log::default());
    let (queue, callback) = (device.queue(StreamOptions::new("q").copy_budget(64))?, log.noting("callback"));
    queue.notify(move |_| callback());
    while device.backend().stepper().unwrap().step() {}
    let mut x = queue.upload(&[1_u8])?;
    queue.copy(&queue.zeros(1)?, &mut x)?;
    log.note("submitted");
    queue.synchronize_callbacks()?;
    assert_eq!(log.entries(), ["submitted", "callback"]);
    Ok(())
}

/// A thread takes the schedule over when it has been quiet for long, and must not beside a host that is submitting.
#[test]
fn a_submission_to_a_busy_stream_ends_the_quiet() -> Result<()> {
    let device = device(seed(0));
    let queue = device.queue("q")?;
    let mut x = queue.zeros::<u8>(1)?;
    thread::sleep(Duration::from_millis(50));
    let before = Instant::now();
    queue.fill(&mut x, 1)?;
    assert!(device.backend().stepper().unwrap().quiet_for() <= before.elapsed());
    Ok(())
}

#[track_caller]
fn deadlock_report(result: Result<()>) -> String {
    match result {
        Err(Error::Deadlock { report }) => report,
        other => panic!("expected a deadlock, got {other:?}"),
    }
}

#[test]
fn a_deadlock_says_who_waits_for_what_and_is_not_sticky() -> Result<()> {
    let device = device(seed(0));
    let (held, behind, _idle, gate) =
        (device.queue("held")?, device.queue("behind")?, device.queue("idle")?, device.gate()?);
    held.hold(&gate)?;
    behind.wait_for([&held])?;
    let streams = "nothing can run\n  \"held\" is held at a gate that is shut\n  \"behind\" waits for \"held\"";
    assert_eq!(deadlock_report(behind.synchronize()), format!("the host is synchronizing a queue, and {streams}"));
    assert!(deadlock_report(device.synchronize()).ends_with(streams));
    assert!(deadlock_report(pollster::block_on(behind.token()?.into_future())).ends_with(streams));
    assert!(deadlock_report(behind.raw()?.synchronize()).ends_with(streams));
    gate.open();
    behind.synchronize()?;
    device.backend().check()
}

#[test]
fn waiting_for_a_lease_that_never_returns_is_a_deadlock() -> Result<()> {
    let device = device(seed(0));
    let pool = device.queue_pool(1, "only")?;
    let _kept = pool.acquire()?;
    assert!(deadlock_report(pool.acquire().map(drop)).ends_with("all streams are idle"));
    Ok(())
}

#[test]
fn another_thread_may_open_the_gate_within_the_patience() -> Result<()> {
    let (device, log) = (device(seed(0).patience(Duration::from_secs(60))), Log::default());
    let (queue, gate) = (device.queue("q")?, device.gate()?);
    launch(&queue, log.noting("before"))?;
    queue.hold(&gate)?;
    launch(&queue, log.noting("after"))?;
    thread::scope(|scope| {
        // The first kernel runs only once the host is waiting.
        scope.spawn(|| {
            log.wait_for(1);
            gate.open();
        });
        queue.synchronize()
    })?;
    assert_eq!(log.entries(), ["before", "after"]);
    Ok(())
}

/// A token of the user's own that is done at its hundredth poll.
#[derive(Default)]
struct Slow(AtomicUsize);

impl SyncToken for Slow {
    fn is_done(&self) -> Result<bool> {
        Ok(self.0.fetch_add(1, Relaxed) >= 100)
    }

    fn synchronize(&self) -> Result<()> {
        poll_until(|| self.is_done())
    }

    fn is_synchronized(&self) -> bool {
        unimplemented!("a wrapped token is not asked")
    }

    fn poll_done(&mut self, _: &mut Context<'_>) -> Poll<Result<()>> {
        unimplemented!("a wrapped token is not awaited")
    }
}

#[test]
fn waiting_for_a_users_token_is_no_deadlock() -> Result<()> {
    let device = device(seed(0));
    let (slow, pool) = (|| Token::wrap(Slow::default(), device.reactor()), device.queue_pool(1, "pooled")?);
    slow().synchronize()?;
    pollster::block_on(slow())?;
    slow().hold_lease(pool.acquire()?);
    let _lease = pool.acquire()?;
    assert!(matches!(pool.acquire(), Err(Error::Deadlock { .. })), "no such token is left");
    Ok(())
}

#[test]
fn a_dropped_emulator_ends_its_threads_though_a_stream_is_ready() -> Result<()> {
    struct NoteOnDrop(Log);
    impl Drop for NoteOnDrop {
        fn drop(&mut self) {
            self.0.note("the thread ends");
        }
    }
    thread_local!(static AT_EXIT: std::cell::OnceCell<NoteOnDrop> = const { std::cell::OnceCell::new() });

    for number in 0..3 {
        let (device, log) = (device(seed(number)), Log::default());
        let (first, second, shared) = (device.queue("first")?, device.queue("second")?, log.clone());
        launch(&first, move || AT_EXIT.with(|at_exit| _ = at_exit.get_or_init(|| NoteOnDrop(shared.clone()))))?;
        second.wait_for([&first])?;
        first.synchronize()?;
        // No queue knows of this one, so the device's drop does not run it.
        let (raw, gate) = (device.backend().stream(&"raw".into())?, device.backend().gate()?);
        device.backend().hold(&raw, &gate)?;
        drop((raw, gate, first, second, device));
        log.wait_for(1);
    }
    Ok(())
}
