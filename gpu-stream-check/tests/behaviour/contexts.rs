//! Initialisation, primary and created contexts, and their settings.

use crate::support::*;

pub const TESTS: &[Test] = tests![
    calls_fail_before_init,
    calls_fail_without_a_context,
    primary_context_is_counted,
    primary_context_resets,
    created_contexts_form_a_stack,
    destroying_a_context_frees_what_it_owns,
    limits_and_configurations_are_kept,
    synchronize_waits_for_its_own_context_only,
    peer_access_needs_another_device,
    peer_access_is_enabled_once.with_two_devices(),
    destroyed_context_is_refused.on_stand_in_only(),
    forked_child_cannot_use_the_driver,
    child_forked_before_init_can_use_the_driver,
];

unsafe fn current() -> CUcontext {
    get!(|context| cuCtxGetCurrent(context))
}

/// The flags, and whether it is active.
unsafe fn primary_state() -> (u32, i32) {
    let mut state = (99, 99);
    ok!(cuDevicePrimaryCtxGetState(0, &mut state.0, &mut state.1));
    state
}

unsafe fn calls_fail_before_init() {
    expect_that!(get!(|version| cuDriverGetVersion(version)) >= 12000);
    expect!(cuDriverGetVersion(null_mut()), CUDA_ERROR_INVALID_VALUE);
    expect!(cuDeviceGetCount(&mut 0), CUDA_ERROR_NOT_INITIALIZED);
    expect!(cuDeviceGet(&mut 0, 0), CUDA_ERROR_NOT_INITIALIZED);
    expect!(cuCtxGetCurrent(&mut null_mut()), CUDA_ERROR_NOT_INITIALIZED);
    expect!(cuCtxSetCurrent(null_mut()), CUDA_ERROR_NOT_INITIALIZED);
    expect!(cuDevicePrimaryCtxRetain(&mut null_mut(), 0), CUDA_ERROR_NOT_INITIALIZED);
    expect!(cuMemAlloc_v2(&mut 0, 4), CUDA_ERROR_NOT_INITIALIZED);
    expect!(cuStreamSynchronize(NULL_STREAM), CUDA_ERROR_NOT_INITIALIZED);
    expect!(cuInit(1), CUDA_ERROR_INVALID_VALUE);
    ok!(cuInit(0));
    ok!(cuInit(0));
}

unsafe fn calls_fail_without_a_context() {
    ok!(cuInit(0));
    expect_that!(current().is_null());
    ok!(cuCtxSetCurrent(null_mut()));
    expect!(cuCtxGetCurrent(null_mut()), CUDA_ERROR_INVALID_VALUE);
    expect!(cuCtxPopCurrent_v2(&mut null_mut()), CUDA_ERROR_INVALID_CONTEXT);
    expect!(cuCtxPushCurrent_v2(null_mut()), CUDA_ERROR_INVALID_VALUE);
    expect!(cuCtxDestroy_v2(null_mut()), CUDA_ERROR_INVALID_VALUE);
    expect!(cuCtxGetDevice(&mut 0), CUDA_ERROR_INVALID_CONTEXT);
    expect!(cuCtxGetFlags(&mut 0), CUDA_ERROR_INVALID_CONTEXT);
    expect!(cuCtxGetApiVersion(null_mut(), &mut 0), CUDA_ERROR_INVALID_CONTEXT);
    expect!(cuCtxGetStreamPriorityRange(&mut 0, &mut 0), CUDA_ERROR_INVALID_CONTEXT);
    expect!(cuCtxSynchronize(), CUDA_ERROR_INVALID_CONTEXT);
    expect!(cuStreamCreate(&mut null_mut(), 0), CUDA_ERROR_INVALID_CONTEXT);
    expect!(cuStreamQuery(NULL_STREAM), CUDA_ERROR_INVALID_CONTEXT);
    expect!(cuStreamSynchronize(PER_THREAD_STREAM), CUDA_ERROR_INVALID_CONTEXT);
    expect!(cuEventCreate(&mut null_mut(), 0), CUDA_ERROR_INVALID_CONTEXT);
    expect!(cuMemAlloc_v2(&mut 0, 4), CUDA_ERROR_INVALID_CONTEXT);
    expect!(cuMemAllocManaged(&mut 0, 4, 1), CUDA_ERROR_INVALID_CONTEXT);
    expect!(cuMemHostAlloc(&mut null_mut(), 4, 0), CUDA_ERROR_INVALID_CONTEXT);
    expect!(cuMemGetInfo_v2(&mut 0, &mut 0), CUDA_ERROR_INVALID_CONTEXT);
}

unsafe fn primary_context_is_counted() {
    const MAP_HOST: u32 = 8;
    ok!(cuInit(0));
    expect_eq!(primary_state(), (0, 0));
    expect!(cuDevicePrimaryCtxRelease_v2(0), CUDA_ERROR_INVALID_CONTEXT);
    expect!(cuDevicePrimaryCtxRetain(&mut null_mut(), 99), CUDA_ERROR_INVALID_DEVICE);
    expect!(cuDevicePrimaryCtxRetain(null_mut(), 0), CUDA_ERROR_INVALID_VALUE);
    expect!(cuDevicePrimaryCtxSetFlags_v2(0, 0x1000), CUDA_ERROR_INVALID_VALUE);
    expect!(cuDevicePrimaryCtxSetFlags_v2(0, 3), CUDA_ERROR_INVALID_VALUE);
    ok!(cuDevicePrimaryCtxSetFlags_v2(0, 4));
    let primary = get!(|context| cuDevicePrimaryCtxRetain(context, 0));
    expect_that!(current().is_null());
    expect_eq!(primary_state(), (4, 1));
    expect_eq!(context(), primary);
    expect_eq!(get!(|flags| cuCtxGetFlags(flags)), 4 | MAP_HOST);
    ok!(cuDevicePrimaryCtxSetFlags_v2(0, 2));
    expect_eq!(get!(|flags| cuCtxGetFlags(flags)), 2 | MAP_HOST);
    expect_eq!(get!(|version| cuCtxGetApiVersion(primary, version)), 3020);
    expect!(cuCtxDestroy_v2(primary), CUDA_ERROR_INVALID_CONTEXT);

    ok!(cuDevicePrimaryCtxRelease_v2(0));
    expect_eq!(primary_state(), (2, 1));
    ok!(cuDevicePrimaryCtxRelease_v2(0));
    expect_eq!(primary_state(), (0, 0));
    expect_eq!(current(), primary);
    expect!(cuMemAlloc_v2(&mut 0, 4), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    expect!(cuCtxSynchronize(), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    expect_eq!(get!(|device| cuCtxGetDevice(device)), 0);
    ok!(cuCtxSetCurrent(primary));
    expect_eq!(get!(|context| cuDevicePrimaryCtxRetain(context, 0)), primary);
    allocate(4);
}

unsafe fn primary_context_resets() {
    let primary = context();
    let id = get!(|id| cuCtxGetId(primary, id));
    let memory = allocate(4);
    ok!(cuCtxSetLimit(CUlimit::CU_LIMIT_STACK_SIZE, 2048));
    ok!(cuDevicePrimaryCtxReset_v2(0));
    expect_eq!(primary_state(), (0, 0));
    expect_eq!(current(), primary);
    expect!(cuMemAlloc_v2(&mut 0, 4), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    expect_eq!(context(), primary);
    expect_that!(get!(|id| cuCtxGetId(primary, id)) != id);
    expect!(cuMemFree_v2(memory), CUDA_ERROR_INVALID_VALUE);
    expect_eq!(get!(|bytes| cuCtxGetLimit(bytes, CUlimit::CU_LIMIT_STACK_SIZE)), 1024);
    // The reset released nothing.
    ok!(cuDevicePrimaryCtxRelease_v2(0));
    expect_eq!(primary_state(), (0, 1));
    ok!(cuDevicePrimaryCtxRelease_v2(0));
    expect!(cuDevicePrimaryCtxRelease_v2(0), CUDA_ERROR_INVALID_CONTEXT);
    ok!(cuDevicePrimaryCtxReset_v2(0));
}

unsafe fn created_contexts_form_a_stack() {
    ok!(cuInit(0));
    let mut unused: CUcontext = null_mut();
    expect!(by_name!(cuCtxCreate_v2(&raw mut unused, 0u32, 99)), CUDA_ERROR_INVALID_DEVICE);
    expect!(by_name!(cuCtxCreate_v2(&raw mut unused, 0x1000u32, 0)), CUDA_ERROR_INVALID_VALUE);
    let first = created_context();
    let second = get!(|context: CUcontext| by_name!(cuCtxCreate_v4(context, null::<u8>(), 4u32, 0)));
    expect_eq!(primary_state(), (0, 0));
    expect_eq!(current(), second);
    expect_eq!(get!(|flags| cuCtxGetFlags(flags)), 4);
    ok!(cuCtxSetFlags(1));
    expect_eq!(get!(|flags| cuCtxGetFlags(flags)), 1);
    expect_eq!(get!(|id| cuCtxGetId(null_mut(), id)), get!(|id| cuCtxGetId(second, id)));
    expect_that!(get!(|id| cuCtxGetId(first, id)) != get!(|id| cuCtxGetId(second, id)));
    on_another_thread(|| expect_that!(current().is_null()));

    ok!(cuCtxPushCurrent_v2(first));
    expect_eq!(get!(|context| cuCtxPopCurrent_v2(context)), first);
    // Setting replaces the top, and setting null pops it.
    ok!(cuCtxSetCurrent(first));
    ok!(cuCtxSetCurrent(null_mut()));
    expect_eq!(current(), first);
    ok!(cuCtxPushCurrent_v2(second));
    ok!(cuCtxDestroy_v2(second));
    expect_eq!(current(), first);
    ok!(cuCtxPopCurrent_v2(null_mut()));
    expect_that!(current().is_null());
}

unsafe fn destroying_a_context_frees_what_it_owns() {
    context();
    let created = created_context();
    let (memory, host) = (allocate(4), pinned::<u32>(1));
    on_another_thread(|| ok!(cuCtxDestroy_v2(created)));
    expect_eq!(current(), created);
    expect!(cuCtxSynchronize(), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    expect!(cuStreamCreate(&mut null_mut(), 0), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    expect_eq!(get!(|context| cuCtxPopCurrent_v2(context)), created);
    expect!(cuMemFree_v2(memory), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemFreeHost(host.cast()), CUDA_ERROR_INVALID_VALUE);
}

unsafe fn limits_and_configurations_are_kept() {
    context();
    let limit = |limit: u32| get!(|value: usize| by_name!(cuCtxGetLimit(value, limit)));
    expect_eq!([0, 1, 2, 4, 5].map(limit), [1024, 8_650_752, 8 << 20, 2048, 64]);
    expect!(by_name!(cuCtxGetLimit(&mut 0usize, 3u32)), CUDA_ERROR_UNSUPPORTED_LIMIT);
    expect!(by_name!(cuCtxGetLimit(&mut 0usize, 99u32)), CUDA_ERROR_INVALID_VALUE);
    expect!(by_name!(cuCtxSetLimit(99u32, 1usize)), CUDA_ERROR_INVALID_VALUE);
    expect!(cuCtxSetLimit(CUlimit::CU_LIMIT_STACK_SIZE, 1 << 30), CUDA_ERROR_INVALID_VALUE);
    for (which, value, kept) in
        [(0, 2048usize, 2048), (0, 1001, 1008), (1, 16 << 20, 16 << 20), (2, 16 << 20, 16 << 20)]
    {
        ok!(by_name!(cuCtxSetLimit(which, value)));
        expect_eq!(limit(which), kept);
    }

    expect_eq!(get!(|config| cuCtxGetCacheConfig(config)), CUfunc_cache::CU_FUNC_CACHE_PREFER_NONE);
    ok!(cuCtxSetCacheConfig(CUfunc_cache::CU_FUNC_CACHE_PREFER_L1));
    expect_eq!(get!(|config| cuCtxGetCacheConfig(config)), CUfunc_cache::CU_FUNC_CACHE_PREFER_L1);
    expect!(by_name!(cuCtxSetCacheConfig(9u32)), CUDA_ERROR_INVALID_VALUE);
    ok!(by_name!(cuCtxSetSharedMemConfig(2u32)));
    expect_eq!(get!(|config| cuCtxGetSharedMemConfig(config)) as u32, 1);
    ok!(cuCtxResetPersistingL2Cache());
}

unsafe fn synchronize_waits_for_its_own_context_only() {
    let primary = context();
    let created = created_context();
    ok!(cuCtxSetCurrent(primary));
    let gate = Gate::holding(stream());
    ok!(cuCtxSetCurrent(created));
    ok!(gate.does_not_block(|| cuCtxSynchronize()));
    ok!(cuCtxSetCurrent(primary));
    ok!(gate.blocks(|| cuCtxSynchronize()));
}

unsafe fn peer_access_needs_another_device() {
    let primary = context();
    expect_eq!(get!(|can| cuDeviceCanAccessPeer(can, 0, 0)), 0);
    expect!(cuDeviceCanAccessPeer(&mut 0, 0, 99), CUDA_ERROR_INVALID_DEVICE);
    expect!(cuCtxEnablePeerAccess(primary, 0), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    expect!(cuCtxEnablePeerAccess(null_mut(), 0), CUDA_ERROR_INVALID_CONTEXT);
    expect!(cuCtxDisablePeerAccess(primary), CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
}

unsafe fn peer_access_is_enabled_once() {
    let peer = context_on(1);
    context();
    expect_eq!(get!(|can| cuDeviceCanAccessPeer(can, 0, 1)), 1);
    expect!(cuCtxEnablePeerAccess(peer, 1), CUDA_ERROR_INVALID_VALUE);
    ok!(cuCtxEnablePeerAccess(peer, 0));
    expect!(cuCtxEnablePeerAccess(peer, 0), CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
    ok!(cuCtxDisablePeerAccess(peer));
    expect!(cuCtxDisablePeerAccess(peer), CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
}

unsafe fn destroyed_context_is_refused() {
    context();
    let created = created_context();
    let (stream, event) = (stream(), event());
    ok!(cuCtxDestroy_v2(created));
    for status in [cuCtxDestroy_v2(created), cuStreamQuery(stream), cuEventQuery(event)] {
        expect_that!(status != CUresult::CUDA_SUCCESS);
    }
    expect!(cuCtxSetCurrent(0x1234 as CUcontext), CUDA_ERROR_INVALID_CONTEXT);
}

#[cfg(unix)]
unsafe fn in_forked_child(run: impl FnOnce()) {
    let child = libc::fork();
    if child == 0 {
        run();
        // Not `_exit`: the driver's exit handlers must cope too.
        libc::exit(crate::expect::has_mismatch().into());
    }
    let mut status = -1;
    libc::waitpid(child, &mut status, 0);
    expect_eq!(status, 0);
}

#[cfg(not(unix))]
unsafe fn in_forked_child(_: impl FnOnce()) {
    panic!("this system has no fork");
}

unsafe fn forked_child_cannot_use_the_driver() {
    context();
    let memory = upload(&[7u32]);
    in_forked_child(|| {
        expect!(cuInit(0), CUDA_ERROR_NOT_INITIALIZED);
        expect!(cuDeviceGetCount(&mut 0), CUDA_ERROR_NOT_INITIALIZED);
        expect!(cuMemAlloc_v2(&mut 0, 4), CUDA_ERROR_NOT_INITIALIZED);
        expect!(cuCtxSynchronize(), CUDA_ERROR_NOT_INITIALIZED);
    });
    expect_eq!(download::<u32>(memory, 1), [7]);
}

unsafe fn child_forked_before_init_can_use_the_driver() {
    get!(|version| cuDriverGetVersion(version));
    in_forked_child(|| {
        context();
        expect_eq!(download::<u32>(upload(&[7u32]), 1), [7]);
    });
}
