//! Finding a function by name, the names of errors, and the functions that are not supported.

mod lookup;
mod unsupported;

use std::ffi::{CStr, c_char, c_void};

use crate::{
    abi::{Out, Result, Status, export, require},
    context::Context,
    report::{self, CallSite},
};

export! {
    before_init:
    cuGetErrorName(status: Status, name: Out<*const c_char>) => give_text(status.c_name().map(|name| name.as_ptr().cast()), &name);
    cuGetErrorString(status: Status, text: Out<*const c_char>) => give_text(status.description().map(CStr::as_ptr), &text);
    cuGetExportTable(table: Out<*const c_void>, _id: *const c_void) => refuse_export_table(&table);
}

export! {
    // They do nothing where no profiler is attached.
    cuProfilerStart | cuProfilerStop () => Context::current().map(drop);
}

/// NVIDIA's compilers ask for a table, and do without.
const COMPILERS: [&str; 3] = ["libnvrtc", "libnvJitLink", "libnvvm"];

fn give_text(text: Option<*const c_char>, out: &Out<*const c_char>) -> Result {
    out.set(text.unwrap_or(std::ptr::null()))?;
    require(text.is_some())
}

/// The tables are private to NVIDIA's libraries.
fn refuse_export_table(table: &Out<*const c_void>) -> Result {
    table.set(std::ptr::null())?;
    let caller = CallSite::capture().caller().map(|caller| caller.file_name()).unwrap_or_default();
    if !COMPILERS.iter().any(|name| caller.starts_with(name)) {
        let who = if caller.is_empty() { "the program".to_owned() } else { format!("{caller:?}") };
        report::notice(format_args!(
            "the CUDA runtime (libcudart), and so cuBLAS and the like, is not supported: \
             {who} called cuGetExportTable, for the driver's private functions"
        ));
    }
    Err(Status::NOT_SUPPORTED)
}
