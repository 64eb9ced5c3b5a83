//! Changes to executable graphs.

use CUgraphExecUpdateResult::*;

use crate::{graph_support::*, support::*};

pub const TESTS: &[Test] = tests![
    patch_changes_only_later_launches,
    copies_and_fills_are_patched_within_limits,
    disabled_node_keeps_its_place,
    child_is_swapped_for_one_of_its_shape,
    update_takes_a_graph_of_the_same_shape,
    update_pairs_nodes_by_their_edges,
];

unsafe fn patch_changes_only_later_launches() {
    context();
    let (kernels, stream, graph, word) = (Kernels::load(), stream(), graph(), upload(&[0u32]));
    let node = add_kernel(graph, &[], (kernels.append_digit, word, 1));
    let (executable, gate) = (instantiate(graph), Gate::holding(stream));
    let patch = |node, digit| {
        with_kernel((kernels.append_digit, word, digit), |it| cuGraphExecKernelNodeSetParams_v2(executable, node, it))
    };
    for digit in [2, 3] {
        ok!(cuGraphLaunch(executable, stream));
        ok!(gate.does_not_block(|| patch(node, digit)));
    }
    gate.open();
    ok!(cuStreamSynchronize(stream));
    expect_eq!([run_and_read(executable, word), run_and_read(instantiate(graph), word)], [123, 1231]);
    expect!(patch(add_kernel(graph, &[], (kernels.store, word, 0)), 0), CUDA_ERROR_INVALID_VALUE);
    expect!(
        cuGraphExecMemsetNodeSetParams(executable, node, &fill_of(word, 0, 1), current_context()),
        CUDA_ERROR_INVALID_VALUE
    );
    created_context();
    let foreign = (Kernels::load().store, word, 0);
    expect!(
        with_kernel(foreign, |it| cuGraphExecKernelNodeSetParams_v2(executable, node, it)),
        CUDA_ERROR_INVALID_VALUE
    );
}

unsafe fn copies_and_fills_are_patched_within_limits() {
    let context = context();
    let (graph, [a, b], host) = (graph(), [(); 2].map(|()| upload(&[0u32; 64])), pinned::<u32>(64) as CUdeviceptr);
    let rows = |width, height| CUDA_MEMSET_NODE_PARAMS { pitch: 32, height, ..fill_of(b + 64, 1, width) };
    let copied_rows = CUDA_MEMCPY3D { srcPitch: 16, dstPitch: 32, Height: 2, ..copy_of(a + 128, a + 192, 4) };
    let (fill, fill_of_rows) = (add_fill(graph, &[], fill_of(a, 1, 1)), add_fill(graph, &[], rows(2, 2)));
    let (copy, copy_of_rows) = (add_copy(graph, &[fill], copy_of(a, b, 4)), add_copy(graph, &[], copied_rows));
    let executable = instantiate(graph);
    let patch_fill = |node, fill| cuGraphExecMemsetNodeSetParams(executable, node, &fill, context);
    let patch_copy = |node, copy| cuGraphExecMemcpyNodeSetParams(executable, node, &copy, context);
    expect!(patch_fill(fill, rows(2, 2)), CUDA_ERROR_INVALID_VALUE);
    ok!(patch_fill(fill, fill_of(host, 1, 1)));
    expect!(patch_fill(fill_of_rows, rows(3, 2)), CUDA_ERROR_INVALID_VALUE);
    ok!(patch_fill(fill_of_rows, CUDA_MEMSET_NODE_PARAMS { value: 2, ..rows(2, 2) }));
    ok!(patch_fill(fill, fill_of(a, 5, 4)));
    let from_host =
        CUDA_MEMCPY3D { srcMemoryType: CUmemorytype::CU_MEMORYTYPE_HOST, srcHost: host as _, ..copy_of(0, b, 4) };
    expect!(patch_copy(copy, from_host), CUDA_ERROR_INVALID_VALUE);
    expect!(patch_copy(copy, copied_rows), CUDA_ERROR_INVALID_VALUE);
    expect!(patch_copy(copy, copy_of(a, b, 0)), CUDA_ERROR_INVALID_VALUE);
    expect!(patch_copy(copy_of_rows, CUDA_MEMCPY3D { srcDevice: a + 132, ..copied_rows }), CUDA_ERROR_INVALID_VALUE);
    ok!(patch_copy(copy_of_rows, copied_rows));
    ok!(patch_copy(copy, copy_of(a + 4, b + 4, 8)));
    expect_eq!(run_and_read(executable, b + 64), 2);
    expect_eq!(download::<u32>(b, 4), [0, 5, 5, 0]);
}

unsafe fn disabled_node_keeps_its_place() {
    context();
    let (kernels, graph, word) = (Kernels::load(), graph(), allocate(4));
    let middle = add_kernel(graph, &[add_fill(graph, &[], fill_of(word, 1, 1))], (kernels.append_digit, word, 2));
    let empty = add_empty(graph, &[add_kernel(graph, &[middle], (kernels.append_digit, word, 3))]);
    let executable = instantiate(graph);
    expect!(cuGraphNodeSetEnabled(executable, empty, 0), CUDA_ERROR_INVALID_VALUE);
    ok!(cuGraphNodeSetEnabled(executable, middle, 0));
    ok!(with_kernel((kernels.append_digit, word, 7), |it| cuGraphExecKernelNodeSetParams_v2(executable, middle, it)));
    expect_eq!((get!(|it| cuGraphNodeGetEnabled(executable, middle, it)), run_and_read(executable, word)), (0, 13));
    ok!(cuGraphNodeSetEnabled(executable, middle, 1));
    expect_eq!(run_and_read(executable, word), 173);
}

/// A chain that spells `digits` after a 1.
unsafe fn spelling(kernels: &Kernels, word: CUdeviceptr, digits: &[u32]) -> CUgraph {
    let graph = graph();
    let first = add_fill(graph, &[], fill_of(word, 1, 1));
    digits.iter().fold(first, |last, digit| add_kernel(graph, &[last], (kernels.append_digit, word, *digit)));
    graph
}

unsafe fn child_is_swapped_for_one_of_its_shape() {
    context();
    let (kernels, graph, word) = (Kernels::load(), graph(), allocate(4));
    let child = add_child(graph, &[], spelling(&kernels, word, &[2]));
    let executable = instantiate(graph);
    let swap = |digits| cuGraphExecChildGraphNodeSetParams(executable, child, spelling(&kernels, word, digits));
    ok!(swap(&[3]));
    expect!(swap(&[4, 5]), CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
    expect_eq!(run_and_read(executable, word), 13);
    let inner = nodes(get!(|graph| cuGraphChildGraphNodeGetGraph(child, graph)))[1];
    ok!(with_kernel((kernels.append_digit, word, 6), |it| cuGraphExecKernelNodeSetParams_v2(executable, inner, it)));
    expect_eq!(run_and_read(executable, word), 16);
}

unsafe fn update(executable: CUgraphExec, graph: CUgraph) -> (CUgraphExecUpdateResult, CUgraphNode) {
    let mut info: CUgraphExecUpdateResultInfo = std::mem::zeroed();
    let status = cuGraphExecUpdate_v2(executable, graph, &mut info);
    match info.result {
        CU_GRAPH_EXEC_UPDATE_SUCCESS => ok!(status),
        _ => expect!(status, CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE),
    }
    (info.result, info.errorNode)
}

unsafe fn update_takes_a_graph_of_the_same_shape() {
    context();
    let (kernels, word) = (Kernels::load(), allocate(4));
    let spell = |digits| spelling(&kernels, word, digits);
    let executable = instantiate(spell(&[2, 3]));
    expect_eq!(update(executable, spell(&[4, 5])), (CU_GRAPH_EXEC_UPDATE_SUCCESS, null_mut()));
    expect_eq!(update(executable, spell(&[6])), (CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, null_mut()));
    let other_kind = spell(&[6]);
    let fill = add_fill(other_kind, &nodes(other_kind)[1..], fill_of(word, 0, 1));
    expect_eq!(update(executable, other_kind), (CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED, fill));
    let more_edges = spell(&[6, 7]);
    ok!(add_edge(more_edges, nodes(more_edges)[0], nodes(more_edges)[2]));
    expect_eq!(update(executable, more_edges), (CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, nodes(more_edges)[2]));
    let cooperative = spell(&[6, 7]);
    ok!(by_name!(cuGraphKernelNodeSetAttribute(nodes(cooperative)[1], 2u32, &[1i32; 16])));
    expect_eq!(update(executable, cooperative), (CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED, nodes(cooperative)[1]));
    expect_eq!(run_and_read(executable, word), 145);
    let (mut node, mut result): (CUgraphNode, u32) = (null_mut(), 9);
    ok!(by_name!(cuGraphExecUpdate(executable, spell(&[8, 9]), &mut node, &mut result)));
    expect_eq!((result, run_and_read(executable, word)), (0, 189));
}

unsafe fn update_pairs_nodes_by_their_edges() {
    context();
    let (kernels, backwards, word) = (Kernels::load(), graph(), allocate(4));
    let executable = instantiate(spelling(&kernels, word, &[2]));
    let last = add_kernel(backwards, &[], (kernels.append_digit, word, 4));
    ok!(add_edge(backwards, add_fill(backwards, &[], fill_of(word, 3, 1)), last));
    expect_eq!(update(executable, backwards).0, CU_GRAPH_EXEC_UPDATE_SUCCESS);
    expect_eq!(run_and_read(executable, word), 34);
}
