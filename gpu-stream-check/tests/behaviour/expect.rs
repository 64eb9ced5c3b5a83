//! Expectations that let a test go on after a mismatch, so that one run on a GPU shows every wrong assumption.

use std::{
    fmt::{Arguments, Debug},
    panic::Location,
    sync::atomic::{AtomicBool, Ordering},
};

static HAS_MISMATCH: AtomicBool = AtomicBool::new(false);

/// Expects a call to return this `CUresult`. More arguments are formatted, to tell the rounds of a loop apart.
macro_rules! expect {
    ($call:expr, $status:ident $(, $($case:tt)+)?) => {
        expect_eq!($call, cudarc::driver::sys::CUresult::$status $(, $($case)+)?)
    };
}

/// Expects a call to succeed.
macro_rules! ok {
    ($call:expr $(, $($case:tt)+)?) => {
        expect!($call, CUDA_SUCCESS $(, $($case)+)?)
    };
}

/// Expects the first value to equal the second.
macro_rules! expect_eq {
    ($actual:expr, $expected:expr) => {
        expect_eq!($actual, $expected, "")
    };
    ($actual:expr, $expected:expr, $($case:tt)+) => {
        match (&$actual, &$expected) {
            (actual, expected) => $crate::expect::compare(actual, expected, stringify!($actual), format_args!($($case)+)),
        }
    };
}

/// Expects a condition to hold.
macro_rules! expect_that {
    ($condition:expr $(, $($case:tt)+)?) => {
        expect_eq!($condition, true $(, $($case)+)?)
    };
}

/// What a call, which must succeed, writes to its output parameter: `get!(|count| cuDeviceGetCount(count))`.
macro_rules! get {
    (|$output:ident $(: $type:ty)?| $call:expr) => {{
        let mut value $(: $type)? = std::mem::zeroed();
        let $output = &raw mut value;
        ok!($call);
        value
    }};
}

#[track_caller]
pub fn compare<A: PartialEq<E> + Debug + ?Sized, E: Debug>(actual: &A, expected: &E, source: &str, case: Arguments) {
    let line = Location::caller();
    // The runner shows the last of these if the test crashes or hangs.
    println!("{line}");
    if actual != expected {
        HAS_MISMATCH.store(true, Ordering::Relaxed);
        eprintln!("{line}: {source} {case}\n    expected {expected:?}, got {actual:?}");
    }
}

pub fn has_mismatch() -> bool {
    HAS_MISMATCH.load(Ordering::Relaxed)
}
