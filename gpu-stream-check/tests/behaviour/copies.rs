//! Copies in one, two and three dimensions, and when they block.

use std::ffi::c_void;

use crate::support::*;

pub const TESTS: &[Test] = tests![
    bad_copies_are_refused,
    synchronous_copies_block_unless_both_ends_are_on_the_device,
    asynchronous_copies_block_only_with_pageable_memory,
    rectangles_are_copied,
    boxes_are_copied,
    copies_cross_contexts,
    a_per_thread_copy_is_not_ordered_with_the_other_context,
    a_copy_of_managed_memory_is_ordered_with_its_context,
    the_contexts_that_a_copy_names_count_only_for_pooled_memory,
    copies_cross_devices.with_two_devices(),
];

use CUmemorytype::*;

const LARGE: usize = 4 << 20;

unsafe fn bad_copies_are_refused() {
    context();
    let (memory, other, pinned) = (upload(&[0u8; 64]), upload(&[0u8; 128]), pinned::<u8>(32).cast::<c_void>());
    let mut bytes = [0u8; 128];
    let host = bytes.as_mut_ptr().cast::<c_void>();
    ok!(cuMemcpyHtoD_v2(0, null(), 0));
    ok!(cuMemcpyDtoHAsync_v2(null_mut(), 0, 0, NULL_STREAM));
    ok!(cuMemcpy(0, 0, 0));
    expect!(cuMemcpyHtoD_v2(0, host, 4), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemcpyHtoD_v2(memory, null(), 4), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemcpyDtoH_v2(null_mut(), memory, 4), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemcpy(0, memory, 4), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemcpyHtoD_v2(memory + 1, host, 64), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemcpyDtoH_v2(host, memory, 65), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemcpyDtoH_v2(host, memory, 1 << 60), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemcpyDtoD_v2(other, memory, 65), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemcpyAsync(memory, other, 65, NULL_STREAM), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemcpyDtoH_v2(pinned, memory, 33), CUDA_ERROR_INVALID_VALUE);
    // Pageable memory is no device memory, but pinned memory is.
    expect!(cuMemcpyHtoD_v2(host as CUdeviceptr, host.add(8), 4), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemcpyDtoD_v2(memory, host as CUdeviceptr, 4), CUDA_ERROR_INVALID_VALUE);
    ok!(cuMemcpyHtoD_v2(pinned as CUdeviceptr, host, 4));
    ok!(cuMemcpyDtoD_v2(memory, pinned as CUdeviceptr, 4));
    ok!(cuMemcpyHtoD_v2(memory, other as *const c_void, 4));
    ok!(cuMemcpyDtoH_v2(other as *mut c_void, memory, 4));
    ok!(cuMemcpyDtoD_v2(memory, memory, 4));
    ok!(cuCtxSynchronize());
    on_another_thread(|| expect!(cuMemcpyDtoH_v2(host, memory, 4), CUDA_ERROR_INVALID_CONTEXT));
}

unsafe fn synchronous_copies_block_unless_both_ends_are_on_the_device() {
    context();
    let (first, second, pinned) = (upload(&[1u32]), allocate(4), pinned::<u32>(2));
    let mut words = [5u32, 0];
    let host = words.as_mut_ptr();
    let gate = Gate::holding(NULL_STREAM);
    ok!(gate.does_not_block(|| cuMemcpyDtoD_v2(second, first, 4)));
    ok!(gate.does_not_block(|| cuMemcpy(first, second, 4)));
    ok!(gate.does_not_block(|| cuMemcpyDtoH_v2(host.cast(), first, 0)));
    ok!(gate.blocks(|| cuMemcpyDtoH_v2(pinned.cast(), second, 4)));
    expect_eq!(*pinned, 1);
    ok!(Gate::holding(NULL_STREAM).blocks(|| cuMemcpyHtoD_v2(first, pinned.cast(), 4)));
    ok!(Gate::holding(NULL_STREAM).blocks(|| cuMemcpyDtoD_v2(first, pinned as u64, 4)));
    ok!(Gate::holding(blocking_stream()).blocks(|| cuMemcpyHtoD_v2(first, host.cast(), 4)));
    ok!(Gate::holding(NULL_STREAM).blocks(|| cuMemcpy(host.add(1) as u64, host as u64, 4)));
    expect_eq!(words, [5, 5]);
    ok!(Gate::holding(stream()).does_not_block(|| cuMemcpyDtoH_v2(pinned.cast(), first, 4)));
    expect_eq!(*pinned, 5);
    ok!(Gate::holding(blocking_stream()).does_not_block(|| by_name!(cuMemcpyDtoH_v2_ptds(pinned, second, 4usize))));
    expect_eq!(*pinned, 1);
}

unsafe fn asynchronous_copies_block_only_with_pageable_memory() {
    context();
    let (stream, memory, pinned) = (stream(), allocate(LARGE), pinned::<u32>(3));
    let mut words = vec![1u32; LARGE / 4];
    let host = words.as_mut_ptr();
    let gate = Gate::holding(stream);
    // Pageable memory is read during the call, and pinned memory when the stream gets there.
    ok!(gate.does_not_block(|| cuMemcpyHtoDAsync_v2(memory, host.cast(), 64 << 10, stream)));
    ok!(gate.does_not_block(|| cuMemcpyHtoDAsync_v2(memory + 4, pinned.cast(), 4, stream)));
    ok!(gate.does_not_block(|| cuMemcpyDtoHAsync_v2(pinned.add(1).cast(), memory, 4, stream)));
    (*host, *pinned) = (2, 3);
    ok!(gate.blocks(|| cuMemcpyDtoHAsync_v2(host.cast(), memory, 8, stream)));
    expect_eq!([*host, *host.add(1), *pinned.add(1)], [1, 3, 1]);

    ok!(Gate::holding(stream).does_not_block(|| cuMemcpyHtoDAsync_v2(memory, host.cast(), 2 << 20, stream)));
    ok!(Gate::holding(stream).blocks(|| cuMemcpyHtoDAsync_v2(memory, host.cast(), LARGE, stream)));
    ok!(Gate::holding(stream).blocks(|| cuMemcpyAsync(host.add(1) as u64, host as u64, 4, stream)));
    ok!(Gate::holding(stream).blocks(|| cuMemcpyAsync(pinned as u64, host as u64, 4, stream)));
    ok!(Gate::holding(stream).blocks(|| cuMemcpyAsync(pinned.add(2) as u64, pinned as u64, 4, stream)));
    ok!(cuStreamSynchronize(stream));
    expect_eq!(*pinned.add(2), 1);
}

/// Two rows of two bytes, from a pitch of 4 to a pitch of 3.
fn rectangle(target: CUdeviceptr, source: CUdeviceptr) -> CUDA_MEMCPY2D {
    CUDA_MEMCPY2D {
        srcXInBytes: 1,
        srcY: 1,
        srcMemoryType: CU_MEMORYTYPE_UNIFIED,
        srcHost: null(),
        srcDevice: source,
        srcArray: null_mut(),
        srcPitch: 4,
        dstXInBytes: 1,
        dstY: 0,
        dstMemoryType: CU_MEMORYTYPE_DEVICE,
        dstHost: null_mut(),
        dstDevice: target,
        dstArray: null_mut(),
        dstPitch: 3,
        WidthInBytes: 2,
        Height: 2,
    }
}

unsafe fn rectangles_are_copied() {
    context();
    let bytes = Vec::from_iter(0..12u8);
    let (source, stream) = (upload(&bytes), stream());
    let functions: [&dyn Fn(&CUDA_MEMCPY2D) -> CUresult; 3] =
        [&|copy| cuMemcpy2D_v2(copy), &|copy| cuMemcpy2DUnaligned_v2(copy), &|copy| cuMemcpy2DAsync_v2(copy, stream)];
    for (index, copy) in functions.into_iter().enumerate() {
        let (first, second, mut host) = (upload(&[0u8; 6]), upload(&[0u8; 6]), [0u8; 6]);
        ok!(copy(&rectangle(first, source)), "{index}");
        ok!(copy(&CUDA_MEMCPY2D {
            srcMemoryType: CU_MEMORYTYPE_HOST,
            srcHost: bytes.as_ptr().cast(),
            ..rectangle(second, 0)
        }));
        ok!(copy(&CUDA_MEMCPY2D {
            dstMemoryType: CU_MEMORYTYPE_HOST,
            dstHost: host.as_mut_ptr().cast(),
            ..rectangle(0, source)
        }));
        ok!(cuCtxSynchronize());
        expect_eq!([download(first, 6), download(second, 6), host.to_vec()], [[0u8, 5, 6, 0, 9, 10]; 3], "{index}");
    }

    let good = rectangle(allocate(6), source);
    let copy = |copy| cuMemcpy2D_v2(&copy);
    ok!(copy(CUDA_MEMCPY2D { Height: 0, ..rectangle(0, 0) }));
    ok!(copy(CUDA_MEMCPY2D { WidthInBytes: 0, ..rectangle(0, 0) }));
    ok!(copy(CUDA_MEMCPY2D { Height: 1, dstPitch: 0, dstXInBytes: 0, ..good }));
    expect!(copy(CUDA_MEMCPY2D { Height: 1, dstPitch: 1, ..good }), CUDA_ERROR_INVALID_VALUE);
    // A pitch of zero stands for the width.
    ok!(copy(CUDA_MEMCPY2D { dstPitch: 0, dstXInBytes: 0, ..good }));
    expect_eq!(download::<u8>(good.dstDevice, 4), [5, 6, 9, 10]);
    ok!(copy(CUDA_MEMCPY2D { dstPitch: 0, ..good }));
    expect!(copy(CUDA_MEMCPY2D { dstPitch: 1, ..good }), CUDA_ERROR_INVALID_VALUE);
    expect!(copy(CUDA_MEMCPY2D { dstPitch: 2, ..good }), CUDA_ERROR_INVALID_VALUE);
    expect!(copy(CUDA_MEMCPY2D { dstY: 1, ..good }), CUDA_ERROR_INVALID_VALUE);
    expect!(copy(CUDA_MEMCPY2D { Height: 3, ..good }), CUDA_ERROR_INVALID_VALUE);
    expect!(copy(CUDA_MEMCPY2D { dstDevice: bytes.as_ptr() as u64, ..good }), CUDA_ERROR_INVALID_VALUE);
    ok!(copy(CUDA_MEMCPY2D { srcMemoryType: CU_MEMORYTYPE_HOST, srcHost: source as *const _, ..good }));
    expect!(cuMemcpy2D_v2(null()), CUDA_ERROR_INVALID_VALUE);
    expect_that!(copy(CUDA_MEMCPY2D { srcMemoryType: CU_MEMORYTYPE_ARRAY, ..good }) != CUresult::CUDA_SUCCESS);

    ok!(Gate::holding(NULL_STREAM).does_not_block(|| copy(good)));
    ok!(cuCtxSynchronize());
    let upload = CUDA_MEMCPY2D { srcDevice: bytes.as_ptr() as u64, ..good };
    ok!(Gate::holding(stream).does_not_block(|| cuMemcpy2DAsync_v2(&upload, stream)));
}

unsafe fn boxes_are_copied() {
    let context = context();
    let (source, target) = (upload(&Vec::from_iter(0..36u8)), upload(&[0u8; 12]));
    let good = CUDA_MEMCPY3D {
        srcXInBytes: 1,
        srcY: 1,
        srcZ: 1,
        srcLOD: 0,
        srcMemoryType: CU_MEMORYTYPE_DEVICE,
        srcHost: null(),
        srcDevice: source,
        srcArray: null_mut(),
        reserved0: null_mut(),
        srcPitch: 4,
        srcHeight: 3,
        dstXInBytes: 0,
        dstY: 0,
        dstZ: 0,
        dstLOD: 0,
        dstMemoryType: CU_MEMORYTYPE_UNIFIED,
        dstHost: null_mut(),
        dstDevice: target,
        dstArray: null_mut(),
        reserved1: null_mut(),
        dstPitch: 3,
        dstHeight: 2,
        WidthInBytes: 2,
        Height: 2,
        Depth: 2,
    };
    // `CUDA_MEMCPY3D_PEER` has contexts in the place of the reserved fields.
    let peer = CUDA_MEMCPY3D {
        reserved0: context.cast(),
        reserved1: context.cast(),
        dstMemoryType: CU_MEMORYTYPE_DEVICE,
        ..good
    };
    let functions: [&dyn Fn() -> CUresult; 4] = [
        &|| cuMemcpy3D_v2(&good),
        &|| cuMemcpy3DAsync_v2(&good, NULL_STREAM),
        &|| cuMemcpy3DPeer((&raw const peer).cast()),
        &|| cuMemcpy3DPeerAsync((&raw const peer).cast(), NULL_STREAM),
    ];
    for copy in functions {
        ok!(copy());
        expect_eq!(download::<u8>(target, 12), [17, 18, 0, 21, 22, 0, 29, 30, 0, 33, 34, 0]);
        ok!(cuMemsetD8_v2(target, 0, 12));
    }
    let copy = |copy| cuMemcpy3D_v2(&copy);
    ok!(copy(CUDA_MEMCPY3D { Depth: 0, ..good }));
    ok!(copy(CUDA_MEMCPY3D { Depth: 1, dstHeight: 0, ..good }));
    ok!(copy(CUDA_MEMCPY3D { Depth: 1, Height: 1, dstHeight: 0, dstPitch: 0, ..good }));
    expect!(copy(CUDA_MEMCPY3D { dstHeight: 1, ..good }), CUDA_ERROR_INVALID_VALUE);
    expect!(copy(CUDA_MEMCPY3D { Depth: 1, dstHeight: 1, ..good }), CUDA_ERROR_INVALID_VALUE);
    // A height of zero stands for that of the box.
    ok!(copy(CUDA_MEMCPY3D { dstHeight: 0, ..good }));
    expect_eq!(download::<u8>(target, 12)[6..], [29, 30, 0, 33, 34, 0]);
    expect!(copy(CUDA_MEMCPY3D { srcZ: 0, srcY: 2, ..good }), CUDA_ERROR_INVALID_VALUE);
    expect!(copy(CUDA_MEMCPY3D { Depth: 3, ..good }), CUDA_ERROR_INVALID_VALUE);
    ok!(copy(CUDA_MEMCPY3D { srcLOD: 1, ..good }));
    ok!(copy(peer));
}

/// Expects a copy to come after the work on both contexts' legacy streams, and before their later work.
unsafe fn expect_ordered_in_both(
    [source_context, target_context]: [CUcontext; 2],
    name: &str,
    copy: impl Fn() -> CUresult,
) {
    for (held, later) in [(source_context, target_context), (target_context, source_context)] {
        ok!(cuCtxSetCurrent(held));
        let gate = Gate::holding(NULL_STREAM);
        ok!(cuCtxSetCurrent(target_context));
        ok!(gate.does_not_block(&copy));
        ok!(cuCtxSetCurrent(later));
        let event = event();
        ok!(cuEventRecord(event, NULL_STREAM));
        expect!(cuEventQuery(event), CUDA_ERROR_NOT_READY, "{name} {}", held == source_context);
        ok!(gate.blocks(|| cuEventSynchronize(event)));
    }
}

/// Copies from the primary context of the first device to the context that is made current.
unsafe fn copy_between_contexts(make_current: unsafe fn() -> CUcontext) {
    let source_context = context();
    let (source, source_stream) = (upload(&[1u32, 2, 3, 4]), stream());
    let target_context = make_current();
    let (target, stream) = (upload(&[0u32; 4]), stream());
    ok!(cuMemcpyDtoD_v2(target, source, 4));
    ok!(cuMemcpyPeer(target + 4, target_context, source + 4, source_context, 4));
    ok!(cuMemcpyPeerAsync(target + 8, target_context, source + 8, source_context, 4, stream));
    ok!(cuMemcpyAsync(target + 12, source + 12, 4, source_stream));
    ok!(cuStreamSynchronize(stream));
    ok!(cuStreamSynchronize(source_stream));
    expect_eq!(download::<u32>(target, 4), [1, 2, 3, 4]);
    expect_eq!(download::<u32>(source, 1), [1]);
    expect!(cuMemcpyPeer(target, target_context, source, source_context, 17), CUDA_ERROR_INVALID_VALUE);
    ok!(cuMemcpyPeer(target, null_mut(), source, source_context, 4));

    let peer_copy = || cuMemcpyPeer(target, target_context, source, source_context, 4);
    let contexts = [source_context, target_context];
    expect_ordered_in_both(contexts, "cuMemcpyPeer", peer_copy);
    expect_ordered_in_both(contexts, "cuMemcpyDtoD", || cuMemcpyDtoD_v2(target, source, 4));
    // A synchronous copy does not wait for non-blocking streams.
    let gate = Gate::holding(source_stream);
    ok!(cuCtxSetCurrent(target_context));
    ok!(peer_copy());
    ok!(gate.does_not_block(|| cuStreamSynchronize(NULL_STREAM)));
}

unsafe fn copies_cross_contexts() {
    copy_between_contexts(created_context);
}

/// Expects a copy on `stream` of the current context neither to wait for the `other` context, nor to hold it up.
unsafe fn expect_unordered_with(other: CUcontext, stream: CUstream, copy: impl Fn() -> CUresult) {
    let current = get!(|context| cuCtxGetCurrent(context));
    // The driver may load code for its first copy, which would wait for the gate.
    ok!(copy());
    for other_stream in [NULL_STREAM, PER_THREAD_STREAM] {
        ok!(cuCtxSetCurrent(other));
        let gate = Gate::holding(other_stream);
        ok!(cuCtxSetCurrent(current));
        ok!(gate.does_not_block(&copy));
        ok!(gate.does_not_block(|| cuStreamSynchronize(stream)));
        gate.open();

        let gate = Gate::holding(stream);
        ok!(gate.does_not_block(&copy));
        ok!(cuCtxSetCurrent(other));
        let event = event();
        ok!(cuEventRecord(event, other_stream));
        ok!(gate.does_not_block(|| cuEventSynchronize(event)));
        ok!(cuCtxSetCurrent(current));
    }
}

unsafe fn a_per_thread_copy_is_not_ordered_with_the_other_context() {
    let (source_context, source) = (context(), upload(&[1u32]));
    let (target_context, target) = (created_context(), upload(&[0u32]));
    expect_unordered_with(source_context, PER_THREAD_STREAM, || {
        by_name!(cuMemcpyPeer_ptds(target, target_context, source, source_context, 4usize))
    });
}

unsafe fn a_copy_of_managed_memory_is_ordered_with_its_context() {
    let managed = || get!(|address| cuMemAllocManaged(address, 4, 1));
    let (source_context, source) = (context(), managed());
    let (target_context, target) = (created_context(), managed());
    let copy = || cuMemcpyDtoDAsync_v2(target, source, 4, NULL_STREAM);
    ok!(copy());
    expect_ordered_in_both([source_context, target_context], "managed", copy);
}

unsafe fn the_contexts_that_a_copy_names_count_only_for_pooled_memory() {
    let (source_context, plain) = (context(), upload(&[1u32]));
    let pooled = get!(|address| cuMemAllocAsync(address, 4, NULL_STREAM));
    ok!(cuCtxSynchronize());
    let named_context = created_context();
    let (target_context, target) = (created_context(), upload(&[0u32]));
    let copy = |source| move || cuMemcpyPeerAsync(target, target_context, source, named_context, 4, NULL_STREAM);
    expect_unordered_with(named_context, NULL_STREAM, copy(plain));
    expect_unordered_with(source_context, NULL_STREAM, copy(pooled));
    expect_unordered_with(source_context, NULL_STREAM, || cuMemcpyDtoD_v2(target, pooled, 4));
    expect_ordered_in_both([named_context, target_context], "pooled", copy(pooled));
}

unsafe fn copies_cross_devices() {
    copy_between_contexts(|| context_on(1));
}
