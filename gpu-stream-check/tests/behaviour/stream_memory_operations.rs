//! Streams that wait for, and write, values in memory.

use std::sync::atomic::{AtomicU32, Ordering};

use crate::support::*;

pub const TESTS: &[Test] = tests![
    waits_compare_as_their_flags_say,
    bad_addresses_and_flags_are_refused,
    batch_runs_in_order,
    host_sees_a_write_by_polling,
];

const GEQ: u32 = 0;
const EQ: u32 = 1;
const AND: u32 = 2;
const NOR: u32 = 3;

unsafe fn waits_compare_as_their_flags_say() {
    context();
    let (waiting, writing, word) = (stream(), stream(), upload(&[0u64]));
    // The comparison "greater or equal" is cyclic.
    for (flags, value, shut, open) in
        [(GEQ, 5, 4, 6), (GEQ, 5, u64::MAX, 5), (EQ, 5, 6, 5), (AND, 6, 9, 2), (NOR, 1, !1, !2)]
    {
        ok!(cuStreamWriteValue32_v2(writing, word, shut as u32, 0));
        ok!(cuStreamSynchronize(writing));
        ok!(cuStreamWaitValue32_v2(waiting, word, value as u32, flags));
        let gate = Gate::holding(writing);
        ok!(cuStreamWriteValue32_v2(writing, word, open as u32, 0));
        ok!(gate.blocks(|| cuStreamSynchronize(waiting)), "{flags} {shut}");

        ok!(cuStreamWriteValue64_v2(writing, word, shut, 0));
        ok!(cuStreamSynchronize(writing));
        ok!(cuStreamWaitValue64_v2(waiting, word, value, flags));
        expect!(cuStreamQuery(waiting), CUDA_ERROR_NOT_READY, "{flags} {shut}");
        ok!(cuStreamWriteValue64_v2(writing, word, open, 0));
        ok!(cuStreamSynchronize(waiting));
    }
}

unsafe fn bad_addresses_and_flags_are_refused() {
    context();
    let (stream, word, pageable) = (stream(), upload(&[0u64; 2]), Box::new(0u64));
    for address in [0, word + 2, &raw const *pageable as CUdeviceptr] {
        expect!(cuStreamWaitValue32_v2(stream, address, 0, GEQ), CUDA_ERROR_INVALID_VALUE, "{address:x}");
        expect!(cuStreamWriteValue32_v2(stream, address, 0, 0), CUDA_ERROR_INVALID_VALUE, "{address:x}");
    }
    expect!(cuStreamWaitValue64_v2(stream, word + 4, 0, GEQ), CUDA_ERROR_INVALID_VALUE);
    expect!(cuStreamWriteValue64_v2(stream, word + 4, 0, 0), CUDA_ERROR_INVALID_VALUE);
    expect!(cuStreamWaitValue32_v2(stream, word, 0, 4), CUDA_ERROR_INVALID_VALUE);
    expect!(cuStreamWriteValue32_v2(stream, word, 0, 8), CUDA_ERROR_INVALID_VALUE);
    expect!(cuStreamWriteValue32_v2(stream, word, 0, 1), CUDA_ERROR_INVALID_VALUE);
    ok!(cuStreamSynchronize(stream));
}

unsafe fn batch_runs_in_order() {
    const WAIT_32: u64 = 1;
    const WRITE_32: u64 = 2;
    const WAIT_64: u64 = 4;
    const WRITE_64: u64 = 5;
    context();
    let (stream, words) = (stream(), upload(&[0u64; 2]));
    let batch = |operations: &[(u64, CUdeviceptr, u64)], flags| {
        // The layout of `CUstreamBatchMemOpParams`.
        let mut parameters =
            Vec::from_iter(operations.iter().map(|&(kind, address, value)| [kind, address, value, 0, 0, 0]));
        cuStreamBatchMemOp_v2(stream, parameters.len() as u32, parameters.as_mut_ptr().cast(), flags)
    };
    ok!(batch(
        &[(WRITE_32, words, 3), (WAIT_32, words, 3), (WRITE_64, words + 8, 1 << 40), (WAIT_64, words + 8, 9)],
        0
    ));
    expect!(batch(&[(WRITE_32, words, 4), (99, words, 0)], 0), CUDA_ERROR_INVALID_VALUE);
    expect!(batch(&[(WRITE_32, words, 4)], 1), CUDA_ERROR_INVALID_VALUE);
    expect!(batch(&[(WAIT_32, words, 0); 257], 0), CUDA_ERROR_INVALID_VALUE);
    ok!(batch(&[], 0));
    ok!(cuStreamSynchronize(stream));
    expect_eq!(download::<u64>(words, 2), [3, 1 << 40]);
}

unsafe fn host_sees_a_write_by_polling() {
    context();
    let (stream, words) = (stream(), pinned::<u32>(2));
    ok!(cuMemcpyDtoHAsync_v2(words.cast(), upload(&[7u32]), 4, stream));
    ok!(cuStreamWriteValue32_v2(stream, words.add(1) as CUdeviceptr, 1, 0));
    while AtomicU32::from_ptr(words.add(1)).load(Ordering::Acquire) == 0 {
        std::thread::yield_now();
    }
    expect_eq!(*words, 7);
}
