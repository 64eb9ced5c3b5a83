//! The reachability model: a graph with a node for each piece of stream work, and no clocks.

use std::collections::{BTreeSet, HashMap};

use gpu_stream::{Access, StreamKind};

use crate::litmus::{Action, HostAction, Line, Name, Slice, Statement, Target, program::DEFAULT};

/// Indices of nodes.
type Nodes = BTreeSet<usize>;

pub(in crate::litmus) struct Node {
    pub(in crate::litmus) line: usize,
    pub(in crate::litmus) stream: Name,
    kind: StreamKind,
    /// The nodes that it directly follows.
    edges: Nodes,
    accesses: Vec<(Slice, Access)>,
    /// The gate that it is held at, while that is shut.
    shut_gate: Option<Name>,
}

#[derive(Default)]
pub(in crate::litmus) struct Order {
    nodes: Vec<Node>,
    kinds: HashMap<Name, StreamKind>,
    /// The latest node of each stream, and the latest record of each event.
    latest: HashMap<Name, usize>,
    open_gates: BTreeSet<Name>,
    /// What the host has seen to finish. All later work follows it.
    observed: Nodes,
}

impl Order {
    /// The earlier work that conflicts with `statement`, and that nothing orders before it.
    pub(in crate::litmus) fn hazards(&self, statement: &Statement) -> Vec<&Node> {
        self.unordered_conflicts(statement).into_iter().map(|index| &self.nodes[index]).collect()
    }

    /// The shut gates that stall what the host waits for, or asks about, in `statement`.
    pub(in crate::litmus) fn gates_before(&self, statement: &Statement) -> BTreeSet<Name> {
        let awaited = self.reach(self.awaited(statement));
        awaited.into_iter().filter_map(|index| self.nodes[index].shut_gate.clone()).collect()
    }

    /// Adds a line, ordered after its hazards. Gives the fewest stream waits that do that.
    pub(in crate::litmus) fn apply(&mut self, line: &Line) -> u64 {
        match &line.statement {
            Statement::Stream { name, kind, .. } => drop(self.kinds.insert(name.clone(), *kind)),
            Statement::On(stream, action) => return self.submit(line, stream, action),
            Statement::Host(HostAction::Open(gate)) => {
                self.open_gates.insert(gate.clone());
                self.nodes.iter_mut().for_each(|node| drop(node.shut_gate.take_if(|held| held == gate)));
            }
            // The name is free again, so nothing may still go by it.
            Statement::Host(HostAction::Drop(name)) => {
                self.latest.remove(name);
                self.nodes.iter_mut().for_each(|node| node.accesses.retain(|(slice, _)| slice.buffer != *name));
            }
            Statement::Host(HostAction::Pending(_)) => {}
            statement => self.observed.extend(self.reach(self.awaited(statement))),
        }
        0
    }

    fn submit(&mut self, line: &Line, stream: &Name, action: &Action) -> u64 {
        match action {
            Action::Record(event) => {
                let record = self.add_node(line, stream, []);
                self.latest.insert(event.clone(), record);
            }
            Action::Wait(event) => {
                if let Some(&record) = self.latest.get(event) {
                    self.add_node(line, stream, [record]);
                }
            }
            Action::After(others) => {
                for other in others {
                    let record = self.add_node(line, other, []);
                    self.add_node(line, stream, [record]);
                }
            }
            Action::Hold(gate) => {
                let hold = self.add_node(line, stream, []);
                self.nodes[hold].shut_gate = (!self.open_gates.contains(gate)).then(|| gate.clone());
            }
            _ => {
                let hazards = self.unordered_conflicts(&line.statement);
                let implied = self.reach(hazards.iter().flat_map(|index| self.nodes[*index].edges.clone()).collect());
                let waits = hazards.difference(&implied).count();
                self.add_node(line, stream, hazards);
                return waits as u64;
            }
        }
        0
    }

    fn add_node(&mut self, line: &Line, stream: &Name, waits: impl IntoIterator<Item = usize>) -> usize {
        let (index, kind, mut edges) = (self.nodes.len(), self.kind(stream), self.before_next_on(stream));
        edges.extend(waits);
        let accesses = line.statement.accesses();
        self.nodes.push(Node { line: line.number, stream: stream.clone(), kind, edges, accesses, shut_gate: None });
        self.latest.insert(stream.clone(), index);
        index
    }

    fn kind(&self, stream: &Name) -> StreamKind {
        if &**stream == DEFAULT { StreamKind::LegacyDefault } else { self.kinds[stream] }
    }

    /// What the next work on `stream` follows without a wait.
    fn before_next_on(&self, stream: &Name) -> Nodes {
        let followed = match self.kind(stream) {
            StreamKind::LegacyDefault => Some(StreamKind::Blocking),
            StreamKind::Blocking => Some(StreamKind::LegacyDefault),
            _ => None,
        };
        let mut nodes = self.select(|node| Some(node.kind) == followed);
        nodes.extend(self.latest.get(stream));
        nodes
    }

    /// What the host waits for, or asks about, in `statement`.
    fn awaited(&self, statement: &Statement) -> Nodes {
        let Statement::Host(action) = statement else { return Nodes::new() };
        match action {
            HostAction::SyncAll => self.select(|_| true),
            HostAction::Sync(target) | HostAction::Poll(target) | HostAction::Pending(target) => match target {
                Target::Stream(stream) if &**stream == DEFAULT => self.before_next_on(stream),
                Target::Stream(name) | Target::Event(name) => self.latest.get(name).copied().into_iter().collect(),
            },
            _ => self.unordered_conflicts(statement),
        }
    }

    fn unordered_conflicts(&self, statement: &Statement) -> Nodes {
        let accesses = statement.accesses();
        if accesses.is_empty() {
            return Nodes::new();
        }
        let conflicts = self.select(|node| node.accesses.iter().any(|a| accesses.iter().any(|b| conflict(a, b))));
        let ordered = match statement {
            Statement::On(stream, _) => self.reach(self.before_next_on(stream)),
            _ => Nodes::new(),
        };
        &(&conflicts - &ordered) - &self.observed
    }

    fn select(&self, is_chosen: impl Fn(&Node) -> bool) -> Nodes {
        (0..self.nodes.len()).filter(|index| is_chosen(&self.nodes[*index])).collect()
    }

    /// These nodes, and all that they follow.
    fn reach(&self, mut unvisited: Nodes) -> Nodes {
        let mut reached = Nodes::new();
        // Edges lead to lower indices, so no node comes up twice.
        while let Some(index) = unvisited.pop_last() {
            reached.insert(index);
            unvisited.extend(&self.nodes[index].edges);
        }
        reached
    }
}

fn conflict((a, a_access): &(Slice, Access), (b, b_access): &(Slice, Access)) -> bool {
    let share_an_element = a.buffer == b.buffer && a.range.start.max(b.range.start) < a.range.end.min(b.range.end);
    share_an_element && [a_access, b_access].contains(&&Access::Write)
}
