//! A launch of a graph has the graph's order, and no more.

use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUgraph, CUgraphExec, CUstreamCaptureMode};

use crate::{
    growth::assert_flat,
    harness::{check, check_with},
    order_support::*,
};

fn capture(stream: Stream, submit: impl FnOnce()) -> CUgraph {
    let mut graph = null_mut();
    ok!(cuStreamBeginCapture_v2(stream, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL));
    submit();
    ok!(cuStreamEndCapture(stream, &mut graph));
    graph
}

fn instantiate(graph: CUgraph) -> CUgraphExec {
    let mut executable = null_mut();
    ok!(cuGraphInstantiateWithFlags(&mut executable, graph, 0));
    executable
}

fn run(graph: CUgraph, stream: Stream) {
    ok!(cuGraphLaunch(instantiate(graph), stream));
    ok!(cuStreamSynchronize(stream));
}

fn follow(waiting: Stream, stream: Stream) {
    let event = record(stream);
    ok!(cuStreamWaitEvent(waiting, event, 0));
    ok!(cuEventDestroy_v2(event));
}

/// Gives `branches` streams that follow `stream`, and then makes that follow them.
fn fork<const N: usize>(stream: Stream, branches: impl FnOnce([Stream; N])) {
    let sides = streams();
    sides.iter().for_each(|side| follow(*side, stream));
    branches(sides);
    sides.iter().for_each(|side| follow(stream, *side));
}

fn fill(stream: Stream, address: u64, words: usize) {
    ok!(cuMemsetD32Async(address, 1, words, stream));
}

fn allocate(stream: Stream) -> u64 {
    let mut address = 0;
    ok!(cuMemAllocAsync(&mut address, 4, stream));
    address
}

/// A graph that stores to a word in one branch and loads it in another.
fn store_and_load(has_edge: bool) {
    let (gpu, x, [stream]) = (Gpu::open(), zeros(4), streams());
    let graph = capture(stream, || {
        fork(stream, |[first, second]| {
            // SAFETY: the stand-in checks the arguments. In a macro, the line would be the macro's.
            unsafe { sys::cuMemsetD32Async(x, 1, 1, first) }.result().unwrap(); // The fill.
            if has_edge {
                follow(second, first);
            }
            gpu.launch(second, "load", 1, [x, 0]);
        });
    });
    // SAFETY: as above.
    unsafe { sys::cuGraphLaunch(instantiate(graph), stream) }.result().unwrap(); // The launch.
}

#[test]
fn a_missing_edge_is_a_race_on_every_seed_and_names_the_node_and_the_launch() {
    let line = |comment| {
        let index = include_str!("graphs.rs").lines().position(|line| line.ends_with(comment)).unwrap();
        format!("tests/findings/graphs.rs:{}", index + 1)
    };
    for seed in ["1", "2", "3"] {
        let run = check_with(&["--seed", seed], || store_and_load(false));
        run.finds(&["race"]).says("make kernel \"load\" depend on the fill in their graph");
        let fill = &run.findings()[0]["operations"][0];
        assert_eq!(fill["stream"], "stream 1");
        assert!(fill["at"].as_str().unwrap().starts_with(&line("// The fill.")), "{fill}");
        assert_eq!(fill["graph_launched_at"], line("// The launch."));
    }
    check(|| store_and_load(true)).is_quiet();
}

#[test]
fn a_launch_is_ordered_with_its_stream_and_with_other_launches_of_its_graph() {
    check(|| {
        let (gpu, x, [stream, other]) = (Gpu::open(), zeros(8), streams());
        let branches = |[first, second]: [Stream; 2]| {
            gpu.launch(first, "store", 1, [x, 0]);
            gpu.launch(second, "store", 1, [x + 4, 0]);
        };
        let executable = instantiate(capture(stream, || fork(stream, branches)));
        fill(stream, x, 2);
        ok!(cuGraphLaunch(executable, stream));
        ok!(cuGraphLaunch(executable, other));
        ok!(cuGraphExecDestroy(executable));
        fill(other, x, 2);
    })
    .is_quiet();
}

#[test]
fn two_instances_of_a_graph_race() {
    let run = check(|| {
        let (gpu, x, streams) = (Gpu::open(), zeros(4), streams::<2>());
        let graph = capture(streams[0], || gpu.launch(streams[0], "store", 1, [x, 0]));
        streams.into_iter().for_each(|stream| ok!(cuGraphLaunch(instantiate(graph), stream)));
    });
    run.finds(&["race"]).says("record an event on stream 1");
}

/// Another stream loads a word after an event that a graph records between its stores to the two.
fn load_after_external_event(offset: u64) {
    let (gpu, x, [stream, other]) = (Gpu::open(), zeros(8), streams());
    let event = record(stream);
    let graph = capture(stream, || {
        fill(stream, x, 1);
        ok!(cuEventRecordWithFlags(event, stream, sys::CUevent_record_flags::CU_EVENT_RECORD_EXTERNAL as u32));
        fill(stream, x + 4, 1);
    });
    ok!(cuGraphLaunch(instantiate(graph), stream));
    ok!(cuStreamWaitEvent(other, event, 0));
    gpu.launch(other, "load", 1, [x + offset, 0]);
}

#[test]
fn an_event_node_orders_only_the_nodes_before_it() {
    check(|| load_after_external_event(0)).is_quiet();
    check(|| load_after_external_event(4)).finds(&["race"]);
}

#[test]
fn memory_of_a_graph_is_gone_after_its_free() {
    let late = check(|| {
        let (gpu, [stream], mut x) = (Gpu::open(), streams(), 0);
        let graph = capture(stream, || {
            x = allocate(stream);
            fill(stream, x, 1);
            ok!(cuMemFreeAsync(x, stream));
        });
        run(graph, stream);
        gpu.launch(stream, "load", 1, [x, 0]);
    });
    late.finds(&["use after free"]);
    let unordered = check(|| {
        let (_gpu, [stream]) = (Gpu::open(), streams());
        let graph = capture(stream, || {
            let x = allocate(stream);
            fork(stream, |[user, freeing]| {
                fill(user, x, 1);
                ok!(cuMemFreeAsync(x, freeing));
            });
        });
        run(graph, stream);
    });
    unordered.finds(&["use after free"]);
}

/// Launches a graph twice that allocates, fills, loads and frees.
fn launch_again(fills_again: bool) {
    let (gpu, [stream]) = (Gpu::open(), streams());
    let graph = capture(stream, || {
        let x = allocate(stream);
        fill(stream, x, 1);
        gpu.launch(stream, "load", 1, [x, 0]);
        ok!(cuMemFreeAsync(x, stream));
    });
    let (executable, mut nodes) = (instantiate(graph), [null_mut(); 2]);
    ok!(cuGraphGetNodes(graph, nodes.as_mut_ptr(), &mut 2));
    ok!(cuGraphLaunch(executable, stream));
    ok!(cuGraphNodeSetEnabled(executable, nodes[1], fills_again.into()));
    ok!(cuGraphLaunch(executable, stream));
}

#[test]
fn memory_of_a_graph_is_new_in_each_launch() {
    check(|| launch_again(true)).is_quiet();
    check(|| launch_again(false)).finds(&["uninitialised"]);
}

#[test]
fn one_race_is_found_among_a_thousand_branches() {
    let run = check(|| {
        let (gpu, x, [stream]) = (Gpu::open(), zeros(4000), streams());
        let graph = capture(stream, || {
            fork(stream, |sides: [Stream; 1000]| {
                sides.iter().zip(0..).for_each(|(side, index)| fill(*side, x + 4 * index, 1));
                gpu.launch(sides[999], "load", 1, [x + 2000, 0]);
            });
            fill(stream, x, 1000);
        });
        let executable = instantiate(graph);
        (0..2).for_each(|_| ok!(cuGraphLaunch(executable, stream)));
    });
    run.finds(&["race"]).says("bytes 2000..2004");
}

#[test]
fn deeply_nested_graphs_need_no_deep_stack() {
    check(|| {
        let (gpu, x, [stream]) = (Gpu::open(), zeros(4), streams());
        let innermost = capture(stream, || gpu.launch(stream, "add", 1, [x, 0]));
        let (mut empty, mut outermost, mut clone, mut sum) = (null_mut(), null_mut(), null_mut(), 0u32);
        ok!(cuGraphCreate(&mut empty, 0));
        ok!(cuGraphCreate(&mut outermost, 0));
        let mut graph = outermost;
        for child in std::iter::repeat_n(empty, 10_000).chain([innermost]) {
            let mut node = null_mut();
            ok!(cuGraphAddChildGraphNode(&mut node, graph, null_mut(), 0, child));
            ok!(cuGraphChildGraphNodeGetGraph(node, &mut graph));
        }
        ok!(cuGraphClone(&mut clone, outermost));
        ok!(cuGraphDestroy(outermost));
        run(clone, stream);
        ok!(cuMemcpyDtoH_v2((&raw mut sum).cast(), x, 4));
        assert_eq!(sum, 1);
    })
    .is_quiet();
}

#[test]
fn launches_stay_flat() {
    check(|| {
        let (_gpu, x, [stream]) = (Gpu::open(), zeros(8), streams());
        let branches = |sides: [Stream; 2]| sides.into_iter().zip([x, x + 4]).for_each(|(side, x)| fill(side, x, 1));
        let executable = instantiate(capture(stream, || fork(stream, branches)));
        assert_flat(|round| {
            ok!(cuGraphLaunch(executable, stream));
            if round % 50 == 49 {
                ok!(cuStreamSynchronize(stream));
            }
        });
    })
    .is_quiet();
}
