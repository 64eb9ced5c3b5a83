//! The reachability model: a graph with a node for each piece of stream work, and no clocks.

use std::collections::{BTreeSet, HashMap};

use gpu_stream::StreamKind;

use super::{Footprint, conflict};
use crate::litmus::{Action, HostAction, Name, Statement, Target, program::DEFAULT, script::Instruction, work::Work};

/// Indices of nodes.
type Nodes = BTreeSet<usize>;

pub(in crate::litmus) struct Node {
    pub(in crate::litmus) line: usize,
    pub(in crate::litmus) stream: Name,
    kind: StreamKind,
    /// The nodes that it directly follows.
    edges: Nodes,
    accesses: Vec<Footprint>,
    /// The gate that it is held at, while that is shut.
    shut_gate: Option<Name>,
    /// The first node of the longest stretch that it can be in. Outside a batch, that is the node itself.
    stretch: usize,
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
    /// The streams of the open batches, outermost first. Batches change no edge.
    batches: Vec<Name>,
    /// For a stream in a batch, the first node since the last call that must have submitted.
    stretches: HashMap<Name, usize>,
}

impl Order {
    /// The earlier work that conflicts with `instruction`, and that nothing orders before it.
    pub(in crate::litmus) fn hazards(&self, instruction: &Instruction) -> Vec<&Node> {
        self.unordered_conflicts(instruction).into_iter().map(|index| &self.nodes[index]).collect()
    }

    /// The shut gates that stall what the host waits for, or asks about, in `instruction`.
    pub(in crate::litmus) fn gates_before(&self, instruction: &Instruction) -> BTreeSet<Name> {
        self.gates_of(self.reach(self.awaited(instruction)))
    }

    /// [`gates_before`](Self::gates_before), and those that may stall it too, as a stretch is one operation.
    pub(in crate::litmus) fn gates_perhaps_before(&self, instruction: &Instruction) -> BTreeSet<Name> {
        let mut awaited = self.reach(self.awaited(instruction));
        loop {
            let stretches: Nodes = awaited.iter().map(|index| self.nodes[*index].stretch).collect();
            let with_stretches = self.select(|node| stretches.contains(&node.stretch));
            if with_stretches == awaited {
                return self.gates_of(awaited);
            }
            awaited = self.reach(with_stretches);
        }
    }

    pub(in crate::litmus) fn is_in_batch(&self, stream: &Name) -> bool {
        self.batches.contains(stream)
    }

    fn gates_of(&self, nodes: Nodes) -> BTreeSet<Name> {
        nodes.into_iter().filter_map(|index| self.nodes[index].shut_gate.clone()).collect()
    }

    /// Adds a line, ordered after its hazards. Gives the fewest stream waits that do that.
    pub(in crate::litmus) fn apply(&mut self, line: usize, instruction: &Instruction) -> u64 {
        let statement = match instruction {
            Instruction::Statement(statement) => statement,
            Instruction::Work(stream, work) => {
                let waits = self.add_operation(line, stream, instruction);
                if matches!(work, Work::Download { .. }) {
                    self.observed.extend(self.reach([self.latest[stream]].into()));
                }
                return waits;
            }
            Instruction::BeginBatch(stream) => {
                self.batches.push(stream.clone());
                return 0;
            }
            Instruction::EndBatch => {
                self.batches.pop();
                self.stretches.retain(|stream, _| self.batches.contains(stream));
                return 0;
            }
        };
        match statement {
            Statement::Stream { name, kind, .. } => drop(self.kinds.insert(name.clone(), *kind)),
            Statement::On(stream, action) => return self.submit(line, stream, action, instruction),
            Statement::Host(HostAction::Open(gate)) => {
                self.open_gates.insert(gate.clone());
                self.nodes.iter_mut().for_each(|node| drop(node.shut_gate.take_if(|held| held == gate)));
            }
            // The name is free again, so nothing may still go by it.
            Statement::Host(HostAction::Drop(name)) => {
                self.latest.remove(name);
                self.nodes.iter_mut().for_each(|node| node.accesses.retain(|access| access.buffer != *name));
            }
            Statement::Host(HostAction::Pending(_)) => {}
            _ => self.observed.extend(self.reach(self.awaited(instruction))),
        }
        0
    }

    fn submit(&mut self, line: usize, stream: &Name, action: &Action, instruction: &Instruction) -> u64 {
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
            _ => return self.add_operation(line, stream, instruction),
        }
        0
    }

    /// Adds a node with the instruction's accesses. Gives the fewest waits that order it after its hazards.
    fn add_operation(&mut self, line: usize, stream: &Name, instruction: &Instruction) -> u64 {
        let hazards = self.unordered_conflicts(instruction);
        let implied = self.reach(hazards.iter().flat_map(|index| self.nodes[*index].edges.clone()).collect());
        let waits = hazards.difference(&implied).count();
        let stretch = self.stretches.get(stream).copied();
        let node = self.add_node(line, stream, hazards);
        self.nodes[node].accesses = Footprint::all_of(instruction);
        if self.is_in_batch(stream) {
            self.nodes[node].stretch = stretch.unwrap_or(node);
            self.stretches.insert(stream.clone(), self.nodes[node].stretch);
        }
        waits as u64
    }

    fn add_node(&mut self, line: usize, stream: &Name, waits: impl IntoIterator<Item = usize>) -> usize {
        let (index, kind, mut edges) = (self.nodes.len(), self.kind(stream), self.before_next_on(stream));
        edges.extend(waits);
        let (accesses, shut_gate) = (Vec::new(), None);
        self.nodes.push(Node { line, stream: stream.clone(), kind, edges, accesses, shut_gate, stretch: index });
        self.stretches.remove(stream);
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

    /// What the host waits for, or asks about, in `instruction`.
    fn awaited(&self, instruction: &Instruction) -> Nodes {
        if let Instruction::Work(stream, Work::Download { .. }) = instruction {
            return &self.before_next_on(stream) | &self.unordered_conflicts(instruction);
        }
        let Some(action) = instruction.on_host() else { return Nodes::new() };
        match action {
            HostAction::SyncAll => self.select(|_| true),
            HostAction::Sync(target) | HostAction::Poll(target) | HostAction::Pending(target) => match target {
                Target::Stream(stream) if &**stream == DEFAULT => self.before_next_on(stream),
                Target::Stream(name) | Target::Event(name) => self.latest.get(name).copied().into_iter().collect(),
            },
            _ => self.unordered_conflicts(instruction),
        }
    }

    fn unordered_conflicts(&self, instruction: &Instruction) -> Nodes {
        let accesses = Footprint::all_of(instruction);
        if accesses.is_empty() {
            return Nodes::new();
        }
        let conflicts = self.select(|node| conflict(&node.accesses, &accesses));
        let ordered = instruction.stream().map(|stream| self.reach(self.before_next_on(stream))).unwrap_or_default();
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
