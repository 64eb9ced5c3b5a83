//! A seeded run can be believed both ways: it fails a wrong program, passes a right one, and repeats.

use std::{
    collections::BTreeSet,
    mem::forget,
    pin::pin,
    sync::{Arc, Mutex, mpsc},
    task::{Context, Waker},
    thread,
    time::Duration,
};

use gpu_stream_core::{
    Completions, Device, Error, EventKind, GpuCode, KernelDef, Pool, Queue, Result, Stream, Token, Waits,
};
use gpu_stream_cpu::{Cpu, Explorer};

use crate::support::{Log, device, launch, seed};

fn peer(device: &Device<Cpu>) -> Result<Device<Cpu>> {
    Ok(Device::new(device.backend().emulator().open(1)?, Waits::Auto))
}

fn impatient() -> Explorer {
    Explorer::new().emulator(seed(0))
}

/// Unlike `panic!`, this does not print.
fn blunder() {
    std::panic::resume_unwind(Box::new("blunder"));
}

#[track_caller]
fn assert_every_seed_fails(symptom: &str, test: impl Fn(&Device<Cpu>) -> Result<()>) {
    for seed in 0..12 {
        let verdict = impatient().deny_leaks().try_run([seed], &test).map_err(|failure| failure.error.to_string());
        assert!(verdict.as_ref().is_err_and(|error| error.contains(symptom)), "seed {seed} gave {verdict:?}");
    }
}

#[test]
fn a_fault_that_no_call_returned_fails_whenever_the_kernel_ran() {
    type Ending = fn(&Queue<Cpu>) -> Result<()>;
    let endings: [Ending; 4] = [
        |queue| queue.is_done().map(drop),
        |queue| {
            queue.token()?.hold_lease(queue.device().event_pool(1, EventKind::Plain)?.acquire()?);
            queue.device().reactor().synchronize()
        },
        |queue| {
            queue.token()?.keep(0);
            queue.device().reactor().synchronize()
        },
        |queue| {
            (0..3).for_each(|_| _ = (queue.reap(std::time::Instant::now()), queue.device().counters()));
            Ok(())
        },
    ];
    for ending in endings {
        assert_every_seed_fails("blunder", |device| {
            let queue = device.queue("work")?;
            launch(&queue, blunder)?;
            ending(&queue)
        });
    }
}

#[test]
fn a_mistake_on_another_device_of_the_emulator_fails() {
    assert_every_seed_fails("blunder", |device| {
        let second = peer(device)?;
        second.queue("work")?.notify(|_| blunder());
        second.reactor().synchronize()
    });
    assert_every_seed_fails("blunder", |device| peer(device)?.queue("work").map(|queue| queue.notify(|_| blunder())));
    assert_every_seed_fails("blunder", |device| launch(&peer(device)?.queue("work")?, blunder));
    assert_every_seed_fails("leases: 1", |device| peer(device)?.queue_pool(1, "worker")?.acquire().map(forget));
    assert_every_seed_fails("device memory: 4", |device| peer(device)?.queue("work")?.zeros::<u32>(1).map(forget));
}

#[test]
fn a_panic_at_the_end_of_a_chain_that_the_test_left_fails() {
    /// Each link's callback gives the next queue a kernel and a callback.
    fn chain(mut queues: Vec<Queue<Cpu>>) {
        let Some(queue) = queues.pop() else { return blunder() };
        launch(&queue, || {}).unwrap();
        queue.notify(move |_| chain(queues));
    }
    assert_every_seed_fails("blunder", |device| {
        let (here, there) = (device.queue("here")?, peer(device)?.queue("there")?);
        chain([&here, &here, &there, &here, &there].map(Queue::clone).into());
        Ok(())
    });
    assert_every_seed_fails("blunder", |device| {
        let (queue, busy) = (device.queue("step")?, device.queue("busy")?);
        (0..20).try_for_each(|_| launch(&busy, || {}))?;
        let step = move || {
            let next = busy.clone();
            busy.notify(move |_| chain(vec![next; 2]));
            Ok(())
        };
        queue.host_step(step).map(drop)
    });
}

#[test]
fn work_that_a_dropped_device_left_behind_a_shut_gate_fails() {
    assert_every_seed_fails("\"stuck\" is held", |device| {
        let second = peer(device)?;
        let (queue, gate) = (second.queue("stuck")?, second.gate()?);
        queue.hold(&gate)?;
        forget(gate);
        launch(&queue, || {})
    });
}

#[test]
fn a_fault_that_spreads_counts_as_returned_if_either_device_returned_it() {
    for asked in 0..2 {
        impatient().run(0..12, |device| {
            let queues = [device.queue("faulty")?, peer(device)?.queue("waiting")?];
            launch(&queues[0], blunder)?;
            queues[1].wait_for([&queues[0]])?;
            assert!(matches!(queues[asked].synchronize(), Err(Error::Fault { .. })));
            Ok(())
        });
    }
    assert_every_seed_fails("blunder", |device| {
        device.backend().fault_kernel(1);
        launch(&device.queue("handled")?, || {})?;
        assert!(device.synchronize().is_err());
        launch(&peer(device)?.queue("apart")?, blunder)
    });
}

#[test]
fn a_seed_repeats_though_a_busy_device_is_dropped() {
    let order_under = |seed| {
        let log = Log::default();
        Explorer::new().run([seed], |device| {
            let (queues, second) = ([device.queue("a")?, device.queue("b")?, device.queue("c")?], peer(device)?);
            (0..150).try_for_each(|index| launch(&queues[index % 3], log.noting(index)))?;
            (0..50).try_for_each(|_| second.queue("busy")?.zeros::<u8>(4).map(drop))?;
            drop(second);
            device.synchronize()
        });
        log.entries()
    };
    for seed in 0..6 {
        assert_eq!(BTreeSet::from_iter((0..5).map(|_| order_under(seed))).len(), 1, "orders under seed {seed}");
    }
}

#[test]
fn a_wait_for_a_lease_that_a_running_task_holds_is_no_deadlock() {
    impatient().run(0..3, |device| {
        let (pool, (finish, finished)) = (device.event_pool(1, EventKind::Plain)?, mpsc::channel());
        Token::spawn(move || finished.recv().map_err(Error::other))?.hold_lease(pool.acquire()?);
        let mut acquire = pin!(pool.acquire_async());
        for _ in 0..20 {
            assert!(acquire.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        }
        assert!(pool.acquire_timeout(Duration::ZERO)?.is_none());
        finish.send(()).unwrap();
        let lease = pollster::block_on(acquire)?;

        // The kernel runs only once the host blocks, so the task outlasts the start of that wait.
        let log = Log::default();
        launch(&device.queue("signal")?, log.noting("the host waits"))?;
        let task = Token::spawn(move || {
            log.wait_for(1);
            (0..100).for_each(|_| thread::yield_now());
            Ok(())
        })?;
        task.hold_lease(lease);
        pool.acquire().map(drop)
    });
}

#[test]
fn a_synchronize_under_a_lock_that_a_callback_takes_ends() {
    let test = |device: &Device<Cpu>| {
        let (queue, count) = (device.queue("work")?, Arc::new(Mutex::new(0)));
        let (mut x, theirs, guard) = (queue.zeros::<u32>(1)?, count.clone(), count.lock().unwrap());
        queue.notify(move |_| *theirs.lock().unwrap() += 1);
        queue.fill(&mut x, 1)?;
        queue.synchronize()?;
        drop(guard);
        queue.synchronize_callbacks()?;
        assert_eq!(*count.lock().unwrap(), 1);
        Ok(())
    };
    // Side by side, as each waits a while for the callback before it goes on.
    let verdicts = Log::default();
    for seed in 0..6 {
        let verdicts = verdicts.clone();
        thread::spawn(move || verdicts.note(format!("{:?}", impatient().try_run([seed], test))));
    }
    verdicts.wait_for(6);
    assert_eq!(verdicts.entries(), ["Ok(())"; 6]);
}

#[test]
fn loading_gpu_code_behind_a_shut_gate_is_a_deadlock() -> Result<()> {
    let device = device(seed(0));
    let (queue, gate, cpu_only) = (device.queue("held")?, device.gate()?, KernelDef::<()>::new("idle", |_, ()| ()));
    // SAFETY: it is never launched.
    let with_ptx = unsafe { cpu_only.clone().gpu(GpuCode::ptx(".visible .entry idle() { ret; }"), "idle") };
    queue.hold(&gate)?;
    assert!(matches!(device.load(&with_ptx), Err(Error::Deadlock { report }) if report.contains("\"held\" is held")));
    device.load(&cpu_only)?;
    gate.open();
    device.load(&with_ptx).map(drop)
}
