//! Finding functions by name, and the names of errors.

use std::ffi::{CStr, c_char, c_void};

use crate::support::*;

pub const TESTS: &[Test] = tests![
    errors_have_names_and_descriptions_before_init,
    lookup_picks_the_symbol_for_a_version_and_a_default_stream,
    lookup_says_why_it_found_nothing,
    lookup_refuses_bad_arguments,
    lookup_refuses_a_null_result.on_stand_in_only(),
    profiler_starts_and_stops_with_none_attached,
];

const LEGACY: u64 = 1;
const PER_THREAD: u64 = 2;

unsafe fn text(function: &str, code: u32) -> (CUresult, Option<&'static str>) {
    let mut text = c"unset".as_ptr();
    let status = self::function::<unsafe extern "C" fn(u32, *mut *const c_char) -> CUresult>(function)(code, &mut text);
    (status, (!text.is_null()).then(|| CStr::from_ptr(text).to_str().unwrap()))
}

unsafe fn errors_have_names_and_descriptions_before_init() {
    for (code, name, description) in [
        (0, "CUDA_SUCCESS", "no error"),
        (1, "CUDA_ERROR_INVALID_VALUE", "invalid argument"),
        (2, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"),
        (3, "CUDA_ERROR_NOT_INITIALIZED", "initialization error"),
        (101, "CUDA_ERROR_INVALID_DEVICE", "invalid device ordinal"),
        (200, "CUDA_ERROR_INVALID_IMAGE", "device kernel image is invalid"),
        (201, "CUDA_ERROR_INVALID_CONTEXT", "invalid device context"),
        (218, "CUDA_ERROR_INVALID_PTX", "a PTX JIT compilation failed"),
        (400, "CUDA_ERROR_INVALID_HANDLE", "invalid resource handle"),
        (500, "CUDA_ERROR_NOT_FOUND", "named symbol not found"),
        (600, "CUDA_ERROR_NOT_READY", "device not ready"),
        (700, "CUDA_ERROR_ILLEGAL_ADDRESS", "an illegal memory access was encountered"),
        (710, "CUDA_ERROR_ASSERT", "device-side assert triggered"),
        (716, "CUDA_ERROR_MISALIGNED_ADDRESS", "misaligned address"),
        (719, "CUDA_ERROR_LAUNCH_FAILED", "unspecified launch failure"),
        (801, "CUDA_ERROR_NOT_SUPPORTED", "operation not supported"),
        (900, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", "operation not permitted when stream is capturing"),
        (999, "CUDA_ERROR_UNKNOWN", "unknown error"),
    ] {
        expect_eq!(text("cuGetErrorName", code), (CUresult::CUDA_SUCCESS, Some(name)));
        expect_eq!(text("cuGetErrorString", code), (CUresult::CUDA_SUCCESS, Some(description)));
    }
    for function in ["cuGetErrorName", "cuGetErrorString"] {
        expect_eq!(text(function, 12345), (CUresult::CUDA_ERROR_INVALID_VALUE, None), "{function}");
    }
}

/// The status, the address and the reason. The last two are 9 if they were not written.
unsafe fn look_up(name: &CStr, version: i32, flags: u64) -> (CUresult, usize, u32) {
    let (mut address, mut reason) = (9, 9);
    (by_name!(cuGetProcAddress_v2(name.as_ptr(), &raw mut address, version, flags, &raw mut reason)), address, reason)
}

unsafe fn lookup_picks_the_symbol_for_a_version_and_a_default_stream() {
    for (name, version, flags, symbol) in [
        (c"cuInit", 12000, 0, "cuInit"),
        (c"cuInit", 12000, PER_THREAD, "cuInit"),
        (c"cuMemAlloc", 3010, 0, "cuMemAlloc"),
        (c"cuMemAlloc", 3020, 0, "cuMemAlloc_v2"),
        (c"cuCtxCreate", 11030, 0, "cuCtxCreate_v2"),
        (c"cuCtxCreate", 12000, 0, "cuCtxCreate_v3"),
        (c"cuGetProcAddress", 11030, 0, "cuGetProcAddress"),
        (c"cuGetProcAddress", 12000, 0, "cuGetProcAddress_v2"),
        (c"cuStreamQuery", 12000, 0, "cuStreamQuery"),
        (c"cuStreamQuery", 12000, LEGACY, "cuStreamQuery"),
        (c"cuStreamQuery", 12000, PER_THREAD, "cuStreamQuery_ptsz"),
        (c"cuMemcpyHtoD", 12000, PER_THREAD, "cuMemcpyHtoD_v2_ptds"),
    ] {
        let expected = (CUresult::CUDA_SUCCESS, function::<usize>(symbol), 0);
        expect_eq!(look_up(name, version, flags), expected, "{symbol}");
    }
    let init = get!(|address: usize| by_name!(cuGetProcAddress(c"cuInit".as_ptr(), address, 11030, 0u64)));
    expect_eq!(init, function::<usize>("cuInit"));
}

unsafe fn lookup_says_why_it_found_nothing() {
    for (name, version, reason) in
        [(c"cuNothing", 12000, 1), (c"cuMemAlloc_v2", 12000, 1), (c"cuMemAllocAsync", 11000, 2)]
    {
        expect_eq!(look_up(name, version, 0), (CUresult::CUDA_SUCCESS, 0, reason), "{name:?}");
        let mut address = 9_usize;
        expect!(by_name!(cuGetProcAddress(name.as_ptr(), &raw mut address, version, 0u64)), CUDA_ERROR_NOT_FOUND);
        expect_eq!(address, 9);
    }
}

unsafe fn lookup_refuses_bad_arguments() {
    expect_eq!(look_up(c"cuInit", 99000, 0).0, CUresult::CUDA_ERROR_INVALID_VALUE);
    expect_eq!(look_up(c"cuInit", 12000, 4).0, CUresult::CUDA_ERROR_INVALID_VALUE);
}

/// The real driver crashes.
unsafe fn lookup_refuses_a_null_result() {
    let (nowhere, no_reason) = (null_mut::<*mut c_void>(), null_mut::<u32>());
    expect!(
        by_name!(cuGetProcAddress_v2(c"cuInit".as_ptr(), nowhere, 12000, 0u64, no_reason)),
        CUDA_ERROR_INVALID_VALUE
    );
}

unsafe fn profiler_starts_and_stops_with_none_attached() {
    context();
    for function in [cuProfilerStop, cuProfilerStart, cuProfilerStart, cuProfilerStop] {
        ok!(function());
    }
}
