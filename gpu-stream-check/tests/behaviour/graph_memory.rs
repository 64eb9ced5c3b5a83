//! Memory that graphs allocate and free.

use crate::{graph_support::*, support::*};

pub const TESTS: &[Test] = tests![
    captured_allocation_lives_within_each_launch,
    unfreed_allocation_outlives_its_launch,
    launch_can_free_what_the_last_one_left,
    another_graph_frees_an_allocation,
    graph_with_memory_is_restricted,
    update_refuses_other_allocations,
    device_counts_the_memory_of_graphs,
];

const AUTO_FREE: u64 = 1;

/// A graph that allocates a word and fills it.
unsafe fn allocating(stream: CUstream, value: u32) -> (CUgraph, CUdeviceptr) {
    let mut word = 0;
    let graph = capture(stream, || {
        ok!(cuMemAllocAsync(&mut word, 4, stream));
        ok!(cuMemsetD32Async(word, value, 1, stream));
    });
    (graph, word)
}

/// A graph that passes `value` to `result` through memory of its own.
unsafe fn passing(stream: CUstream, value: u32, result: CUdeviceptr) -> CUgraph {
    capture(stream, || {
        let scratch = get!(|address| cuMemAllocAsync(address, 4, stream));
        ok!(cuMemsetD32Async(scratch, value, 1, stream));
        ok!(cuMemcpyDtoDAsync_v2(result, scratch, 4, stream));
        ok!(cuMemFreeAsync(scratch, stream));
    })
}

unsafe fn add_free(graph: CUgraph, address: CUdeviceptr) -> CUresult {
    cuGraphAddMemFreeNode(&mut null_mut(), graph, null(), 0, address)
}

unsafe fn captured_allocation_lives_within_each_launch() {
    context();
    let (stream, result) = (stream(), allocate(4));
    let captured = passing(stream, 6, result);
    expect_eq!(kinds(captured).iter().map(|kind| *kind as u32).collect::<Vec<_>>(), [10, 2, 1, 11]);
    let mut allocation = std::mem::MaybeUninit::zeroed();
    ok!(cuGraphMemAllocNodeGetParams(nodes(captured)[0], allocation.as_mut_ptr()));
    let CUDA_MEM_ALLOC_NODE_PARAMS { bytesize, dptr, .. } = allocation.assume_init();
    expect_eq!((bytesize, dptr), (4, get!(|address| cuGraphMemFreeNodeGetParams(nodes(captured)[3], address))));
    expect!(add_free(captured, dptr), CUDA_ERROR_INVALID_VALUE);
    expect!(add_free(graph(), dptr), CUDA_ERROR_INVALID_VALUE);
    let executable = instantiate(captured);
    expect_eq!([(); 3].map(|()| run_and_read(executable, result)), [6; 3]);
    expect!(cuMemFreeAsync(dptr, stream), CUDA_ERROR_INVALID_VALUE);
}

unsafe fn unfreed_allocation_outlives_its_launch() {
    context();
    let (graph, word) = allocating(stream(), 7);
    let executable = instantiate(graph);
    expect!(cuMemFreeAsync(word, NULL_STREAM), CUDA_ERROR_INVALID_VALUE);
    expect_eq!(run_and_read(executable, word), 7);
    expect!(cuGraphLaunch(executable, NULL_STREAM), CUDA_ERROR_INVALID_VALUE);
    ok!(cuMemFreeAsync(word, NULL_STREAM));
    expect_eq!(run_and_read(executable, word), 7);
    ok!(cuMemFree_v2(word));
    ok!(cuGraphLaunch(executable, NULL_STREAM));
    ok!(cuGraphExecDestroy(executable));
    ok!(cuGraphDestroy(graph));
    expect_eq!(download::<u32>(word, 1), [7]);
    ok!(cuMemFree_v2(word));
}

unsafe fn launch_can_free_what_the_last_one_left() {
    context();
    let (graph, word) = allocating(stream(), 8);
    let executable = get!(|executable| cuGraphInstantiateWithFlags(executable, graph, AUTO_FREE));
    expect_eq!([(); 3].map(|()| run_and_read(executable, word)), [8; 3]);
    ok!(cuMemFreeAsync(word, NULL_STREAM));
    expect!(cuMemFreeAsync(word, NULL_STREAM), CUDA_ERROR_INVALID_VALUE);
}

unsafe fn another_graph_frees_an_allocation() {
    context();
    let ((owner, word), freeing) = (allocating(stream(), 9), graph());
    expect!(add_free(freeing, allocate(4)), CUDA_ERROR_INVALID_VALUE);
    ok!(add_free(freeing, word));
    expect!(add_free(owner, word), CUDA_ERROR_INVALID_VALUE);
    let [owner, freeing] = [owner, freeing].map(|graph| instantiate(graph));
    for _ in 0..2 {
        expect_eq!(run_and_read(owner, word), 9);
        ok!(cuGraphLaunch(freeing, NULL_STREAM));
    }
    expect!(cuGraphLaunch(freeing, NULL_STREAM), CUDA_ERROR_INVALID_VALUE);
}

unsafe fn graph_with_memory_is_restricted() {
    context();
    let (owner, _) = allocating(stream(), 1);
    let nodes = nodes(owner);
    expect!(cuGraphClone(&mut null_mut(), owner), CUDA_ERROR_NOT_SUPPORTED);
    expect!(cuGraphAddChildGraphNode(&mut null_mut(), graph(), null(), 0, owner), CUDA_ERROR_NOT_SUPPORTED);
    expect!(cuGraphDestroyNode(nodes[1]), CUDA_ERROR_NOT_SUPPORTED);
    expect!(remove_edge(owner, nodes[0], nodes[1]), CUDA_ERROR_NOT_SUPPORTED);
    let executable = instantiate(owner);
    expect!(try_instantiate(owner, 0), CUDA_ERROR_NOT_SUPPORTED);
    ok!(cuGraphExecDestroy(executable));
    ok!(try_instantiate(owner, 0));
}

unsafe fn update_refuses_other_allocations() {
    context();
    let (stream, result) = (stream(), allocate(4));
    let executable = instantiate(passing(stream, 1, result));
    expect_eq!(run_and_read(executable, result), 1);
    let other = passing(stream, 2, result);
    expect!(cuGraphExecUpdate_v2(executable, other, &mut std::mem::zeroed()), CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
    expect_eq!(run_and_read(executable, result), 1);
}

unsafe fn device_counts_the_memory_of_graphs() {
    context();
    let counts =
        || [0u32, 1, 2, 3].map(|id| get!(|bytes: u64| by_name!(cuDeviceGetGraphMemAttribute(0, id, bytes))) > 0);
    let (graph, word) = allocating(stream(), 1);
    expect_eq!(counts(), [false; 4]);
    run_and_read(instantiate(graph), word);
    expect_eq!(counts(), [true; 4]);
    ok!(cuMemFree_v2(word));
    expect_eq!(counts(), [true; 4]);
    ok!(cuDeviceGraphMemTrim(0));
    expect_eq!(counts(), [false, true, false, true]);
    expect!(by_name!(cuDeviceSetGraphMemAttribute(0, 1u32, &1u64)), CUDA_ERROR_INVALID_VALUE);
    [1u32, 3].into_iter().for_each(|id| ok!(by_name!(cuDeviceSetGraphMemAttribute(0, id, &0u64))));
    expect_eq!(counts(), [false; 4]);
}
