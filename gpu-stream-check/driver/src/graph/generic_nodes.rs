//! The calls that take a node of any kind.

use super::{
    kernel_nodes::KernelParameters,
    memory_nodes::{AllocationParameters, freeing},
    nodes::{BatchParameters, HostParameters, add_with_edge_data, recording, set, waiting_for},
    store::EdgeData,
    task::{Child, Task, kind},
    transfer_nodes::{copying, filling},
    update::patch,
};
use crate::{
    abi::{Handle, In, Out, Result, Status, export, require},
    memory::{CopyParameters, FillParameters},
    report,
};

export! {
    cuGraphAddNode(node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, parameters: Out<Parameters>) =>
        add(&node, graph, (&after, &In::NULL, count), &parameters);
    cuGraphAddNode_v2(node: Out<Handle>, graph: Handle, after: In<Handle>, data: In<EdgeData>, count: usize, parameters: Out<Parameters>) =>
        add(&node, graph, (&after, &data, count), &parameters);
    cuGraphNodeSetParams(node: Handle, parameters: Out<Parameters>) => set(node, replacement(&parameters)?);
    cuGraphExecNodeSetParams(executable: Handle, node: Handle, parameters: Out<Parameters>) =>
        patch(executable, node, replacement(&parameters)?);
}

/// `CUgraphNodeParams`, with one member of its union.
#[repr(C)]
struct Parameters<Member = [u64; 30]> {
    kind: u32,
    reserved: [u32; 3],
    member: Member,
}

/// `CUDA_CHILD_GRAPH_NODE_PARAMS`.
#[repr(C)]
struct ChildParameters {
    graph: Handle,
    ownership: u32,
}

/// `CUDA_MEMCPY_NODE_PARAMS`.
#[repr(C)]
struct CopyInContext {
    flags: u64,
    context: Handle,
    copy: CopyParameters,
}

/// `CUDA_MEMSET_NODE_PARAMS_v2`.
#[repr(C)]
struct FillInContext {
    fill: FillParameters,
    context: Handle,
}

/// All that follows the member must be zeros.
fn member<Member>(parameters: &Out<Parameters>) -> Result<Member> {
    let Parameters { reserved, member: words, .. } = parameters.get()?;
    require(reserved == [0; 3] && words[size_of::<Member>().div_ceil(8)..].iter().all(|word| *word == 0))?;
    Ok(parameters.cast::<Parameters<Member>>().get()?.member)
}

fn add(
    node: &Out<Handle>,
    graph: Handle,
    after: (&In<Handle>, &In<EdgeData>, usize),
    parameters: &Out<Parameters>,
) -> Result {
    let task = match parameters.get()?.kind {
        kind::ALLOCATE => {
            let mut allocation: AllocationParameters = member(parameters)?;
            let task = allocation.allocate(graph)?;
            parameters.cast().set(Parameters { kind: kind::ALLOCATE, reserved: [0; 3], member: allocation })?;
            task
        }
        kind::FREE => freeing(member(parameters)?)?,
        _ => replacement(parameters)?,
    };
    add_with_edge_data(node, graph, after, task)
}

/// A task that may take the place of another.
fn replacement(parameters: &Out<Parameters>) -> Result<Task> {
    match parameters.get()?.kind {
        kind::KERNEL => member(parameters).and_then(KernelParameters::task),
        kind::COPY => {
            let CopyInContext { flags, context, copy } = member(parameters)?;
            require(flags == 0).and_then(|()| copying(copy, context))
        }
        kind::FILL => member(parameters).and_then(|FillInContext { fill, context }| filling(fill, context)),
        kind::HOST => member(parameters).and_then(HostParameters::task),
        kind::CHILD => {
            let ChildParameters { graph, ownership } = member(parameters)?;
            require(ownership <= 1).map(|()| Task::Child(Child { graph, is_moved: ownership == 1 }))
        }
        kind::EMPTY => member(parameters).map(|()| Task::Empty),
        kind::WAIT_EVENT => waiting_for(member(parameters)?),
        kind::RECORD_EVENT => recording(member(parameters)?),
        kind::MEMORY_OPERATIONS => member(parameters).and_then(BatchParameters::task),
        kind::ALLOCATE | kind::FREE => Err(Status::NOT_SUPPORTED),
        kind::SIGNAL_SEMAPHORES | kind::WAIT_SEMAPHORES => Err(report::unsupported("a node for external semaphores")),
        kind::CONDITIONAL => Err(report::unsupported("a conditional node")),
        _ => Err(Status::INVALID_VALUE),
    }
}
