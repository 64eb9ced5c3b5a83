//! Stream capture: what it records.

use crate::{graph_support::*, support::*};

pub const TESTS: &[Test] = tests![
    captured_work_runs_only_when_launched,
    bad_beginnings_and_ends_are_refused,
    only_a_relaxed_capture_ends_on_another_thread,
    events_fork_and_join,
    unjoined_work_fails_the_capture,
    waits_across_the_edge_of_a_capture_are_refused,
    captured_event_cannot_be_asked_about,
    external_events_become_nodes,
    dependencies_are_read_and_replaced,
    capture_adds_to_a_graph,
    pageable_memory_is_copied_when_the_graph_runs,
    memory_operations_are_captured,
    stream_of_a_thread_is_captured,
    destroying_a_stream_ends_its_capture,
];

unsafe fn captured_work_runs_only_when_launched() {
    context();
    let (kernels, stream, words, calls) = (Kernels::load(), stream(), upload(&[0u32; 2]), pinned::<u32>(1));
    let graph = capture(stream, || {
        expect_eq!(capturing(stream), ACTIVE);
        ok!(cuMemsetD32Async(words, 1, 1, stream));
        ok!(kernels.append_digit(stream, words, 2));
        ok!(cuMemcpyDtoDAsync_v2(words + 4, words, 4, stream));
        ok!(cuLaunchHostFunc(stream, Some(increment), calls.cast()));
    });
    expect_eq!(kinds(capture(stream, || ok!(cuMemsetD32Async(words, 1, 0, stream)))), []);
    expect_eq!(kinds(capture(stream, || ok!(cuMemcpyDtoDAsync_v2(words + 4, words, 0, stream)))), []);
    expect_eq!(capturing(stream), NOT_CAPTURING);
    expect_eq!(kinds(graph).iter().map(|kind| *kind as u32).collect::<Vec<_>>(), [2, 0, 1, 3]);
    expect_eq!(edges(graph), [(0, 1), (1, 2), (2, 3)]);
    ok!(cuCtxSynchronize());
    expect_eq!((download::<u32>(words, 2), *calls), (vec![0, 0], 0));
    let executable = instantiate(graph);
    ok!(cuGraphDestroy(graph));
    (0..2).for_each(|_| ok!(cuGraphLaunch(executable, stream)));
    ok!(cuStreamSynchronize(stream));
    expect_eq!((download::<u32>(words, 2), *calls), (vec![12, 12], 2));
}

unsafe fn bad_beginnings_and_ends_are_refused() {
    context();
    let (stream, other) = (stream(), stream());
    expect!(cuStreamBeginCapture_v2(NULL_STREAM, GLOBAL), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    expect!(by_name!(cuStreamBeginCapture_v2(stream, 3u32)), CUDA_ERROR_INVALID_VALUE);
    expect!(end_capture(stream), CUDA_ERROR_ILLEGAL_STATE);
    expect!(cuStreamIsCapturing(stream, null_mut()), CUDA_ERROR_INVALID_VALUE);
    ok!(by_name!(cuStreamBeginCapture(stream)));
    expect!(cuStreamBeginCapture_v2(stream, GLOBAL), CUDA_ERROR_ILLEGAL_STATE);
    ok!(end_capture(stream));
    ok!(cuStreamBeginCapture_v2(stream, GLOBAL));
    ok!(follow(other, stream));
    expect!(end_capture(other), CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    expect_eq!([capturing(stream), capturing(other)], [INVALIDATED; 2]);
    expect!(end_capture(stream), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    ok!(cuStreamBeginCapture_v2(stream, GLOBAL));
    ok!(cuStreamEndCapture(stream, null_mut()));
    expect_eq!(capturing(stream), NOT_CAPTURING);
}

unsafe fn only_a_relaxed_capture_ends_on_another_thread() {
    let context = context();
    for mode in [GLOBAL, THREAD_LOCAL, RELAXED] {
        let stream = stream();
        ok!(cuStreamBeginCapture_v2(stream, mode));
        on_another_thread(|| {
            ok!(cuCtxSetCurrent(context));
            match mode {
                RELAXED => ok!(end_capture(stream)),
                _ => expect!(end_capture(stream), CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD),
            }
        });
        expect_eq!(capturing(stream), NOT_CAPTURING, "{mode:?}");
    }
}

unsafe fn events_fork_and_join() {
    context();
    let (kernels, stream, side, words) = (Kernels::load(), stream(), stream(), upload(&[0u32; 2]));
    let diamond = capture(stream, || {
        ok!(cuMemsetD32Async(words, 1, 2, stream));
        ok!(follow(side, stream));
        expect_eq!(capturing(side), ACTIVE);
        ok!(kernels.append_digit(stream, words, 2));
        ok!(kernels.append_digit(side, words + 4, 3));
        (0..2).for_each(|_| ok!(follow(stream, side)));
        ok!(kernels.append_digit(stream, words + 4, 4));
    });
    expect_eq!((capturing(side), edges(diamond)), (NOT_CAPTURING, vec![(0, 1), (0, 2), (1, 3), (2, 3)]));
    expect_eq!(run_and_read(instantiate(diamond), words + 4), 134);
    let detour = capture(stream, || {
        ok!(kernels.store(stream, words, 1));
        ok!(follow(side, stream));
        ok!(kernels.store(side, words, 2));
        ok!(follow(stream, side));
        ok!(kernels.store(stream, words, 3));
    });
    expect_eq!(edges(detour), [(0, 1), (0, 2), (1, 2)]);
}

unsafe fn unjoined_work_fails_the_capture() {
    context();
    let (stream, side, word, mut graph) = (stream(), stream(), allocate(4), 1 as CUgraph);
    ok!(cuStreamBeginCapture_v2(stream, GLOBAL));
    ok!(follow(side, stream));
    ok!(cuMemsetD32Async(word, 1, 1, side));
    expect!(cuStreamEndCapture(stream, &mut graph), CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
    expect_eq!((graph, capturing(stream), capturing(side)), (null_mut(), NOT_CAPTURING, NOT_CAPTURING));
    // A stream with no work of its own needs no join.
    let [stream, side] = [(); 2].map(|()| crate::support::stream());
    capture(stream, || {
        ok!(cuMemsetD32Async(word, 1, 1, stream));
        ok!(follow(side, stream));
        ok!(cuMemsetD32Async(word, 2, 1, stream));
    });
}

unsafe fn waits_across_the_edge_of_a_capture_are_refused() {
    context();
    let (stream, other, unrecorded) = (stream(), stream(), event());
    capture(stream, || ok!(cuStreamWaitEvent(stream, unrecorded, 0)));
    for (source, is_done) in [(other, false), (other, true), (stream, false), (stream, true)] {
        let (event, gate) = (event(), Gate::holding(source));
        ok!(cuEventRecord(event, source));
        if is_done {
            gate.open();
            ok!(cuCtxSynchronize());
        }
        let case = (source == stream, is_done);
        ok!(cuStreamBeginCapture_v2(stream, RELAXED));
        expect!(cuStreamWaitEvent(stream, event, 0), CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "{case:?}");
        expect!(end_capture(stream), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "{case:?}");
    }
    [stream, other].into_iter().for_each(|stream| ok!(cuStreamBeginCapture_v2(stream, RELAXED)));
    expect!(follow(stream, other), CUDA_ERROR_STREAM_CAPTURE_MERGE);
    expect!(end_capture(stream), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    expect!(end_capture(other), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    ok!(cuStreamBeginCapture_v2(stream, RELAXED));
    expect!(follow(NULL_STREAM, stream), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    expect!(end_capture(stream), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

unsafe fn captured_event_cannot_be_asked_about() {
    context();
    let (stream, event) = (stream(), event());
    let questions: [&dyn Fn() -> CUresult; 3] = [&|| cuEventQuery(event), &|| cuEventSynchronize(event), &|| {
        by_name!(cuEventElapsedTime(&mut 0f32, event, event))
    }];
    for (index, ask) in questions.into_iter().enumerate() {
        ok!(cuStreamBeginCapture_v2(stream, RELAXED));
        ok!(cuEventRecord(event, stream));
        expect!(ask(), CUDA_ERROR_CAPTURED_EVENT, "{index}");
        expect_eq!(end_capture(stream) == CUresult::CUDA_SUCCESS, index == 2, "{index}");
        capture(stream, || ok!(cuEventRecord(event, stream)));
        expect!(ask(), CUDA_ERROR_INVALID_VALUE, "{index}");
    }
    expect!(cuStreamWaitEvent(stream, event, 0), CUDA_ERROR_INVALID_VALUE);
    ok!(cuStreamBeginCapture_v2(stream, RELAXED));
    expect!(cuStreamWaitEvent(stream, event, 0), CUDA_ERROR_INVALID_VALUE);
    expect!(end_capture(stream), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    ok!(cuEventRecord(event, stream));
    ok!(cuEventSynchronize(event));
}

unsafe fn external_events_become_nodes() {
    context();
    let (kernels, stream, other, word) = (Kernels::load(), stream(), stream(), upload(&[0u32]));
    let (before, after) = (event(), event());
    let graph = capture(stream, || {
        ok!(cuStreamWaitEvent(stream, before, 1));
        ok!(kernels.append_digit(stream, word, 2));
        ok!(cuEventRecordWithFlags(after, stream, 1));
    });
    let expected =
        [Kind::CU_GRAPH_NODE_TYPE_WAIT_EVENT, Kind::CU_GRAPH_NODE_TYPE_KERNEL, Kind::CU_GRAPH_NODE_TYPE_EVENT_RECORD];
    expect_eq!(kinds(graph), expected);
    expect_eq!(get!(|event| cuGraphEventWaitNodeGetEvent(nodes(graph)[0], event)), before);
    ok!(cuEventQuery(after));
    let (executable, gate) = (instantiate(graph), Gate::holding(other));
    ok!(kernels.append_digit(other, word, 1));
    ok!(cuEventRecord(before, other));
    ok!(cuGraphLaunch(executable, stream));
    expect!(cuEventQuery(after), CUDA_ERROR_NOT_READY);
    ok!(cuStreamWaitEvent(other, after, 0));
    ok!(kernels.append_digit(other, word, 3));
    gate.open();
    ok!(cuStreamSynchronize(other));
    expect_eq!(download::<u32>(word, 1), [123]);
}

/// Its id, its graph and its next node's dependencies.
unsafe fn capture_info(stream: CUstream) -> (u64, CUgraph, Vec<CUgraphNode>) {
    let (mut status, mut id, mut graph, mut nodes, mut count) = (NOT_CAPTURING, 0, null_mut(), null(), 0usize);
    ok!(by_name!(cuStreamGetCaptureInfo_v2(stream, &mut status, &mut id, &mut graph, &mut nodes, &mut count)));
    expect_eq!(status, ACTIVE);
    (id, graph, (0..count).map(|index| *<*const CUgraphNode>::add(nodes, index)).collect())
}

unsafe fn update_dependencies(stream: CUstream, nodes: &[CUgraphNode], flags: u32) -> CUresult {
    by_name!(cuStreamUpdateCaptureDependencies(stream, start_of(nodes), nodes.len(), flags))
}

unsafe fn dependencies_are_read_and_replaced() {
    context();
    let (stream, words, foreign, mut first) = (stream(), allocate(8), add_empty(graph(), &[]), None);
    expect!(update_dependencies(stream, &[], 0), CUDA_ERROR_ILLEGAL_STATE);
    let captured = capture(stream, || {
        ok!(cuMemsetD32Async(words, 1, 1, stream));
        let (id, graph, last) = capture_info(stream);
        expect_eq!(last, nodes(graph));
        let added = add_empty(graph, &[]);
        ok!(update_dependencies(stream, &[added], 0));
        expect_eq!(capture_info(stream), (id, graph, vec![last[0], added]));
        ok!(cuMemsetD32Async(words, 2, 1, stream));
        ok!(update_dependencies(stream, &[], 1));
        ok!(cuMemsetD32Async(words + 4, 3, 1, stream));
        first = Some((id, graph));
    });
    expect_eq!((captured, edges(captured)), (first.unwrap().1, vec![(0, 2), (1, 2)]));
    capture(stream, || expect_that!(capture_info(stream).0 != first.unwrap().0));
    capture(stream, || expect!(update_dependencies(stream, &[], 2), CUDA_ERROR_INVALID_VALUE));
    capture(stream, || expect!(update_dependencies(stream, &[foreign], 0), CUDA_ERROR_INVALID_VALUE));
    capture(stream, || expect!(cuGraphDestroy(capture_info(stream).1), CUDA_ERROR_ILLEGAL_STATE));
}

unsafe fn capture_adds_to_a_graph() {
    context();
    let (kernels, stream, word, graph) = (Kernels::load(), stream(), allocate(4), graph());
    let (first, _) = (add_fill(graph, &[], fill_of(word, 1, 1)), add_empty(graph, &[]));
    ok!(by_name!(cuStreamBeginCaptureToGraph(stream, graph, &raw const first, null::<u64>(), 1usize, GLOBAL)));
    ok!(kernels.append_digit(stream, word, 2));
    expect_eq!(get!(|graph| cuStreamEndCapture(stream, graph)), graph);
    expect_eq!((edges(graph), run_and_read(instantiate(graph), word)), (vec![(0, 2)], 12));
}

unsafe fn pageable_memory_is_copied_when_the_graph_runs() {
    context();
    let (stream, word, host) = (stream(), allocate(4), Box::into_raw(Box::new([1u32, 0])).cast::<u32>());
    let executable = instantiate(capture(stream, || {
        ok!(cuMemcpyHtoDAsync_v2(word, host.cast(), 4, stream));
        ok!(cuMemcpyDtoHAsync_v2(host.add(1).cast(), word, 4, stream));
    }));
    *host = 7;
    ok!(cuGraphLaunch(executable, stream));
    ok!(cuStreamSynchronize(stream));
    expect_eq!(*host.add(1), 7);
}

unsafe fn memory_operations_are_captured() {
    context();
    let (stream, word, gate) = (stream(), upload(&[0u32]), Gate::holding(stream()));
    let graph = capture(stream, || {
        gate.hold(stream);
        ok!(cuStreamWriteValue32_v2(stream, word, 5, 0));
    });
    expect_eq!(kinds(graph), [Kind::CU_GRAPH_NODE_TYPE_BATCH_MEM_OP; 2]);
    let write = get!(|batch| cuGraphBatchMemOpNodeGetParams(nodes(graph)[1], batch));
    expect_eq!((write.count, (*write.paramArray).writeValue.address), (1, word));
    ok!(cuGraphLaunch(instantiate(graph), stream));
    expect!(cuStreamQuery(stream), CUDA_ERROR_NOT_READY);
    gate.open();
    ok!(cuStreamSynchronize(stream));
    expect_eq!(download::<u32>(word, 1), [5]);
}

unsafe fn stream_of_a_thread_is_captured() {
    context();
    let word = allocate(4);
    ok!(by_name!(cuStreamBeginCapture_v2_ptsz(NULL_STREAM, GLOBAL)));
    expect_eq!(capturing(PER_THREAD_STREAM), ACTIVE);
    ok!(cuMemsetD32Async(word, 4, 1, PER_THREAD_STREAM));
    let graph = get!(|graph: CUgraph| by_name!(cuStreamEndCapture_ptsz(NULL_STREAM, graph)));
    ok!(by_name!(cuGraphLaunch_ptsz(instantiate(graph), NULL_STREAM)));
    expect_eq!(download::<u32>(word, 1), [4]);
}

unsafe fn destroying_a_stream_ends_its_capture() {
    context();
    let (origin, side, other) = (stream(), stream(), stream());
    capture(origin, || {
        ok!(follow(side, origin));
        ok!(cuStreamDestroy_v2(side));
    });
    ok!(cuStreamBeginCapture_v2(origin, GLOBAL));
    ok!(follow(other, origin));
    ok!(cuStreamDestroy_v2(origin));
    expect_eq!(capturing(other), NOT_CAPTURING);
    allocate(4);
}
