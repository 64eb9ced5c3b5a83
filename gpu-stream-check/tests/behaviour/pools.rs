//! Pools and stream-ordered allocation.

use crate::support::*;

pub const TESTS: &[Test] = tests![
    allocation_and_free_do_not_block,
    pool_counts_and_releases_its_memory,
    pools_are_created_chosen_and_destroyed,
    pooled_memory_outlives_its_context,
    peer_is_given_access.with_two_devices(),
];

use CUmemPool_attribute::*;

const MIB: u64 = 1 << 20;

unsafe fn attribute(pool: CUmemoryPool, attribute: CUmemPool_attribute) -> u64 {
    get!(|value: u64| cuMemPoolGetAttribute(pool, attribute, value.cast()))
}

unsafe fn set_attribute(pool: CUmemoryPool, attribute: CUmemPool_attribute, value: u64) -> CUresult {
    cuMemPoolSetAttribute(pool, attribute, parameter(&value))
}

/// The layout of `CUmemPoolProps`, whose fields' names differ among versions.
unsafe fn create(pool: *mut CUmemoryPool, allocation_type: u32, device: u32, max_bytes: u32) -> CUresult {
    let mut properties = [0; 22];
    properties[..7].copy_from_slice(&[allocation_type, 0, 1, device, 0, 0, max_bytes]);
    cuMemPoolCreate(pool, properties.as_ptr().cast())
}

unsafe fn set_access(pool: CUmemoryPool, device: u32, flags: u32) -> CUresult {
    cuMemPoolSetAccess(pool, [1, device, flags].as_ptr().cast(), 1)
}

unsafe fn access(pool: CUmemoryPool, device: u32) -> u32 {
    get!(|flags| cuMemPoolGetAccess(flags, pool, [1, device].as_mut_ptr().cast())) as u32
}

unsafe fn allocation_and_free_do_not_block() {
    context();
    let (stream, host, plain) = (stream(), pinned::<u32>(1), allocate(4));
    let idle = get!(|address| cuMemAllocAsync(address, 4, stream));
    ok!(cuStreamSynchronize(stream));
    let gate = Gate::holding(stream);
    let memory = gate.does_not_block(|| get!(|address| cuMemAllocAsync(address, 100, stream)));
    expect_eq!(memory % 256, 0);
    ok!(cuMemsetD32Async(memory, 7, 1, stream));
    ok!(cuMemcpyDtoHAsync_v2(host.cast(), memory, 4, stream));
    expect!(cuMemsetD8Async(memory, 0, 101, stream), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemFreeAsync(memory + 4, stream), CUDA_ERROR_INVALID_VALUE);
    ok!(gate.does_not_block(|| cuMemFreeAsync(memory, stream)));
    ok!(gate.does_not_block(|| cuMemFree_v2(idle)));
    ok!(gate.does_not_block(|| cuMemFreeAsync(plain, stream)));
    ok!(gate.blocks(|| cuStreamSynchronize(stream)));
    expect_eq!(*host, 7);
    expect!(cuMemFreeAsync(memory, stream), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemFree_v2(plain), CUDA_ERROR_INVALID_VALUE);

    expect_eq!(get!(|address| cuMemAllocAsync(address, 0, stream)), 0);
    ok!(cuMemFreeAsync(0, stream));
    expect!(cuMemFreeAsync(host as CUdeviceptr, stream), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemAllocAsync(null_mut(), 4, stream), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemAllocAsync(&mut 0, 1 << 50, stream), CUDA_ERROR_OUT_OF_MEMORY);
    expect!(cuMemAllocFromPoolAsync(&mut 0, 4, null_mut(), stream), CUDA_ERROR_INVALID_VALUE);
}

unsafe fn pool_counts_and_releases_its_memory() {
    context();
    let (stream, pool) = (stream(), get!(|pool| cuDeviceGetDefaultMemPool(pool, 0)));
    let counts = || {
        [
            CU_MEMPOOL_ATTR_USED_MEM_CURRENT,
            CU_MEMPOOL_ATTR_USED_MEM_HIGH,
            CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
            CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH,
        ]
        .map(|id| attribute(pool, id))
    };
    let allocate = |bytes| get!(|address| cuMemAllocAsync(address, bytes as usize, stream));
    expect_eq!(counts(), [0; 4]);
    expect_eq!(attribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD), 0);
    for id in [
        CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES,
        CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC,
        CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES,
    ] {
        expect_eq!(attribute(pool, id), 1);
        ok!(set_attribute(pool, id, 0));
        expect_eq!(attribute(pool, id), 0);
    }
    let memory = allocate(100);
    expect_eq!(counts(), [100, 100, 32 * MIB, 32 * MIB]);
    let gate = Gate::holding(stream);
    ok!(cuMemFreeAsync(memory, stream));
    expect_eq!(counts(), [0, 100, 32 * MIB, 32 * MIB]);
    gate.open();
    ok!(cuStreamSynchronize(stream));
    expect_eq!(counts(), [0, 100, 0, 32 * MIB]);
    ok!(set_attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH, 0));
    ok!(set_attribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, 0));
    expect_eq!(counts(), [0; 4]);
    expect!(set_attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH, 1), CUDA_ERROR_INVALID_VALUE);
    expect!(set_attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, 0), CUDA_ERROR_INVALID_VALUE);
    expect!(by_name!(cuMemPoolGetAttribute(pool, 99, &mut 0u64)), CUDA_ERROR_INVALID_VALUE);

    ok!(set_attribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, u64::MAX));
    ok!(cuMemFreeAsync(allocate(40 * MIB), stream));
    ok!(cuStreamSynchronize(stream));
    expect_eq!(counts(), [0, 40 * MIB, 64 * MIB, 64 * MIB]);
    ok!(cuMemPoolTrimTo(pool, MIB as usize));
    expect_eq!(counts()[2], 32 * MIB);
    ok!(cuMemPoolTrimTo(pool, 0));
    expect_eq!(counts()[2], 0);

    // A stream reuses what it has freed.
    let _gate = Gate::holding(stream);
    for _ in 0..4 {
        ok!(cuMemFreeAsync(allocate(20 * MIB), stream));
    }
    expect_eq!(counts()[2], 32 * MIB);
}

unsafe fn pools_are_created_chosen_and_destroyed() {
    context();
    let (stream, default) = (stream(), get!(|pool| cuDeviceGetDefaultMemPool(pool, 0)));
    expect_eq!(get!(|pool| cuDeviceGetMemPool(pool, 0)), default);
    expect!(cuDeviceGetDefaultMemPool(&mut null_mut(), 99), CUDA_ERROR_INVALID_DEVICE);
    expect!(cuMemPoolDestroy(default), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemPoolDestroy(null_mut()), CUDA_ERROR_INVALID_VALUE);
    expect!(cuDeviceSetMemPool(0, null_mut()), CUDA_ERROR_INVALID_VALUE);
    expect!(create(&mut null_mut(), 0, 0, 0), CUDA_ERROR_INVALID_VALUE);
    expect!(create(&mut null_mut(), 1, 99, 0), CUDA_ERROR_INVALID_VALUE);
    expect_eq!(access(default, 0), 3);
    ok!(set_access(default, 0, 3));
    expect!(set_access(default, 0, 0), CUDA_ERROR_INVALID_DEVICE);
    expect!(set_access(default, 99, 3), CUDA_ERROR_INVALID_DEVICE);

    let pool = get!(|pool| create(pool, 1, 0, 32 << 20));
    expect!(cuMemAllocFromPoolAsync(&mut 0, 33 << 20, pool, stream), CUDA_ERROR_OUT_OF_MEMORY);
    let first = get!(|address| cuMemAllocFromPoolAsync(address, 512, pool, stream));
    ok!(cuDeviceSetMemPool(0, pool));
    expect_eq!(get!(|pool| cuDeviceGetMemPool(pool, 0)), pool);
    let second = get!(|address| cuMemAllocAsync(address, 512, stream));
    expect_eq!([pool, default].map(|pool| attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT)), [1024, 0]);
    let gate = Gate::holding(stream);
    ok!(gate.does_not_block(|| cuMemPoolDestroy(pool)));
    expect_eq!(get!(|pool| cuDeviceGetMemPool(pool, 0)), default);
    ok!(cuMemsetD32Async(first, 7, 1, stream));
    ok!(cuMemFreeAsync(second, stream));
    gate.open();
    ok!(cuStreamSynchronize(stream));
    expect_eq!(download::<u32>(first, 1), [7]);
    ok!(cuMemFree_v2(first));
}

unsafe fn pooled_memory_outlives_its_context() {
    context();
    let created = created_context();
    let memory = get!(|address| cuMemAllocAsync(address, 4, NULL_STREAM));
    ok!(cuMemsetD32_v2(memory, 7, 1));
    ok!(cuCtxSynchronize());
    ok!(cuCtxDestroy_v2(created));
    expect_eq!(download::<u32>(memory, 1), [7]);
    ok!(cuMemFreeAsync(memory, NULL_STREAM));
}

unsafe fn peer_is_given_access() {
    context_on(1);
    let pool = get!(|pool| cuDeviceGetDefaultMemPool(pool, 1));
    let memory = get!(|address| cuMemAllocAsync(address, 4, NULL_STREAM));
    ok!(cuCtxSynchronize());
    context();
    expect!(cuDeviceSetMemPool(0, pool), CUDA_ERROR_INVALID_VALUE);
    expect_eq!(access(pool, 0), 0);
    ok!(set_access(pool, 0, 3));
    expect_eq!(access(pool, 0), 3);
    ok!(Kernels::load().store(NULL_STREAM, memory, 7));
    expect_eq!(download::<u32>(memory, 1), [7]);
}
