//! Contexts, streams and memory, from cudarc and to it.

use cudarc::driver::{CudaContext, DevicePtr, DriverError, sys::CUresult};
use gpu_stream_core::{Completions, Device, Error, Stream, StreamKind, StreamOptions, SyncToken};
use gpu_stream_cuda::{Cuda, CudarcDevice, CudarcQueue};

use crate::support::{Outcome, Test, beside_cudarc, device_on, give_others_a_turn, other_context, read, tests};

pub const TESTS: &[Test] = tests![
    their_event_tracking_stays_as_it_was,
    a_queue_on_their_stream_shares_its_order,
    a_queue_on_their_stream_has_its_kind_and_priority,
    our_stream_outlives_its_queue_and_device,
    a_slice_moves_in_and_out_without_a_copy,
    an_import_follows_their_work,
    an_import_follows_work_on_a_slice_of_another_handle,
    an_import_does_not_stall_their_stream,
    their_deferred_error_stays_theirs,
    their_work_follows_an_export,
    an_exported_slice_outlives_the_device,
    empty_slices_move_both_ways,
    a_refused_move_gives_the_memory_back,
];

fn their_event_tracking_stays_as_it_was() -> Outcome {
    let (context, device) = beside_cudarc()?;
    let queue = device.queue_on_cudarc(context.new_stream()?, "theirs")?;
    drop(queue.export(queue.import(context.default_stream().alloc_zeros::<u32>(4)?)?)?);
    assert!(context.is_event_tracking());
    drop((queue, device));
    assert!(context.is_event_tracking());
    context.check_err()?;
    assert!(Device::<Cuda>::open(0)?.backend().context().is_managing_stream_synchronization());

    // SAFETY: the context has no slices left.
    unsafe { context.disable_event_tracking() };
    let _device = device_on(&context)?;
    assert!(!context.is_event_tracking());
    Ok(())
}

fn a_queue_on_their_stream_shares_its_order() -> Outcome {
    let (context, device) = beside_cudarc()?;
    let stream = context.new_stream()?;
    let queue = device.queue_on_cudarc(stream.clone(), "theirs")?;
    assert_eq!(queue.raw()?.cu_stream(), stream.cu_stream());
    queue.zeros::<u32>(4)?;
    queue.synchronize()?;

    // The gate reaches the stream behind the queue's back, as cudarc's own work does.
    let (other, gate) = (device.queue("other")?, device.gate()?);
    other.hold(&gate)?;
    stream.join(other.raw()?.cudarc())?;
    let token = queue.token()?;
    give_others_a_turn(&device)?;
    assert!(!token.is_done()? && !queue.is_done()?);
    gate.open();
    token.synchronize()?;

    drop((token, queue));
    assert_eq!(stream.clone_dtoh(&stream.clone_htod(&[5_u32])?)?, [5]);
    Ok(())
}

fn a_queue_on_their_stream_has_its_kind_and_priority() -> Outcome {
    let (context, device) = beside_cudarc()?;
    let urgent = device.queue_on_cudarc(context.new_stream_with_priority(-1)?, "urgent")?;
    assert_eq!((urgent.kind(), urgent.priority()), (StreamKind::NonBlocking, -1));
    let blocking = device.queue(StreamOptions::new("blocking").kind(StreamKind::Blocking))?;
    assert_eq!(device.queue_on_cudarc(blocking.raw()?.cudarc().clone(), "again")?.kind(), StreamKind::Blocking);
    assert_eq!(device.queue_on_cudarc(context.default_stream(), "default")?.id(), device.default_queue()?.id());
    let per_thread = device.queue_on_cudarc(context.per_thread_stream(), "per thread").unwrap_err();
    assert!(per_thread.to_string().contains("per-thread"), "{per_thread}");
    Ok(())
}

fn our_stream_outlives_its_queue_and_device() -> Outcome {
    for kind in [StreamKind::NonBlocking, StreamKind::Blocking, StreamKind::LegacyDefault] {
        let stream = Device::<Cuda>::open(0)?.queue(StreamOptions::new("ours").kind(kind))?.raw()?.cudarc().clone();
        assert_eq!(stream.clone_dtoh(&stream.clone_htod(&[5_u32])?)?, [5]);
        stream.synchronize()?;
    }
    Ok(())
}

fn a_slice_moves_in_and_out_without_a_copy() -> Outcome {
    let (context, device) = beside_cudarc()?;
    let (stream, queue) = (context.new_stream()?, device.queue("ours")?);
    let slice = stream.clone_htod(&[1_u32, 2, 3])?;
    let address = slice.device_ptr(&stream).0;
    let mut buffer = queue.import(slice)?;
    assert_eq!((buffer.address().0, device.counters().device_bytes), (address, 12));
    queue.fill(buffer.slice_mut(2..)?, 9)?;
    let slice = queue.export(buffer)?;
    assert_eq!((slice.device_ptr(&stream).0, device.counters().device_bytes), (address, 0));
    assert_eq!(stream.clone_dtoh(&slice)?, [1, 2, 9]);

    drop(queue.import(slice)?);
    device.trim()?;
    assert_eq!(device.counters().device_bytes, 0);
    Ok(context.check_err()?)
}

fn an_import_follows_their_work() -> Outcome {
    let (context, device) = beside_cudarc()?;
    let (own, other, queue) = (context.new_stream()?, context.new_stream()?, device.queue("ours")?);
    for writer in [&own, &other] {
        let (sevens, mut slice) = (own.clone_htod(&[7_u32; 4])?, own.alloc_zeros::<u32>(4)?);
        own.synchronize()?;
        let gate = device.gate()?;
        device.queue_on_cudarc(writer.clone(), "writer")?.hold(&gate)?;
        writer.memcpy_dtod(&sevens, &mut slice)?;

        let (buffer, mut seen) = (queue.import(slice)?, queue.zeros(4)?);
        queue.copy(&buffer, &mut seen)?;
        give_others_a_turn(&device)?;
        assert!(!queue.is_done()?);
        gate.open();
        assert_eq!(read(&queue, &seen)?, [7; 4]);
    }
    Ok(())
}

fn an_import_does_not_stall_their_stream() -> Outcome {
    let (context, device) = beside_cudarc()?;
    let (stream, queue) = (context.new_stream()?, device.queue("ours")?);
    let (slice, gate) = (stream.alloc_zeros::<u32>(4)?, device.gate()?);
    queue.hold(&gate)?;
    let _buffer = queue.import(slice)?;
    stream.synchronize()?;
    assert!(!queue.is_done()?);
    gate.open();
    Ok(device.synchronize()?)
}

fn their_work_follows_an_export() -> Outcome {
    let (context, device) = beside_cudarc()?;
    let (stream, writer, exporter) = (context.new_stream()?, device.queue("writer")?, device.queue("exporter")?);
    let (mut buffer, mut seen) = (writer.zeros::<u32>(4)?, stream.alloc_zeros::<u32>(4)?);
    let gate = device.gate()?;
    writer.hold(&gate)?;
    writer.fill(&mut buffer, 7)?;

    let slice = exporter.export(buffer)?;
    stream.memcpy_dtod(&slice, &mut seen)?;
    let copied = stream.record_event(None)?;
    give_others_a_turn(&device)?;
    assert!(!copied.try_is_complete()?);
    gate.open();
    assert_eq!(stream.clone_dtoh(&seen)?, [7; 4]);
    Ok(())
}

fn an_exported_slice_outlives_the_device() -> Outcome {
    let (context, device) = beside_cudarc()?;
    let queue = device.queue("ours")?;
    let slice = queue.export(queue.upload(&[1_u32, 2, 3])?)?;
    device.synchronize()?;
    drop((queue, device));
    assert_eq!(context.new_stream()?.clone_dtoh(&slice)?, [1, 2, 3]);
    drop(slice);
    Ok(context.synchronize()?)
}

fn empty_slices_move_both_ways() -> Outcome {
    let (context, device) = beside_cudarc()?;
    let queue = device.queue("ours")?;
    let buffer = queue.import(context.new_stream()?.null::<u32>()?)?;
    assert!(buffer.is_empty());
    assert!(queue.export(buffer)?.is_empty());
    Ok(context.synchronize()?)
}

fn a_refused_move_gives_the_memory_back() -> Outcome {
    let (_context, device) = beside_cudarc()?;
    let queue = device.queue("ours")?;
    let mut front = queue.upload(&[1_u32, 2, 3])?;
    let _back = front.split_off(2)?;
    let refused = queue.export(front).unwrap_err();
    assert!(matches!(refused.error, Error::StillShared { .. }), "{refused}");
    assert_eq!(read(&queue, &refused.value)?, [1, 2]);

    let elsewhere = other_context()?.new_stream()?;
    assert!(matches!(device.queue_on_cudarc(elsewhere.clone(), ""), Err(Error::WrongDevice { what: "stream" })));
    let refused = queue.import(elsewhere.clone_htod(&[5_u32])?).unwrap_err();
    assert!(matches!(refused.error, Error::WrongDevice { what: "slice" }), "{refused}");
    assert_eq!(elsewhere.clone_dtoh(&refused.value)?, [5]);
    Ok(())
}

/// That handle has made no stream, so cudarc itself would not wait for the slice's events.
fn an_import_follows_work_on_a_slice_of_another_handle() -> Outcome {
    let (context, device) = (CudaContext::new(0)?, Device::<Cuda>::open(0)?);
    let (writer, importer, gate) = (device.queue("writer")?, device.queue("importer")?, device.gate()?);
    let stream = context.default_stream();
    let (sevens, mut slice) = (stream.clone_htod(&[7_u32; 4])?, stream.alloc_zeros::<u32>(4)?);
    context.synchronize()?;
    writer.hold(&gate)?;
    writer.raw()?.cudarc().memcpy_dtod(&sevens, &mut slice)?;
    let download = importer.download(&importer.import(slice)?)?;
    give_others_a_turn(&device)?;
    assert!(!download.is_done()? && !context.is_in_multi_stream_mode());
    gate.open();
    assert_eq!(download.synchronize()?, [7; 4]);
    Ok(())
}

fn their_deferred_error_stays_theirs() -> Outcome {
    let (context, theirs) = (CudaContext::new(0)?, DriverError(CUresult::CUDA_ERROR_INVALID_HANDLE));
    let slice = context.new_stream()?.clone_htod(&[5_u32])?;
    context.record_err::<()>(Err(theirs));
    let device = device_on(&context)?;
    let queue = device.queue("ours")?;
    let buffer = queue.import(queue.export(queue.import(slice)?)?)?;
    assert_eq!(read(&queue, &buffer)?, [5]);
    drop((buffer, queue));
    device.trim()?;
    drop(device);
    assert_eq!(context.check_err(), Err(theirs));
    Ok(())
}
