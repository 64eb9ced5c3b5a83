//! What the tests of capture and graphs share.

use std::ffi::c_void;

use crate::support::*;
pub use crate::support::{CUgraphNodeType as Kind, CUstreamCaptureMode as Mode, CUstreamCaptureStatus as Capturing};

pub const GLOBAL: Mode = Mode::CU_STREAM_CAPTURE_MODE_GLOBAL;
pub const THREAD_LOCAL: Mode = Mode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
pub const RELAXED: Mode = Mode::CU_STREAM_CAPTURE_MODE_RELAXED;
pub const NOT_CAPTURING: Capturing = Capturing::CU_STREAM_CAPTURE_STATUS_NONE;
pub const ACTIVE: Capturing = Capturing::CU_STREAM_CAPTURE_STATUS_ACTIVE;
pub const INVALIDATED: Capturing = Capturing::CU_STREAM_CAPTURE_STATUS_INVALIDATED;

pub unsafe fn capturing(stream: CUstream) -> Capturing {
    get!(|status| cuStreamIsCapturing(stream, status))
}

pub unsafe fn capture(stream: CUstream, submit: impl FnOnce()) -> CUgraph {
    ok!(cuStreamBeginCapture_v2(stream, GLOBAL));
    submit();
    get!(|graph| cuStreamEndCapture(stream, graph))
}

pub unsafe fn end_capture(stream: CUstream) -> CUresult {
    cuStreamEndCapture(stream, &mut null_mut())
}

/// Makes `waiting` follow `stream`.
pub unsafe fn follow(waiting: CUstream, stream: CUstream) -> CUresult {
    let event = event();
    ok!(cuEventRecord(event, stream));
    cuStreamWaitEvent(waiting, event, 0)
}

pub unsafe fn graph() -> CUgraph {
    get!(|graph| cuGraphCreate(graph, 0))
}

pub unsafe fn try_instantiate(graph: CUgraph, flags: u64) -> CUresult {
    cuGraphInstantiateWithFlags(&mut null_mut(), graph, flags)
}

pub unsafe fn instantiate(graph: CUgraph) -> CUgraphExec {
    get!(|executable| cuGraphInstantiateWithFlags(executable, graph, 0))
}

/// Launches on the legacy stream, and then reads a word.
pub unsafe fn run_and_read(executable: CUgraphExec, address: CUdeviceptr) -> u32 {
    ok!(cuGraphLaunch(executable, NULL_STREAM));
    download(address, 1)[0]
}

/// What a call lists when it is first asked for the count.
pub unsafe fn listed(list: impl Fn(*mut CUgraphNode, *mut usize) -> CUresult) -> Vec<CUgraphNode> {
    let mut count = get!(|count| list(null_mut(), count));
    let mut nodes = vec![null_mut(); count];
    if count > 0 {
        ok!(list(nodes.as_mut_ptr(), &mut count));
    }
    nodes
}

pub unsafe fn nodes(graph: CUgraph) -> Vec<CUgraphNode> {
    listed(|nodes, count| cuGraphGetNodes(graph, nodes, count))
}

pub unsafe fn kinds(graph: CUgraph) -> Vec<Kind> {
    nodes(graph).into_iter().map(|node| get!(|kind| cuGraphNodeGetType(node, kind))).collect()
}

/// Sorted, with each node as its index.
pub unsafe fn edges(graph: CUgraph) -> Vec<(usize, usize)> {
    let (nodes, mut edges) = (nodes(graph), Vec::new());
    for (to, node) in nodes.iter().enumerate() {
        let dependencies = listed(|nodes, count| by_name!(cuGraphNodeGetDependencies(*node, nodes, count)));
        edges.extend(dependencies.iter().map(|from| (nodes.iter().position(|node| node == from).unwrap(), to)));
    }
    edges.sort();
    edges
}

pub unsafe fn add_edge(graph: CUgraph, from: CUgraphNode, to: CUgraphNode) -> CUresult {
    by_name!(cuGraphAddDependencies(graph, &raw const from, &raw const to, 1usize))
}

pub unsafe fn remove_edge(graph: CUgraph, from: CUgraphNode, to: CUgraphNode) -> CUresult {
    by_name!(cuGraphRemoveDependencies(graph, &raw const from, &raw const to, 1usize))
}

pub fn start_of(nodes: &[CUgraphNode]) -> *const CUgraphNode {
    if nodes.is_empty() { null() } else { nodes.as_ptr() }
}

pub unsafe fn add_empty(graph: CUgraph, after: &[CUgraphNode]) -> CUgraphNode {
    get!(|node| cuGraphAddEmptyNode(node, graph, start_of(after), after.len()))
}

pub unsafe fn add_child(graph: CUgraph, after: &[CUgraphNode], child: CUgraph) -> CUgraphNode {
    get!(|node| cuGraphAddChildGraphNode(node, graph, start_of(after), after.len(), child))
}

/// Calls `using` with the parameters of one thread of `store` or `append_digit`.
pub unsafe fn with_kernel<T>(
    (function, target, value): (CUfunction, CUdeviceptr, u32),
    using: impl FnOnce(&mut CUDA_KERNEL_NODE_PARAMS) -> T,
) -> T {
    let mut pointers: [*mut c_void; 2] = [parameter(&target), parameter(&value)];
    using(&mut CUDA_KERNEL_NODE_PARAMS {
        func: function,
        gridDimX: 1,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: 1,
        blockDimY: 1,
        blockDimZ: 1,
        kernelParams: pointers.as_mut_ptr(),
        ..std::mem::zeroed()
    })
}

pub unsafe fn add_kernel(graph: CUgraph, after: &[CUgraphNode], call: (CUfunction, CUdeviceptr, u32)) -> CUgraphNode {
    with_kernel(call, |kernel| get!(|node| cuGraphAddKernelNode_v2(node, graph, start_of(after), after.len(), kernel)))
}

pub fn fill_of(dst: CUdeviceptr, value: u32, width: usize) -> CUDA_MEMSET_NODE_PARAMS {
    CUDA_MEMSET_NODE_PARAMS { dst, pitch: 0, value, elementSize: 4, width, height: 1 }
}

pub unsafe fn current_context() -> CUcontext {
    get!(|context| cuCtxGetCurrent(context))
}

pub unsafe fn add_fill(graph: CUgraph, after: &[CUgraphNode], fill: CUDA_MEMSET_NODE_PARAMS) -> CUgraphNode {
    get!(|node| cuGraphAddMemsetNode(node, graph, start_of(after), after.len(), &fill, current_context()))
}

/// A copy of one row between device memory.
pub unsafe fn copy_of(from: CUdeviceptr, to: CUdeviceptr, bytes: usize) -> CUDA_MEMCPY3D {
    let mut copy = std::mem::MaybeUninit::<CUDA_MEMCPY3D>::zeroed();
    (&raw mut (*copy.as_mut_ptr()).srcMemoryType).write(CUmemorytype::CU_MEMORYTYPE_DEVICE);
    (&raw mut (*copy.as_mut_ptr()).dstMemoryType).write(CUmemorytype::CU_MEMORYTYPE_DEVICE);
    CUDA_MEMCPY3D { srcDevice: from, dstDevice: to, WidthInBytes: bytes, Height: 1, Depth: 1, ..copy.assume_init() }
}

pub unsafe fn add_copy(graph: CUgraph, after: &[CUgraphNode], copy: CUDA_MEMCPY3D) -> CUgraphNode {
    get!(|node| cuGraphAddMemcpyNode(node, graph, start_of(after), after.len(), &copy, current_context()))
}

/// A host function whose data is a `u32`.
pub unsafe extern "C" fn increment(counter: *mut c_void) {
    *counter.cast::<u32>() += 1;
}
