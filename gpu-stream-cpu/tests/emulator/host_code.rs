//! Callbacks, host steps and tasks under a seed. With no patience, a wait that overlooks one gets `Deadlock` at once.

use std::{
    collections::HashSet,
    pin::pin,
    sync::mpsc,
    task::{Context, Waker},
    thread,
    time::Duration,
};

use gpu_stream_core::{
    Completions, Device, DeviceOptions, Drive, Error, EventKind, Pool, Queue, Result, Stream, SyncToken, Token,
};
use gpu_stream_cpu::{Cpu, Emulator};

use crate::support::{Log, device, devices, launch, seed};

/// Polls `future` many times, which must leave it pending, and then calls `release` and awaits it.
#[track_caller]
fn assert_pending_until<T>(future: impl Future<Output = Result<T>>, release: impl FnOnce()) -> Result<()> {
    let mut future = pin!(future);
    for _ in 0..50 {
        assert!(future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    }
    release();
    pollster::block_on(future).map(drop)
}

#[test]
fn any_wait_runs_the_host_steps_of_any_device() -> Result<()> {
    for number in 0..3 {
        let [first, second] = devices(seed(number));
        let (here, there) = (first.queue("here")?, second.queue("there")?);
        drop(there.host_step(|| Ok(()))?);
        here.wait_for([&there])?;
        here.synchronize()?;
        drop(there.host_step(|| Ok(()))?);
        there.raw()?.synchronize()?;
    }
    Ok(())
}

#[test]
fn a_wait_for_a_lease_finishes_the_tokens_of_another_device() -> Result<()> {
    for (number, drive) in (0..6).zip([Drive::Worker, Drive::Manual].into_iter().cycle()) {
        let emulator = Emulator::new(seed(number))?;
        let first = Device::new(emulator.open(0)?, DeviceOptions::default().drive(drive));
        let there = Device::new(emulator.open(1)?, DeviceOptions::default()).queue("there")?;
        let pool = first.event_pool(1, EventKind::Plain)?;
        for round in 0..6 {
            let lease = pool.acquire()?;
            launch(&there, || {})?;
            let token = there.token()?;
            if round % 2 == 0 {
                token.keep(round);
            }
            token.hold_lease(lease);
        }
    }
    Ok(())
}

#[test]
fn a_host_step_that_has_not_returned_is_no_deadlock() -> Result<()> {
    let [first, second] = devices(seed(0));
    let (here, there, log) = (first.queue("here")?, second.queue("there")?, Log::default());
    let shared = log.clone();
    drop(there.host_step(move || {
        shared.wait_for(1);
        Ok(())
    })?);
    here.wait_for([&there])?;
    let (raw, (sender, raw_outcome)) = (there.raw()?.clone(), mpsc::channel());
    assert!(!here.is_done()?);
    thread::spawn(move || sender.send(raw.synchronize()));
    assert_pending_until(here.token()?.into_future(), log.noting("return"))?;
    raw_outcome.recv().unwrap()
}

#[test]
fn a_lease_in_another_devices_running_callback_is_no_deadlock() -> Result<()> {
    let [first, second] = devices(seed(0));
    let (pool, log) = (first.event_pool(1, EventKind::Plain)?, Log::default());
    let (lease, shared) = (pool.acquire()?, log.clone());
    second.queue("there")?.notify(move |_| {
        shared.wait_for(1);
        drop(lease);
    });
    assert_pending_until(pool.acquire_async(), log.noting("return"))
}

#[test]
fn a_lease_in_a_task_that_a_callback_or_a_task_spawned_is_no_deadlock() -> Result<()> {
    type Spawn = Box<dyn FnOnce() -> Result<()> + Send>;
    type Spawner = fn(&Queue<Cpu>, Spawn) -> Result<()>;
    let spawners: [Spawner; 2] = [
        |queue, spawn| {
            queue.notify(move |_| spawn().unwrap());
            queue.synchronize_callbacks()
        },
        |_, spawn| Token::spawn(spawn)?.synchronize(),
    ];
    for spawner in spawners {
        let device = device(seed(0));
        let (pool, log) = (device.event_pool(1, EventKind::Plain)?, Log::default());
        let (lease, shared) = (pool.acquire()?, log.clone());
        // No token holds the lease, so nothing tells this task from one that has none.
        let task = move || {
            shared.wait_for(1);
            drop(lease);
            Ok(())
        };
        spawner(&device.queue("work")?, Box::new(|| Token::spawn(task).map(drop)))?;
        assert_pending_until(pool.acquire_async(), log.noting("return"))?;
    }
    Ok(())
}

#[test]
fn callbacks_of_two_devices_that_are_both_stuck_get_a_report() -> Result<()> {
    let (devices, log) = (devices::<2>(seed(0)), Log::default());
    let (started, mut gates) = (Log::default(), Vec::new());
    for device in &devices {
        let (held, gate, started, log) = (device.queue("held")?, device.gate()?, started.clone(), log.clone());
        held.hold(&gate)?;
        gates.push(gate);
        device.queue("work")?.notify(move |_| {
            started.note("started");
            started.wait_for(2);
            log.note(matches!(held.synchronize(), Err(Error::Deadlock { .. })));
        });
    }
    thread::spawn(move || devices[0].reactor().synchronize());
    log.wait_for(2);
    assert_eq!(log.entries(), ["true"; 2]);
    Ok(())
}

/// The host goes on without a callback that takes a second. These take longer only together.
#[test]
fn the_host_stands_still_for_any_number_of_short_callbacks() -> Result<()> {
    let (queue, log) = (device(seed(0)).queue("work")?, Log::default());
    launch(&queue, || {})?;
    for _ in 0..30 {
        let note = log.noting("callback");
        queue.notify(move |_| {
            thread::sleep(Duration::from_millis(40));
            note();
        });
    }
    queue.synchronize()?;
    assert_eq!(log.entries().len(), 30);
    Ok(())
}

#[test]
fn all_turns_of_callbacks_run_on_one_thread() -> Result<()> {
    let (device, log) = (device(seed(0)), Log::default());
    let (queue, held, gate) = (device.queue("work")?, device.queue("held")?, device.gate()?);
    // With nothing pending, the thread would be free to exit.
    held.hold(&gate)?;
    held.notify(|_| ());
    for _ in 0..20 {
        let log = log.clone();
        queue.notify(move |_| log.note(format!("{:?}", thread::current().id())));
        queue.synchronize_callbacks()?;
    }
    assert_eq!(HashSet::<String>::from_iter(log.entries()).len(), 1);
    Ok(())
}

#[test]
fn a_wait_ends_beside_a_callback_that_always_adds_another() -> Result<()> {
    fn beat(queue: Queue<Cpu>, log: Log) {
        if log.entries().is_empty() {
            queue.clone().notify(move |_| beat(queue, log));
        }
    }
    let (device, log) = (device(seed(0)), Log::default());
    let (queue, ended) = (device.queue("work")?, log.clone());
    beat(device.queue("beat")?, log.clone());
    launch(&queue, || {})?;
    thread::spawn(move || ended.note(queue.synchronize().is_ok()));
    log.wait_for(1);
    assert_eq!(log.entries(), ["true"]);
    Ok(())
}
