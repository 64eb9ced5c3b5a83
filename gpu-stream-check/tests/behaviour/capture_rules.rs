//! Stream capture: which calls it forbids.

use std::ffi::c_void;

use CUresult::{
    CUDA_ERROR_INVALID_VALUE as INVALID, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT as IMPLICIT,
    CUDA_ERROR_STREAM_CAPTURE_INVALIDATED as RUINED, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED as UNSUPPORTED,
    CUDA_SUCCESS as OK,
};

use crate::{graph_support::*, support::*};

pub const TESTS: &[Test] = tests![
    unsafe_calls_ruin_a_strict_capture,
    other_calls_leave_a_capture_intact,
    modes_of_capture_and_thread_decide_who_is_restricted,
    some_calls_on_a_captured_stream_ruin_it_in_any_mode,
    legacy_stream_is_unusable_beside_a_blocking_capture,
    ruined_capture_refuses_work,
    of_bad_arguments_only_those_of_a_launch_ruin_a_capture,
];

/// Calls, each with its text.
macro_rules! calls {
    ($($call:expr),* $(,)?) => { [$((stringify!($call), &(|| $call) as &dyn Fn() -> CUresult)),*] };
}

/// What `call` returns during a capture, and what the end of that returns.
unsafe fn during(stream: CUstream, mode: Mode, call: impl FnOnce() -> CUresult) -> (CUresult, CUresult) {
    ok!(cuStreamBeginCapture_v2(stream, mode));
    (call(), end_capture(stream))
}

unsafe fn module() -> CUmodule {
    get!(|module| cuModuleLoadData(module, concat!(include_str!("kernels.ptx"), "\0").as_ptr().cast()))
}

unsafe fn unsafe_calls_ruin_a_strict_capture() {
    context();
    let (stream, other, event, memory, host) = (stream(), stream(), event(), allocate(4), pinned::<u32>(1));
    let pooled = get!(|address| cuMemAllocAsync(address, 4, other));
    let (mut properties, loaded, executable) = ([0u32; 22], module(), instantiate(graph()));
    (properties[0], properties[2]) = (1, 1);
    let [pool, spare_pool] = [(); 2].map(|()| get!(|pool| cuMemPoolCreate(pool, properties.as_ptr().cast())));
    let [registered, unregistered] = [(); 2].map(|()| vec![0u8; 1 << 20].leak().as_mut_ptr().cast::<c_void>());
    ok!(cuMemHostRegister_v2(registered, 4096, 0));
    ok!(cuEventRecord(event, other));
    ok!(cuCtxSynchronize());
    for (text, call) in calls![
        cuMemAlloc_v2(&mut 0, 4),
        cuMemAllocPitch_v2(&mut 0, &mut 0, 4, 4, 4),
        cuMemAllocManaged(&mut 0, 4, 1),
        cuMemHostAlloc(&mut null_mut(), 4, 0),
        cuMemAllocHost_v2(&mut null_mut(), 4),
        cuMemFree_v2(memory),
        cuMemFreeHost(host.cast()),
        cuMemHostRegister_v2(unregistered, 4096, 0),
        cuMemHostUnregister(registered),
        cuMemAllocAsync(&mut 0, 4, other),
        cuMemAllocFromPoolAsync(&mut 0, 4, pool, other),
        cuMemFreeAsync(pooled, other),
        cuMemPoolTrimTo(pool, 0),
        cuMemPoolCreate(&mut null_mut(), properties.as_ptr().cast()),
        cuMemPoolSetAttribute(pool, CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, parameter(&0u64)),
        cuMemPoolDestroy(spare_pool),
        cuModuleUnload(loaded),
        cuCtxSetLimit(CUlimit::CU_LIMIT_STACK_SIZE, 2048),
        try_instantiate(graph(), 0),
        cuGraphExecDestroy(executable),
        cuStreamSynchronize(other),
        cuStreamQuery(other),
        cuEventQuery(event),
        cuEventSynchronize(event),
    ] {
        expect_eq!(during(stream, THREAD_LOCAL, call), (UNSUPPORTED, RUINED), "{text}");
        expect_eq!(during(stream, RELAXED, call), (OK, OK), "{text}");
    }
}

unsafe fn other_calls_leave_a_capture_intact() {
    context();
    let (kernels, stream, other, event, word) = (Kernels::load(), stream(), stream(), event(), upload(&[0u32]));
    let graph = capture(stream, || ok!(kernels.store(stream, word, 1)));
    let (executable, host) = (instantiate(graph), Box::into_raw(Box::new(0u32)).cast::<c_void>());
    ok!(cuEventRecord(event, other));
    ok!(cuCtxSynchronize());
    for (text, call) in calls![
        by_name!(cuEventElapsedTime(&mut 0f32, event, event)),
        cuStreamDestroy_v2(crate::support::stream()),
        cuEventDestroy_v2(crate::support::event()),
        cuMemGetInfo_v2(&mut 0, &mut 0),
        cuModuleLoadData(&mut null_mut(), concat!(include_str!("kernels.ptx"), "\0").as_ptr().cast()),
        cuMemsetD32_v2(word, 0, 1),
        cuMemcpyHtoD_v2(word, host, 4),
        cuMemcpyDtoH_v2(host, word, 4),
        cuMemcpyDtoHAsync_v2(host, word, 4, other),
        kernels.store(other, word, 1),
        cuGraphLaunch(executable, other),
        cuGraphDestroy(graph),
        cuDeviceGraphMemTrim(0),
    ] {
        expect_eq!(during(stream, GLOBAL, call), (OK, OK), "{text}");
    }
}

unsafe fn modes_of_capture_and_thread_decide_who_is_restricted() {
    let (context, stream, event) = (context(), stream(), event());
    ok!(cuEventRecord(event, stream));
    ok!(cuCtxSynchronize());
    let query_as = |mut mode| {
        ok!(cuCtxSetCurrent(context));
        ok!(cuThreadExchangeStreamCaptureMode(&mut mode));
        expect_eq!(mode, GLOBAL);
        let status = cuEventQuery(event);
        ok!(cuThreadExchangeStreamCaptureMode(&mut mode));
        status
    };
    let outcome = |is_refused| if is_refused { (UNSUPPORTED, RUINED) } else { (OK, OK) };
    for of_capture in [GLOBAL, THREAD_LOCAL, RELAXED] {
        for of_thread in [GLOBAL, THREAD_LOCAL, RELAXED] {
            let here = during(stream, of_capture, || query_as(of_thread));
            expect_eq!(here, outcome(of_capture != RELAXED && of_thread != RELAXED), "{of_capture:?} {of_thread:?}");
            let elsewhere = during(stream, of_capture, || {
                let mut status = OK;
                on_another_thread(|| status = query_as(of_thread));
                status
            });
            expect_eq!(elsewhere, outcome(of_capture == GLOBAL && of_thread == GLOBAL), "{of_capture:?} {of_thread:?}");
        }
    }
}

unsafe extern "C" fn callback(_: CUstream, _: CUresult, _: *mut c_void) {}

unsafe fn some_calls_on_a_captured_stream_ruin_it_in_any_mode() {
    context();
    let (stream, word) = (stream(), allocate(4));
    let executable = instantiate(capture(stream, || ok!(cuMemsetD32Async(word, 1, 1, stream))));
    for (text, call) in calls![
        cuStreamSynchronize(stream),
        cuStreamQuery(stream),
        cuCtxSynchronize(),
        cuStreamAddCallback(stream, Some(callback), null_mut(), 0),
        cuGraphLaunch(executable, stream),
        cuGraphUpload(executable, stream),
    ] {
        expect_eq!(during(stream, RELAXED, call), (UNSUPPORTED, RUINED), "{text}");
    }
    created_context();
    expect_eq!(during(stream, GLOBAL, || cuCtxSynchronize()), (OK, OK));
    expect_eq!(during(stream, GLOBAL, || cuMemAlloc_v2(&mut 0, 4)), (UNSUPPORTED, RUINED));
}

unsafe fn legacy_stream_is_unusable_beside_a_blocking_capture() {
    context();
    let (kernels, blocking, stream, word, event) =
        (Kernels::load(), blocking_stream(), stream(), upload(&[0]), event());
    for (text, call) in calls![
        kernels.store(NULL_STREAM, word, 1),
        cuMemsetD32_v2(word, 0, 1),
        cuMemcpyDtoH_v2((&raw mut *Box::new(0u32)).cast(), word, 4),
        cuEventRecord(event, NULL_STREAM),
        cuStreamWaitEvent(NULL_STREAM, event, 0),
        cuStreamQuery(NULL_STREAM),
        cuStreamSynchronize(NULL_STREAM),
    ] {
        expect_eq!(during(blocking, RELAXED, call), (IMPLICIT, RUINED), "{text}");
        expect_eq!(during(stream, RELAXED, call), (OK, OK), "{text}");
    }
    expect_eq!(during(blocking, GLOBAL, || cuStreamQuery(NULL_STREAM)), (IMPLICIT, RUINED));
    expect_eq!(during(blocking, GLOBAL, || cuStreamIsCapturing(NULL_STREAM, &mut { ACTIVE })), (IMPLICIT, OK));
}

unsafe fn ruined_capture_refuses_work() {
    context();
    let (stream, side, late, word, event) = (stream(), stream(), stream(), allocate(4), event());
    ok!(cuStreamBeginCapture_v2(stream, GLOBAL));
    ok!(cuEventRecord(event, stream));
    ok!(cuStreamWaitEvent(side, event, 0));
    expect_eq!(cuStreamQuery(side), UNSUPPORTED);
    expect_eq!([capturing(stream), capturing(side)], [INVALIDATED; 2]);
    expect_eq!(cuMemsetD32Async(word, 1, 1, stream), RUINED);
    expect_eq!(cuStreamWaitEvent(late, event, 0), INVALID);
    expect_eq!(cuEventRecord(event, side), RUINED);
    expect_eq!(cuStreamSynchronize(stream), UNSUPPORTED);
    expect_eq!(cuMemAlloc_v2(&mut 0, 4), UNSUPPORTED);
    expect_eq!(end_capture(stream), RUINED);
    ok!(cuStreamSynchronize(side));
}

unsafe fn of_bad_arguments_only_those_of_a_launch_ruin_a_capture() {
    context();
    let (kernels, stream, word) = (Kernels::load(), stream(), allocate(4));
    let pooled = get!(|address| cuMemAllocAsync(address, 4, stream));
    expect_eq!(during(stream, GLOBAL, || cuMemsetD32Async(word + 1, 1, 1, stream)), (INVALID, OK));
    expect_eq!(during(stream, GLOBAL, || cuMemFreeAsync(pooled, stream)), (INVALID, OK));
    let launch_no_blocks = || cuLaunchKernel(kernels.fail, 0, 1, 1, 1, 1, 1, 0, stream, null_mut(), null_mut());
    expect_eq!(during(stream, GLOBAL, launch_no_blocks), (INVALID, RUINED));
}
