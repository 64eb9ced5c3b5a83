//! What happens around each call of the program's.

use std::{cell::Cell, sync::OnceLock};

use gpu_stream_core::backend::{Process, contain};

use super::{Result, Status, require};
use crate::{device, engine, report};

/// Exports functions of the driver API, each under one or more names.
///
/// ```text
/// export! {
///     cuStreamQuery | cuStreamQuery_ptsz (stream: Handle) => Stream::get(stream)?.query();
/// }
/// ```
///
/// The expression gives a [`Result`]. Under a name that ends in `_ptsz` or `_ptds`, the null stream is the thread's own.
/// A list that starts with `before_init:` needs no `cuInit`.
macro_rules! export {
    (before_init: $($functions:tt)*) => {
        $crate::abi::export!(@with enter_before_init $($functions)*);
    };
    (@with $enter:ident $($($name:ident)|+ ($($parameters:tt)*) => $body:expr;)*) => {
        $($crate::abi::export!(@names $enter [$($name)+] ($($parameters)*) $body);)*
    };
    (@names $enter:ident [$($name:ident)+] $parameters:tt $body:expr) => {
        $(
            #[unsafe(no_mangle)]
            extern "C" fn $name $parameters -> $crate::abi::Status {
                $crate::abi::$enter(stringify!($name), || $body)
            }
        )+
    };
    ($($functions:tt)*) => {
        $crate::abi::export!(@with enter $($functions)*);
    };
}
pub(crate) use export;

export! {
    before_init:
    cuInit(flags: u32) => init(flags);
}

/// The process that has called `cuInit`. A fork of it has none of the driver's threads.
static INITIALISED: OnceLock<Process> = OnceLock::new();

// These have no destructors, as a program may call from the destructors of its own.
thread_local! {
    static FUNCTION: Cell<&'static str> = const { Cell::new("") };
    static IS_IN_HOST_FUNCTION: Cell<bool> = const { Cell::new(false) };
}

fn init(flags: u32) -> Result {
    require(flags == 0)?;
    if is_forked() {
        return Err(Status::NOT_INITIALIZED);
    }
    device::visible()?;
    INITIALISED.get_or_init(Process::current);
    engine::start();
    Ok(())
}

pub(crate) fn is_forked() -> bool {
    INITIALISED.get().is_some_and(|process| process.check().is_err())
}

pub(crate) fn enter(function: &'static str, body: impl FnOnce() -> Result) -> Status {
    enter_before_init(function, || match INITIALISED.get() {
        Some(_) if engine::has_shut_down() => Err(Status::DEINITIALIZED),
        Some(_) if IS_IN_HOST_FUNCTION.get() => Err(Status::NOT_PERMITTED),
        Some(process) if process.check().is_ok() => {
            let result = crate::graph::capture::check_call(function).and_then(|()| body());
            crate::kernel::flush_output();
            result
        }
        _ => Err(Status::NOT_INITIALIZED),
    })
}

pub(crate) fn enter_before_init(function: &'static str, body: impl FnOnce() -> Result) -> Status {
    FUNCTION.set(function);
    contain(body).unwrap_or_else(|panic| Err(report::internal_error(function, &panic))).into()
}

/// Whether the function that this thread is in takes the null stream to be the thread's own.
pub(crate) fn is_per_thread_call() -> bool {
    ["_ptsz", "_ptds"].iter().any(|suffix| FUNCTION.get().ends_with(suffix))
}

/// Runs code of the program's that may not call the driver.
pub(crate) fn as_host_function(code: impl FnOnce()) {
    crate::kernel::flush_output();
    IS_IN_HOST_FUNCTION.set(true);
    code();
    IS_IN_HOST_FUNCTION.set(false);
}
