//! Adding a node, and changing it in a graph or in an executable graph. Also the kinds of node that need no more than that.

use super::{
    store::{EdgeData, read_neighbours, store},
    task::{Child, Task},
    update::patch,
};
use crate::{
    abi::{Handle, In, Out, Result, Status, UserData, export, require},
    context::Context,
    event::Event,
    report::CallSite,
    stream::MemoryOperation,
};

/// What `$body` makes of the task of `$node`, which must match `$pattern`.
macro_rules! read_task {
    ($node:expr, $pattern:pat => $body:expr) => {
        match &mut $crate::graph::store::store().node_mut($node)?.task {
            $pattern => $body,
            _ => Err($crate::abi::Status::INVALID_VALUE),
        }
    };
}
pub(super) use read_task;

export! {
    cuGraphAddEmptyNode(node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize) =>
        add(&node, graph, (&after, count), Task::Empty);

    cuGraphAddHostNode(node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, host: In<HostParameters>) =>
        add(&node, graph, (&after, count), host.get()?.task()?);
    cuGraphHostNodeSetParams(node: Handle, host: In<HostParameters>) => set(node, host.get()?.task()?);
    cuGraphExecHostNodeSetParams(executable: Handle, node: Handle, host: In<HostParameters>) =>
        patch(executable, node, host.get()?.task()?);
    cuGraphHostNodeGetParams(node: Handle, host: Out<HostParameters>) =>
        read_task!(node, Task::Host(function, data) => host.set(HostParameters { function: Some(*function), data: *data }));

    cuGraphAddChildGraphNode(node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, child: Handle) =>
        add(&node, graph, (&after, count), Task::Child(Child { graph: child, is_moved: false }));
    cuGraphExecChildGraphNodeSetParams(executable: Handle, node: Handle, child: Handle) =>
        patch(executable, node, Task::Child(Child { graph: child, is_moved: false }));
    cuGraphChildGraphNodeGetGraph(node: Handle, graph: Out<Handle>) => read_task!(node, Task::Child(child) => graph.set(child.graph));

    cuGraphAddEventRecordNode(node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, event: Handle) =>
        add(&node, graph, (&after, count), recording(event)?);
    cuGraphEventRecordNodeSetEvent(node: Handle, event: Handle) => set(node, recording(event)?);
    cuGraphExecEventRecordNodeSetEvent(executable: Handle, node: Handle, event: Handle) => patch(executable, node, recording(event)?);
    cuGraphEventRecordNodeGetEvent(node: Handle, event: Out<Handle>) => read_task!(node, Task::RecordEvent(handle, _) => event.set(*handle));

    cuGraphAddEventWaitNode(node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, event: Handle) =>
        add(&node, graph, (&after, count), waiting_for(event)?);
    cuGraphEventWaitNodeSetEvent(node: Handle, event: Handle) => set(node, waiting_for(event)?);
    cuGraphExecEventWaitNodeSetEvent(executable: Handle, node: Handle, event: Handle) => patch(executable, node, waiting_for(event)?);
    cuGraphEventWaitNodeGetEvent(node: Handle, event: Out<Handle>) => read_task!(node, Task::WaitEvent(handle, _) => event.set(*handle));

    cuGraphAddBatchMemOpNode(node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, batch: In<BatchParameters>) =>
        add(&node, graph, (&after, count), batch.get()?.task()?);
    cuGraphBatchMemOpNodeSetParams(node: Handle, batch: In<BatchParameters>) => set(node, batch.get()?.task()?);
    cuGraphExecBatchMemOpNodeSetParams(executable: Handle, node: Handle, batch: In<BatchParameters>) =>
        patch(executable, node, batch.get()?.task()?);
    cuGraphBatchMemOpNodeGetParams(node: Handle, parameters: Out<BatchParameters<*const MemoryOperation>>) =>
        read_task!(node, Task::MemoryOperations(batch) => parameters.set(BatchParameters {
            context: batch.context,
            count: batch.operations.len() as u32,
            operations: batch.operations.as_ptr(),
            flags: 0,
        }));
}

pub(super) fn add(node: &Out<Handle>, graph: Handle, (after, count): (&In<Handle>, usize), task: Task) -> Result {
    add_with_edge_data(node, graph, (after, &In::NULL, count), task)
}

pub(super) fn add_with_edge_data(
    node: &Out<Handle>,
    graph: Handle,
    (after, data, count): (&In<Handle>, &In<EdgeData>, usize),
    task: Task,
) -> Result {
    let (after, site) = (read_neighbours(after, data, count)?, CallSite::capture());
    node.set_with(|| store().add(graph, &after, task, site))
}

pub(super) fn set(node: Handle, task: Task) -> Result {
    let site = CallSite::capture();
    store().replace(node, task, site)
}

/// `CUDA_HOST_NODE_PARAMS`.
#[repr(C)]
pub(super) struct HostParameters {
    function: Option<extern "C" fn(UserData)>,
    data: UserData,
}

impl HostParameters {
    pub(super) fn task(self) -> Result<Task> {
        Ok(Task::Host(self.function.ok_or(Status::INVALID_VALUE)?, self.data))
    }
}

/// `CUDA_BATCH_MEM_OP_NODE_PARAMS`.
#[repr(C)]
pub(super) struct BatchParameters<Pointer = In<MemoryOperation>> {
    context: Handle,
    count: u32,
    operations: Pointer,
    flags: u32,
}

impl BatchParameters {
    pub(super) fn task(self) -> Result<Task> {
        let operations = MemoryOperation::read(&self.operations, self.count, self.flags)?;
        Task::memory_operations(Context::get_or_current(self.context)?.handle, operations)
    }
}

pub(super) fn recording(event: Handle) -> Result<Task> {
    require(event != Handle::NULL).and_then(|()| Ok(Task::RecordEvent(event, Event::get(event)?)))
}

pub(super) fn waiting_for(event: Handle) -> Result<Task> {
    require(event != Handle::NULL).and_then(|()| Ok(Task::WaitEvent(event, Event::get(event)?)))
}
