//! Events.

use crate::support::*;

pub const TESTS: &[Test] = tests![
    bad_flags_and_handles_are_refused,
    event_stands_for_its_latest_record,
    elapsed_time_needs_two_finished_timed_events,
    event_of_another_context_is_awaited_but_not_recorded,
    context_records_and_awaits_events,
];

const DISABLE_TIMING: u32 = 2;

unsafe fn elapsed(start: CUevent, end: CUevent, milliseconds: *mut f32) -> CUresult {
    by_name!(cuEventElapsedTime(milliseconds, start, end))
}

unsafe fn bad_flags_and_handles_are_refused() {
    context();
    for flags in [0, 1, 2, 3] {
        ok!(cuEventDestroy_v2(get!(|event| cuEventCreate(event, flags))));
    }
    for flags in [4, 16] {
        expect!(cuEventCreate(&mut null_mut(), flags), CUDA_ERROR_INVALID_VALUE, "{flags}");
    }
    expect!(cuEventCreate(null_mut(), 0), CUDA_ERROR_INVALID_VALUE);
    expect!(cuEventRecord(null_mut(), NULL_STREAM), CUDA_ERROR_INVALID_HANDLE);
    expect!(cuEventQuery(null_mut()), CUDA_ERROR_INVALID_HANDLE);
    expect!(cuEventSynchronize(null_mut()), CUDA_ERROR_INVALID_HANDLE);
    expect!(cuEventDestroy_v2(null_mut()), CUDA_ERROR_INVALID_HANDLE);
    expect!(cuStreamWaitEvent(NULL_STREAM, null_mut(), 0), CUDA_ERROR_INVALID_HANDLE);
    let (stream, event) = (stream(), event());
    expect!(cuEventRecordWithFlags(event, stream, 2), CUDA_ERROR_INVALID_VALUE);
    expect!(cuStreamWaitEvent(stream, event, 2), CUDA_ERROR_INVALID_VALUE);
    // The flag "external" is for captures.
    expect!(cuEventRecordWithFlags(event, stream, 1), CUDA_ERROR_ILLEGAL_STATE);
    expect!(cuStreamWaitEvent(stream, event, 1), CUDA_ERROR_ILLEGAL_STATE);
}

unsafe fn event_stands_for_its_latest_record() {
    context();
    let (held, waiting, idle, event) = (stream(), stream(), stream(), event());
    let gate = Gate::holding(held);
    ok!(cuEventQuery(event));
    ok!(cuEventSynchronize(event));
    ok!(cuStreamWaitEvent(idle, event, 0));
    ok!(cuEventRecord(event, held));
    expect!(cuEventQuery(event), CUDA_ERROR_NOT_READY);
    ok!(cuStreamWaitEvent(waiting, event, 0));
    expect!(cuStreamQuery(waiting), CUDA_ERROR_NOT_READY);
    ok!(cuEventRecord(event, idle));
    ok!(gate.does_not_block(|| cuEventSynchronize(event)));
    ok!(cuEventRecord(event, held));
    ok!(gate.does_not_block(|| cuEventDestroy_v2(event)));
    ok!(gate.blocks(|| cuStreamSynchronize(waiting)));
}

unsafe fn elapsed_time_needs_two_finished_timed_events() {
    context();
    let (stream, start, end) = (stream(), event(), event());
    let untimed = get!(|event| cuEventCreate(event, DISABLE_TIMING));
    ok!(cuEventRecord(untimed, stream));
    ok!(cuEventRecord(start, stream));
    ok!(cuStreamSynchronize(stream));
    expect!(elapsed(start, end, &mut 0.0), CUDA_ERROR_INVALID_HANDLE);
    expect!(elapsed(untimed, start, &mut 0.0), CUDA_ERROR_INVALID_HANDLE);
    let gate = Gate::holding(stream);
    ok!(cuEventRecord(end, stream));
    expect!(elapsed(start, end, &mut 0.0), CUDA_ERROR_NOT_READY);
    expect!(elapsed(untimed, end, &mut 0.0), CUDA_ERROR_INVALID_HANDLE);
    ok!(gate.blocks(|| cuEventSynchronize(end)));
    expect_that!(get!(|time| elapsed(start, end, time)) > 0.0);
    expect_that!(get!(|time| elapsed(end, start, time)) < 0.0);
    expect_eq!(get!(|time| elapsed(end, end, time)), 0.0);
    expect!(elapsed(start, end, null_mut()), CUDA_ERROR_INVALID_HANDLE);
}

unsafe fn event_of_another_context_is_awaited_but_not_recorded() {
    context();
    let (held, foreign) = (stream(), event());
    created_context();
    let (stream, own) = (stream(), event());
    expect!(cuEventRecord(foreign, stream), CUDA_ERROR_INVALID_HANDLE);
    let gate = Gate::holding(held);
    ok!(cuEventRecord(foreign, held));
    ok!(cuStreamWaitEvent(stream, foreign, 0));
    ok!(cuEventRecord(own, stream));
    ok!(gate.blocks(|| cuStreamSynchronize(stream)));
    expect!(elapsed(foreign, own, &mut 0.0), CUDA_ERROR_INVALID_HANDLE);
}

unsafe fn context_records_and_awaits_events() {
    let context = context();
    let (held, other, all_work, later) = (stream(), stream(), event(), event());
    let gate = Gate::holding(held);
    ok!(by_name!(cuCtxRecordEvent(context, all_work)));
    expect!(cuEventQuery(all_work), CUDA_ERROR_NOT_READY);
    ok!(by_name!(cuCtxWaitEvent(context, all_work)));
    ok!(cuEventRecord(later, other));
    ok!(gate.blocks(|| cuEventSynchronize(later)));
}
