//! Another library's stream capture survives what this one does meanwhile (law G2).

use std::{ptr::null_mut, sync::mpsc::channel};

use cudarc::driver::{
    CudaContext, DevicePtr,
    sys::{self, CUresult, CUstreamCaptureMode},
};
use gpu_stream_core::{
    Backend, Completions, Device, Error, Event, EventKind, GpuCode, Grid, Stream, StreamKind, StreamOptions, SyncToken,
};
use gpu_stream_cuda::Cuda;

use crate::support::{Outcome, PTX, Test, assert_adds, load_add, read, tests};

pub const TESTS: &[Test] = tests![
    a_bare_query_would_ruin_it,
    queries_and_the_worker_leave_it_intact,
    allocations_frees_and_drops_leave_it_intact,
    a_graph_of_ours_leaves_it_intact,
    trim_and_teardown_leave_it_intact,
    a_queue_refuses_work_while_its_stream_is_captured,
    the_default_queue_refuses_work_while_a_blocking_stream_is_captured,
];

/// Captures in the global mode while `meanwhile` runs on another thread. Gives both outcomes.
fn capture_during(meanwhile: impl FnOnce() -> Outcome + Send) -> Outcome<(CUresult, Outcome)> {
    let stream = CudaContext::new(0)?.new_stream()?;
    let slice = stream.alloc_zeros::<u32>(4)?;
    let (address, handle, mut graph) = (slice.device_ptr(&stream).0, stream.cu_stream(), null_mut());
    // SAFETY: stream and slice outlive the capture, whose graph never runs.
    unsafe {
        sys::cuStreamBeginCapture_v2(handle, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL).result()?;
        let captured = sys::cuMemsetD32Async(address, 1, 4, handle).result();
        let outcome = std::thread::scope(|scope| scope.spawn(meanwhile).join());
        let ended = sys::cuStreamEndCapture(handle, &mut graph);
        if !graph.is_null() {
            sys::cuGraphDestroy(graph).result()?;
        }
        captured?;
        Ok((ended, outcome.unwrap_or_else(|_| Err("it panicked".into()))))
    }
}

pub fn assert_harmless(meanwhile: impl FnOnce() -> Outcome + Send) -> Outcome {
    let (ended, outcome) = capture_during(meanwhile)?;
    assert_eq!(ended, CUresult::CUDA_SUCCESS, "meanwhile: {outcome:?}");
    outcome
}

/// So the other tests can fail. It also shows that our own query leaves the thread's capture mode as it was.
fn a_bare_query_would_ruin_it() -> Outcome {
    let queue = Device::<Cuda>::open(0)?.queue("queue")?;
    let event = queue.raw()?.event(EventKind::Plain)?;
    queue.raw()?.record(&event)?;
    let (ended, _) = capture_during(|| {
        event.is_done()?;
        // SAFETY: the event is alive.
        Ok(unsafe { sys::cuEventQuery(event.cu_event()) }.result()?)
    })?;
    assert_eq!(ended, CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    Ok(())
}

fn queries_and_the_worker_leave_it_intact() -> Outcome {
    let device = Device::<Cuda>::open(0)?;
    let queue = device.queue("queue")?;
    let mut values = queue.zeros::<u32>(4)?;
    assert_harmless(|| {
        let gate = device.gate()?;
        queue.hold(&gate)?;
        let ((), token) = queue.timed(|| queue.fill(&mut values, 1))?;
        let (sender, notified) = channel();
        queue.notify(move |outcome| drop(sender.send(outcome)));
        assert!(!token.is_done()? && !queue.is_done()? && !queue.raw()?.is_done()?);
        gate.open();
        notified.recv()??;
        token.synchronize()?;
        token.elapsed()?;
        queue.raw()?.synchronize()?;
        device.counters();
        Ok(device.synchronize()?)
    })
}

fn allocations_frees_and_drops_leave_it_intact() -> Outcome {
    let device = Device::<Cuda>::open(0)?;
    let add = load_add(&device, GpuCode::ptx(PTX), "add")?;
    assert_harmless(|| {
        let queue = device.queue("queue")?;
        assert_adds(&queue, &add)?;
        let (idle, _pinned) = (queue.zeros::<u8>(64 << 20)?, device.pinned::<u8>(1 << 20)?);
        queue.synchronize()?;
        drop(idle);
        (0..100).try_for_each(|_| queue.zeros::<u32>(4).map(drop))?;
        queue.record(&device.event(EventKind::Timing)?)?;
        drop((queue, device.gate()?));
        device.synchronize()?;
        assert_eq!(device.counters().device_bytes, 0);
        Ok(())
    })
}

fn a_graph_of_ours_leaves_it_intact() -> Outcome {
    let device = Device::<Cuda>::open(0)?;
    let (add, queue) = (load_add(&device, GpuCode::ptx(PTX), "add")?, device.queue("queue")?);
    let mut values = queue.zeros(4)?;
    assert_harmless(|| {
        let recorder = device.record_graph();
        recorder.queue("recorded")?.launch(&add, Grid::linear(4), (&mut values, 1))?;
        queue.replay(&recorder.finish()?)?;
        Ok(device.synchronize()?)
    })
}

fn trim_and_teardown_leave_it_intact() -> Outcome {
    let device = Device::<Cuda>::open(0)?;
    assert_adds(&device.queue("queue")?, &load_add(&device, GpuCode::ptx(PTX), "add")?)?;
    device.gate()?;
    assert_harmless(move || Ok(device.trim()?))
}

/// Captures `stream` during `calls`, each of which must be refused. The capture must survive, and be empty.
fn assert_refused_during_capture<const N: usize>(
    stream: sys::CUstream,
    calls: impl FnOnce() -> [Result<(), Error>; N],
) -> Outcome {
    let (mut graph, mut nodes) = (null_mut(), 0);
    // SAFETY: the stream is alive, and the pointers are valid.
    let outcomes = unsafe {
        sys::cuStreamBeginCapture_v2(stream, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL).result()?;
        let outcomes = calls();
        sys::cuStreamEndCapture(stream, &mut graph).result()?;
        sys::cuGraphGetNodes(graph, null_mut(), &mut nodes).result()?;
        sys::cuGraphDestroy(graph).result()?;
        outcomes
    };
    assert!(
        nodes == 0 && outcomes.iter().all(|outcome| matches!(outcome, Err(Error::Capturing))),
        "{nodes} nodes: {outcomes:?}"
    );
    Ok(())
}

fn a_queue_refuses_work_while_its_stream_is_captured() -> Outcome {
    let device = Device::<Cuda>::open(0)?;
    let (queue, other) = (device.queue("captured")?, device.queue("other")?);
    let (mut values, mut pinned) = (queue.upload(&[7_u32; 4])?, device.pinned(4)?);
    queue.synchronize()?;
    assert_refused_during_capture(queue.raw()?.cu_stream(), || {
        [
            queue.copy(&values, &mut pinned),
            queue.upload_into(&[1; 4], &mut values),
            queue.zeros::<u32>(4).map(drop),
            queue.download(&values).map(drop),
            queue.wait_for([&other]),
            queue.token().map(drop),
            queue.is_done().map(drop),
            queue.synchronize(),
            device.synchronize(),
        ]
    })?;
    assert_eq!((pinned.read()?.to_vec(), read(&queue, &values)?), (vec![0; 4], vec![7; 4]));
    Ok(())
}

fn the_default_queue_refuses_work_while_a_blocking_stream_is_captured() -> Outcome {
    let device = Device::<Cuda>::open(0)?;
    let theirs = device.backend().stream(&StreamOptions::new("theirs").kind(StreamKind::Blocking))?;
    let default = device.default_queue()?;
    let mut values = default.zeros::<u32>(4)?;
    device.synchronize()?;
    assert_refused_during_capture(theirs.cu_stream(), || {
        [default.fill(&mut values, 1), default.is_done().map(drop), default.synchronize(), device.synchronize()]
    })?;
    default.fill(&mut values, 2)?;
    assert_eq!(read(&default, &values)?, [2; 4]);
    Ok(())
}
