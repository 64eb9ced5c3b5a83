//! Managed memory.

use crate::support::*;

pub const TESTS: &[Test] = tests![host_and_device_share_it, advice_and_prefetches_are_kept_by_the_page];

const PAGE: usize = 4096;
const CPU: i32 = -1;
const NOWHERE: i32 = -2;

unsafe fn managed(bytes: usize) -> CUdeviceptr {
    get!(|address| cuMemAllocManaged(address, bytes, 1))
}

unsafe fn host_and_device_share_it() {
    context();
    for (bytes, flags) in [(0, 1), (4, 0), (4, 3), (4, 4)] {
        expect!(cuMemAllocManaged(&mut 0, bytes, flags), CUDA_ERROR_INVALID_VALUE, "{bytes} {flags}");
    }
    let (kernels, stream, memory, plain) = (Kernels::load(), stream(), managed(8), upload(&[0u32]));
    *(memory as *mut u32) = 1;
    ok!(cuStreamAttachMemAsync(stream, memory, 0, 4));
    ok!(cuStreamAttachMemAsync(stream, memory, 8, 1));
    ok!(kernels.append_digit(stream, memory, 2));
    ok!(cuStreamSynchronize(stream));
    expect_eq!(*(memory as *mut u32), 12);
    expect!(cuMemHostGetDevicePointer_v2(&mut 0, memory as *mut _, 0), CUDA_ERROR_INVALID_VALUE);
    expect!(cuStreamAttachMemAsync(stream, memory, 4, 1), CUDA_ERROR_INVALID_VALUE);
    expect!(cuStreamAttachMemAsync(NULL_STREAM, memory, 0, 4), CUDA_ERROR_INVALID_VALUE);

    ok!(Gate::holding(stream).does_not_block(|| cuMemcpyAsync(memory, plain, 4, stream)));
    ok!(cuStreamSynchronize(stream));
    ok!(Gate::holding(NULL_STREAM).blocks(|| cuMemcpy(memory, plain, 4)));
    ok!(Gate::holding(NULL_STREAM).blocks(|| cuMemcpyDtoD_v2(plain, memory, 4)));
    ok!(Gate::holding(NULL_STREAM).blocks(|| cuMemsetD8_v2(memory, 0, 4)));
    ok!(cuMemcpyHtoD_v2(plain, memory as *const _, 4));
    expect!(cuMemFreeHost(memory as *mut _), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemFreeAsync(memory, stream), CUDA_ERROR_NOT_SUPPORTED);
}

unsafe fn advice_and_prefetches_are_kept_by_the_page() {
    const READ_MOSTLY: u32 = 1;
    const PREFERRED: u32 = 2;
    const ACCESSED_BY: u32 = 3;
    const LAST_PREFETCH: u32 = 4;
    const PREFERRED_TYPE: u32 = 5;
    context();
    let (stream, memory, plain) = (stream(), managed(4 * PAGE), allocate(4));
    let advise =
        |address: u64, bytes: usize, advice: u32, device: i32| by_name!(cuMemAdvise(address, bytes, advice, device));
    let prefetch =
        |address: u64, bytes: usize, device: i32| by_name!(cuMemPrefetchAsync(address, bytes, device, stream));
    let attribute = |id: u32, pages: usize| {
        get!(|value: i32| by_name!(cuMemRangeGetAttribute(value, 4usize, id, memory, pages * PAGE)))
    };
    expect_eq!(
        [READ_MOSTLY, PREFERRED, ACCESSED_BY, LAST_PREFETCH, PREFERRED_TYPE].map(|id| attribute(id, 4)),
        [0, NOWHERE, NOWHERE, NOWHERE, 0]
    );
    ok!(advise(memory + 8, PAGE, 1, 99));
    expect_eq!([attribute(READ_MOSTLY, 2), attribute(READ_MOSTLY, 3)], [1, 0]);
    ok!(advise(memory, 4 * PAGE, 2, 0));
    expect_eq!(attribute(READ_MOSTLY, 1), 0);
    ok!(advise(memory, PAGE, 3, CPU));
    expect_eq!([attribute(PREFERRED, 1), attribute(PREFERRED, 2), attribute(PREFERRED_TYPE, 1)], [CPU, NOWHERE, 2]);
    // A `CUmemLocation` for device 0.
    ok!(by_name!(cuMemAdvise_v2(memory, 4 * PAGE, 3u32, 1u64)));
    expect_eq!([attribute(PREFERRED, 4), attribute(PREFERRED_TYPE, 4)], [0, 1]);
    ok!(advise(memory, 4 * PAGE, 5, 0));
    ok!(advise(memory, 4 * PAGE, 5, CPU));
    let accessors =
        get!(|devices: [i32; 3]| by_name!(cuMemRangeGetAttribute(devices, 12usize, ACCESSED_BY, memory, PAGE)));
    expect_eq!(accessors, [0, CPU, NOWHERE]);

    let gate = Gate::holding(stream);
    ok!(gate.does_not_block(|| prefetch(memory, 2 * PAGE, 0)));
    ok!(gate.blocks(|| cuStreamSynchronize(stream)));
    expect_eq!([attribute(LAST_PREFETCH, 2), attribute(LAST_PREFETCH, 3)], [0, NOWHERE]);
    ok!(by_name!(cuMemPrefetchAsync_v2(memory, PAGE, 2u64, 0u32, stream)));
    ok!(cuStreamSynchronize(stream));
    let (mut ids, mut values) = ([LAST_PREFETCH, PREFERRED], [9; 2]);
    let mut outputs = values.each_mut().map(std::ptr::from_mut::<i32>);
    ok!(cuMemRangeGetAttributes(
        outputs.as_mut_ptr().cast(),
        [4; 2].as_mut_ptr(),
        ids.as_mut_ptr().cast(),
        2,
        memory,
        PAGE
    ));
    expect_eq!(values, [CPU, 0]);

    expect!(advise(memory, 0, 1, 0), CUDA_ERROR_INVALID_VALUE);
    expect!(advise(memory, 5 * PAGE, 1, 0), CUDA_ERROR_INVALID_VALUE);
    expect!(advise(memory, PAGE, 9, 0), CUDA_ERROR_INVALID_VALUE);
    expect!(advise(memory, PAGE, 3, 99), CUDA_ERROR_INVALID_DEVICE);
    expect!(advise(plain, 4, 1, 0), CUDA_ERROR_INVALID_VALUE);
    expect!(prefetch(plain, 4, 0), CUDA_ERROR_INVALID_VALUE);
    expect!(prefetch(memory, 0, 0), CUDA_ERROR_INVALID_VALUE);
    expect!(prefetch(memory, PAGE, 99), CUDA_ERROR_INVALID_DEVICE);
    expect!(by_name!(cuMemPrefetchAsync_v2(memory, PAGE, 0u64, 0u32, stream)), CUDA_ERROR_INVALID_VALUE);
    expect!(by_name!(cuMemRangeGetAttribute(&mut 0u64, 8usize, READ_MOSTLY, memory, PAGE)), CUDA_ERROR_INVALID_VALUE);
    expect!(by_name!(cuMemRangeGetAttribute(&mut 0, 4usize, READ_MOSTLY, plain, 4usize)), CUDA_ERROR_INVALID_VALUE);
}
