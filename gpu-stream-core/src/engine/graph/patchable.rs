//! Steps as one of a backend's graphs.

use smallvec::SmallVec;

use crate::{
    backend::{Backend, ExecutableGraph, GraphBuilder, GraphNode},
    base::Result,
    order::Edges,
};

/// What is to become a graph. A step is any number of nodes, which run in turn.
pub(crate) trait Steps<B: Backend> {
    fn for_each_node(&self, backend: &B, step: usize, visit: impl FnMut(GraphNode<'_, B>) -> Result<()>) -> Result<()>;
}

/// A backend's graph, and where each step is in it.
pub(crate) struct PatchableGraph<B: Backend> {
    executable: Box<dyn ExecutableGraph<B>>,
    first_node_of: Vec<u32>,
}

impl<B: Backend> PatchableGraph<B> {
    /// `order` has each step after those that it follows.
    ///
    /// # Safety
    /// - The steps are valid on this backend's device, and their memory is allocated.
    pub(crate) unsafe fn build(
        backend: &B,
        mut builder: Box<dyn GraphBuilder<B> + '_>,
        (steps, edges): (&impl Steps<B>, &Edges),
        order: impl Iterator<Item = usize>,
        priority_of: impl Fn(usize) -> i32,
    ) -> Result<Self> {
        let (mut first_node_of, mut node_count) = (vec![0; edges.step_count()], 0);
        // For each step, the nodes to follow in order to follow it. Those of a step with none are its predecessors'.
        let mut last_nodes = vec![SmallVec::<[u32; 4]>::new(); edges.step_count()];
        for step in order {
            let mut after: SmallVec<_> =
                edges.before(step).iter().flat_map(|earlier| &last_nodes[*earlier as usize]).copied().collect();
            after.sort_unstable();
            after.dedup();
            first_node_of[step] = node_count;
            steps.for_each_node(backend, step, |node| {
                // SAFETY: the caller's duty.
                unsafe { builder.add(node, &after, priority_of(step)) }?;
                after.clear();
                after.push(node_count);
                node_count += 1;
                Ok(())
            })?;
            last_nodes[step] = after;
        }
        Ok(Self { executable: builder.instantiate()?, first_node_of })
    }

    /// Replaces a step's nodes in later launches, and says whether it could. If not, the graph must be dropped.
    ///
    /// # Safety
    /// - As for [`build`](Self::build). The step has as many nodes as before, each of the same kind and function.
    #[inline]
    pub(crate) unsafe fn patch(&mut self, backend: &B, steps: &impl Steps<B>, step: usize) -> Result<bool> {
        let (mut index, mut is_patched) = (self.first_node_of[step], true);
        steps.for_each_node(backend, step, |node| {
            // SAFETY: the caller's duty.
            is_patched = is_patched && unsafe { self.executable.patch(index, node) }?;
            index += 1;
            Ok(())
        })?;
        Ok(is_patched)
    }

    /// # Safety
    /// - As for [`ExecutableGraph::launch`].
    #[inline]
    pub(crate) unsafe fn launch(&mut self, stream: &B::Stream) -> Result<()> {
        // SAFETY: the caller's duty.
        unsafe { self.executable.launch(stream) }
    }
}
