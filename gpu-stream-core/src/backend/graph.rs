//! The part of the seam for backends whose graphs are built node by node, and can be patched. It is not promised to stay.

use std::any::Any;

use super::{Address, ArgumentWords, Backend, CopyShape, Region, Word};
use crate::base::{Grid, Result};

/// What one node of a graph does. Each meets the duties of the [`Backend`] call that does the same on a stream.
#[doc(hidden)]
#[allow(missing_debug_implementations, reason = "a backend's function need have none")]
pub enum GraphNode<'a, B: Backend> {
    Fill {
        address: Address,
        word: Word,
        count: usize,
    },
    /// Both sides are this device's. Without gaps, the shape is one row, whose pitches mean nothing.
    Copy {
        from: Region<'a, B>,
        to: Region<'a, B>,
        shape: CopyShape,
    },
    Launch {
        function: &'a B::Function,
        grid: &'a Grid,
        arguments: ArgumentWords<'a>,
    },
    /// Captured work that [can be a child](CapturedWork::can_be_child). The graph must not need it to stay alive.
    Child(&'a dyn CapturedWork<B>),
}

/// A graph under construction. Its nodes are numbered from zero, in the order in which they are added.
#[doc(hidden)]
pub trait GraphBuilder<B: Backend> {
    /// Adds a node that follows the earlier nodes `after`, with the resolved priority of a stream.
    ///
    /// # Safety
    /// - The node is valid on this device, and its memory is allocated.
    unsafe fn add(&mut self, node: GraphNode<'_, B>, after: &[u32], priority: i32) -> Result<()>;

    fn instantiate(self: Box<Self>) -> Result<Box<dyn ExecutableGraph<B>>>;
}

/// A graph that can be launched. It may be dropped while it runs, which does not block. Its launches do not overlap.
#[doc(hidden)]
pub trait ExecutableGraph<B: Backend>: Send {
    /// Replaces what a node does in later launches, and says whether it could. If not, core drops the graph.
    ///
    /// # Safety
    /// - As for [`GraphBuilder::add`]. The node is of the old one's kind, and a launch is of the same function.
    unsafe fn patch(&mut self, index: u32, node: GraphNode<'_, B>) -> Result<bool>;

    /// # Safety
    /// - The duties of each node hold now, and the graph's edges order those that conflict.
    /// - No node has pinned memory that was freed or unregistered since the node was added or patched, or since a child
    ///   was captured, even if new memory has that address. The CUDA driver would crash. Device memory has no such rule.
    unsafe fn launch(&mut self, stream: &B::Stream) -> Result<()>;
}

/// What one call of another library put on a stream under capture. It may be dropped while it runs.
#[doc(hidden)]
pub trait CapturedWork<B: Backend>: Any + Send + Sync {
    fn is_empty(&self) -> bool;

    /// A child can be patched only to work with as many nodes.
    fn node_count(&self) -> usize;

    /// CUDA refuses a child graph that allocates, among others.
    fn can_be_child(&self) -> bool;

    /// Whether it has run on its own before. The first time builds a graph, which may wait for all work on the device.
    fn has_been_launched(&self) -> bool;

    /// Runs it on its own.
    ///
    /// # Safety
    /// - All that it touches is allocated, and no conflicting access is unordered with it.
    unsafe fn launch(&self, stream: &B::Stream) -> Result<()>;

    /// The first way in which `other` does different work, in words.
    fn difference(&self, other: &dyn CapturedWork<B>) -> Result<Option<String>>;
}
