//! Names for profilers such as Nsight, through NVTX 3.
//!
//! NVTX 3 has no library to call: CUDA 12.9 dropped `libnvToolsExt`, which cudarc binds, and NVIDIA's own crate
//! needs libclang to build. Instead a profiler names its library in an environment variable. The program calls one
//! function in it, and that fills the program's slots with the profiler's functions. `nvtxTypes.h` fixes the layout.

use std::{
    ffi::{CString, OsStr, c_char, c_int, c_uint, c_void},
    mem::{ManuallyDrop, transmute},
    ptr::null,
    sync::{
        LazyLock,
        atomic::{AtomicPtr, Ordering},
    },
};

use cudarc::driver::sys::CUstream;
use libloading::Library;

const VARIABLE: &str = if usize::BITS == 64 { "NVTX_INJECTION64_PATH" } else { "NVTX_INJECTION32_PATH" };

/// How many ids each module has. Both modules and ids count from 1.
const MODULE_SIZES: [usize; 7] = [0, 16, 9, 15, 7, 16, 7];
const MOST_IDS: usize = 16;

// A module and an id in it.
const RANGE_PUSH: (usize, usize) = (1, 9);
const RANGE_POP: (usize, usize) = (1, 11);
const NAME_STREAM: (usize, usize) = (2, 5);

type Slot = AtomicPtr<c_void>;
type Table = [Option<&'static Slot>; MOST_IDS + 1];
type Initialize = unsafe extern "system" fn(extern "system" fn(u32) -> *const c_void) -> c_int;

/// Static, as the protocol's callbacks take no state.
static SLOTS: [[Slot; MOST_IDS]; MODULE_SIZES.len()] =
    [const { [const { Slot::new(std::ptr::null_mut()) }; MOST_IDS] }; MODULE_SIZES.len()];

static TABLES: LazyLock<[Table; MODULE_SIZES.len()]> = LazyLock::new(|| {
    let table =
        |module: usize| std::array::from_fn(|id| (1..MODULE_SIZES[module]).contains(&id).then(|| &SLOTS[module][id]));
    std::array::from_fn(table)
});

static IS_ATTACHED: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os(VARIABLE).filter(|path| !path.is_empty()).is_some_and(|path| attach(&path)));

#[repr(C)]
struct Callbacks {
    size: usize,
    module_table: extern "system" fn(c_uint, Option<&mut *const Table>, Option<&mut c_uint>) -> c_int,
}

#[repr(C)]
struct VersionInfo {
    size: usize,
    version: u32,
    reserved: u32,
    set_profiler_version: extern "system" fn(u32),
}

extern "system" fn export_table(id: u32) -> *const c_void {
    extern "system" fn ignore(_version: u32) {}
    static CALLBACKS: Callbacks = Callbacks { size: size_of::<Callbacks>(), module_table };
    static VERSION: VersionInfo =
        VersionInfo { size: size_of::<VersionInfo>(), version: 3, reserved: 0, set_profiler_version: ignore };
    match id {
        1 => (&raw const CALLBACKS).cast(),
        3 => (&raw const VERSION).cast(),
        _ => null(),
    }
}

extern "system" fn module_table(module: c_uint, table: Option<&mut *const Table>, size: Option<&mut c_uint>) -> c_int {
    let Some(ids @ 1..) = MODULE_SIZES.get(module as usize).copied() else { return 0 };
    table.into_iter().for_each(|table| *table = &TABLES[module as usize]);
    size.into_iter().for_each(|size| *size = ids as c_uint);
    1
}

fn attach(path: &OsStr) -> bool {
    // SAFETY: whoever set the variable vouches that it names a profiler. It is never unloaded.
    let accepted = unsafe {
        Library::new(path).map(ManuallyDrop::new).and_then(|library| {
            library.get::<Initialize>("InitializeInjectionNvtx2").map(|initialize| initialize(export_table) != 0)
        })
    };
    accepted.unwrap_or_else(|error| {
        tracing::warn!(error = crate::driver::describe(&error), "the profiler in {VARIABLE} cannot be loaded");
        false
    })
}

/// The profiler's function, if there is a profiler and it wants this call.
#[inline]
fn function((module, id): (usize, usize)) -> Option<*mut c_void> {
    IS_ATTACHED.then(|| SLOTS[module][id].load(Ordering::Relaxed)).filter(|function| !function.is_null())
}

fn text(name: &str) -> CString {
    CString::new(name.replace('\0', "\\0")).unwrap_or_default()
}

pub(crate) fn name_stream(stream: CUstream, name: &str) {
    type NameStream = unsafe extern "system" fn(CUstream, *const c_char);
    if let Some(function) = function(NAME_STREAM) {
        // SAFETY: this is the slot's type, and the profiler copies the name.
        unsafe { transmute::<*mut c_void, NameStream>(function)(stream, text(name).as_ptr()) };
    }
}

/// A named range on this thread, until it is dropped. The profiler ties the work submitted in it to the name.
pub(crate) struct Range(());

impl Range {
    #[inline]
    pub(crate) fn open(name: &str) -> Option<Self> {
        type Push = unsafe extern "system" fn(*const c_char) -> c_int;
        // SAFETY: this is the slot's type, and the profiler copies the name.
        unsafe { transmute::<*mut c_void, Push>(function(RANGE_PUSH)?)(text(name).as_ptr()) };
        Some(Self(()))
    }
}

impl Drop for Range {
    fn drop(&mut self) {
        type Pop = unsafe extern "system" fn() -> c_int;
        if let Some(function) = function(RANGE_POP) {
            // SAFETY: this is the slot's type.
            unsafe { transmute::<*mut c_void, Pop>(function)() };
        }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::{
        io::Write,
        process::{Command, Stdio},
    };

    use super::*;

    /// What a child process prints, with `profiler` attached, while it makes the three calls.
    fn calls_under(profiler: &OsStr) -> Vec<String> {
        const IS_CHILD: &str = "GPU_STREAM_NVTX_CHILD";
        if std::env::var_os(IS_CHILD).is_some() {
            name_stream(std::ptr::without_provenance_mut(0x40), "copy");
            drop(Range::open("sca\0le"));
            std::process::exit(0);
        }
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["--exact", "nvtx::tests::without_a_profiler_nothing_happens"]);
        let output = child.env(IS_CHILD, "1").env(VARIABLE, profiler).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stderr).unwrap().lines().map(str::to_owned).collect()
    }

    #[test]
    fn without_a_profiler_nothing_happens() {
        assert_eq!(calls_under("".as_ref()), [""; 0]);
        assert_eq!(calls_under("no-such-profiler".as_ref()), [""; 0]);
    }

    #[test]
    fn a_profiler_gets_the_names() {
        let library = std::env::current_exe().unwrap().with_extension("profiler.so");
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "-x", "c", "-", "-o"]).arg(&library).stdin(Stdio::piped());
        let mut cc = cc.spawn().expect("Rust links with `cc`, so it is there");
        cc.stdin.take().unwrap().write_all(include_bytes!("../tests/profiler.c")).unwrap();
        assert!(cc.wait().unwrap().success());
        assert_eq!(calls_under(library.as_ref()), ["version 3", "stream 0x40 copy", "push sca\\0le", "pop"]);
    }
}
