//! A failed allocation, and a fault, at every step of one workload in turn.

use std::{
    cell::Cell,
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    time::{Duration, Instant},
};

use conformance_tests::kernels::Kernels;
use gpu_stream::{
    Aux, AuxStream, Error, Place, Result,
    cpu::{Cpu, Emulator, Schedule},
    prelude::*,
};

const LEN: usize = 8;
/// Enough elements for a transfer of several slots.
const LARGE: usize = 600_000;
/// Enough for a download to take a snapshot on the device.
const HUGE: usize = 4_500_000;
const PATIENCE: Duration = Duration::from_secs(120);

/// Three seeds in a row try each policy.
const SCHEDULES: [Schedule; 4] = [Schedule::Parallel, Schedule::Seeded(0), Schedule::Seeded(1), Schedule::Seeded(2)];

type Waiter = Box<dyn FnOnce() -> Result<()>>;

/// One run of a workload, which leaves its waiters and callbacks here so that each can be judged after an error.
struct Run {
    device: Device<Cpu>,
    kernels: Kernels<Cpu>,
    refusals: Cell<usize>,
    waiters: Vec<Waiter>,
    callbacks: Vec<Receiver<Result<()>>>,
}

impl Run {
    /// A call that is refused for lack of memory must work when it is made again.
    fn retry<T>(&self, mut call: impl FnMut() -> Result<T>) -> Result<T> {
        match call() {
            Err(Error::OutOfMemory { .. }) => {
                self.refusals.set(self.refusals.get() + 1);
                call()
            }
            outcome => outcome,
        }
    }

    fn order(&self, earlier: &Queue<Cpu>, later: &Queue<Cpu>) -> Result<()> {
        if self.device.waits() == Waits::Strict { later.wait_for([earlier]) } else { Ok(()) }
    }

    fn expect_later(&mut self, values: impl FnOnce() -> Result<Vec<u32>> + 'static, wanted: u32) {
        self.waiters.push(Box::new(move || values().map(|values| assert_eq!(values, [wanted; LEN]))));
    }

    fn notify(&mut self, queue: &Queue<Cpu>) {
        let (sender, receiver) = mpsc::channel();
        queue.notify(move |outcome| sender.send(outcome).unwrap());
        self.callbacks.push(receiver);
    }
}

/// Every kind of allocation, of launch and of waiter. Each buffer's elements are all equal.
fn everything(run: &mut Run) -> Result<()> {
    let device = run.device.clone();
    let copy = device.queue(StreamOptions::new("copy").copy_budget(1 << 20))?;
    let pair = AuxStream::new(device.queue("compute")?, Aux::On)?;
    let compute = pair.primary();

    let ones = run.retry(|| copy.upload(&[1; LEN]))?;
    let mut large = run.retry(|| copy.upload(&[2].repeat(LARGE)))?;
    let (mut left, mut right) = (run.retry(|| compute.zeros(LEN))?, run.retry(|| compute.zeros(LEN))?);
    run.order(&copy, compute)?;
    let aux = pair.scope()?;
    run.kernels.add(&aux, &ones, &mut left)?;
    run.kernels.add(compute, large.slice(LARGE - LEN..)?, &mut right)?;
    aux.join()?;
    run.notify(compute);
    let download = run.retry(|| compute.download(&left))?;
    run.expect_later(|| pollster::block_on(download), 1);

    let recorder = device.record_graph();
    let recorded = [recorder.queue("first")?, recorder.queue("second")?];
    run.kernels.add(&recorded[0], &ones, &mut left)?;
    run.order(&recorded[0], &recorded[1])?;
    run.kernels.add(&recorded[1], &left, &mut right)?;
    let graph = recorder.finish()?;
    compute.replay(&graph)?;
    compute.replay(&graph)?;

    let (queues, staging) = (device.queue_pool(2, "pooled")?, run.retry(|| device.pinned_pool::<u32>(2, LEN))?);
    for _ in 0..3 {
        let (queue, mut slot) = (queues.acquire()?, pollster::block_on(staging.acquire_async())?);
        slot.write()?.fill(10);
        let mut scratch = run.retry(|| queue.zeros(LEN))?;
        queue.copy(&*slot, &mut scratch)?;
        run.order(compute, &queue)?;
        run.kernels.add(&queue, &scratch, &mut right)?;
        run.order(&queue, compute)?;
        run.notify(&queue);
        let token = queue.token()?;
        token.keep(scratch);
        token.hold_lease(slot);
        token.hold_lease(queue);
        run.waiters.push(Box::new(move || token.synchronize()));
    }

    let mut pinned = run.retry(|| device.pinned::<u32>(LEN))?;
    compute.launch(&run.kernels.bump, Grid::linear(LEN), (&right, 100))?;
    compute.copy(&right, &mut pinned)?;
    let negate = |elements: &mut [u32]| {
        elements.iter_mut().for_each(|element| *element = !*element);
        Ok(())
    };
    let step = compute.host_step_on(&mut pinned, negate)?;
    run.expect_later(move || step.synchronize().and_then(|()| Ok(pinned.read()?.to_vec())), !137);

    run.order(compute, &copy)?;
    run.retry(|| copy.upload_into(&[3].repeat(LARGE), &mut large))?;
    run.kernels.add(&copy, &right, large.slice_mut(..LEN)?)?;
    run.notify(&copy);
    let mut values = vec![0; LARGE];
    run.retry(|| copy.download_into(&large, &mut values))?;
    assert!(values[..LEN] == [140; LEN] && values[LEN..] == [3].repeat(LARGE - LEN));
    Ok(())
}

/// With no room for the snapshot it lands in pinned memory instead.
fn huge_download(run: &mut Run) -> Result<()> {
    let queue = run.device.queue("queue")?;
    let mut buffer = run.retry(|| queue.zeros::<u32>(HUGE))?;
    queue.fill(buffer.slice_mut(HUGE - LEN..)?, 5)?;
    let values = run.retry(|| pollster::block_on(queue.download(&buffer)?))?;
    assert!(values[..HUGE - LEN] == vec![0; HUGE - LEN] && values[HUGE - LEN..] == [5; LEN]);
    Ok(())
}

/// With no memory for further slots it goes on with those that it has.
fn huge_upload(run: &mut Run) -> Result<()> {
    let (queue, values) = (run.device.queue("queue")?, [[1].repeat(HUGE - LEN), vec![5; LEN]].concat());
    let buffer = run.retry(|| queue.upload::<u32>(&values))?;
    assert!(run.retry(|| queue.download(&buffer)?.synchronize())? == values);
    Ok(())
}

/// What came of a run.
struct Report {
    /// The workload's, then each waiter's and each callback's.
    outcomes: Vec<Result<()>>,
    refusals: usize,
    device: Device<Cpu>,
}

fn run_once(device: Device<Cpu>, workload: fn(&mut Run) -> Result<()>) -> Report {
    let kernels = Kernels::load(&device).unwrap();
    let mut run = Run { device, kernels, refusals: Cell::new(0), waiters: Vec::new(), callbacks: Vec::new() };
    let mut outcomes = vec![workload(&mut run)];
    let Run { device, refusals, waiters, callbacks, .. } = run;
    outcomes.extend(waiters.into_iter().map(|waiter| waiter()));
    device.reactor().synchronize().unwrap();
    outcomes.extend(callbacks.iter().map(|callback| callback.try_recv().expect("a callback never ran")));
    assert!(device.reactor().take_panics().is_empty());
    assert_nothing_is_held(&device);
    Report { outcomes, refusals: refusals.get(), device }
}

/// The threads of host steps and of downloads drop what they hold a moment after their result is known.
fn assert_nothing_is_held(device: &Device<Cpu>) {
    let start = Instant::now();
    loop {
        // After a fault it fails, and the counters must reach zero all the same.
        let _ = device.synchronize();
        let counters = device.counters();
        let held =
            [counters.device_bytes, counters.pinned_bytes, counters.queues, counters.held_leases, counters.held_events];
        if held == [0; 5] {
            return;
        }
        assert!(start.elapsed() < PATIENCE / 4, "still held: {counters:?}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Asks the emulator rather than core's counters: a leak leaves no room under the cap, and a second release is a fault.
fn assert_all_memory_came_back_once(device: &Device<Cpu>) {
    const CAP: usize = 4096;
    device.trim().unwrap();
    [Place::Device, Place::Pinned].into_iter().for_each(|place| device.backend().cap_memory(place, CAP));
    let queue = device.queue("afterwards").unwrap();
    let (buffer, mut pinned) = (queue.zeros::<u8>(CAP).unwrap(), device.pinned(CAP).unwrap());
    queue.copy(&buffer, &mut pinned).and_then(|()| queue.synchronize()).unwrap();
}

/// Arms `inject` for the first step, then the second, and so on until the workload has no such step. Gives their number.
fn at_every_step(
    (schedule, waits): (Schedule, Waits),
    inject: fn(&Cpu, u64),
    workload: fn(&mut Run) -> Result<()>,
    judge: fn(&Report),
) -> usize {
    let is_reached = |&nth: &u64| {
        let (sender, receiver) = mpsc::channel();
        let case = format!("step {nth} under {schedule:?} and {waits:?}");
        let body = move || {
            let backend = Emulator::new(schedule).unwrap().open(0).unwrap();
            inject(&backend, nth);
            let report = run_once(Device::new(backend.clone(), waits), workload);
            if backend.has_pending_injection() {
                assert!(report.refusals == 0 && report.outcomes.iter().all(Result::is_ok), "{:?}", report.outcomes);
                return sender.send(false).unwrap();
            }
            judge(&report);
            sender.send(true).unwrap();
        };
        std::thread::Builder::new().name(case.clone()).spawn(body).unwrap();
        receiver.recv_timeout(PATIENCE).unwrap_or_else(|error| match error {
            RecvTimeoutError::Timeout => panic!("{case} hangs"),
            RecvTimeoutError::Disconnected => panic!("{case} failed"),
        })
    };
    (1..).take_while(is_reached).count()
}

fn under_all_settings(test: fn((Schedule, Waits))) {
    std::thread::scope(|scope| {
        for settings in SCHEDULES.into_iter().flat_map(|schedule| [(schedule, Waits::Auto), (schedule, Waits::Strict)])
        {
            scope.spawn(move || test(settings));
        }
    });
}

fn assert_recovered(report: &Report) {
    assert!(report.outcomes.iter().all(Result::is_ok), "{:?}", report.outcomes);
    assert_all_memory_came_back_once(&report.device);
}

#[test]
fn each_allocation_that_fails_is_refused_once_and_leaves_everything_usable() {
    under_all_settings(|settings| {
        let steps = at_every_step(settings, Cpu::fail_allocation, everything, |report| {
            assert_eq!(report.refusals, 1);
            assert_recovered(report);
        });
        assert!(steps >= 10, "the workload has seven buffers on the device, and pinned ones");
    });
}

#[test]
fn a_huge_download_gives_the_right_values_whichever_allocation_fails() {
    for schedule in [Schedule::Parallel, Schedule::Seeded(0)] {
        let steps = at_every_step((schedule, Waits::Auto), Cpu::fail_allocation, huge_download, assert_recovered);
        assert!(steps >= 3, "there is the buffer, its snapshot and a slot");
    }
}

#[test]
fn a_huge_upload_gives_the_right_values_whichever_allocation_fails() {
    let steps = at_every_step((Schedule::Seeded(0), Waits::Auto), Cpu::fail_allocation, huge_upload, assert_recovered);
    assert!(steps >= 3, "there is the buffer and several slots");
}

#[test]
fn each_kernel_that_faults_gives_everyone_the_fault_or_right_values() {
    under_all_settings(|settings| {
        let steps = at_every_step(settings, Cpu::fault_kernel, everything, |report| {
            let is_fault =
                |outcome: &Result<()>| matches!(outcome, Err(Error::Fault { cause }) if cause.contains("injected"));
            assert!(is_fault(&report.outcomes[0]), "the workload ends after all its kernels: {:?}", report.outcomes[0]);
            assert!(
                report.outcomes.iter().all(|outcome| outcome.is_ok() || is_fault(outcome)),
                "{:?}",
                report.outcomes
            );
            assert!(is_fault(&report.device.synchronize()));
        });
        assert_eq!(steps, 11);
    });
}
