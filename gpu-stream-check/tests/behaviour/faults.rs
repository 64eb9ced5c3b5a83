//! Sticky faults.

use crate::support::*;

pub const TESTS: &[Test] = tests![
    fault_fails_every_later_call_on_the_context,
    fault_outlasts_its_context,
    wild_store_is_an_illegal_address.with_finding("out of bounds"),
];

unsafe fn fault_fails_every_later_call_on_the_context() {
    let context = context();
    let (kernels, stream, idle, finished) = (Kernels::load(), stream(), stream(), event());
    let (memory, host) = (allocate(4), pinned::<u32>(1));
    ok!(cuEventRecord(finished, idle));
    ok!(cuEventSynchronize(finished));
    let gate = Gate::holding(stream);
    ok!(kernels.fail(stream));
    ok!(cuStreamWriteValue32_v2(stream, host as CUdeviceptr, 1, 0));
    drop(gate);
    expect!(cuStreamSynchronize(stream), CUDA_ERROR_LAUNCH_FAILED);
    expect_eq!(*host, 0);

    expect!(cuCtxSynchronize(), CUDA_ERROR_LAUNCH_FAILED);
    expect!(cuStreamQuery(idle), CUDA_ERROR_LAUNCH_FAILED);
    expect!(cuEventQuery(finished), CUDA_ERROR_LAUNCH_FAILED);
    expect!(cuEventRecord(finished, idle), CUDA_ERROR_LAUNCH_FAILED);
    expect!(cuStreamWaitEvent(idle, finished, 0), CUDA_ERROR_LAUNCH_FAILED);
    expect!(cuStreamCreate(&mut null_mut(), 0), CUDA_ERROR_LAUNCH_FAILED);
    expect!(cuEventCreate(&mut null_mut(), 0), CUDA_ERROR_LAUNCH_FAILED);
    expect!(cuStreamGetFlags(idle, &mut 0), CUDA_ERROR_LAUNCH_FAILED);
    expect!(cuCtxGetLimit(&mut 0, CUlimit::CU_LIMIT_STACK_SIZE), CUDA_ERROR_LAUNCH_FAILED);
    expect!(kernels.store(idle, memory, 1), CUDA_ERROR_LAUNCH_FAILED);
    expect!(cuMemAlloc_v2(&mut 0, 4), CUDA_ERROR_LAUNCH_FAILED);
    expect!(cuMemAllocAsync(&mut 0, 4, idle), CUDA_ERROR_LAUNCH_FAILED);
    expect!(cuMemGetInfo_v2(&mut 0, &mut 0), CUDA_ERROR_LAUNCH_FAILED);
    expect!(cuMemsetD8Async(memory, 0, 4, idle), CUDA_ERROR_LAUNCH_FAILED);
    expect!(cuMemcpyDtoH_v2(host.cast(), memory, 4), CUDA_ERROR_LAUNCH_FAILED);
    expect!(cuMemFree_v2(memory), CUDA_ERROR_LAUNCH_FAILED);
    expect!(cuMemFreeHost(host.cast()), CUDA_ERROR_LAUNCH_FAILED);
    expect!(cuEventDestroy_v2(finished), CUDA_ERROR_LAUNCH_FAILED);
    expect!(cuStreamDestroy_v2(idle), CUDA_ERROR_LAUNCH_FAILED);

    ok!(cuInit(0));
    ok!(cuDeviceGetCount(&mut 0));
    ok!(cuCtxGetDevice(&mut 0));
    ok!(cuCtxSetCurrent(context));
    ok!(cuCtxPushCurrent_v2(context));
    ok!(cuCtxPopCurrent_v2(null_mut()));
    ok!(cuDevicePrimaryCtxRetain(&mut null_mut(), 0));
    ok!(cuDevicePrimaryCtxReset_v2(0));
    expect!(cuDevicePrimaryCtxRetain(&mut null_mut(), 0), CUDA_ERROR_LAUNCH_FAILED);
    expect!(cuMemAlloc_v2(&mut 0, 4), CUDA_ERROR_CONTEXT_IS_DESTROYED);
}

unsafe fn fault_outlasts_its_context() {
    context();
    let created = created_context();
    ok!(Kernels::load().fail(NULL_STREAM));
    expect!(cuCtxSynchronize(), CUDA_ERROR_LAUNCH_FAILED);
    ok!(cuCtxPopCurrent_v2(null_mut()));
    expect!(cuCtxSynchronize(), CUDA_ERROR_LAUNCH_FAILED);
    expect!(cuMemAlloc_v2(&mut 0, 4), CUDA_ERROR_LAUNCH_FAILED);
    ok!(cuCtxDestroy_v2(created));
    expect!(cuCtxSynchronize(), CUDA_ERROR_LAUNCH_FAILED);
    let mut next: CUcontext = null_mut();
    expect!(by_name!(cuCtxCreate_v2(&raw mut next, 0u32, 0)), CUDA_ERROR_LAUNCH_FAILED);
    ok!(cuDevicePrimaryCtxRelease_v2(0));
    expect!(by_name!(cuCtxCreate_v2(&raw mut next, 0u32, 0)), CUDA_ERROR_LAUNCH_FAILED);
}

unsafe fn wild_store_is_an_illegal_address() {
    context();
    ok!(Kernels::load().store(NULL_STREAM, 0, 1));
    expect!(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
    expect!(cuMemAlloc_v2(&mut 0, 4), CUDA_ERROR_ILLEGAL_ADDRESS);
}
