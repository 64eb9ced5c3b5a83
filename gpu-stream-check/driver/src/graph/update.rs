//! Changes to an executable graph. A launch has its own copy of each command, so none changes a launch that is queued.

use std::{ops::Range, sync::Arc};

use foldhash::HashMap;

use super::{
    executable::{EXECUTABLES, Executable, UserObjects},
    plan::{Plan, Step},
    store::store,
    task::Task,
    transfer_nodes::{can_change_copy, can_change_fill},
};
use crate::{
    abi::{Handle, Out, Result, Status, export, require},
    lock,
    report::CallSite,
};

export! {
    cuGraphNodeSetEnabled(executable: Handle, node: Handle, is_enabled: u32) =>
        with_switch(executable, node, |switch| *switch = is_enabled != 0);
    cuGraphNodeGetEnabled(executable: Handle, node: Handle, is_enabled: Out<u32>) =>
        is_enabled.set(with_switch(executable, node, |switch| u32::from(*switch))?);
    cuGraphExecUpdate(executable: Handle, graph: Handle, culprit: Out<Handle>, reason: Out<u32>) => {
        let (result, verdict) = update(executable, graph);
        culprit.set_if_wanted(verdict.culprit);
        reason.set_if_wanted(verdict.reason);
        result
    };
    cuGraphExecUpdate_v2(executable: Handle, graph: Handle, verdict: Out<Verdict>) => {
        require(!verdict.is_null())?;
        let (result, found) = update(executable, graph);
        verdict.set(found).and(result)
    };
}

/// Values of `CUgraphExecUpdateResult`.
const ERROR: u32 = 1;
const TOPOLOGY_CHANGED: u32 = 2;
const NODE_TYPE_CHANGED: u32 = 3;
const PARAMETERS_CHANGED: u32 = 5;
const UNSUPPORTED_FUNCTION_CHANGE: u32 = 7;
const ATTRIBUTES_CHANGED: u32 = 8;

/// `CUgraphExecUpdateResultInfo`. Its nodes are those of the new graph.
#[derive(Default)]
#[repr(C)]
struct Verdict {
    reason: u32,
    culprit: Handle,
    dependency: Handle,
}

/// Pairs of an executable graph's step, and the step of another plan that is to replace it.
type Pairs = Vec<(usize, usize)>;

impl Executable {
    /// The step of a node that is still in its graph.
    fn step_of(&self, node: Handle) -> Result<usize> {
        store().node(node)?;
        self.plan.by_node.get(&node).copied().ok_or(Status::INVALID_VALUE)
    }

    /// Why `new` cannot replace `old`, if it cannot.
    fn objection(&self, old: &Task, new: &Task) -> Option<u32> {
        let keeps_shape = match (old, new) {
            _ if old.kind() != new.kind() => return Some(NODE_TYPE_CHANGED),
            (Task::Kernel(old), Task::Kernel(new)) if !Arc::ptr_eq(old.context(), new.context()) => {
                return Some(UNSUPPORTED_FUNCTION_CHANGE);
            }
            (Task::Kernel(old), Task::Kernel(new)) => {
                let is_same = old.launch.shape.is_cooperative == new.launch.shape.is_cooperative
                    && (old.priority() == new.priority() || !self.uses_node_priority());
                return (!is_same).then_some(ATTRIBUTES_CHANGED);
            }
            (Task::Copy(old), Task::Copy(new)) => can_change_copy(old, new),
            (Task::Fill(old), Task::Fill(new)) => can_change_fill(old, new),
            (Task::Allocate(old), Task::Allocate(new)) | (Task::Free(old), Task::Free(new)) => Arc::ptr_eq(old, new),
            (Task::MemoryOperations(old), Task::MemoryOperations(new)) => {
                old.context == new.context
                    && old.operations.iter().map(|it| it.kind).eq(new.operations.iter().map(|it| it.kind))
            }
            _ => true,
        };
        (!keeps_shape).then_some(PARAMETERS_CHANGED)
    }

    /// Pairs the nodes that end two graphs in the order of their creation, and the others in the order of their edges.
    fn pair(&self, graph: Range<usize>, new: &Plan) -> std::result::Result<Pairs, Verdict> {
        let node = |step: Option<usize>| step.map_or(Handle::NULL, |step| new.steps[step].node);
        let changed = |culprit, dependency| Verdict {
            reason: TOPOLOGY_CHANGED,
            culprit: node(culprit),
            dependency: node(dependency),
        };
        let (mut graphs, mut pairs) = (vec![(graph, new.top.clone())], Pairs::new());
        let (mut new_of, mut is_taken) = (HashMap::default(), vec![false; new.steps.len()]);
        while let Some((old_graph, new_graph)) = graphs.pop() {
            if old_graph.len() != new_graph.len() {
                return Err(changed(None, None));
            }
            let (mut old_exits, first) = (self.plan.exits(old_graph), pairs.len());
            for exit in new.exits(new_graph.clone()) {
                pairs.push((old_exits.next().ok_or_else(|| changed(Some(exit), None))?, exit));
            }
            let mut next = first;
            while let Some(&(old_index, index)) = pairs.get(next) {
                let (old, step) = (&self.plan.steps[old_index], &new.steps[index]);
                if old.dependencies.len() != step.dependencies.len() {
                    return Err(changed(Some(index), None));
                }
                for (&old, &dependency) in old.dependencies.iter().zip(&step.dependencies) {
                    match new_of.insert(old, dependency) {
                        Some(paired) if paired == dependency => {}
                        None if !std::mem::replace(&mut is_taken[dependency], true) => pairs.push((old, dependency)),
                        _ => return Err(changed(Some(index), Some(dependency))),
                    }
                }
                if let Some(reason) = self.objection(&old.task, &step.task) {
                    return Err(Verdict { reason, culprit: step.node, ..Verdict::default() });
                }
                graphs.extend(step.task.child().map(|_| (old.children.clone(), step.children.clone())));
                next += 1;
            }
            if pairs.len() - first != new_graph.len() {
                return Err(changed(None, None));
            }
        }
        Ok(pairs)
    }

    /// Gives the steps in `graph` the tasks of `new`, or changes none.
    fn take_over(&mut self, graph: Range<usize>, new: &Plan) -> std::result::Result<(), Verdict> {
        for (old, index) in self.pair(graph, new)? {
            let Step { task, site, .. } = &mut self.plan.steps[old];
            (*task, *site) = (new.steps[index].task.clone(), new.steps[index].site);
        }
        Ok(())
    }
}

/// Gives one node another task.
pub(super) fn patch(executable: Handle, node: Handle, task: Task) -> Result {
    let (executable, site) = (EXECUTABLES.get(executable)?, CallSite::capture());
    let mut executable = lock(&executable);
    let index = executable.step_of(node)?;
    let old = &executable.plan.steps[index];
    let (task, children) = (task.in_place_of(&old.task)?, old.children.clone());
    if let Some(child) = task.child() {
        let new = Plan::of(&store(), child)?;
        return executable.take_over(children, &new).or(Err(Status::GRAPH_EXEC_UPDATE_FAILURE));
    }
    require(executable.objection(&old.task, &task).is_none())?;
    let step = &mut executable.plan.steps[index];
    (step.task, step.site) = (task, site);
    Ok(())
}

fn with_switch<T>(executable: Handle, node: Handle, using: impl FnOnce(&mut bool) -> T) -> Result<T> {
    let executable = EXECUTABLES.get(executable)?;
    let mut executable = lock(&executable);
    let index = executable.step_of(node)?;
    let step = &mut executable.plan.steps[index];
    require(step.task.is_device_work()).map(|()| using(&mut step.is_enabled))
}

fn update(executable: Handle, graph: Handle) -> (Result, Verdict) {
    let attempt = || {
        let (executable, store) = (EXECUTABLES.get(executable)?, store());
        let (new, user_objects) = (Plan::of(&store, graph)?, UserObjects(store.user_objects_within(graph)));
        drop(store);
        let mut executable = lock(&executable);
        let top = executable.plan.top.clone();
        Ok(executable.take_over(top, &new).map(|()| executable.user_objects = user_objects.into()))
    };
    match attempt() {
        Ok(Ok(())) => (Ok(()), Verdict::default()),
        Ok(Err(verdict)) => (Err(Status::GRAPH_EXEC_UPDATE_FAILURE), verdict),
        Err(status) => (Err(status), Verdict { reason: ERROR, ..Verdict::default() }),
    }
}
