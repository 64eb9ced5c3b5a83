//! Calls that must not wait while the driver holds another thread back (laws S1 and M1).
//!
//! Each test keeps a gate shut until its call has returned, so a call that waits hangs.

use std::{
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    thread,
    time::Duration,
};

use gpu_stream_core::{
    Backend, Device, EventKind, GpuCode, Graph, Grid, Result, Stream, SyncToken,
    backend::{Word, poll_until},
};
use gpu_stream_cuda::Cuda;

use crate::support::{Outcome, PTX, Test, assert_adds, load_add, read, tests};

pub const TESTS: &[Test] = tests![
    a_full_queue_holds_back_only_its_submitter,
    drops_return_while_a_full_raw_stream_blocks_in_the_driver,
    a_host_step_drops_anything_while_a_kernel_loads,
    the_first_launch_of_a_kernel_with_a_large_stack_waits_for_nothing,
];

/// Nothing tells that another thread is inside a driver call. Too short a pause can hide a defect, but fails no test.
fn let_it_enter_the_driver() {
    thread::sleep(Duration::from_millis(200));
}

fn small_graph(device: &Device<Cuda>) -> Result<Graph<Cuda>> {
    let (mut values, recorder) = (device.queue("set-up")?.zeros::<u32>(1)?, device.record_graph());
    recorder.queue("recorded")?.fill(&mut values, 1)?;
    recorder.finish()
}

/// One of each thing that the driver must destroy.
fn droppable(device: &Device<Cuda>) -> Result<impl Send + use<>> {
    let exposed = device.queue("exposed")?;
    exposed.raw()?;
    let all = (device.queue("idle")?, exposed, device.event(EventKind::Timing)?, small_graph(device)?);
    device.synchronize().map(|()| all)
}

fn a_full_queue_holds_back_only_its_submitter() -> Outcome {
    let device = Device::<Cuda>::open(0)?;
    let (add, full, gate) = (load_add(&device, GpuCode::ptx(PTX), "add")?, device.queue("full")?, device.gate()?);
    let (mut values, launched) = (full.zeros(1)?, AtomicUsize::new(0));
    full.hold(&gate)?;
    thread::scope(|scope| {
        let launch =
            |_| full.launch(&add, Grid::linear(1), (&mut values, 1)).map(|()| _ = launched.fetch_add(1, SeqCst));
        let submitter = scope.spawn(|| (0..3000).try_for_each(launch));
        poll_until(|| Ok(launched.load(SeqCst) >= 990))?;
        let_it_enter_the_driver();
        assert!(!full.is_done()? && launched.load(SeqCst) < 3000);
        // Creating blocks too, if the submitter is inside the driver.
        assert_adds(&device.queue("new")?, &add)?;
        drop(device.event(EventKind::Timing)?);
        gate.open();
        Outcome::<()>::Ok(submitter.join().unwrap()?)
    })?;
    assert_eq!(read(&full, &values)?, [3000]);
    Ok(())
}

fn drops_return_while_a_full_raw_stream_blocks_in_the_driver() -> Outcome {
    let device = Device::<Cuda>::open(0)?;
    let (full, gate) = (device.queue("full")?, device.gate()?);
    let (values, dropped, submitted) = (full.zeros::<u32>(1)?, droppable(&device)?, AtomicUsize::new(0));
    let busy = device.queue("busy and exposed")?;
    busy.hold(&gate)?;
    busy.raw()?;
    full.hold(&gate)?;
    // SAFETY: the buffer outlives the work, and nothing else uses it.
    let fill = || unsafe { device.backend().fill(full.raw()?, values.address(), Word::U32(1), 1) };
    thread::scope(|scope| {
        let submitter =
            scope.spawn(|| (0..20_000).try_for_each(|_| fill().map(|()| _ = submitted.fetch_add(1, SeqCst))));
        poll_until(|| Ok(submitted.load(SeqCst) >= 500))?;
        let_it_enter_the_driver();
        drop((dropped, busy));
        assert!(submitted.load(SeqCst) < 20_000);
        gate.open();
        submitter.join().unwrap()
    })?;
    Ok(full.synchronize()?)
}

fn a_host_step_drops_anything_while_a_kernel_loads() -> Outcome {
    let device = Device::<Cuda>::open(0)?;
    let (queue, gate, dropped) = (device.queue("steps")?, device.gate()?, droppable(&device)?);
    queue.hold(&gate)?;
    let step = queue.host_step(move || {
        drop(dropped);
        Ok(())
    })?;
    thread::scope(|scope| {
        let loader = scope.spawn(|| load_add(&device, GpuCode::ptx(PTX), "add").map(drop));
        let_it_enter_the_driver();
        gate.open();
        loader.join().unwrap()
    })?;
    Ok(step.synchronize()?)
}

fn the_first_launch_of_a_kernel_with_a_large_stack_waits_for_nothing() -> Outcome {
    let device = Device::<Cuda>::open(0)?;
    let (deep, gate) = (load_add(&device, GpuCode::ptx(PTX), "deep_stack")?, device.gate()?);
    let (held, free) = (device.queue("held")?, device.queue("free")?);
    let mut values = free.zeros(1)?;
    held.hold(&gate)?;
    free.launch(&deep, Grid::new([1; 3], [1; 3]), (&mut values, 7))?;
    assert_eq!(read(&free, &values)?, [7]);
    gate.open();
    Ok(())
}
