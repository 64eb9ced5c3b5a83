//! Plain and pitched device memory, and what the driver says of a pointer.

use crate::support::*;

pub const TESTS: &[Test] = tests![
    allocations_are_aligned_and_freed_once,
    free_waits_for_all_work,
    pointers_describe_their_memory,
    many_attributes_are_read_at_once,
];

use CUpointer_attribute::*;

unsafe fn allocations_are_aligned_and_freed_once() {
    context();
    let (mut free, mut total) = (0, 0);
    ok!(cuMemGetInfo_v2(&mut free, &mut total));
    expect_that!(0 < free && free <= total);
    expect_eq!(total, get!(|bytes| cuDeviceTotalMem_v2(bytes, 0)));
    ok!(cuMemGetInfo_v2(null_mut(), null_mut()));
    expect!(cuMemAlloc_v2(&mut 0, 0), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemAlloc_v2(null_mut(), 4), CUDA_ERROR_INVALID_VALUE);
    for bytes in [total + 1, 1 << 60, usize::MAX] {
        expect!(cuMemAlloc_v2(&mut 0, bytes), CUDA_ERROR_OUT_OF_MEMORY, "{bytes}");
    }
    let (_kept, memory) = (allocate(1), allocate(100));
    expect_eq!(memory % 256, 0);
    let (mut base, mut size) = (0, 0);
    ok!(cuMemGetAddressRange_v2(&mut base, &mut size, memory + 99));
    expect_eq!((base, size), (memory, 100));
    ok!(cuMemGetAddressRange_v2(null_mut(), null_mut(), memory));
    ok!(cuMemGetAddressRange_v2(&mut base, &mut size, pinned::<u8>(4) as CUdeviceptr));
    for bad in [0, memory + 100, &raw const base as CUdeviceptr] {
        expect!(cuMemGetAddressRange_v2(&mut 0, &mut 0, bad), CUDA_ERROR_NOT_FOUND, "{bad:x}");
    }
    ok!(cuMemFree_v2(0));
    expect!(cuMemFree_v2(memory + 4), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemFree_v2(pinned::<u8>(4) as CUdeviceptr), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemFreeHost(memory as *mut _), CUDA_ERROR_INVALID_VALUE);
    ok!(cuMemFree_v2(memory));
    expect!(cuMemFree_v2(memory), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemsetD8_v2(memory, 0, 4), CUDA_ERROR_INVALID_VALUE);
    let memory = allocate(4);
    on_another_thread(|| ok!(cuMemFree_v2(memory)));

    for (width, expected) in [(1, 512), (512, 512), (513, 1024)] {
        let pitch = get!(|pitch| cuMemAllocPitch_v2(&mut base, pitch, width, 3, 4));
        expect_eq!((pitch, get!(|size| cuMemGetAddressRange_v2(null_mut(), size, base))), (expected, 3 * expected));
    }
    for (width, height, element) in [(0, 1, 4), (4, 0, 4), (4, 1, 2), (4, 1, 32)] {
        expect!(
            cuMemAllocPitch_v2(&mut 0, &mut 0, width, height, element),
            CUDA_ERROR_INVALID_VALUE,
            "{width} {height} {element}"
        );
    }
    expect!(cuMemAllocPitch_v2(&mut 0, &mut 0, 1 << 30, 1 << 30, 4), CUDA_ERROR_OUT_OF_MEMORY);
}

unsafe fn free_waits_for_all_work() {
    context();
    let (stream, memory, host) = (stream(), allocate(4), pinned::<u32>(1));
    let managed = get!(|address| cuMemAllocManaged(address, 4, 1));
    let gate = Gate::holding(stream);
    let other = gate.does_not_block(|| allocate(4));
    ok!(gate.does_not_block(|| cuMemFree_v2(0)));
    expect!(gate.does_not_block(|| cuMemFree_v2(memory + 1)), CUDA_ERROR_INVALID_VALUE);
    ok!(gate.blocks(|| cuMemFree_v2(memory)));
    ok!(Gate::holding(stream).blocks(|| cuMemFreeHost(host.cast())));
    ok!(Gate::holding(stream).blocks(|| cuMemFree_v2(managed)));

    // It waits for the context that owns the memory, whichever is current.
    created_context();
    let created_memory = allocate(4);
    let gate = Gate::holding(stream);
    ok!(gate.does_not_block(|| cuMemFree_v2(created_memory)));
    ok!(gate.blocks(|| cuMemFree_v2(other)));
    let host = pinned::<u32>(1);
    ok!(Gate::holding(stream).does_not_block(|| cuMemFreeHost(host.cast())));
}

/// `None` for an invalid value.
unsafe fn attribute(attribute: CUpointer_attribute, pointer: CUdeviceptr) -> Option<u64> {
    let mut value = 0u64;
    match cuPointerGetAttribute((&raw mut value).cast(), attribute, pointer) {
        CUresult::CUDA_ERROR_INVALID_VALUE => None,
        status => {
            ok!(status, "{attribute:?}");
            Some(value)
        }
    }
}

unsafe fn pointers_describe_their_memory() {
    let context = Some(context() as u64);
    let pool = Some(get!(|pool| cuDeviceGetDefaultMemPool(pool, 0)) as u64);
    let mut registered = vec![0u8; 100];
    ok!(cuMemHostRegister_v2(registered.as_mut_ptr().cast(), 100, 0));
    let pooled = get!(|address| cuMemAllocAsync(address, 100, NULL_STREAM));
    let mut ids = std::collections::HashSet::new();
    for (kind, start, memory_type) in [
        ("plain", allocate(100), 2),
        ("pooled", pooled, 2),
        ("managed", get!(|address| cuMemAllocManaged(address, 100, 1)), 2),
        ("pinned", pinned::<u8>(100) as u64, 1),
        ("registered", registered.as_ptr() as u64, 1),
    ] {
        let pointer = start + 8;
        for (id, expected) in [
            (CU_POINTER_ATTRIBUTE_CONTEXT, if kind == "pooled" { Some(0) } else { context }),
            (CU_POINTER_ATTRIBUTE_MEMORY_TYPE, Some(memory_type)),
            (CU_POINTER_ATTRIBUTE_DEVICE_POINTER, Some(pointer)),
            (CU_POINTER_ATTRIBUTE_HOST_POINTER, (memory_type == 1 || kind == "managed").then_some(pointer)),
            (CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, Some((kind == "managed").into())),
            (CU_POINTER_ATTRIBUTE_IS_MANAGED, Some((kind == "managed").into())),
            (CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, Some(0)),
            (CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, Some(start)),
            (CU_POINTER_ATTRIBUTE_RANGE_SIZE, Some(100)),
            (CU_POINTER_ATTRIBUTE_MAPPED, Some(1)),
            (CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES, Some(0)),
            (CU_POINTER_ATTRIBUTE_ACCESS_FLAGS, Some(3)),
            (CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, if kind == "pooled" { pool } else { Some(0) }),
        ] {
            expect_eq!(attribute(id, pointer), expected, "{kind} {id:?}");
        }
        expect_that!(ids.insert(attribute(CU_POINTER_ATTRIBUTE_BUFFER_ID, pointer)));
    }
    ok!(cuMemHostUnregister(registered.as_mut_ptr().cast()));
    for pointer in [0, registered.as_ptr() as u64] {
        for id in [CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED, CU_POINTER_ATTRIBUTE_CONTEXT] {
            expect_eq!(attribute(id, pointer), None, "{id:?}");
        }
    }

    let (memory, stream) = (allocate(4), stream());
    on_another_thread(|| expect_eq!(attribute(CU_POINTER_ATTRIBUTE_CONTEXT, memory), context));
    expect!(by_name!(cuPointerGetAttribute(&mut 0u64, 99, memory)), CUDA_ERROR_INVALID_VALUE);
    expect!(cuPointerSetAttribute(parameter(&1), CU_POINTER_ATTRIBUTE_IS_MANAGED, memory), CUDA_ERROR_INVALID_VALUE);
    ok!(cuPointerSetAttribute(parameter(&1), CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, memory));
    expect_eq!(attribute(CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, memory), Some(1));
    ok!(Gate::holding(NULL_STREAM).blocks(|| cuMemsetD8_v2(memory, 0, 4)));
    ok!(Gate::holding(stream).does_not_block(|| cuMemsetD8Async(memory, 0, 4, stream)));
}

unsafe fn many_attributes_are_read_at_once() {
    const UNSET: u64 = 0x5555_5555_5555_5555;
    let context = context() as u64;
    // The untouched bytes show the size of each value.
    let attributes = |pointer| {
        let mut ids = [1u32, 2, 3, 4, 6, 8, 9, 11, 12, 13, 17];
        let mut values = [UNSET; 11];
        let mut outputs = values.each_mut().map(std::ptr::from_mut);
        ok!(cuPointerGetAttributes(11, ids.as_mut_ptr().cast(), outputs.as_mut_ptr().cast(), pointer));
        values
    };
    let int = |value: i32| 0x5555_5555_0000_0000 | u64::from(value as u32);
    let memory = allocate(100);
    expect_eq!(
        attributes(memory + 8),
        [context, int(2), memory + 8, 0, int(0), int(0), int(0), memory, 100, int(1), 0]
    );
    let pageable = &raw const memory as u64;
    expect_eq!(attributes(pageable), [0, int(0), 0, pageable, int(0), int(0), int(-2), UNSET, UNSET, int(0), 0]);
    expect!(cuPointerGetAttributes(1, null_mut(), null_mut(), memory), CUDA_ERROR_INVALID_VALUE);
}
