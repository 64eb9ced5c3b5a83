//! All graphs and their nodes, under one lock. Child graphs nest to any depth, so nothing here recurses.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, LazyLock, Mutex, MutexGuard, Weak},
};

use foldhash::{HashMap, HashSet};

use super::{
    task::Task,
    user_objects::{References, UserObject},
};
use crate::{
    abi::{Handle, In, Result, Status, require},
    lock,
    report::CallSite,
};

/// `CUgraphEdgeData`. An edge with any data orders its nodes as fully as a plain one.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct EdgeData([u8; 8]);

/// A node at the other end of an edge.
pub(super) type Neighbour = (Handle, EdgeData);

/// Reads an array of nodes, and the optional one of their edges' data.
pub(super) fn read_neighbours(nodes: &In<Handle>, data: &In<EdgeData>, count: usize) -> Result<Vec<Neighbour>> {
    (0..count).map(|index| Ok((nodes.at(index)?, data.at(index).unwrap_or_default()))).collect()
}

#[derive(Clone, Copy)]
pub(super) struct Edge {
    /// Edges are listed in the order in which they were added.
    pub(super) number: u64,
    pub(super) data: EdgeData,
}

/// A node's edges in one direction.
#[derive(Default)]
pub(super) struct Edges(pub(super) BTreeMap<Handle, Edge>);

impl Edges {
    pub(super) fn in_order(&self) -> Vec<Neighbour> {
        let mut edges = Vec::from_iter(&self.0);
        edges.sort_unstable_by_key(|(_, edge)| edge.number);
        edges.into_iter().map(|(node, edge)| (*node, edge.data)).collect()
    }
}

pub(super) struct Node {
    pub(super) graph: Handle,
    pub(super) task: Task,
    /// The call that gave it its task.
    pub(super) site: CallSite,
    pub(super) dependencies: Edges,
    pub(super) dependents: Edges,
}

#[derive(Default)]
pub(super) struct Graph {
    /// Handles grow, so this is the order in which they were added.
    pub(super) nodes: BTreeSet<Handle>,
    /// A node owns it.
    pub(super) is_child: bool,
    pub(super) is_being_captured: bool,
    /// It or a child has nodes that allocate or free.
    pub(super) has_memory: bool,
    /// It lives as long as the latest executable graph that was made of this one.
    pub(super) instance: Weak<()>,
    /// For a clone, its nodes by those of the original.
    pub(super) clones: HashMap<Handle, Handle>,
    pub(super) user_objects: References,
}

impl Graph {
    /// A graph with memory cannot be copied, and nothing can be taken out of it.
    pub(super) fn refuse_memory(&self) -> Result {
        if self.has_memory { Err(Status::NOT_SUPPORTED) } else { Ok(()) }
    }
}

#[derive(Default)]
pub(super) struct Store {
    graphs: HashMap<Handle, Graph>,
    nodes: HashMap<Handle, Node>,
    edges_added: u64,
}

pub(super) fn store() -> MutexGuard<'static, Store> {
    static STORE: LazyLock<Mutex<Store>> = LazyLock::new(Mutex::default);
    lock(&STORE)
}

impl Store {
    pub(super) fn graph(&self, graph: Handle) -> Result<&Graph> {
        self.graphs.get(&graph).ok_or(Status::INVALID_VALUE)
    }

    pub(super) fn graph_mut(&mut self, graph: Handle) -> Result<&mut Graph> {
        self.graphs.get_mut(&graph).ok_or(Status::INVALID_VALUE)
    }

    pub(super) fn node(&self, node: Handle) -> Result<&Node> {
        self.nodes.get(&node).ok_or(Status::INVALID_VALUE)
    }

    pub(super) fn node_mut(&mut self, node: Handle) -> Result<&mut Node> {
        self.nodes.get_mut(&node).ok_or(Status::INVALID_VALUE)
    }

    pub(super) fn nodes_of(&self, graph: Handle) -> Result<impl Iterator<Item = (Handle, &Node)>> {
        Ok(self.graph(graph)?.nodes.iter().map(|node| (*node, &self.nodes[node])))
    }

    pub(super) fn create(&mut self) -> Handle {
        let handle = Handle::unique();
        self.graphs.insert(handle, Graph::default());
        handle
    }

    /// Refuses what a node of `graph` cannot depend on.
    pub(super) fn check_dependencies(&self, graph: Handle, dependencies: &[Neighbour]) -> Result {
        let (nodes, mut seen) = (&self.graph(graph)?.nodes, HashSet::default());
        dependencies.iter().try_for_each(|(node, data)| {
            require(nodes.contains(node) && seen.insert(node))?;
            // Only a kernel has ports other than its end.
            let is_kernel = matches!(self.nodes[node].task, Task::Kernel(_));
            require(*data == EdgeData::default() || is_kernel && matches!(data.0, [0..=2, 0, 0..=1, 0, 0, 0, 0, 0]))
        })
    }

    /// A child graph in `task` is the program's, and is copied or taken over.
    pub(super) fn add(&mut self, graph: Handle, after: &[Neighbour], mut task: Task, site: CallSite) -> Result<Handle> {
        self.check_dependencies(graph, after)?;
        require(!(task.has_memory() && self.graph(graph)?.is_child))?;
        match &mut task {
            Task::Child(child) => child.graph = self.adopt(graph, child.graph, child.is_moved)?,
            Task::Free(memory) => memory.add_free_node(graph)?,
            _ => {}
        }
        self.graph_mut(graph)?.has_memory |= task.has_memory();
        let node = self.insert(graph, task, site);
        after.iter().for_each(|(from, data)| self.connect(*from, node, *data));
        Ok(node)
    }

    fn insert(&mut self, graph: Handle, task: Task, site: CallSite) -> Handle {
        let (node, (dependencies, dependents)) = (Handle::unique(), Default::default());
        self.nodes.insert(node, Node { graph, task, site, dependencies, dependents });
        self.graphs.entry(graph).and_modify(|graph| _ = graph.nodes.insert(node));
        node
    }

    /// Gives the graph that a node of `parent` is to own.
    fn adopt(&mut self, parent: Handle, graph: Handle, is_moved: bool) -> Result<Handle> {
        let Graph { is_child, is_being_captured, has_memory, .. } = *self.graph(graph)?;
        require(graph != parent)?;
        // A graph that is moved into one of its own children would own itself.
        require(!is_moved || !is_child && !is_being_captured && !self.contains(graph, parent)?)?;
        let child = if is_moved { graph } else { self.clone_graph(graph)? };
        self.graph_mut(child)?.is_child = true;
        self.graph_mut(parent)?.has_memory |= has_memory;
        Ok(child)
    }

    fn contains(&self, outer: Handle, inner: Handle) -> Result<bool> {
        Ok(self.graph(inner)?.is_child && self.with_children(outer).contains(&inner))
    }

    /// `graph` and the graphs in it, each after its parent.
    pub(super) fn with_children(&self, graph: Handle) -> Vec<Handle> {
        let (mut graphs, mut next) = (vec![graph], 0);
        while let Some(nodes) = graphs.get(next).and_then(|graph| self.nodes_of(*graph).ok()) {
            graphs.extend(nodes.filter_map(|(_, node)| node.task.child()));
            next += 1;
        }
        graphs
    }

    pub(super) fn user_objects_within(&self, graph: Handle) -> Vec<Arc<UserObject>> {
        self.with_children(graph).iter().flat_map(|graph| self.graphs[graph].user_objects.objects()).collect()
    }

    /// Gives `node` another task of the same kind.
    pub(super) fn replace(&mut self, node: Handle, task: Task, site: CallSite) -> Result {
        let old = self.node(node)?;
        let (graph, old_child, mut task) = (old.graph, old.task.child(), task.in_place_of(&old.task)?);
        if let (Task::Child(child), Some(old_child)) = (&mut task, old_child) {
            self.graph(old_child)?.refuse_memory()?;
            child.graph = self.adopt(graph, child.graph, child.is_moved)?;
            self.destroy(old_child);
        }
        let node = self.node_mut(node)?;
        (node.task, node.site) = (task, site);
        Ok(())
    }

    pub(super) fn connect(&mut self, from: Handle, to: Handle, data: EdgeData) {
        self.edges_added += 1;
        let edge = Edge { number: self.edges_added, data };
        self.nodes.entry(from).and_modify(|from| _ = from.dependents.0.insert(to, edge));
        self.nodes.entry(to).and_modify(|to| _ = to.dependencies.0.insert(from, edge));
    }

    pub(super) fn disconnect(&mut self, from: Handle, to: Handle) {
        self.nodes.entry(from).and_modify(|from| _ = from.dependents.0.remove(&to));
        self.nodes.entry(to).and_modify(|to| _ = to.dependencies.0.remove(&from));
    }

    /// As `(from, to, data)`, in the order in which they were added.
    pub(super) fn edges_of(&self, graph: Handle) -> Result<Vec<(Handle, Handle, EdgeData)>> {
        let mut edges = Vec::new();
        for (to, node) in self.nodes_of(graph)? {
            edges.extend(node.dependencies.0.iter().map(|(from, edge)| (*from, to, *edge)));
        }
        edges.sort_unstable_by_key(|(.., edge)| edge.number);
        Ok(edges.into_iter().map(|(from, to, edge)| (from, to, edge.data)).collect())
    }

    pub(super) fn clone_graph(&mut self, graph: Handle) -> Result<Handle> {
        self.graph(graph)?.refuse_memory()?;
        let originals = self.with_children(graph);
        let copies = HashMap::from_iter(originals.iter().map(|original| (*original, self.create())));
        for original in originals {
            let (copy, mut clones) = (copies[&original], HashMap::default());
            let nodes = self.nodes_of(original)?.map(|(handle, node)| (handle, node.task.clone(), node.site));
            for (node, mut task, site) in Vec::from_iter(nodes) {
                if let Task::Child(child) = &mut task {
                    child.graph = copies[&child.graph];
                }
                clones.insert(node, self.insert(copy, task, site));
            }
            for (from, to, data) in self.edges_of(original)? {
                self.connect(clones[&from], clones[&to], data);
            }
            let user_objects = self.graph(original)?.user_objects.clone();
            let copy = self.graph_mut(copy)?;
            (copy.clones, copy.user_objects, copy.is_child) = (clones, user_objects, original != graph);
        }
        Ok(copies[&graph])
    }

    pub(super) fn destroy(&mut self, graph: Handle) {
        for graph in self.with_children(graph) {
            self.graphs
                .remove(&graph)
                .iter()
                .flat_map(|graph| &graph.nodes)
                .for_each(|node| _ = self.nodes.remove(node));
        }
    }

    pub(super) fn destroy_node(&mut self, handle: Handle) -> Result {
        let graph = self.graph_mut(self.node(handle)?.graph)?;
        graph.refuse_memory()?;
        graph.nodes.remove(&handle);
        let node = self.nodes.remove(&handle).ok_or(Status::INVALID_VALUE)?;
        node.dependencies.0.keys().for_each(|from| self.disconnect(*from, handle));
        node.dependents.0.keys().for_each(|to| self.disconnect(handle, *to));
        node.task.child().into_iter().for_each(|child| self.destroy(child));
        Ok(())
    }
}
