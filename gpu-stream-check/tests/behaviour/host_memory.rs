//! Pinned and registered host memory.

use std::ffi::c_void;

use crate::support::*;

pub const TESTS: &[Test] = tests![pinned_memory_is_mapped, registered_memory_is_mapped_until_it_is_unregistered];

unsafe fn pinned_memory_is_mapped() {
    context();
    let (kernels, stream) = (Kernels::load(), stream());
    for (asked, kept) in [(0, 2), (1, 2), (2, 2), (4, 6), (7, 6)] {
        let memory = get!(|memory| cuMemHostAlloc(memory, 8, asked));
        expect_eq!(get!(|flags| cuMemHostGetFlags(flags, memory.add(4))), kept);
        let address = get!(|address| cuMemHostGetDevicePointer_v2(address, memory.add(4), 0));
        expect_eq!(address, memory as u64 + 4, "{asked}");
        ok!(kernels.store(stream, address, 7));
        ok!(cuStreamSynchronize(stream));
        expect_eq!(*memory.cast::<u32>().add(1), 7);
    }
    let memory = get!(|memory| cuMemAllocHost_v2(memory, 8));
    expect_eq!(get!(|flags| cuMemHostGetFlags(flags, memory)), 2);
    expect!(cuMemHostGetDevicePointer_v2(&mut 0, memory, 1), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemHostAlloc(&mut null_mut(), 8, 8), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemHostAlloc(&mut null_mut(), 1 << 60, 0), CUDA_ERROR_OUT_OF_MEMORY);
    expect_that!(get!(|memory| cuMemHostAlloc(memory, 0, 0)).is_null());
    expect_that!(get!(|memory| cuMemAllocHost_v2(memory, 0)).is_null());
    for other in [parameter(&0u32), allocate(4) as *mut c_void] {
        expect!(cuMemHostGetFlags(&mut 0, other), CUDA_ERROR_INVALID_VALUE);
        expect!(cuMemHostGetDevicePointer_v2(&mut 0, other, 0), CUDA_ERROR_INVALID_VALUE);
    }
    expect!(cuMemHostRegister_v2(memory, 8, 0), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemHostUnregister(memory), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemFreeHost(memory.add(4)), CUDA_ERROR_INVALID_VALUE);
    ok!(cuMemFreeHost(null_mut()));
    ok!(cuMemFreeHost(memory));
    expect!(cuMemFreeHost(memory), CUDA_ERROR_INVALID_VALUE);
}

unsafe fn registered_memory_is_mapped_until_it_is_unregistered() {
    context();
    let (kernels, stream, source) = (Kernels::load(), stream(), upload(&[5u32]));
    let mut words = vec![0u32; 64];
    let memory = words.as_mut_ptr().cast::<c_void>();
    expect!(cuMemHostRegister_v2(null_mut(), 8, 0), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemHostRegister_v2(memory, 0, 0), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemHostRegister_v2(memory, 8, 0x100), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemHostRegister_v2(source as *mut c_void, 4, 0), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemHostRegister_v2(0x1000 as *mut c_void, 4, 0), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemHostUnregister(memory), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
    expect!(cuMemHostUnregister(null_mut()), CUDA_ERROR_INVALID_VALUE);

    let gate = Gate::holding(stream);
    ok!(gate.does_not_block(|| cuMemHostRegister_v2(memory, 64, 0)));
    expect!(cuMemHostRegister_v2(memory.add(60), 8, 0), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    // Ranges may share a page.
    ok!(cuMemHostRegister_v2(memory.add(64), 64, 1));
    expect_eq!(get!(|flags| cuMemHostGetFlags(flags, memory)), 2);
    expect_eq!(get!(|flags| cuMemHostGetFlags(flags, memory.add(64))), 3);
    ok!(kernels.store(stream, get!(|address| cuMemHostGetDevicePointer_v2(address, memory.add(4), 0)), 7));
    ok!(gate.does_not_block(|| cuMemcpyDtoHAsync_v2(memory, source, 4, stream)));
    expect!(cuMemcpyHtoDAsync_v2(allocate(256), memory, 256, stream), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemFreeHost(memory), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemHostUnregister(memory.add(4)), CUDA_ERROR_INVALID_VALUE);
    ok!(gate.blocks(|| cuMemHostUnregister(memory)));
    ok!(cuStreamSynchronize(stream));
    expect_eq!(words[..2], [5, 7]);
    ok!(cuMemHostUnregister(memory.add(64)));
    expect!(cuMemHostUnregister(memory), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);

    const READ_ONLY: u32 = 8;
    ok!(cuMemHostRegister_v2(memory, 256, READ_ONLY));
    ok!(cuMemcpyHtoD_v2(source, memory, 4));
    expect!(cuMemcpyDtoH_v2(memory, source, 4), CUDA_ERROR_INVALID_VALUE);
    ok!(cuMemHostUnregister(memory));
}
