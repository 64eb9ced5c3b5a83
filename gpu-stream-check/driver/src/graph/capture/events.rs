//! Events in a capture. A record and a wait become edges, unless they are external.

use std::sync::Arc;

use super::{add_task, captures, refuse_use};
use crate::{
    abi::{Handle, Result, Status},
    event::Record,
    graph::{nodes, store::Neighbour},
    stream::{Stream, StreamKind},
};

/// A place in a capture. It means nothing once that has ended.
#[derive(Clone)]
pub(crate) struct CapturedRecord {
    capture: u64,
    nodes: Arc<[Neighbour]>,
}

impl CapturedRecord {
    /// The answer to a question about its event.
    pub(crate) fn refusal(&self) -> Status {
        match captures().by_id.get(&self.capture) {
            Some(capture) if !capture.is_invalidated => Status::CAPTURED_EVENT,
            _ => Status::INVALID_VALUE,
        }
    }

    /// The same for a question that invalidates the capture.
    pub(crate) fn ruin(&self) -> Status {
        let refusal = self.refusal();
        captures().by_id.entry(self.capture).and_modify(|capture| capture.is_invalidated = true);
        refusal
    }
}

pub(crate) fn record_event(stream: &Stream) -> Result<CapturedRecord> {
    let mut captures = captures();
    let id = captures.id_of(stream).ok_or(Status::ILLEGAL_STATE)?;
    let capture = captures.of(stream)?;
    capture.check_intact().map(|()| CapturedRecord { capture: id, nodes: capture.dependencies(stream).to_vec().into() })
}

pub(crate) fn record_event_externally(stream: &Stream, event: Handle) -> Result {
    add_task(stream, nodes::recording(event)?)
}

pub(crate) fn wait_for_event_externally(stream: &Stream, event: Handle) -> Result {
    add_task(stream, nodes::waiting_for(event)?)
}

/// For any wait but that of a stream that is not captured for a record that was not.
pub(crate) fn wait_for_event(stream: &Stream, record: Option<&Record>) -> Result {
    if stream.kind == StreamKind::Legacy {
        refuse_use(stream)?;
    }
    let mut captures = captures();
    captures.of(stream).map_or(Ok(()), |capture| capture.check_intact())?;
    let cause = match record {
        None => return Ok(()),
        Some(Record::Submitted(_)) => Status::STREAM_CAPTURE_ISOLATION,
        Some(Record::Captured(CapturedRecord { capture: id, nodes })) => {
            let is_in_another = captures.id_of(stream).is_some_and(|own| own != *id);
            match captures.by_id.get_mut(id).filter(|capture| !capture.is_invalidated) {
                None => Status::INVALID_VALUE,
                Some(capture) if stream.kind == StreamKind::Legacy => capture.ruin(Status::STREAM_CAPTURE_IMPLICIT),
                Some(capture) if is_in_another => capture.ruin(Status::STREAM_CAPTURE_MERGE),
                Some(_) => {
                    captures.join(*id, stream, nodes);
                    return Ok(());
                }
            }
        }
    };
    Err(captures.of(stream).map_or(cause, |capture| capture.ruin(cause)))
}
