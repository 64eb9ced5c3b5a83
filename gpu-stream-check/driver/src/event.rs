//! Events.

use std::sync::{Arc, Mutex};

use crate::{
    abi::{Handle, Handles, Out, Result, Status, export, require},
    context::Context,
    engine::Submitted,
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
    cuEventSynchronize(event: Handle) => Event::get(event)?.record().map_or(Ok(()), |record| record.synchronize());
    cuEventElapsedTime | cuEventElapsedTime_v2 (milliseconds: Out<f32>, start: Handle, end: Handle) =>
        milliseconds.set_with(|| elapsed_milliseconds(start, end));
}

const BLOCKING_SYNC: u32 = 1;
const DISABLE_TIMING: u32 = 2;
const INTERPROCESS: u32 = 4;

static EVENTS: Handles<Event> = Handles::new(Status::INVALID_HANDLE);

pub(crate) struct Event {
    pub(crate) context: Arc<Context>,
    is_timed: bool,
    record: Mutex<Option<Submitted>>,
}

impl Event {
    /// The event, or its context's sticky fault.
    pub(crate) fn get(handle: Handle) -> Result<Arc<Self>> {
        EVENTS.get(handle).and_then(|event| event.context.fault.check().map(|()| event))
    }

    pub(crate) fn record(&self) -> Option<Submitted> {
        lock(&self.record).clone()
    }

    pub(crate) fn set_record(&self, record: Submitted) {
        *lock(&self.record) = Some(record);
    }

    fn query(&self) -> Result {
        if self.record().map_or(Ok(true), |record| record.query())? { Ok(()) } else { Err(Status::NOT_READY) }
    }
}

fn create(flags: u32) -> Result<Handle> {
    let (context, is_timed) = (Context::current()?, flags & DISABLE_TIMING == 0);
    require(flags & !(BLOCKING_SYNC | DISABLE_TIMING | INTERPROCESS) == 0 && !(is_timed && flags & INTERPROCESS != 0))?;
    Ok(EVENTS.add(Event { context, is_timed, record: Mutex::default() }))
}

fn record(event: Handle, stream: Handle, flags: u32) -> Result {
    let (event, stream) = (Event::get(event)?, Stream::get(stream)?);
    require(flags == 0)?;
    if !Arc::ptr_eq(&event.context, &stream.context) {
        return Err(Status::INVALID_HANDLE);
    }
    event.set_record(stream.mark(&[]));
    Ok(())
}

fn wait(stream: Handle, event: Handle, flags: u32) -> Result {
    let (stream, event) = (Stream::get(stream)?, Event::get(event)?);
    require(flags == 0)?;
    event.record().into_iter().for_each(|record| _ = stream.mark(&[record]));
    Ok(())
}

fn elapsed_milliseconds(start: Handle, end: Handle) -> Result<f32> {
    let (start, end) = (Event::get(start)?, Event::get(end)?);
    let is_valid = start.is_timed && end.is_timed && Arc::ptr_eq(&start.context, &end.context);
    let (start, end) = start.record().zip(end.record()).filter(|_| is_valid).ok_or(Status::INVALID_HANDLE)?;
    let time =
        |record: Submitted| record.query()?.then(|| record.operation.finished_at()).flatten().ok_or(Status::NOT_READY);
    let (start, end) = (time(start)?, time(end)?);
    Ok(1e3 * ((end - start).as_secs_f32() - (start - end).as_secs_f32()))
}

pub(crate) fn destroy_all_of(context: &Context) {
    EVENTS.remove_where(|event| std::ptr::eq(&*event.context, context));
}
