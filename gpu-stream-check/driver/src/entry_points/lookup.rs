//! `cuGetProcAddress`.

use std::{
    collections::HashMap,
    ffi::{c_char, c_void},
    ptr::null_mut,
    sync::LazyLock,
};

use libloading::os::unix::Library;

use crate::{
    abi::{In, Out, Result, Status, export, require},
    device::DRIVER_VERSION,
    report::Loaded,
};

export! {
    before_init:
    cuGetProcAddress(name: In<c_char>, function: Out<*mut c_void>, version: i32, flags: u64) =>
        function.set(look_up(&name, version, flags)?.or(Err(Status::NOT_FOUND))?);
    cuGetProcAddress_v2(name: In<c_char>, function: Out<*mut c_void>, version: i32, flags: u64, outcome: Out<Outcome>) => {
        let found = look_up(&name, version, flags)?;
        function.set(found.unwrap_or(null_mut())).map(|()| outcome.set_if_wanted(found.err().unwrap_or(Outcome::Found)))
    };
}

const LEGACY_STREAM: u64 = 1;
const PER_THREAD_STREAM: u64 = 2;
/// The release that brought each thread a stream.
const PER_THREAD_SINCE: i32 = 7000;

/// `CUdriverProcAddressQueryResult`.
#[derive(Clone, Copy)]
#[repr(u32)]
enum Outcome {
    Found = 0,
    NoSuchSymbol = 1,
    VersionTooOld = 2,
}

/// For each function, the CUDA releases that brought its first symbol, its `_v2`, and so on.
static RELEASES: LazyLock<HashMap<&str, Vec<i32>>> = LazyLock::new(|| {
    let rows = include_str!("versions.txt").lines().filter_map(|line| line.split_once(' '));
    rows.map(|(name, releases)| (name, releases.split(' ').flat_map(str::parse).collect())).collect()
});

type Search = std::result::Result<*mut c_void, Outcome>;

fn look_up(name: &In<c_char>, version: i32, flags: u64) -> Result<Search> {
    require(version <= DRIVER_VERSION && matches!(flags, 0 | LEGACY_STREAM | PER_THREAD_STREAM))?;
    Ok(find(&name.text()?.to_string_lossy(), version, flags == PER_THREAD_STREAM))
}

fn find(name: &str, version: i32, is_per_thread: bool) -> Search {
    let releases = RELEASES.get(name).ok_or(Outcome::NoSuchSymbol)?;
    let symbol = match releases.partition_point(|&release| release <= version) {
        0 => return Err(Outcome::VersionTooOld),
        1 => name.to_owned(),
        revision => format!("{name}_v{revision}"),
    };
    let suffixes: &[_] = if is_per_thread && version >= PER_THREAD_SINCE { &["_ptsz", "_ptds", ""] } else { &[""] };
    suffixes.iter().find_map(|suffix| exported(&format!("{symbol}{suffix}"))).ok_or(Outcome::NoSuchSymbol)
}

/// By this library itself: the program may have a function or a variable of the same name.
fn exported(symbol: &str) -> Option<*mut c_void> {
    // SAFETY: it is loaded already, so this runs no code.
    let this =
        unsafe { Library::open(Some(&Loaded::this_library().path), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }.ok()?;
    // SAFETY: it is taken as an address only.
    unsafe { this.get::<*mut c_void>(symbol) }.ok().map(|address| *address)
}
