//! Events.

use std::sync::{Arc, Mutex};

use crate::{
    abi::{Handle, Handles, Out, Result, Status, export, require},
    context::Context,
    engine::Submitted,
    graph::capture::{self, CapturedRecord},
    lock,
    stream::Stream,
};

export! {
    cuEventCreate(event: Out<Handle>, flags: u32) => event.set_with(|| create(flags));
    cuEventDestroy | cuEventDestroy_v2 (event: Handle) => EVENTS.remove(event)?.context.fault.check();
    cuEventRecord | cuEventRecord_ptsz (event: Handle, stream: Handle) => record(event, stream, 0);
    cuEventRecordWithFlags | cuEventRecordWithFlags_ptsz (event: Handle, stream: Handle, flags: u32) => record(event, stream, flags);
    cuStreamWaitEvent | cuStreamWaitEvent_ptsz (stream: Handle, event: Handle, flags: u32) => wait(stream, event, flags);
    cuEventQuery(event: Handle) => Event::get(event)?.query();
    cuEventSynchronize(event: Handle) => Event::get(event)?.record_to_await()?.map_or(Ok(()), |record| record.synchronize());
    cuEventElapsedTime | cuEventElapsedTime_v2 (milliseconds: Out<f32>, start: Handle, end: Handle) =>
        milliseconds.set(elapsed_milliseconds(start, end)?).or(Err(Status::INVALID_HANDLE));
    cuCtxRecordEvent(context: Handle, event: Handle) => record_context(&Context::get_or_current(context)?, &*Event::get(event)?);
    cuCtxWaitEvent(context: Handle, event: Handle) => make_context_wait(&Context::get_or_current(context)?, &*Event::get(event)?);
}

const BLOCKING_SYNC: u32 = 1;
const DISABLE_TIMING: u32 = 2;
const INTERPROCESS: u32 = 4;
/// A flag of a record or a wait in a capture, which makes it a node.
const EXTERNAL: u32 = 1;

static EVENTS: Handles<Event> = Handles::new(Status::INVALID_HANDLE);

#[derive(Clone)]
pub(crate) enum Record {
    Submitted(Submitted),
    Captured(CapturedRecord),
}

pub(crate) struct Event {
    pub(crate) context: Arc<Context>,
    is_timed: bool,
    record: Mutex<Option<Record>>,
}

impl Event {
    /// The event, or its context's sticky fault.
    pub(crate) fn get(handle: Handle) -> Result<Arc<Self>> {
        EVENTS.get(handle).and_then(|event| event.context.fault.check().map(|()| event))
    }

    fn latest(&self) -> Option<Record> {
        lock(&self.record).clone()
    }

    /// The latest one, unless that was captured.
    pub(crate) fn record(&self) -> Option<Submitted> {
        self.record_or(|_| Status::CAPTURED_EVENT).ok().flatten()
    }

    fn record_or(&self, refuse: fn(&CapturedRecord) -> Status) -> Result<Option<Submitted>> {
        match self.latest() {
            Some(Record::Submitted(record)) => Ok(Some(record)),
            Some(Record::Captured(record)) => Err(refuse(&record)),
            None => Ok(None),
        }
    }

    fn record_to_await(&self) -> Result<Option<Submitted>> {
        let record = self.record_or(CapturedRecord::ruin)?;
        capture::refuse_unsafe_call().map(|()| record)
    }

    pub(crate) fn set_record(&self, record: Submitted) {
        *lock(&self.record) = Some(Record::Submitted(record));
    }

    fn query(&self) -> Result {
        if self.record_to_await()?.map_or(Ok(true), |record| record.query())? { Ok(()) } else { Err(Status::NOT_READY) }
    }
}

fn create(flags: u32) -> Result<Handle> {
    let (context, is_timed) = (Context::current()?, flags & DISABLE_TIMING == 0);
    require(flags & !(BLOCKING_SYNC | DISABLE_TIMING | INTERPROCESS) == 0 && !(is_timed && flags & INTERPROCESS != 0))?;
    Ok(EVENTS.add(Event { context, is_timed, record: Mutex::default() }))
}

fn record(handle: Handle, stream: Handle, flags: u32) -> Result {
    let (event, stream) = (Event::get(handle)?, Stream::get(stream)?);
    require(flags <= EXTERNAL)?;
    if !Arc::ptr_eq(&event.context, &stream.context) {
        return Err(Status::INVALID_HANDLE);
    }
    if flags == EXTERNAL {
        return capture::record_event_externally(&stream, handle);
    }
    let record = match capture::is_active(&stream) {
        true => Record::Captured(capture::record_event(&stream)?),
        false => capture::refuse_use(&stream).map(|()| Record::Submitted(stream.mark(&[])))?,
    };
    *lock(&event.record) = Some(record);
    Ok(())
}

fn wait(stream: Handle, handle: Handle, flags: u32) -> Result {
    let (stream, event) = (Stream::get(stream)?, Event::get(handle)?);
    require(flags <= EXTERNAL)?;
    match event.latest() {
        _ if flags == EXTERNAL => capture::wait_for_event_externally(&stream, handle),
        Some(Record::Submitted(record)) if !capture::is_active(&stream) => {
            capture::refuse_use(&stream).map(|()| _ = stream.mark(&[record]))
        }
        record => capture::wait_for_event(&stream, record.as_ref()),
    }
}

fn record_context(context: &Arc<Context>, event: &Event) -> Result {
    capture::refuse_in_context(context)?;
    if !Arc::ptr_eq(&event.context, context) {
        return Err(Status::INVALID_HANDLE);
    }
    let tails = lock(&context.streams).unobserved_tails();
    event.set_record(Stream::mark_aside(context, &tails));
    Ok(())
}

fn make_context_wait(context: &Arc<Context>, event: &Event) -> Result {
    capture::refuse_in_context(context)?;
    if let Some(record) = event.record_or(CapturedRecord::ruin)? {
        let barrier = Stream::mark_aside(context, &[record]);
        lock(&context.streams).set_barrier(barrier);
    }
    Ok(())
}

fn elapsed_milliseconds(start: Handle, end: Handle) -> Result<f32> {
    let (start, end) = (Event::get(start)?, Event::get(end)?);
    let is_valid = start.is_timed && end.is_timed && Arc::ptr_eq(&start.context, &end.context);
    let (start, end) = (start.record_or(CapturedRecord::refusal)?, end.record_or(CapturedRecord::refusal)?);
    let (start, end) = start.zip(end).filter(|_| is_valid).ok_or(Status::INVALID_HANDLE)?;
    let time =
        |record: Submitted| record.query()?.then(|| record.operation.finished_at()).flatten().ok_or(Status::NOT_READY);
    let (start, end) = (time(start)?, time(end)?);
    Ok(1e3 * ((end - start).as_secs_f32() - (start - end).as_secs_f32()))
}

pub(crate) fn destroy_all_of(context: &Context) {
    EVENTS.remove_where(|event| std::ptr::eq(&*event.context, context));
}
