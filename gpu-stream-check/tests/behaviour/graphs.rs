//! Graphs: their nodes, edges and launches.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use crate::{graph_support::*, support::*};

pub const TESTS: &[Test] = tests![
    edges_are_added_listed_and_removed,
    bad_graphs_and_nodes_are_refused,
    what_is_undefined_or_unsupported_is_refused.on_stand_in_only(),
    cycle_fails_the_instantiation,
    flags_of_an_instantiation_are_checked,
    nodes_give_their_parameters_back,
    captured_nodes_give_their_parameters_back,
    kernel_node_has_attributes,
    clone_and_child_are_copies,
    generic_calls_add_and_patch_nodes,
    launches_of_one_graph_follow_each_other,
    user_object_lives_as_long_as_its_graphs,
];

unsafe fn edges_are_added_listed_and_removed() {
    context();
    let graph = graph();
    let [a, b] = [(); 2].map(|()| add_empty(graph, &[]));
    let c = add_empty(graph, &[b, a]);
    let roots = listed(|nodes, count| cuGraphGetRootNodes(graph, nodes, count));
    expect_that!(roots == [a, b] || roots == [b, a]);
    expect_eq!(listed(|nodes, count| by_name!(cuGraphNodeGetDependencies(c, nodes, count))), [b, a]);
    ok!(add_edge(graph, a, b));
    expect_eq!(listed(|nodes, count| by_name!(cuGraphNodeGetDependentNodes(a, nodes, count))), [c, b]);
    let (mut from, mut to, mut count) = ([a; 4], [a; 4], 4usize);
    ok!(by_name!(cuGraphGetEdges(graph, from.as_mut_ptr(), to.as_mut_ptr(), &mut count)));
    expect_eq!((from, to, count), ([a, a, b, null_mut()], [c, b, c, null_mut()], 3));
    count = 2;
    ok!(cuGraphGetNodes(graph, from.as_mut_ptr(), &mut count));
    expect_eq!((&from[..2], count), (&[a, b][..], 2));
    expect!(cuGraphGetNodes(graph, from.as_mut_ptr(), &mut 0), CUDA_ERROR_INVALID_VALUE);
    expect!(add_edge(graph, a, b), CUDA_ERROR_INVALID_VALUE);
    expect!(add_edge(graph, a, a), CUDA_ERROR_INVALID_VALUE);
    ok!(remove_edge(graph, a, c));
    expect!(remove_edge(graph, a, c), CUDA_ERROR_INVALID_VALUE);
    ok!(cuGraphDestroyNode(b));
    expect_eq!((nodes(graph), edges(graph)), (vec![a, c], vec![]));
}

unsafe fn bad_graphs_and_nodes_are_refused() {
    context();
    let (kernels, graph, foreign, word) = (Kernels::load(), graph(), add_empty(graph(), &[]), allocate(4));
    let (node, added) = (add_empty(graph, &[]), &mut null_mut());
    expect!(cuGraphCreate(&mut null_mut(), 1), CUDA_ERROR_INVALID_VALUE);
    expect!(cuGraphDestroy(null_mut()), CUDA_ERROR_INVALID_VALUE);
    expect!(cuGraphExecDestroy(null_mut()), CUDA_ERROR_INVALID_VALUE);
    expect!(cuGraphLaunch(null_mut(), NULL_STREAM), CUDA_ERROR_INVALID_VALUE);
    expect!(cuGraphAddEmptyNode(added, graph, [node, node].as_ptr(), 2), CUDA_ERROR_INVALID_VALUE);
    expect!(cuGraphAddEmptyNode(added, graph, &foreign, 1), CUDA_ERROR_INVALID_VALUE);
    expect!(cuGraphAddEmptyNode(added, graph, null(), 1), CUDA_ERROR_INVALID_VALUE);
    expect!(cuGraphAddEventRecordNode(added, graph, null(), 0, null_mut()), CUDA_ERROR_INVALID_VALUE);
    expect!(cuGraphAddHostNode(added, graph, null(), 0, &std::mem::zeroed()), CUDA_ERROR_INVALID_VALUE);
    expect!(cuGraphMemsetNodeSetParams(node, &fill_of(word, 0, 1)), CUDA_ERROR_INVALID_VALUE);
    let odd = CUDA_MEMSET_NODE_PARAMS { elementSize: 3, ..fill_of(word, 0, 1) };
    for fill in [odd, fill_of(word, 0, 0), fill_of(word, 0, 1 << 30), fill_of(0, 0, 1)] {
        expect!(
            cuGraphAddMemsetNode(added, graph, null(), 0, &fill, current_context()),
            CUDA_ERROR_INVALID_VALUE,
            "{fill:?}"
        );
    }
    for copy in [copy_of(word, word, 0), copy_of(word, word, 1 << 30)] {
        expect!(
            cuGraphAddMemcpyNode(added, graph, null(), 0, &copy, current_context()),
            CUDA_ERROR_INVALID_VALUE,
            "{copy:?}"
        );
    }
    with_kernel((kernels.store, word, 0), |kernel| {
        kernel.blockDimX = 2048;
        expect!(cuGraphAddKernelNode_v2(added, graph, null(), 0, kernel), CUDA_ERROR_INVALID_VALUE);
    });
    expect_eq!(nodes(graph), [node]);
}

unsafe fn what_is_undefined_or_unsupported_is_refused() {
    context();
    let (outer, added) = (graph(), &mut null_mut());
    expect!(cuGraphAddChildGraphNode(added, outer, null(), 0, outer), CUDA_ERROR_INVALID_VALUE);
    let child = add_child(outer, &[], graph());
    let embedded = get!(|graph| cuGraphChildGraphNodeGetGraph(child, graph));
    let mut add = |graph: CUgraph, mut parameters: [u64; 32]| {
        by_name!(cuGraphAddNode(&raw mut *added, graph, null::<CUgraphNode>(), 0usize, &mut parameters))
    };
    let moving_outer = generic(Kind::CU_GRAPH_NODE_TYPE_GRAPH, [outer as u64, 1]);
    expect!(add(embedded, moving_outer), CUDA_ERROR_INVALID_VALUE);
    expect!(add(outer, generic(Kind::CU_GRAPH_NODE_TYPE_CONDITIONAL, ())), CUDA_ERROR_NOT_SUPPORTED);
    let executable = instantiate(outer);
    ok!(cuGraphDestroy(outer));
    expect!(cuGraphDestroy(outer), CUDA_ERROR_INVALID_VALUE);
    expect!(try_instantiate(embedded, 0), CUDA_ERROR_INVALID_VALUE);
    expect!(cuGraphExecChildGraphNodeSetParams(executable, child, graph()), CUDA_ERROR_INVALID_VALUE);
    ok!(cuGraphExecDestroy(executable));
    expect!(cuGraphLaunch(executable, NULL_STREAM), CUDA_ERROR_INVALID_VALUE);
}

unsafe fn cycle_fails_the_instantiation() {
    context();
    let graph = graph();
    let first = add_empty(graph, &[]);
    ok!(add_edge(graph, add_empty(graph, &[first]), first));
    let mut parameters: CUDA_GRAPH_INSTANTIATE_PARAMS = std::mem::zeroed();
    expect!(cuGraphInstantiateWithParams(&mut null_mut(), graph, &mut parameters), CUDA_ERROR_INVALID_VALUE);
    expect_eq!(parameters.result_out, CUgraphInstantiateResult::CUDA_GRAPH_INSTANTIATE_INVALID_STRUCTURE);
    expect_that!(nodes(graph).contains(&parameters.hErrNode_out));
}

unsafe fn flags_of_an_instantiation_are_checked() {
    context();
    let (graph, word) = (graph(), allocate(4));
    expect!(try_instantiate(graph, 4), CUDA_ERROR_INVALID_VALUE);
    add_fill(graph, &[], fill_of(word, 3, 1));
    for flags in [2, 5, 16] {
        expect!(try_instantiate(graph, flags), CUDA_ERROR_INVALID_VALUE, "{flags}");
    }
    for flags in [0, 1, 2, 4, 11] {
        let mut parameters = CUDA_GRAPH_INSTANTIATE_PARAMS { flags, ..std::mem::zeroed() };
        let executable = get!(|executable| cuGraphInstantiateWithParams(executable, graph, &mut parameters));
        expect_eq!(get!(|flags| cuGraphExecGetFlags(executable, flags)), flags & 5);
    }
    let (no_node, no_log) = (null_mut::<CUgraphNode>(), null_mut::<u8>());
    let executable = get!(|it: CUgraphExec| by_name!(cuGraphInstantiate_v2(it, graph, no_node, no_log, 0usize)));
    ok!(cuGraphUpload(executable, NULL_STREAM));
    expect_eq!(run_and_read(executable, word), 3);
}

unsafe fn nodes_give_their_parameters_back() {
    context();
    let (kernels, graph, words, calls) = (Kernels::load(), graph(), upload(&[0u32; 4]), pinned::<u32>(1));
    let fill = add_fill(graph, &[], fill_of(words, 9, 1));
    ok!(cuGraphMemsetNodeSetParams(fill, &fill_of(words, 1, 2)));
    expect_eq!(get!(|it| cuGraphMemsetNodeGetParams(fill, it)), fill_of(words, 1, 2));
    let kernel = add_kernel(graph, &[fill], (kernels.store, words, 9));
    ok!(with_kernel((kernels.append_digit, words + 4, 2), |it| cuGraphKernelNodeSetParams_v2(kernel, it)));
    let read = get!(|it| cuGraphKernelNodeGetParams_v2(kernel, it));
    expect_eq!((read.func, read.gridDimX, read.extra), (kernels.append_digit, 1, null_mut()));
    expect_eq!((*(*read.kernelParams).cast::<u64>(), *(*read.kernelParams.add(1)).cast::<u32>()), (words + 4, 2));
    // What it gives can be given back.
    ok!(cuGraphKernelNodeSetParams_v2(kernel, &read));
    let wanted = CUDA_MEMCPY3D { srcXInBytes: 4, ..copy_of(words, words + 8, 4) };
    let (copy, mut read) = (add_copy(graph, &[kernel], wanted), copy_of(0, 0, 0));
    ok!(cuGraphMemcpyNodeGetParams(copy, &mut read));
    expect_eq!(read, wanted);
    let function = CUDA_HOST_NODE_PARAMS { fn_: Some(increment), userData: calls.cast() };
    let host = get!(|node| cuGraphAddHostNode(node, graph, &copy, 1, &function));
    expect_eq!(get!(|it| cuGraphHostNodeGetParams(host, it)).userData, calls.cast());
    expect_eq!((run_and_read(instantiate(graph), words + 8), *calls), (12, 1));
}

unsafe fn captured_nodes_give_their_parameters_back() {
    context();
    let (stream, words, host) = (stream(), allocate(64), pinned::<u32>(2));
    let nodes = nodes(capture(stream, || {
        ok!(cuMemsetD16Async(words, 7, 3, stream));
        ok!(cuMemsetD2D8Async(words, 16, 5, 3, 2, stream));
        ok!(cuMemcpyHtoDAsync_v2(words + 4, host.cast(), 8, stream));
    }));
    let [row, rows] = [0, 1].map(|index| get!(|it| cuGraphMemsetNodeGetParams(nodes[index], it)));
    expect_eq!((row.dst, row.value, row.elementSize, row.width, row.height), (words, 7, 2, 3, 1));
    expect_eq!((rows.pitch, rows.value, rows.elementSize, rows.width, rows.height), (16, 5, 1, 3, 2));
    let mut copy = copy_of(0, 0, 0);
    ok!(cuGraphMemcpyNodeGetParams(nodes[2], &mut copy));
    let from_host = CUDA_MEMCPY3D { srcMemoryType: CUmemorytype::CU_MEMORYTYPE_HOST, ..copy_of(0, words + 4, 8) };
    expect_eq!(copy, CUDA_MEMCPY3D { srcHost: host.cast(), ..from_host });
}

unsafe fn kernel_node_has_attributes() {
    const COOPERATIVE: u32 = 2;
    const PRIORITY: u32 = 8;
    context();
    let (kernels, word) = (Kernels::load(), allocate(4));
    let stream = get!(|stream| cuStreamCreateWithPriority(stream, 1, -2));
    let graph = capture(stream, || ok!(kernels.store(stream, word, 1)));
    let (captured, added) = (nodes(graph)[0], add_kernel(graph, &[], (kernels.store, word, 1)));
    let read =
        |node: CUgraphNode, id: u32| get!(|it: [i32; 16]| by_name!(cuGraphKernelNodeGetAttribute(node, id, it)))[0];
    let write =
        |node: CUgraphNode, id: u32, value: i32| by_name!(cuGraphKernelNodeSetAttribute(node, id, &[value; 16]));
    expect_eq!([read(captured, PRIORITY), read(added, PRIORITY), read(added, COOPERATIVE)], [-2, 0, 0]);
    ok!(write(added, COOPERATIVE, 1));
    ok!(write(added, PRIORITY, -1));
    ok!(with_kernel((kernels.store, word, 2), |it| cuGraphKernelNodeSetParams_v2(added, it)));
    expect_eq!([read(added, PRIORITY), read(added, COOPERATIVE)], [-1, 1]);
    expect!(write(added, 99, 0), CUDA_ERROR_INVALID_VALUE);
    expect!(write(add_empty(graph, &[]), PRIORITY, 0), CUDA_ERROR_INVALID_VALUE);
    ok!(cuGraphKernelNodeCopyAttributes(captured, added));
    expect_eq!([read(captured, PRIORITY), read(added, PRIORITY)], [-1, -1]);
}

unsafe fn clone_and_child_are_copies() {
    context();
    let (kernels, inner, outer, word) = (Kernels::load(), graph(), graph(), allocate(4));
    let digit = |digit| (kernels.append_digit, word, digit);
    let original = add_kernel(inner, &[], digit(2));
    let child = add_child(outer, &[add_fill(outer, &[], fill_of(word, 1, 1))], inner);
    let last = add_kernel(outer, &[add_child(outer, &[child], graph())], digit(4));
    let clone = get!(|clone| cuGraphClone(clone, outer));
    add_kernel(inner, &[original], digit(9));
    let embedded = get!(|graph| cuGraphChildGraphNodeGetGraph(child, graph));
    add_kernel(embedded, &nodes(embedded), digit(3));
    expect!(cuGraphDestroy(embedded), CUDA_ERROR_INVALID_VALUE);
    expect_eq!(get!(|node| cuGraphNodeFindInClone(node, last, clone)), nodes(clone)[3]);
    expect!(cuGraphNodeFindInClone(&mut null_mut(), original, clone), CUDA_ERROR_INVALID_VALUE);
    expect_eq!([outer, clone].map(|graph| run_and_read(instantiate(graph), word)), [1234, 124]);
}

/// A `CUgraphNodeParams`.
fn generic<T>(kind: Kind, parameters: T) -> [u64; 32] {
    let mut words = [0; 32];
    words[0] = kind as u64;
    // SAFETY: the parameters of each kind fit.
    unsafe { words.as_mut_ptr().add(2).cast::<T>().write(parameters) };
    words
}

unsafe fn generic_calls_add_and_patch_nodes() {
    #[repr(C)]
    struct Pair<A, B>(A, B);
    let context = context();
    let (kernels, graph, words) = (Kernels::load(), graph(), allocate(8));
    let add = |after: &[CUgraphNode], mut parameters: [u64; 32]| {
        get!(|node: CUgraphNode| by_name!(cuGraphAddNode(node, graph, start_of(after), after.len(), &mut parameters)))
    };
    let filling = |value| generic(Kind::CU_GRAPH_NODE_TYPE_MEMSET, Pair(fill_of(words, value, 1), context));
    let fill = add(&[], filling(9));
    let kernel =
        with_kernel((kernels.append_digit, words, 2), |it| add(&[fill], generic(Kind::CU_GRAPH_NODE_TYPE_KERNEL, *it)));
    add(&[kernel], generic(Kind::CU_GRAPH_NODE_TYPE_MEMCPY, Pair([0, context as u64], copy_of(words, words + 4, 4))));
    ok!(by_name!(cuGraphNodeSetParams(fill, &mut filling(1))));
    expect!(by_name!(cuGraphNodeSetParams(kernel, &mut filling(1))), CUDA_ERROR_INVALID_VALUE);
    let mut untidy = filling(1);
    untidy[31] = 1;
    expect!(by_name!(cuGraphNodeSetParams(fill, &mut untidy)), CUDA_ERROR_INVALID_VALUE);
    let executable = instantiate(graph);
    expect_eq!(run_and_read(executable, words + 4), 12);
    ok!(by_name!(cuGraphExecNodeSetParams(executable, fill, &mut filling(3))));
    expect_eq!(run_and_read(executable, words + 4), 32);
}

unsafe fn launches_of_one_graph_follow_each_other() {
    context();
    let (kernels, first, second, word) = (Kernels::load(), stream(), stream(), upload(&[0u32]));
    let executable = instantiate(capture(first, || ok!(kernels.append_digit(first, word, 2))));
    let gate = Gate::holding(first);
    ok!(kernels.append_digit(first, word, 1));
    [first, second].into_iter().for_each(|stream| ok!(cuGraphLaunch(executable, stream)));
    ok!(gate.does_not_block(|| cuGraphExecDestroy(executable)));
    expect!(cuStreamQuery(second), CUDA_ERROR_NOT_READY);
    gate.open();
    ok!(cuStreamSynchronize(second));
    expect_eq!(download::<u32>(word, 1), [122]);
}

unsafe fn user_object_lives_as_long_as_its_graphs() {
    static DESTROYED: AtomicU32 = AtomicU32::new(0);
    unsafe extern "C" fn destroy(_: *mut std::ffi::c_void) {
        DESTROYED.fetch_add(1, SeqCst);
    }
    context();
    let (graph, stream) = (graph(), stream());
    add_fill(graph, &[], fill_of(allocate(4), 1, 1));
    expect!(cuUserObjectCreate(&mut null_mut(), null_mut(), Some(destroy), 1, 0), CUDA_ERROR_INVALID_VALUE);
    let object = get!(|object| cuUserObjectCreate(object, null_mut(), Some(destroy), 1, 1));
    ok!(cuGraphRetainUserObject(graph, object, 1, 1));
    let (executable, gate) = (instantiate(graph), Gate::holding(stream));
    ok!(cuGraphLaunch(executable, stream));
    ok!(cuGraphDestroy(graph));
    ok!(cuGraphExecDestroy(executable));
    expect_eq!(DESTROYED.load(SeqCst), 0);
    gate.open();
    while DESTROYED.load(SeqCst) == 0 {
        ok!(cuCtxSynchronize());
        std::thread::yield_now();
    }
}
