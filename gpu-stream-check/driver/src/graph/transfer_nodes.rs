//! Nodes that copy or fill.

use super::{
    nodes::{add, read_task, set},
    task::Task,
    update::patch,
};
use crate::{
    abi::{Handle, In, Out, Result, export, require},
    context::Context,
    memory::{CopyParameters, Fill, FillParameters, MemoryCopy, Region},
};

export! {
    cuGraphAddMemcpyNode(node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, copy: In<CopyParameters>, context: Handle) =>
        add(&node, graph, (&after, count), copying(copy.get()?, context)?);
    cuGraphMemcpyNodeSetParams(node: Handle, copy: In<CopyParameters>) => set(node, copying(copy.get()?, Handle::NULL)?);
    cuGraphExecMemcpyNodeSetParams(executable: Handle, node: Handle, copy: In<CopyParameters>, context: Handle) =>
        patch(executable, node, copying(copy.get()?, context)?);
    cuGraphMemcpyNodeGetParams(node: Handle, parameters: Out<CopyParameters>) =>
        read_task!(node, Task::Copy(copy) => parameters.set(copy.parameters));

    cuGraphAddMemsetNode(node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, fill: In<FillParameters>, context: Handle) =>
        add(&node, graph, (&after, count), filling(fill.get()?, context)?);
    cuGraphMemsetNodeSetParams(node: Handle, fill: In<FillParameters>) => set(node, filling(fill.get()?, Handle::NULL)?);
    cuGraphExecMemsetNodeSetParams(executable: Handle, node: Handle, fill: In<FillParameters>, context: Handle) =>
        patch(executable, node, filling(fill.get()?, context)?);
    cuGraphMemsetNodeGetParams(node: Handle, parameters: Out<FillParameters>) =>
        read_task!(node, Task::Fill(fill) => parameters.set(fill.parameters));
}

/// The context must exist if one is named, but the addresses alone say whose memory it is.
fn check_context(context: Handle) -> Result {
    if context == Handle::NULL { Ok(()) } else { Context::get(context).map(drop) }
}

pub(super) fn copying(copy: CopyParameters, context: Handle) -> Result<Task> {
    check_context(context)?;
    require(!copy.extent.is_empty())?;
    MemoryCopy::new(copy).map(|copy| Task::Copy(copy.into()))
}

pub(super) fn filling(fill: FillParameters, context: Handle) -> Result<Task> {
    check_context(context)?;
    require(fill.width != 0 && fill.height != 0)?;
    Fill::new(fill).map(|fill| Task::Fill(fill.into()))
}

/// `None` for the host's memory.
fn device_of(region: &Region) -> Option<usize> {
    region.allocation.as_ref().filter(|allocation| !allocation.is_visible_to_host()).map(|allocation| allocation.device)
}

/// In an executable graph only a copy of one row can change, and its ends stay where they are.
pub(super) fn can_change_copy(old: &MemoryCopy, new: &MemoryCopy) -> bool {
    let is_one_row = |copy: &MemoryCopy| copy.parameters.extent.height == 1 && copy.parameters.extent.depth == 1;
    let places = |copy: &MemoryCopy| [&copy.source, &copy.target].map(device_of);
    old.parameters == new.parameters || is_one_row(old) && is_one_row(new) && places(old) == places(new)
}

/// In an executable graph a fill of several rows keeps its shape, and none moves to another device.
pub(super) fn can_change_fill(old: &Fill, new: &Fill) -> bool {
    let shape = |fill: &Fill| {
        let FillParameters { pitch, element_bytes, width, height, .. } = fill.parameters;
        (height > 1).then_some((pitch, element_bytes, width, height))
    };
    shape(old) == shape(new) && device_of(&old.target).zip(device_of(&new.target)).is_none_or(|(old, new)| old == new)
}
