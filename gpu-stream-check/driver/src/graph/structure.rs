//! Whole graphs, their lists of nodes, and their edges.

use foldhash::HashSet;

use super::store::{EdgeData, Neighbour, read_neighbours, store};
use crate::abi::{Handle, In, Out, Result, Status, export, require};

export! {
    cuGraphCreate(graph: Out<Handle>, flags: u32) => graph.set_with(|| require(flags == 0).map(|()| store().create()));
    cuGraphClone(clone: Out<Handle>, graph: Handle) => clone.set_with(|| store().clone_graph(graph));
    cuGraphDestroy(graph: Handle) => destroy(graph);
    cuGraphDestroyNode(node: Handle) => store().destroy_node(node);
    cuGraphNodeFindInClone(found: Out<Handle>, node: Handle, clone: Handle) => found.set_with(|| find_in_clone(node, clone));
    cuGraphNodeGetType(node: Handle, kind: Out<u32>) => kind.set(store().node(node)?.task.kind());
    cuGraphGetNodes(graph: Handle, nodes: Out<Handle>, count: Count) => list_nodes(graph, false, &nodes, &count);
    cuGraphGetRootNodes(graph: Handle, nodes: Out<Handle>, count: Count) => list_nodes(graph, true, &nodes, &count);
    cuGraphGetEdges(graph: Handle, from: Out<Handle>, to: Out<Handle>, count: Count) => list_edges(graph, [from, to], None, &count);
    cuGraphGetEdges_v2(graph: Handle, from: Out<Handle>, to: Out<Handle>, data: Out<EdgeData>, count: Count) =>
        list_edges(graph, [from, to], Some(&data), &count);
    cuGraphNodeGetDependencies(node: Handle, nodes: Out<Handle>, count: Count) =>
        list(&store().node(node)?.dependencies.in_order(), &nodes, None, &count);
    cuGraphNodeGetDependencies_v2(node: Handle, nodes: Out<Handle>, data: Out<EdgeData>, count: Count) =>
        list(&store().node(node)?.dependencies.in_order(), &nodes, Some(&data), &count);
    cuGraphNodeGetDependentNodes(node: Handle, nodes: Out<Handle>, count: Count) =>
        list(&store().node(node)?.dependents.in_order(), &nodes, None, &count);
    cuGraphNodeGetDependentNodes_v2(node: Handle, nodes: Out<Handle>, data: Out<EdgeData>, count: Count) =>
        list(&store().node(node)?.dependents.in_order(), &nodes, Some(&data), &count);
    cuGraphAddDependencies(graph: Handle, from: In<Handle>, to: In<Handle>, count: usize) =>
        add_edges(graph, &read_edges(&from, &to, &In::NULL, count)?);
    cuGraphAddDependencies_v2(graph: Handle, from: In<Handle>, to: In<Handle>, data: In<EdgeData>, count: usize) =>
        add_edges(graph, &read_edges(&from, &to, &data, count)?);
    cuGraphRemoveDependencies(graph: Handle, from: In<Handle>, to: In<Handle>, count: usize) =>
        remove_edges(graph, &read_edges(&from, &to, &In::NULL, count)?);
    cuGraphRemoveDependencies_v2(graph: Handle, from: In<Handle>, to: In<Handle>, data: In<EdgeData>, count: usize) =>
        remove_edges(graph, &read_edges(&from, &to, &data, count)?);
}

/// The room in a list, and then its length.
type Count = Out<usize>;

fn destroy(handle: Handle) -> Result {
    let mut store = store();
    let graph = store.graph(handle)?;
    require(!graph.is_child)?;
    if graph.is_being_captured {
        return Err(Status::ILLEGAL_STATE);
    }
    store.destroy(handle);
    Ok(())
}

fn find_in_clone(node: Handle, clone: Handle) -> Result<Handle> {
    let store = store();
    let found = *store.graph(clone)?.clones.get(&node).ok_or(Status::INVALID_VALUE)?;
    store.node(found).map(|_| found)
}

/// Refuses to leave out data that the edges have.
pub(super) fn refuse_loss(edges: impl IntoIterator<Item = EdgeData>) -> Result {
    if edges.into_iter().all(|data| data == EdgeData::default()) { Ok(()) } else { Err(Status::LOSSY_QUERY) }
}

/// Fills the program's list, and pads it with nulls. With no list, it only counts.
fn list(found: &[Neighbour], nodes: &Out<Handle>, data: Option<&Out<EdgeData>>, count: &Count) -> Result {
    let data = data.filter(|data| !data.is_null());
    if nodes.is_null() {
        return require(data.is_none()).and_then(|()| count.set(found.len()));
    }
    let room = count.get()?;
    require(room > 0)?;
    if data.is_none() {
        refuse_loss(found.iter().map(|(_, data)| *data))?;
    }
    for index in 0..room {
        let (node, edge) = found.get(index).copied().unwrap_or_default();
        nodes.set_at(index, node)?;
        data.iter().try_for_each(|data| data.set_at(index, edge))?;
    }
    count.set(room.min(found.len()))
}

fn list_nodes(graph: Handle, only_roots: bool, nodes: &Out<Handle>, count: &Count) -> Result {
    let store = store();
    let found = store.nodes_of(graph)?.filter(|(_, node)| !only_roots || node.dependencies.0.is_empty());
    list(&Vec::from_iter(found.map(|(node, _)| (node, EdgeData::default()))), nodes, None, count)
}

fn list_edges(graph: Handle, [from, to]: [Out<Handle>; 2], data: Option<&Out<EdgeData>>, count: &Count) -> Result {
    require(from.is_null() == to.is_null())?;
    let mut edges = store().edges_of(graph)?;
    edges.sort_by_key(|(from, ..)| *from);
    let (sources, targets): (Vec<_>, Vec<_>) = edges.iter().map(|&(from, to, data)| ((from, data), (to, data))).unzip();
    let room = count.get()?;
    list(&sources, &from, data, count)?;
    count.set(room)?;
    list(&targets, &to, data, count)
}

/// Each as its dependency and its dependent. None may come twice.
fn read_edges(
    from: &In<Handle>,
    to: &In<Handle>,
    data: &In<EdgeData>,
    count: usize,
) -> Result<Vec<(Neighbour, Handle)>> {
    let edges = Vec::from_iter(read_neighbours(from, data, count)?.into_iter().zip(to.to_vec(count)?));
    let mut seen = HashSet::default();
    require(edges.iter().all(|((from, _), to)| from != to && seen.insert((*from, *to))))?;
    Ok(edges)
}

fn add_edges(graph: Handle, edges: &[(Neighbour, Handle)]) -> Result {
    let mut store = store();
    store.graph(graph)?;
    for (from, to) in edges {
        store.check_dependencies(graph, &[*from])?;
        store.node(*to).and_then(|to| require(to.graph == graph && !to.dependencies.0.contains_key(&from.0)))?;
    }
    edges.iter().for_each(|((from, data), to)| store.connect(*from, *to, *data));
    Ok(())
}

fn remove_edges(graph: Handle, edges: &[(Neighbour, Handle)]) -> Result {
    let mut store = store();
    store.graph(graph)?.refuse_memory()?;
    for ((from, data), to) in edges {
        let to = store.node(*to)?;
        require(to.graph == graph && to.dependencies.0.get(from).is_some_and(|edge| edge.data == *data))?;
    }
    edges.iter().for_each(|((from, _), to)| store.disconnect(*from, *to));
    Ok(())
}
