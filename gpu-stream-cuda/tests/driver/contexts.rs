//! Living beside other CUDA contexts (law S8).

use cudarc::driver::CudaContext;
use gpu_stream_core::{
    Args, Backend, Completions, Device, Event, EventKind, GpuCode, Grid, Stream, StreamKind, StreamOptions, SyncToken,
};
use gpu_stream_cuda::{Cuda, CudarcDevice, CudarcQueue};

use crate::support::{
    Outcome, PTX, Test, beside_cudarc, current_context, device_on, load_add, other_context, read, tests,
};

pub const TESTS: &[Test] = tests![
    another_context_stays_current_through_every_call_and_drop,
    another_context_stays_current_through_modules_regions_and_registrations,
    another_context_stays_current_through_moves_from_and_to_cudarc,
    copies_and_waits_cross_contexts,
    a_thread_goes_on_after_its_current_context_is_destroyed,
];

/// Runs the statements, and checks after each that `context` is still current.
macro_rules! keeping {
    ($context:ident: $($step:stmt;)*) => {$(
        $step
        assert_eq!(current_context(), $context.cu_ctx(), "after `{}`", stringify!($step));
    )*};
}

fn another_context_stays_current_through_every_call_and_drop() -> Outcome {
    let other = other_context()?;
    keeping! { other:
        _ = Cuda::device_count()?;
        let device = Device::<Cuda>::open(0)?;
        let add = load_add(&device, GpuCode::ptx(PTX), "add")?;
        _ = load_add(&device, GpuCode::ptx(PTX), "nonesuch").unwrap_err();
        let queue = device.queue("queue")?;
        let blocking = device.queue(StreamOptions::new("blocking").kind(StreamKind::Blocking))?;
        let default = device.default_queue()?;
        let sibling = queue.sibling()?;
        let (start, end) = (device.event(EventKind::Timing)?, device.event(EventKind::Timing)?);
        let mut pinned = device.pinned::<u32>(4)?;
        let gate = device.gate()?;
        queue.hold(&gate)?;
        gate.open();
        queue.record(&start)?;
        let mut values = queue.upload(&[1, 2, 3, 4])?;
        let mut copy = blocking.zeros(4)?;
        _ = queue.zeros::<u8>(1 << 50).unwrap_err();
        queue.fill(values.slice_mut(..1)?, 0)?;
        queue.launch(&add, Grid::linear(4), (&mut values, 10))?;
        blocking.copy(&values, &mut copy)?;
        default.copy(&copy, &mut pinned)?;
        assert_eq!(*pinned.read()?, [10, 12, 13, 14]);
        queue.record(&end)?;
        sibling.wait(&end)?;
        _ = end.is_done()?;
        end.synchronize()?;
        _ = end.elapsed_since(&start)?;
        _ = sibling.raw()?.is_done()?;
        sibling.raw()?.synchronize()?;
        default.raw()?.synchronize()?;
        queue.token()?.synchronize()?;
        let recorder = device.record_graph();
        recorder.queue("recorded")?.launch(&add, Grid::linear(4), (&mut values, 10))?;
        let graph = recorder.finish()?;
        queue.replay(&graph)?;
        assert_eq!(read(&queue, &values)?, [20, 22, 23, 24]);
        _ = device.counters();
        drop(graph);
        drop((values, copy, pinned));
        drop((start, end));
        drop(gate);
        drop(add);
        device.trim()?;
        drop(queue);
        drop(blocking);
        drop(default);
        drop(sibling);
        drop(device);
    }
    Ok(())
}

fn another_context_stays_current_through_modules_regions_and_registrations() -> Outcome {
    let other = other_context()?;
    keeping! { other:
        let device = Device::<Cuda>::open(0)?;
        let queue = device.queue("queue")?;
        // SAFETY: it is PTX.
        let module = unsafe { device.module(GpuCode::ptx(PTX)) }?;
        let add = module.function("add")?;
        _ = module.function("nonesuch").unwrap_err();
        _ = module.global::<u32>("nonesuch").unwrap_err();
        _ = device.free_memory()?;
        let mut host = device.register(vec![1_u32, 2, 3, 4])?;
        let values = std::sync::Arc::new(queue.zeros::<u32>(4)?);
        // SAFETY: its owner keeps the memory, which is used only through the result from now on.
        let mut borrowed = unsafe { queue.borrow_raw::<u32, _>(values.address(), 4, values.clone()) }?;
        queue.copy_2d(host.pitched(1, 2, 2)?, borrowed.pitched_mut(1, 2, 3)?)?;
        let arguments = Args::new().write(&mut borrowed).scalar(4_usize).scalar(10_u32);
        // SAFETY: these are its parameters, and it stays within the length.
        unsafe { queue.launch_with(&add, Grid::linear(4).cooperative(), arguments) }?;
        queue.copy(&borrowed, &mut host)?;
        assert_eq!(*host.read()?, [11, 10, 10, 13]);
        drop((borrowed, host));
        drop((add, module));
        device.synchronize()?;
        device.trim()?;
    }
    Ok(())
}

fn another_context_stays_current_through_moves_from_and_to_cudarc() -> Outcome {
    let context = CudaContext::new(0)?;
    let stream = context.new_stream()?;
    let (slice, empty) = (stream.clone_htod(&[5_u32])?, stream.null::<u32>()?);
    let other = other_context()?;
    keeping! { other:
        let device = device_on(&context)?;
        let queue = device.queue_on_cudarc(stream, "theirs")?;
        _ = queue.import(empty)?;
        let buffer = queue.import(slice)?;
        let slice = queue.export(buffer)?;
        drop(queue.import(slice)?);
        device.synchronize()?;
        drop(queue);
        drop(device);
    }
    Ok(())
}

/// Two contexts on one GPU make the driver calls that two GPUs would.
fn copies_and_waits_cross_contexts() -> Outcome {
    let (_context, near) = beside_cudarc()?;
    let far = device_on(&other_context()?)?;
    let (here, there) = (near.queue("here")?, far.queue("there")?);
    let add = load_add(&far, GpuCode::ptx(PTX), "add")?;
    let mut values = here.upload(&Vec::from_iter(0..1 << 20))?;
    let mut visitor = there.zeros(values.len())?;
    for _ in 0..8 {
        there.copy(&values, &mut visitor)?;
        there.launch(&add, Grid::linear(visitor.len()), (&mut visitor, 1))?;
        here.copy(&visitor, &mut values)?;
    }
    assert!(read(&here, &values)?.into_iter().eq(8..8 + (1 << 20)));
    there.copy_2d(values.pitched(2, 2, 5)?, visitor.pitched_mut(2, 2, 3)?)?;
    here.copy_2d(visitor.pitched(1, 3, 2)?, values.pitched_mut(1, 3, 1)?)?;
    assert_eq!(here.download(values.slice(..4)?)?.synchronize()?, [8, 10, 14, 11]);
    far.synchronize()?;
    Ok(near.synchronize()?)
}

fn a_thread_goes_on_after_its_current_context_is_destroyed() -> Outcome {
    let (lasting, brief) = (Device::<Cuda>::open(0)?.queue("lasting")?, device_on(&other_context()?)?);
    let (first, turn) = (brief.queue("brief")?, &std::sync::Barrier::new(2));
    std::thread::scope(|scope| {
        let user = scope.spawn(move || -> Outcome {
            // The thread has no context yet, so this one stays current.
            let used = first.zeros::<u8>(4).and_then(|_| first.synchronize());
            drop(first);
            turn.wait();
            turn.wait();
            used?;
            for round in 0..200 {
                assert_eq!(read(&lasting, &lasting.upload(&[round])?)?, [round]);
            }
            Device::<Cuda>::open(0)?;
            Ok(())
        });
        turn.wait();
        drop(brief);
        turn.wait();
        user.join().unwrap()
    })
}
