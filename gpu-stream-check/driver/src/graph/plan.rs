//! A copy of a graph and its children, and the lanes on which their nodes run.

use std::{cmp::Reverse, collections::BinaryHeap, ops::Range};

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{store::Store, task::Task};
use crate::{
    abi::{Handle, Result},
    report::CallSite,
};

/// A node, with indices of other steps in place of handles.
pub(super) struct Step {
    pub(super) node: Handle,
    pub(super) task: Task,
    pub(super) site: CallSite,
    pub(super) is_enabled: bool,
    /// In the order of their edges.
    pub(super) dependencies: Vec<usize>,
    pub(super) has_dependents: bool,
    /// The nodes of its child graph.
    pub(super) children: Range<usize>,
}

/// The steps of each graph are side by side.
pub(super) struct Plan {
    pub(super) steps: Vec<Step>,
    /// Those of the outermost graph.
    pub(super) top: Range<usize>,
    pub(super) by_node: HashMap<Handle, usize>,
}

/// One submission of a launch.
pub(super) struct Slot {
    /// `None` where a child graph starts. The step of its node is where it ends.
    pub(super) step: Option<usize>,
    pub(super) lane: usize,
    /// It follows only the launch's start.
    pub(super) is_root: bool,
    /// Earlier slots on other lanes. A slot also follows the one before it on its lane.
    pub(super) after: SmallVec<[usize; 1]>,
}

/// Slots share a lane only where the graph orders them, so a launch has the graph's order and no more.
#[derive(Default)]
pub(super) struct Schedule {
    pub(super) slots: Vec<Slot>,
    /// Each lane's last slot.
    pub(super) lane_ends: Vec<usize>,
}

impl Plan {
    pub(super) fn of(store: &Store, graph: Handle) -> Result<Self> {
        let mut plan = Self { steps: Vec::new(), top: 0..0, by_node: HashMap::default() };
        plan.top = plan.append(store, graph)?;
        let mut next = 0;
        while let Some(step) = plan.steps.get(next) {
            if let Some(child) = step.task.child() {
                plan.steps[next].children = plan.append(store, child)?;
            }
            next += 1;
        }
        Ok(plan)
    }

    fn append(&mut self, store: &Store, graph: Handle) -> Result<Range<usize>> {
        let start = self.steps.len();
        self.by_node.extend(store.nodes_of(graph)?.map(|(node, _)| node).zip(start..));
        self.steps.extend(store.nodes_of(graph)?.map(|(handle, node)| Step {
            node: handle,
            task: node.task.clone(),
            site: node.site,
            is_enabled: true,
            dependencies: node.dependencies.in_order().iter().map(|(node, _)| self.by_node[node]).collect(),
            has_dependents: !node.dependents.0.is_empty(),
            children: 0..0,
        }));
        Ok(start..self.steps.len())
    }

    /// Those of one graph's steps that end it.
    pub(super) fn exits(&self, graph: Range<usize>) -> impl Iterator<Item = usize> {
        graph.filter(|step| !self.steps[*step].has_dependents)
    }

    /// What each step waits for, and then what each start of a child graph does.
    fn predecessors(&self) -> Vec<Vec<usize>> {
        let mut predecessors = Vec::from_iter(self.steps.iter().map(|step| step.dependencies.clone()));
        for (index, step) in self.steps.iter().enumerate().filter(|(_, step)| !step.children.is_empty()) {
            let before = std::mem::replace(&mut predecessors[index], self.exits(step.children.clone()).collect());
            let start = predecessors.len();
            predecessors.push(before);
            predecessors[step.children.clone()]
                .iter_mut()
                .filter(|root| root.is_empty())
                .for_each(|root| root.push(start));
        }
        predecessors
    }

    /// The error is a node that a cycle keeps from running.
    pub(super) fn schedule(&self) -> std::result::Result<Schedule, Handle> {
        let predecessors = self.predecessors();
        let mut successors = vec![Vec::new(); predecessors.len()];
        for (vertex, before) in predecessors.iter().enumerate() {
            before.iter().for_each(|before| successors[*before].push(vertex));
        }
        let mut waiting = Vec::from_iter(predecessors.iter().map(Vec::len));
        // Findings call the one of two nodes the earlier that was added first.
        let mut ready = BinaryHeap::from_iter((0..waiting.len()).filter(|vertex| waiting[*vertex] == 0).map(Reverse));
        let mut slot_of = vec![0; waiting.len()];
        let mut lanes = Lanes::default();
        while let Some(Reverse(vertex)) = ready.pop() {
            let after = predecessors[vertex].iter().map(|before| slot_of[*before]).collect();
            slot_of[vertex] = lanes.push((vertex < self.steps.len()).then_some(vertex), after);
            for &successor in &successors[vertex] {
                waiting[successor] -= 1;
                ready.extend((waiting[successor] == 0).then_some(Reverse(successor)));
            }
        }
        self.steps
            .iter()
            .zip(waiting)
            .find(|(_, waiting)| *waiting > 0)
            .map_or(Ok(lanes.schedule), |(step, _)| Err(step.node))
    }
}

/// A lane whose end another lane has waited for. What follows that wait may go on with it, which keeps clocks narrow.
struct Joined {
    end: usize,
    by: usize,
}

/// Builds a schedule from slots that each come after those that they wait for.
#[derive(Default)]
struct Lanes {
    schedule: Schedule,
    /// For each lane, those that it has joined, the latest last.
    joined: Vec<Vec<Joined>>,
}

impl Lanes {
    fn lane_of(&self, slot: usize) -> usize {
        self.schedule.slots[slot].lane
    }

    fn ends_lane(&self, slot: usize) -> bool {
        self.schedule.lane_ends[self.lane_of(slot)] == slot
    }

    /// A lane that has only what `slot` follows.
    fn take_joined(&mut self, slot: usize) -> Option<usize> {
        let lane = self.lane_of(slot);
        loop {
            let Joined { end, .. } = self.joined[lane].pop_if(|joined| joined.by <= slot)?;
            if self.ends_lane(end) {
                return Some(self.lane_of(end));
            }
        }
    }

    fn open(&mut self) -> usize {
        self.schedule.lane_ends.push(0);
        self.joined.push(Vec::new());
        self.joined.len() - 1
    }

    fn push(&mut self, step: Option<usize>, mut after: SmallVec<[usize; 1]>) -> usize {
        let (index, is_root) = (self.schedule.slots.len(), after.is_empty());
        let lane = match after.iter().position(|slot| self.ends_lane(*slot)) {
            Some(continued) => self.lane_of(after.swap_remove(continued)),
            None => after.iter().find_map(|slot| self.take_joined(*slot)).unwrap_or_else(|| self.open()),
        };
        self.joined[lane].extend(after.iter().map(|end| Joined { end: *end, by: index }));
        self.schedule.lane_ends[lane] = index;
        self.schedule.slots.push(Slot { step, lane, is_root, after });
        index
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::graph::{store::EdgeData, task::Child};

    /// Every node within a graph, at any depth, with those that it must follow. Only empty nodes are listed.
    type Order = HashMap<Handle, BTreeSet<Handle>>;

    fn random_graph(store: &mut Store, rng: &mut fastrand::Rng, depth: u32) -> (Handle, Order) {
        let (graph, mut order) = (store.create(), Order::default());
        // Each node, with the empty nodes that have run once it has.
        let mut nodes: Vec<(Handle, BTreeSet<Handle>)> = Vec::new();
        for _ in 0..rng.usize(..4 + 5 * depth as usize) {
            let after = Vec::from_iter(nodes.iter().filter(|_| rng.u8(..3) == 0));
            let mut done = BTreeSet::from_iter(after.iter().flat_map(|(_, done)| done).copied());
            let after = Vec::from_iter(after.iter().map(|(node, _)| (*node, EdgeData::default())));
            let child = (depth > 0 && rng.u8(..4) == 0).then(|| random_graph(store, rng, depth - 1));
            let task =
                child.as_ref().map_or(Task::Empty, |(graph, _)| Task::Child(Child { graph: *graph, is_moved: true }));
            let node = store.add(graph, &after, task, CallSite::capture()).unwrap();
            let within = child.map_or(Order::from_iter([(node, BTreeSet::new())]), |(_, order)| order);
            order.extend(within.iter().map(|(node, before)| (*node, before | &done)));
            done.extend(within.keys());
            nodes.push((node, done));
        }
        (graph, order)
    }

    #[test]
    fn each_fork_goes_on_with_the_lanes_of_the_last() {
        let mut store = Store::default();
        let graph = store.create();
        let mut add =
            |after: &[_]| (store.add(graph, after, Task::Empty, CallSite::capture()).unwrap(), EdgeData::default());
        (0..20).fold(Vec::new(), |branches, _| {
            let join = add(&branches);
            (0..5).map(|_| add(&[join])).collect()
        });
        assert_eq!(Plan::of(&store, graph).unwrap().schedule().unwrap().lane_ends.len(), 5);
    }

    #[test]
    fn lanes_have_the_order_of_the_graph_and_no_more() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let mut store = Store::default();
            let (graph, expected) = random_graph(&mut store, &mut rng, 2);
            let plan = Plan::of(&store, graph).unwrap();
            let (mut found, mut done, mut last_on_lane) = (Order::default(), Vec::new(), HashMap::default());
            for (index, slot) in plan.schedule().unwrap().slots.iter().enumerate() {
                let after = slot.after.iter().copied().chain(last_on_lane.insert(slot.lane, index));
                assert_eq!(slot.is_root, after.clone().count() == 0);
                let before = after.fold(BTreeSet::new(), |before, slot| &before | &done[slot]);
                let step = slot.step.map(|step| &plan.steps[step]).filter(|step| step.task.child().is_none());
                found.extend(step.map(|step| (step.node, before.clone())));
                done.push(before.into_iter().chain(step.map(|step| step.node)).collect());
            }
            assert_eq!(found, expected);
        }
    }
}
