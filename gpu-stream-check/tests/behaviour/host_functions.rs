//! Host functions and stream callbacks.

use std::{
    ffi::c_void,
    sync::Mutex,
    thread::{self, ThreadId},
};

use crate::support::*;

pub const TESTS: &[Test] = tests![
    host_functions_run_in_stream_order_on_one_thread,
    driver_calls_inside_a_host_function_are_refused.on_stand_in_only(),
    only_callbacks_run_after_a_fault,
];

static THREADS: Mutex<Vec<ThreadId>> = Mutex::new(Vec::new());

/// The stream and the status of each callback.
static CALLBACKS: Mutex<Vec<(usize, CUresult)>> = Mutex::new(Vec::new());

unsafe extern "C" fn append_two(number: *mut c_void) {
    let number = number.cast::<u32>();
    *number = *number * 10 + 2;
    THREADS.lock().unwrap().push(thread::current().id());
}

unsafe extern "C" fn note_callback(stream: CUstream, status: CUresult, _: *mut c_void) {
    CALLBACKS.lock().unwrap().push((stream as usize, status));
    THREADS.lock().unwrap().push(thread::current().id());
}

unsafe fn host_functions_run_in_stream_order_on_one_thread() {
    context();
    let (kernels, number, stream) = (Kernels::load(), pinned::<u32>(1), stream());
    let gate = Gate::holding(stream);
    ok!(kernels.append_digit(stream, number as CUdeviceptr, 1));
    ok!(gate.does_not_block(|| cuLaunchHostFunc(stream, Some(append_two), number.cast())));
    ok!(kernels.append_digit(stream, number as CUdeviceptr, 3));
    ok!(cuStreamAddCallback(stream, Some(note_callback), null_mut(), 0));
    ok!(gate.blocks(|| cuStreamSynchronize(stream)));
    expect_eq!(*number, 123);
    ok!(cuStreamAddCallback(NULL_STREAM, Some(note_callback), null_mut(), 0));
    ok!(cuCtxSynchronize());
    expect_eq!(*CALLBACKS.lock().unwrap(), [(stream as usize, CUresult::CUDA_SUCCESS), (0, CUresult::CUDA_SUCCESS)]);
    let threads = THREADS.lock().unwrap().clone();
    expect_eq!(threads, [threads[0]; 3]);
    expect_that!(threads[0] != thread::current().id());

    expect!(cuLaunchHostFunc(stream, None, null_mut()), CUDA_ERROR_INVALID_VALUE);
    expect!(cuStreamAddCallback(stream, None, null_mut(), 0), CUDA_ERROR_INVALID_VALUE);
    expect!(cuStreamAddCallback(stream, Some(note_callback), null_mut(), 1), CUDA_ERROR_INVALID_VALUE);
}

/// The manual forbids them. On a GPU, this program hangs.
unsafe fn driver_calls_inside_a_host_function_are_refused() {
    unsafe extern "C" fn call_driver(stream: *mut c_void) {
        expect!(cuStreamQuery(stream.cast()), CUDA_ERROR_NOT_PERMITTED);
        expect!(cuStreamSynchronize(stream.cast()), CUDA_ERROR_NOT_PERMITTED);
        expect!(cuMemAlloc_v2(&mut 0, 4), CUDA_ERROR_NOT_PERMITTED);
        expect!(cuCtxSynchronize(), CUDA_ERROR_NOT_PERMITTED);
        expect!(cuDeviceGetCount(&mut 0), CUDA_ERROR_NOT_PERMITTED);
        expect!(cuCtxGetCurrent(&mut null_mut()), CUDA_ERROR_NOT_PERMITTED);
        THREADS.lock().unwrap().push(thread::current().id());
    }
    context();
    let stream = stream();
    ok!(cuLaunchHostFunc(stream, Some(call_driver), stream.cast()));
    ok!(cuStreamSynchronize(stream));
    expect_eq!(THREADS.lock().unwrap().len(), 1);
}

unsafe fn only_callbacks_run_after_a_fault() {
    context();
    let (kernels, number, stream) = (Kernels::load(), pinned::<u32>(1), stream());
    let gate = Gate::holding(stream);
    ok!(kernels.fail(stream));
    ok!(cuLaunchHostFunc(stream, Some(append_two), number.cast()));
    ok!(cuStreamAddCallback(stream, Some(note_callback), null_mut(), 0));
    gate.open();
    expect!(cuStreamSynchronize(stream), CUDA_ERROR_LAUNCH_FAILED);
    while CALLBACKS.lock().unwrap().is_empty() {
        thread::yield_now();
    }
    expect_eq!(*CALLBACKS.lock().unwrap(), [(stream as usize, CUresult::CUDA_ERROR_LAUNCH_FAILED)]);
    expect_eq!(*number, 0);
}
