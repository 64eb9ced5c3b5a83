//! Fills in one and two dimensions.

use crate::support::*;

pub const TESTS: &[Test] =
    tests![fills_write_their_elements_only, bad_fills_are_refused, only_fills_of_host_memory_block];

unsafe fn fills_write_their_elements_only() {
    context();
    let memory = upload(&[0u8; 16]);
    let expect_bytes = |expected: [u8; 16]| {
        expect_eq!(download::<u8>(memory, 16), expected);
        ok!(cuMemsetD8Async(memory, 0, 16, NULL_STREAM));
    };
    ok!(cuMemsetD8_v2(memory + 1, 9, 2));
    ok!(cuMemsetD16_v2(memory + 4, 0x0201, 2));
    ok!(cuMemsetD32_v2(memory + 12, 0x0403_0201, 1));
    expect_bytes([0, 9, 9, 0, 1, 2, 1, 2, 0, 0, 0, 0, 1, 2, 3, 4]);
    ok!(cuMemsetD2D8_v2(memory + 1, 5, 9, 2, 3));
    expect_bytes([0, 9, 9, 0, 0, 0, 9, 9, 0, 0, 0, 9, 9, 0, 0, 0]);
    ok!(cuMemsetD2D16Async(memory, 6, 0x0201, 2, 3, NULL_STREAM));
    expect_bytes([1, 2, 1, 2, 0, 0, 1, 2, 1, 2, 0, 0, 1, 2, 1, 2]);
    ok!(cuMemsetD2D32_v2(memory + 4, 8, 0x0403_0201, 1, 2));
    expect_bytes([0, 0, 0, 0, 1, 2, 3, 4, 0, 0, 0, 0, 1, 2, 3, 4]);

    // The stand-in gives back the pages of so many zeros.
    let (large, last) = (allocate(40 << 20), (40 << 20) - 4);
    let places = [0, 20 << 20, last].map(|offset| large + offset);
    for place in places {
        ok!(cuMemsetD8_v2(place, 9, 4));
    }
    ok!(cuMemsetD8_v2(large + 1, 0, (40 << 20) - 2));
    expect_eq!(places.map(|place| download::<u8>(place, 4)), [[9, 0, 0, 0], [0; 4], [0, 0, 0, 9]]);
}

unsafe fn bad_fills_are_refused() {
    context();
    let (memory, mut pageable) = (allocate(64), [0u8; 4]);
    ok!(cuMemsetD8_v2(0, 0, 0));
    ok!(cuMemsetD32_v2(memory + 1, 0, 0));
    ok!(cuMemsetD2D8_v2(0, 0, 0, 0, 4));
    ok!(cuMemsetD2D8_v2(0, 0, 0, 4, 0));
    // The pitch of a single row does not matter.
    ok!(cuMemsetD2D32_v2(memory, 1, 0, 4, 1));
    expect!(cuMemsetD8_v2(0, 0, 1), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemsetD8_v2(pageable.as_mut_ptr() as CUdeviceptr, 0, 4), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemsetD8_v2(memory, 0, 65), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemsetD8_v2(memory, 0, 1 << 60), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemsetD16_v2(memory + 1, 0, 1), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemsetD32Async(memory + 2, 0, 1, NULL_STREAM), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemsetD2D8_v2(memory, 4, 0, 5, 2), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemsetD2D8_v2(memory, 32, 0, 1, 3), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemsetD2D32_v2(memory, 6, 0, 1, 2), CUDA_ERROR_INVALID_VALUE);
    ok!(cuCtxSynchronize());
}

unsafe fn only_fills_of_host_memory_block() {
    context();
    let (memory, host) = (upload(&[0u32; 4]), pinned::<u32>(1));
    // The first fill of each kind may load a kernel.
    ok!(cuMemsetD2D32_v2(memory, 8, 0, 1, 2));
    ok!(cuMemsetD32_v2(memory, 0, 1));
    let gate = Gate::holding(NULL_STREAM);
    ok!(gate.does_not_block(|| cuMemsetD32_v2(memory, 1, 1)));
    ok!(gate.does_not_block(|| cuMemsetD2D32_v2(memory, 8, 1, 1, 2)));
    ok!(gate.does_not_block(|| cuMemsetD32Async(host as CUdeviceptr, 1, 1, NULL_STREAM)));
    ok!(gate.blocks(|| cuMemsetD32_v2(host as CUdeviceptr, 7, 1)));
    expect_eq!(*host, 7);

    let _gate = Gate::holding(blocking_stream());
    ok!(by_name!(cuMemsetD32_v2_ptds(host, 8u32, 1usize)));
    ok!(by_name!(cuMemsetD32Async_ptsz(host, 9u32, 1usize, NULL_STREAM)));
    ok!(cuStreamSynchronize(PER_THREAD_STREAM));
    expect_eq!(*host, 9);
}
