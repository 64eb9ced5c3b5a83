//! Streams of every kind, and the order among them.

use crate::support::*;

pub const TESTS: &[Test] = tests![
    streams_describe_themselves,
    attributes_are_kept_and_copied,
    legacy_stream_orders_blocking_streams,
    per_thread_streams_order_with_the_legacy_stream_only,
    work_runs_in_order_and_outlives_its_stream,
    stream_works_outside_its_context,
    destroyed_and_foreign_handles_are_refused.on_stand_in_only(),
];

unsafe fn streams_describe_themselves() {
    let context = context();
    let (mut least, mut greatest) = (9, 9);
    ok!(cuCtxGetStreamPriorityRange(&mut least, &mut greatest));
    expect_eq!((least, greatest), (0, -5));
    ok!(cuCtxGetStreamPriorityRange(null_mut(), null_mut()));
    for (asked, given) in [(-2, -2), (-99, -5), (3, 0)] {
        let stream = get!(|stream| cuStreamCreateWithPriority(stream, 1, asked));
        expect_eq!(get!(|priority| cuStreamGetPriority(stream, priority)), given);
    }
    let mut ids = std::collections::HashSet::new();
    for (stream, flags) in [(stream(), 1), (blocking_stream(), 0), (LEGACY_STREAM, 0), (PER_THREAD_STREAM, 0)] {
        expect_eq!(get!(|flags| cuStreamGetFlags(stream, flags)), flags, "{stream:?}");
        expect_eq!(get!(|priority| cuStreamGetPriority(stream, priority)), 0);
        expect_eq!(get!(|context| cuStreamGetCtx(stream, context)), context);
        expect_eq!(get!(|device: i32| by_name!(cuStreamGetDevice(stream, device))), 0);
        expect_that!(ids.insert(get!(|id| cuStreamGetId(stream, id))));
        ok!(cuStreamQuery(stream));
    }
    let id = |stream| get!(|id| cuStreamGetId(stream, id));
    expect_eq!(id(NULL_STREAM), id(LEGACY_STREAM));
    expect_eq!(get!(|id: u64| by_name!(cuStreamGetId_ptsz(NULL_STREAM, id))), id(PER_THREAD_STREAM));

    expect!(cuStreamCreate(&mut null_mut(), 2), CUDA_ERROR_INVALID_VALUE);
    expect!(cuStreamCreate(null_mut(), 0), CUDA_ERROR_INVALID_VALUE);
    expect!(cuStreamGetFlags(NULL_STREAM, null_mut()), CUDA_ERROR_INVALID_VALUE);
    for stream in [NULL_STREAM, LEGACY_STREAM, PER_THREAD_STREAM] {
        expect!(cuStreamDestroy_v2(stream), CUDA_ERROR_INVALID_HANDLE, "{stream:?}");
    }
}

unsafe fn attributes_are_kept_and_copied() {
    const ACCESS_POLICY_WINDOW: u32 = 1;
    const SYNCHRONIZATION_POLICY: u32 = 3;
    const PRIORITY: u32 = 8;
    const DOMAIN_MAP: u32 = 9;
    const DOMAIN: u32 = 10;
    context();
    let (first, second) = (get!(|stream| cuStreamCreateWithPriority(stream, 1, -2)), stream());
    let attribute =
        |stream, id: u32| get!(|value: [i64; 8]| by_name!(cuStreamGetAttribute(stream, id, value)))[0] as i32;
    expect_eq!(attribute(first, PRIORITY), -2);
    expect_eq!(attribute(first, SYNCHRONIZATION_POLICY), -1);
    ok!(by_name!(cuStreamSetAttribute(first, SYNCHRONIZATION_POLICY, &[3i64; 8])));
    ok!(cuStreamCopyAttributes(second, first));
    expect_eq!(attribute(second, SYNCHRONIZATION_POLICY), 3);
    expect_eq!(attribute(second, PRIORITY), -2);
    ok!(by_name!(cuStreamSetAttribute(second, PRIORITY, &[-99i64; 8])));
    expect_eq!(get!(|priority| cuStreamGetPriority(second, priority)), -5);
    expect!(by_name!(cuStreamSetAttribute(first, SYNCHRONIZATION_POLICY, &[9i64; 8])), CUDA_ERROR_INVALID_VALUE);
    expect_eq!([ACCESS_POLICY_WINDOW, DOMAIN_MAP, DOMAIN].map(|id| attribute(first, id)), [0, 0x0100, 0]);
    expect!(by_name!(cuStreamGetAttribute(first, 99u32, &mut [0i64; 8])), CUDA_ERROR_INVALID_VALUE);
}

unsafe fn legacy_stream_orders_blocking_streams() {
    context();
    let (blocking, other_blocking, non_blocking, event) = (blocking_stream(), blocking_stream(), stream(), event());
    let gate = Gate::holding(blocking);
    expect!(cuStreamQuery(blocking), CUDA_ERROR_NOT_READY);
    expect!(cuStreamQuery(NULL_STREAM), CUDA_ERROR_NOT_READY);
    ok!(cuStreamQuery(other_blocking));
    ok!(cuEventRecord(event, other_blocking));
    ok!(gate.does_not_block(|| cuEventSynchronize(event)));
    ok!(gate.blocks(|| cuStreamSynchronize(NULL_STREAM)));

    let gate = Gate::holding(NULL_STREAM);
    // With no work of its own, a blocking stream is idle.
    ok!(cuStreamQuery(blocking));
    ok!(gate.does_not_block(|| cuStreamSynchronize(blocking)));
    ok!(cuEventRecord(event, non_blocking));
    ok!(gate.does_not_block(|| cuEventSynchronize(event)));
    ok!(cuEventRecord(event, blocking));
    ok!(gate.blocks(|| cuEventSynchronize(event)));

    let gate = Gate::holding(blocking);
    ok!(cuEventRecord(event, NULL_STREAM));
    ok!(cuEventRecord(event, other_blocking));
    ok!(gate.blocks(|| cuEventSynchronize(event)));

    let gate = Gate::holding(non_blocking);
    ok!(cuEventRecord(event, NULL_STREAM));
    ok!(gate.does_not_block(|| cuStreamSynchronize(LEGACY_STREAM)));
}

unsafe fn per_thread_streams_order_with_the_legacy_stream_only() {
    let context = context();
    let (blocking, event) = (blocking_stream(), event());
    let gate = Gate::holding(PER_THREAD_STREAM);
    expect!(by_name!(cuStreamQuery_ptsz(NULL_STREAM)), CUDA_ERROR_NOT_READY);
    on_another_thread(|| {
        ok!(cuCtxSetCurrent(context));
        ok!(by_name!(cuEventRecord_ptsz(event, NULL_STREAM)));
        ok!(gate.does_not_block(|| by_name!(cuStreamSynchronize_ptsz(NULL_STREAM))));
    });
    ok!(cuEventRecord(event, blocking));
    ok!(gate.does_not_block(|| cuEventSynchronize(event)));
    ok!(by_name!(cuEventRecord_ptsz(event, LEGACY_STREAM)));
    ok!(gate.blocks(|| cuEventSynchronize(event)));

    let gate = Gate::holding(LEGACY_STREAM);
    ok!(cuEventRecord(event, PER_THREAD_STREAM));
    ok!(gate.blocks(|| cuEventSynchronize(event)));
}

unsafe fn work_runs_in_order_and_outlives_its_stream() {
    context();
    let (kernels, number, stream) = (Kernels::load(), upload(&[0u32]), stream());
    let gate = Gate::holding(stream);
    for digit in 1..=4 {
        ok!(kernels.append_digit(stream, number, digit));
    }
    ok!(gate.does_not_block(|| cuStreamDestroy_v2(stream)));
    ok!(gate.blocks(|| cuCtxSynchronize()));
    expect_eq!(download::<u32>(number, 1), [1234]);
}

unsafe fn stream_works_outside_its_context() {
    let primary = context();
    let (kernels, stream, event, memory) = (Kernels::load(), stream(), event(), allocate(4));
    let use_stream = || {
        expect_eq!(get!(|context| cuStreamGetCtx(stream, context)), primary);
        ok!(cuMemsetD32Async(memory, 1, 1, stream));
        ok!(kernels.append_digit(stream, memory, 2));
        ok!(cuEventRecord(event, stream));
        ok!(cuStreamWaitEvent(stream, event, 0));
        ok!(cuStreamSynchronize(stream));
        ok!(cuStreamQuery(stream));
        ok!(cuEventQuery(event));
    };
    on_another_thread(use_stream);
    created_context();
    use_stream();
    on_another_thread(|| {
        ok!(cuEventDestroy_v2(event));
        ok!(cuStreamDestroy_v2(stream));
    });
}

unsafe fn destroyed_and_foreign_handles_are_refused() {
    context();
    let (destroyed, event) = (stream(), event());
    ok!(cuStreamDestroy_v2(destroyed));
    for stream in [destroyed, event.cast(), 0x1234 as CUstream] {
        expect!(cuStreamQuery(stream), CUDA_ERROR_INVALID_HANDLE);
        expect!(cuEventRecord(event, stream), CUDA_ERROR_INVALID_HANDLE);
        expect!(cuMemsetD8Async(allocate(4), 0, 4, stream), CUDA_ERROR_INVALID_HANDLE);
        expect!(cuStreamDestroy_v2(stream), CUDA_ERROR_INVALID_HANDLE);
    }
    ok!(cuEventDestroy_v2(event));
    expect!(cuEventQuery(event), CUDA_ERROR_INVALID_HANDLE);
}
