//! The calls that begin, inspect and end a capture.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::{
    Capture, Dependencies, captures, captures_if_any,
    rules::{Mode, this_thread},
};
use crate::{
    abi::{Handle, In, Out, Result, Status, export, require},
    graph::{
        store::{EdgeData, Neighbour, read_neighbours, store},
        structure::refuse_loss,
    },
    stream::{Stream, StreamKind},
};

export! {
    cuStreamBeginCapture | cuStreamBeginCapture_ptsz (stream: Handle) => begin(stream, Mode::GLOBAL, None, &[]);
    cuStreamBeginCapture_v2 | cuStreamBeginCapture_v2_ptsz (stream: Handle, mode: Mode) => begin(stream, mode, None, &[]);
    cuStreamBeginCaptureToGraph | cuStreamBeginCaptureToGraph_ptsz
        (stream: Handle, graph: Handle, after: In<Handle>, data: In<EdgeData>, count: usize, mode: Mode) =>
        begin(stream, mode, Some(graph), &read_neighbours(&after, &data, count)?);
    cuStreamEndCapture | cuStreamEndCapture_ptsz (stream: Handle, graph: Out<Handle>) => {
        let ended = end(&*Stream::get(stream)?, !graph.is_null());
        graph.set_if_wanted(ended.unwrap_or_default());
        ended.map(drop)
    };
    cuStreamIsCapturing | cuStreamIsCapturing_ptsz (stream: Handle, status: Out<u32>) => describe(stream, &status, |_, _, _| Ok(()));
    cuStreamGetCaptureInfo | cuStreamGetCaptureInfo_ptsz (stream: Handle, status: Out<u32>, id: Out<u64>) =>
        describe(stream, &status, |number, _, _| {
            id.set_if_wanted(number);
            Ok(())
        });
    cuStreamGetCaptureInfo_v2 | cuStreamGetCaptureInfo_v2_ptsz
        (stream: Handle, status: Out<u32>, id: Out<u64>, graph: Out<Handle>, nodes: Out<*const Handle>, count: Out<usize>) =>
        describe(stream, &status, telling(&id, &graph, (&nodes, None, &count)));
    cuStreamGetCaptureInfo_v3 | cuStreamGetCaptureInfo_v3_ptsz (
        stream: Handle, status: Out<u32>, id: Out<u64>, graph: Out<Handle>, nodes: Out<*const Handle>,
        data: Out<*const EdgeData>, count: Out<usize>
    ) => {
        require(data.is_null() || !nodes.is_null())?;
        describe(stream, &status, telling(&id, &graph, (&nodes, Some(&data), &count)))
    };
    cuStreamUpdateCaptureDependencies | cuStreamUpdateCaptureDependencies_ptsz
        (stream: Handle, nodes: In<Handle>, count: usize, flags: u32) =>
        update_dependencies(stream, &read_neighbours(&nodes, &In::NULL, count)?, flags);
    cuStreamUpdateCaptureDependencies_v2 | cuStreamUpdateCaptureDependencies_v2_ptsz
        (stream: Handle, nodes: In<Handle>, data: In<EdgeData>, count: usize, flags: u32) =>
        update_dependencies(stream, &read_neighbours(&nodes, &data, count)?, flags);
}

/// Values of `CUstreamCaptureStatus`.
const NONE: u32 = 0;
const ACTIVE: u32 = 1;
const INVALIDATED: u32 = 2;
/// `CU_STREAM_SET_CAPTURE_DEPENDENCIES`.
const REPLACE: u32 = 1;

fn begin(stream: Handle, mode: Mode, graph: Option<Handle>, after: &[Neighbour]) -> Result {
    let stream = Stream::get(stream)?;
    require(mode.is_valid())?;
    if stream.kind == StreamKind::Legacy {
        return Err(Status::STREAM_CAPTURE_UNSUPPORTED);
    }
    let (mut captures, mut store) = (captures(), store());
    if captures.id_of(&stream).is_some() {
        return Err(Status::ILLEGAL_STATE);
    }
    let (owns_graph, graph) = (graph.is_none(), graph.unwrap_or_else(|| store.create()));
    store.check_dependencies(graph, after)?;
    if std::mem::replace(&mut store.graph_mut(graph)?.is_being_captured, true) {
        return Err(Status::ILLEGAL_STATE);
    }
    let (streams, contexts) = (BTreeMap::new(), BTreeMap::new());
    let (thread, origin) = (this_thread(), stream.id);
    let id =
        captures.begin(Capture { graph, owns_graph, mode, thread, origin, is_invalidated: false, streams, contexts });
    captures.join(id, &stream, after);
    Ok(())
}

fn end(stream: &Stream, is_graph_wanted: bool) -> Result<Handle> {
    let mut captures = captures();
    let id = captures.id_of(stream).ok_or(Status::ILLEGAL_STATE)?;
    let capture = captures.of(stream)?;
    if capture.origin != stream.id {
        return Err(capture.ruin(Status::STREAM_CAPTURE_UNMATCHED));
    }
    let result = match capture.check_intact() {
        _ if capture.mode != Mode::RELAXED && capture.thread != this_thread() => {
            Err(Status::STREAM_CAPTURE_WRONG_THREAD)
        }
        Ok(()) if !is_joined(capture) => Err(Status::STREAM_CAPTURE_UNJOINED),
        intact => intact.map(|()| capture.graph),
    };
    captures.end(id, is_graph_wanted && result.is_ok());
    result
}

/// Whether the stream that began it follows the work of all the others.
fn is_joined(capture: &Capture) -> bool {
    if capture.streams.len() == 1 {
        return true;
    }
    let (store, mut followed, mut unvisited) =
        (store(), HashSet::default(), capture.streams[&capture.origin].nodes.clone());
    while let Some(node) = unvisited.pop() {
        if followed.insert(node) {
            unvisited.extend(store.node(node).iter().flat_map(|node| node.dependencies.0.keys()));
        }
    }
    capture.streams.values().flat_map(|stream| &stream.nodes).all(|node| followed.contains(node))
}

/// `tell` gets the id, the graph and the stream's dependencies of a capture that is intact.
fn describe(stream: Handle, status: &Out<u32>, tell: impl FnOnce(u64, Handle, &Dependencies) -> Result) -> Result {
    let stream = Stream::get(stream)?;
    status.set(NONE)?;
    let Some(mut captures) = captures_if_any() else { return Ok(()) };
    if captures.blocking(&stream).next().is_some() {
        return Err(Status::STREAM_CAPTURE_IMPLICIT);
    }
    match (captures.id_of(&stream), captures.of(&stream)) {
        (_, Ok(capture)) if capture.is_invalidated => status.set(INVALIDATED),
        (Some(id), Ok(capture)) => {
            status.set(ACTIVE).and_then(|()| tell(id, capture.graph, capture.dependencies(&stream)))
        }
        _ => Ok(()),
    }
}

/// The arrays stay valid until the next call on the stream.
fn telling(
    id: &Out<u64>,
    graph: &Out<Handle>,
    (nodes, data, count): (&Out<*const Handle>, Option<&Out<*const EdgeData>>, &Out<usize>),
) -> impl FnOnce(u64, Handle, &Dependencies) -> Result {
    move |number, handle, dependencies| {
        match data.filter(|data| !data.is_null()) {
            Some(data) => data.set(dependencies.data.as_ptr())?,
            None if nodes.is_null() => {}
            None => refuse_loss(dependencies.data.iter().copied())?,
        }
        id.set_if_wanted(number);
        graph.set_if_wanted(handle);
        nodes.set_if_wanted(dependencies.nodes.as_ptr());
        count.set_if_wanted(dependencies.nodes.len());
        Ok(())
    }
}

fn update_dependencies(stream: Handle, nodes: &[Neighbour], flags: u32) -> Result {
    let (stream, mut captures) = (Stream::get(stream)?, captures());
    require(flags <= REPLACE)?;
    let capture = captures.of(&stream)?;
    capture.check_intact()?;
    nodes.iter().try_for_each(|node| store().check_dependencies(capture.graph, &[*node]))?;
    match flags {
        REPLACE => *capture.dependencies(&stream) = Dependencies::of(nodes),
        _ => capture.dependencies(&stream).add(nodes),
    }
    Ok(())
}
