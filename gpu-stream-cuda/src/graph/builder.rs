//! Graphs of explicit nodes, each of which can be patched in the executable graph.

use std::{ptr::null_mut, sync::Arc};

use cudarc::driver::sys::{self, CUkernelNodeAttrID};
use gpu_stream_core::{
    Error, Result,
    backend::{Address, ExecutableGraph, GraphBuilder, GraphNode, Word},
};
use smallvec::SmallVec;

use super::{Captured, CudaGraph, GraphTemplate};
use crate::{
    Cuda, CudaStream,
    context::Context,
    copy,
    driver::{call, check},
    function::ParameterPointers,
};

/// A node of a template.
struct Node {
    handle: sys::CUgraphNode,
    /// It is an attribute, which no patch changes.
    is_cooperative: bool,
}

// SAFETY: it is used only with its template, which is `Send`.
unsafe impl Send for Node {}

pub(crate) struct Builder {
    template: GraphTemplate,
    nodes: Vec<Node>,
}

impl Builder {
    pub(crate) fn new(context: &Arc<Context>) -> Result<Self> {
        Ok(Self { template: GraphTemplate::new(context)?, nodes: Vec::new() })
    }
}

fn fill_parameters(address: Address, word: Word, count: usize) -> sys::CUDA_MEMSET_NODE_PARAMS {
    let value = match word {
        Word::U8(value) => value.into(),
        Word::U16(value) => value.into(),
        Word::U32(value) => value,
    };
    // One row, so the pitch is not read.
    sys::CUDA_MEMSET_NODE_PARAMS {
        dst: address.0,
        pitch: 0,
        value,
        elementSize: word.size() as u32,
        width: count,
        height: 1,
    }
}

/// # Safety
/// - `node` is a live kernel node whose context is current, and the attribute's value is an `int`.
unsafe fn set_attribute(node: sys::CUgraphNode, attribute: CUkernelNodeAttrID, value: i32) -> Result<()> {
    let mut union = sys::CUkernelNodeAttrValue { pad: [0; 64] };
    // All of the union's members start at its first byte.
    union.priority = value;
    // SAFETY: the caller's duty.
    check("cuGraphKernelNodeSetAttribute", unsafe { sys::cuGraphKernelNodeSetAttribute(node, attribute, &union) })
}

impl GraphBuilder<Cuda> for Builder {
    unsafe fn add(&mut self, node: GraphNode<'_, Cuda>, after: &[u32], priority: i32) -> Result<()> {
        let (graph, context) = (self.template.handle, &self.template.context);
        let after: SmallVec<[_; 8]> = after.iter().map(|index| self.nodes[*index as usize].handle).collect();
        let (after, count) = (if after.is_empty() { std::ptr::null() } else { after.as_ptr() }, after.len());
        let (mut handle, mut is_cooperative, entered) = (null_mut(), false, context.enter_relaxed());
        // SAFETY: the template and its nodes are alive, and the driver copies the parameters. The rest is the caller's duty.
        unsafe {
            match node {
                GraphNode::Fill { address, word, count: words } => {
                    let fill = fill_parameters(address, word, words);
                    call!(entered, cuGraphAddMemsetNode(&mut handle, graph, after, count, &fill, context.handle()))?;
                }
                GraphNode::Copy { from, to, shape } => {
                    let copy = copy::node_parameters(from, to, shape);
                    call!(entered, cuGraphAddMemcpyNode(&mut handle, graph, after, count, &copy, context.handle()))?;
                }
                GraphNode::Launch { function, grid, arguments } => {
                    let (_entered, mut pointers) = (entered?, ParameterPointers::new());
                    let launch = function.node_parameters(grid, arguments, &mut pointers);
                    let added = sys::cuGraphAddKernelNode_v2(&mut handle, graph, after, count, &launch);
                    check("cuGraphAddKernelNode_v2", added)?;
                    is_cooperative = grid.is_cooperative;
                    if is_cooperative {
                        set_attribute(handle, CUkernelNodeAttrID::CU_LAUNCH_ATTRIBUTE_COOPERATIVE, 1)?;
                    }
                    if priority != 0 {
                        set_attribute(handle, CUkernelNodeAttrID::CU_LAUNCH_ATTRIBUTE_PRIORITY, priority)?;
                    }
                }
                GraphNode::Child(work) => {
                    let child = Captured::of(work).lock();
                    call!(entered, cuGraphAddChildGraphNode(&mut handle, graph, after, count, child.template.handle))?;
                }
            }
        }
        self.nodes.push(Node { handle, is_cooperative });
        Ok(())
    }

    fn instantiate(self: Box<Self>) -> Result<Box<dyn ExecutableGraph<Cuda>>> {
        let Self { template, nodes } = *self;
        Ok(Box::new(PatchableGraph { executable: template.instantiate()?, nodes, _template: template }))
    }
}

struct PatchableGraph {
    executable: CudaGraph,
    nodes: Vec<Node>,
    /// A patch names its node by the template's handle.
    _template: GraphTemplate,
}

impl ExecutableGraph<Cuda> for PatchableGraph {
    unsafe fn patch(&mut self, index: u32, node: GraphNode<'_, Cuda>) -> Result<bool> {
        let (graph, context) = (self.executable.handle, &self.executable.context);
        let Node { handle, is_cooperative } = self.nodes[index as usize];
        // SAFETY: the graph and the template's node are alive, and the driver copies the parameters. The rest is the
        // caller's duty.
        let patched = unsafe {
            match node {
                GraphNode::Fill { address, word, count } => {
                    let fill = fill_parameters(address, word, count);
                    call!(context.enter(), cuGraphExecMemsetNodeSetParams(graph, handle, &fill, context.handle()))
                }
                GraphNode::Copy { from, to, shape } => {
                    let copy = copy::node_parameters(from, to, shape);
                    call!(context.enter(), cuGraphExecMemcpyNodeSetParams(graph, handle, &copy, context.handle()))
                }
                GraphNode::Launch { grid, .. } if grid.is_cooperative != is_cooperative => return Ok(false),
                GraphNode::Launch { function, grid, arguments } => {
                    let mut pointers = ParameterPointers::new();
                    let launch = function.node_parameters(grid, arguments, &mut pointers);
                    call!(context.enter(), cuGraphExecKernelNodeSetParams_v2(graph, handle, &launch))
                }
                GraphNode::Child(work) => {
                    let child = Captured::of(work).lock();
                    call!(context.enter(), cuGraphExecChildGraphNodeSetParams(graph, handle, child.template.handle))
                }
            }
        };
        match patched {
            // The driver has several codes for a change that it cannot make. If the node is at fault, adding it says so.
            Err(Error::Driver { .. }) => Ok(false),
            patched => patched.map(|()| true),
        }
    }

    unsafe fn launch(&mut self, stream: &CudaStream) -> Result<()> {
        // SAFETY: the caller's duty.
        unsafe { self.executable.launch(stream) }
    }
}
