//! Launches: their arguments, limits and faults, and occupancy.

use std::ffi::{CString, c_void};

use crate::{
    modules::{HEADER, MOST_DYNAMIC_SHARED, find, module, variable},
    support::*,
};

pub const TESTS: &[Test] = tests![
    arguments_are_copied_from_pointers_or_a_buffer,
    shapes_have_limits,
    extended_and_cooperative_launches,
    function_belongs_to_its_context,
    occupancy_follows_threads_and_shared_memory,
    misaligned_store_faults.with_finding("misaligned"),
    short_overrun_is_no_fault.with_finding("out of bounds"),
    store_past_shared_memory_faults.with_finding("out of bounds"),
    failed_assertion_faults,
    endless_recursion_faults,
];

const MULTIPROCESSORS: CUdevice_attribute = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;

unsafe fn shaped(function: CUfunction, [a, b, c]: [u32; 3], [x, y, z]: [u32; 3], shared_bytes: u32) -> CUresult {
    cuLaunchKernel(function, a, b, c, x, y, z, shared_bytes, NULL_STREAM, null_mut(), null_mut())
}

unsafe fn arguments_are_copied_from_pointers_or_a_buffer() {
    context();
    let (function, stream, target) = (find(module(), c"store_sum"), stream(), allocate(8));
    let with = |pointers: *mut *mut c_void, extra: &mut [usize]| {
        cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, pointers, extra.as_mut_ptr().cast())
    };
    let (mut large, mut buffer) = (10u32, [2, target + 4, 20]);
    let mut pointers = [parameter(&1u8), parameter(&target), (&raw mut large).cast()];
    let (pointers, buffer) = (pointers.as_mut_ptr(), &raw mut buffer);
    let packed = |pointers, len: usize| with(pointers, &mut [1, buffer as usize, 2, &raw const len as usize, 0]);
    let gate = Gate::holding(stream);
    ok!(with(pointers, &mut [0]));
    ok!(packed(null_mut(), 20));
    (*pointers.add(2)).cast::<u32>().write_volatile(0);
    buffer.write_volatile([0; 3]);
    gate.open();
    ok!(cuStreamSynchronize(stream));
    expect_eq!(download::<u32>(target, 2), [11, 22]);

    expect!(packed(null_mut(), 24), CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
    expect!(packed(pointers, 20), CUDA_ERROR_INVALID_VALUE);
    expect!(with(null_mut(), &mut [9, 0, 0]), CUDA_ERROR_INVALID_VALUE);
    expect!(shaped(function, [1; 3], [1; 3], 0), CUDA_ERROR_INVALID_VALUE);
    expect!(launch(function, stream, &mut [parameter(&1u8), null_mut(), parameter(&1u32)]), CUDA_ERROR_INVALID_VALUE);
    ok!(cuCtxSynchronize());
}

unsafe fn shapes_have_limits() {
    context();
    let module = module();
    let [nothing, with_shared, at_most, exactly] =
        [c"nothing", c"with_shared", c"at_most_128", c"exactly_64_by_2"].map(|name| find(module, name));
    for blocks in [[0, 1, 1], [1 << 31, 1, 1], [1, 65_536, 1], [1, 1, 65_536]] {
        expect!(shaped(nothing, blocks, [1; 3], 0), CUDA_ERROR_INVALID_VALUE, "{blocks:?}");
    }
    for threads in [[0, 1, 1], [1025, 1, 1], [1, 1, 65], [33, 32, 1], [u32::MAX; 3]] {
        expect!(shaped(nothing, [1; 3], threads, 0), CUDA_ERROR_INVALID_VALUE, "{threads:?}");
    }
    ok!(shaped(nothing, [2, 3, 4], [4, 4, 64], 0));
    expect!(shaped(null_mut(), [1; 3], [1; 3], 0), CUDA_ERROR_INVALID_HANDLE);
    expect!(shaped(at_most, [1; 3], [129, 1, 1], 0), CUDA_ERROR_INVALID_VALUE);
    expect!(shaped(exactly, [1; 3], [128, 1, 1], 0), CUDA_ERROR_INVALID_VALUE);
    ok!(shaped(exactly, [1; 3], [1; 3], 0));
    expect_eq!(download::<u32>(variable(module, c"table"), 4)[3], 4 + 128);

    for (most, is_chosen) in [(47 << 10, false), (226 << 10, true), (100, true)] {
        if is_chosen {
            ok!(by_name!(cuFuncSetAttribute(with_shared, MOST_DYNAMIC_SHARED, most)));
        }
        ok!(shaped(with_shared, [1; 3], [1; 3], most));
        expect!(shaped(with_shared, [1; 3], [1; 3], most + 1), CUDA_ERROR_INVALID_VALUE, "{most}");
    }
    ok!(cuCtxSynchronize());
}

/// `CUlaunchAttribute`: its kind, padding, and its value.
#[repr(C, align(8))]
struct Attribute(u32, u32, [u32; 16]);

/// `CUlaunchConfig`: the blocks, the threads and the shared bytes; the stream; and the attributes.
#[repr(C)]
struct Configuration([u32; 7], CUstream, *const Attribute, u32);

fn attribute(id: u32, value: &[u32]) -> Attribute {
    Attribute(id, 0, std::array::from_fn(|index| value.get(index).copied().unwrap_or(0)))
}

unsafe fn extended_and_cooperative_launches() {
    context();
    let (module, counter) = (module(), upload(&[0u32]));
    let (nothing, meet) = (find(module, c"nothing"), find(module, c"meet"));
    let most = 2 * get!(|count| cuDeviceGetAttribute(count, MULTIPROCESSORS, 0)) as u32;
    let cooperative = |function, blocks, threads| {
        cuLaunchCooperativeKernel(function, blocks, 1, 1, threads, 1, 1, 0, NULL_STREAM, &mut parameter(&counter))
    };
    ok!(cooperative(meet, most, 1));
    expect_eq!(download::<u32>(counter, 1), [most]);
    ok!(cooperative(nothing, most, 1024));
    expect!(cooperative(nothing, most + 1, 1024), CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);

    let extended = |blocks: u32, attribute: Attribute| {
        let configuration = Configuration([blocks, 1, 1, 1024, 1, 1, 0], NULL_STREAM, &attribute, 1);
        by_name!(cuLaunchKernelEx_ptsz(&raw const configuration, nothing, null::<u8>(), null::<u8>()))
    };
    let (cooperative, cluster, priority) = (2, 4, 8);
    ok!(extended(most + 1, attribute(priority, &[0])));
    expect!(extended(most + 1, attribute(cooperative, &[1])), CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
    expect!(extended(1, attribute(99, &[])), CUDA_ERROR_INVALID_VALUE);
    ok!(extended(4, attribute(cluster, &[2, 1, 1])));
    expect!(extended(3, attribute(cluster, &[2, 1, 1])), CUDA_ERROR_INVALID_CLUSTER_SIZE);
    expect!(extended(16, attribute(cluster, &[16, 1, 1])), CUDA_ERROR_INVALID_CLUSTER_SIZE);
    let plain = Configuration([8, 1, 1, 1024, 1, 1, 0], NULL_STREAM, null(), 0);
    expect_eq!(get!(|size: i32| by_name!(cuOccupancyMaxPotentialClusterSize(size, nothing, &raw const plain))), 8);
    expect_eq!(get!(|count: i32| by_name!(cuOccupancyMaxActiveClusters(count, nothing, &raw const plain))), 0);
    ok!(cuCtxSynchronize());
}

unsafe fn function_belongs_to_its_context() {
    context();
    let (module, own_stream) = (module(), stream());
    created_context();
    let function = find(module, c"nothing");
    expect!(launch(function, NULL_STREAM, &mut []), CUDA_ERROR_INVALID_HANDLE);
    expect!(launch(function, stream(), &mut []), CUDA_ERROR_INVALID_HANDLE);
    ok!(launch(function, own_stream, &mut []));
    on_another_thread(|| {
        expect!(launch(function, NULL_STREAM, &mut []), CUDA_ERROR_INVALID_CONTEXT);
        ok!(launch(function, own_stream, &mut []));
        expect_eq!(find(module, c"nothing"), function);
    });
    ok!(cuStreamSynchronize(own_stream));
}

unsafe fn occupancy_follows_threads_and_shared_memory() {
    context();
    let module = module();
    let [nothing, with_shared, at_most] = [c"nothing", c"with_shared", c"at_most_128"].map(|name| find(module, name));
    for (function, threads, shared_bytes, expected) in [
        (nothing, 1, 0, 32),
        (nothing, 96, 0, 21),
        (nothing, 1025, 0, 0),
        (nothing, 32, 10_000, 20),
        (nothing, 32, 48 << 10, 4),
        (nothing, 32, (48 << 10) + 1, 0),
        (with_shared, 32, 20_000, 10),
        (at_most, 256, 0, 8),
    ] {
        let blocks =
            get!(|blocks| cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, shared_bytes));
        expect_eq!(blocks, expected, "{threads} threads and {shared_bytes} bytes");
    }
    expect!(cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut 0, nothing, 0, 0), CUDA_ERROR_INVALID_VALUE);
    expect!(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(&mut 0, nothing, 1, 0, 2), CUDA_ERROR_INVALID_VALUE);

    extern "C" fn a_hundred_each(threads: i32) -> usize {
        100 * threads as usize
    }
    let multiprocessors = get!(|count| cuDeviceGetAttribute(count, MULTIPROCESSORS, 0));
    let suggested = |function, of_block: CUoccupancyB2DSize, shared_bytes, limit| {
        let (mut blocks, mut threads) = (0, 0);
        ok!(cuOccupancyMaxPotentialBlockSize(&mut blocks, &mut threads, function, of_block, shared_bytes, limit));
        (blocks / multiprocessors, threads)
    };
    expect_eq!([0, 100, 700].map(|limit| suggested(nothing, None, 0, limit)), [(2, 1024), (32, 64), (4, 512)]);
    expect_eq!(suggested(at_most, None, 0, 0), (16, 128));
    expect_eq!(suggested(nothing, None, 60_000, 0), (0, 0));
    expect_eq!(suggested(nothing, Some(a_hundred_each), 0, 0), (8, 256));

    let available =
        |function, blocks| get!(|bytes| cuOccupancyAvailableDynamicSMemPerBlock(bytes, function, blocks, 32));
    expect_eq!([available(nothing, 1), available(nothing, 7), available(with_shared, 8)], [48 << 10, 33_280, 28_160]);
    expect!(cuOccupancyAvailableDynamicSMemPerBlock(&mut 0, nothing, 3, 1024), CUDA_ERROR_INVALID_VALUE);
}

/// Runs the kernel `k` of `items` with one argument, and expects that to fail the calls on its module too.
/// The kernel must not end by itself: a GPU can finish it before it reports the fault, and then the synchronize succeeds.
unsafe fn faults(items: &str, argument: impl FnOnce() -> u64, fault: CUresult) {
    context();
    let text = CString::new(format!("{HEADER}{items}")).unwrap();
    let module = get!(|module| cuModuleLoadData(module, text.as_ptr().cast()));
    let function = find(module, c"k");
    ok!(launch(function, NULL_STREAM, &mut [parameter(&argument())]));
    expect_eq!(cuCtxSynchronize(), fault);
    expect_eq!(cuModuleLoadData(&mut null_mut(), text.as_ptr().cast()), fault);
    expect_eq!(cuModuleGetFunction(&mut null_mut(), module, c"k".as_ptr()), fault);
    expect_eq!(by_name!(cuFuncGetAttribute(&mut 0, 0u32, function)), fault);
    expect_eq!(cuModuleUnload(module), fault);
}

unsafe fn misaligned_store_faults() {
    let kernel = ".entry k(.param .u64 p) { .reg .b64 a; ld.param.u64 a, [p];
        again: st.volatile.global.u32 [a], 1; bra again; }";
    faults(kernel, || allocate(8) + 1, CUresult::CUDA_ERROR_MISALIGNED_ADDRESS);
}

unsafe fn short_overrun_is_no_fault() {
    context();
    ok!(Kernels::load().store(NULL_STREAM, allocate(4) + 60_000, 1));
    ok!(cuCtxSynchronize());
}

unsafe fn store_past_shared_memory_faults() {
    let kernel = ".entry k(.param .u64 p) { .shared .u32 words[4]; .reg .b32 a, b;
        ld.param.u32 a, [p]; mov.u32 b, words; add.u32 a, a, b;
        again: st.volatile.shared.u32 [a], 1; bra again; }";
    faults(kernel, || 1 << 20, CUresult::CUDA_ERROR_ILLEGAL_ADDRESS);
}

unsafe fn failed_assertion_faults() {
    let items = ".global .u8 text[2] = {120, 0};
        .extern .func __assertfail(.param .b64 a, .param .b64 b, .param .b32 c, .param .b64 d, .param .b64 e);
        .entry k(.param .u64 p) { .reg .b64 x; cvta.global.u64 x, text; call __assertfail, (x, x, 7, x, 1); }";
    faults(items, || 0, CUresult::CUDA_ERROR_ASSERT);
}

unsafe fn endless_recursion_faults() {
    let items = ".global .u32 word; .func again() { call again, (); st.volatile.global.u32 [word], 1; ret; }
        .entry k(.param .u64 p) { call again, (); }";
    faults(items, || 0, CUresult::CUDA_ERROR_ILLEGAL_ADDRESS);
}
