//! Picks the lines of a stack that its program's author wants to see.

use std::path::Path;

use super::python;
use crate::report::Loaded;

const RUNTIME_OBJECTS: [&str; 6] = ["libc.so", "libc-", "libpthread", "ld-linux", "libstdc++", "libstd-"];
const RUNTIME_PATHS: [&str; 5] = ["/rustc/", "/rust/deps/", "/lib/rustlib/", "/usr/include/", "/include/c++/"];
const RUNTIME_CRATES: [&str; 4] = ["std", "core", "alloc", "test"];
const DEPENDENCY_PATHS: [&str; 3] = ["/registry/src/", "/git/checkouts/", "/vendor/"];
/// Layers over the driver, wherever their sources are.
const WRAPPER_CRATES: [&str; 6] =
    ["cudarc", "gpu_stream", "gpu_stream_core", "gpu_stream_cpu", "gpu_stream_cuda", "gpu_stream_ptx"];

/// Best first. Only the frames of a stack's best rank are shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    OwnLine,
    OwnCode,
    DependencyLine,
    WrapperLine,
    WrapperCode,
    Runtime,
}

/// One function of a stack, which may have been inlined.
#[derive(Default)]
struct Call {
    function: Option<String>,
    /// The file and line.
    source: Option<(String, u32)>,
}

pub fn lines(return_addresses: &[usize]) -> Vec<String> {
    let mut ranked = Vec::new();
    'stack: for &address in return_addresses {
        let object = Loaded::containing(address);
        if object.as_ref().is_some_and(|object| object.base == Loaded::this_library().base) {
            continue;
        }
        let (object, base) = object.map_or_else(Default::default, |object| (object.file_name(), object.base));
        // Their debug info can be large, and is not wanted.
        if RUNTIME_OBJECTS.iter().any(|name| object.starts_with(name)) || python::is_part_of_it(&object) {
            ranked.push((Rank::Runtime, Call::default().describe(&object, address - base)));
            continue;
        }
        for call in calls_at(address) {
            // Rust's own mark of where a program or a thread begins.
            if call.function.as_ref().is_some_and(|name| name.contains("__rust_begin_short_backtrace")) {
                break 'stack;
            }
            ranked.push((call.rank(), call.describe(&object, address - base)));
        }
    }
    let best = ranked.iter().map(|&(rank, _)| rank).min();
    let mut lines = Vec::from_iter(ranked.into_iter().filter(|&(rank, _)| Some(rank) == best).map(|(_, line)| line));
    // A closure and its caller are often on one line.
    lines.dedup();
    lines
}

fn calls_at(return_address: usize) -> Vec<Call> {
    let mut calls = Vec::new();
    // It steps back into the call instruction itself.
    backtrace::resolve(return_address as _, |symbol| {
        calls.push(Call {
            function: symbol.name().map(|name| format!("{name:#}")),
            source: symbol.filename().map(|file| file.to_string_lossy().into_owned()).zip(symbol.lineno()),
        });
    });
    if calls.is_empty() {
        calls.push(Call::default());
    }
    calls
}

impl Call {
    fn rank(&self) -> Rank {
        let function = self.function.as_deref().unwrap_or_default();
        let crate_name = function.trim_start_matches('<').split_once("::").unwrap_or_default().0;
        match &self.source {
            Some((file, _)) if RUNTIME_PATHS.iter().any(|path| file.contains(path)) => Rank::Runtime,
            Some((file, _)) if is_of_a_wrapper(file) => Rank::WrapperLine,
            Some((file, _)) if DEPENDENCY_PATHS.iter().any(|path| file.contains(path)) => Rank::DependencyLine,
            Some(_) => Rank::OwnLine,
            None if RUNTIME_CRATES.contains(&crate_name) || function == "_start" => Rank::Runtime,
            None if WRAPPER_CRATES.contains(&crate_name) => Rank::WrapperCode,
            None => Rank::OwnCode,
        }
    }

    fn describe(self, object: &str, offset: usize) -> String {
        match (self.source, self.function) {
            (Some((file, line)), _) => format!("{file}:{line}"),
            (None, Some(function)) => format!("{function} ({object}+{offset:#x})"),
            (None, None) => format!("{object}+{offset:#x}"),
        }
    }
}

fn is_of_a_wrapper(file: &str) -> bool {
    let source_folder = Path::new(file).ancestors().find(|folder| folder.ends_with("src"));
    let package = source_folder.and_then(|folder| folder.parent()?.file_name()?.to_str()).unwrap_or_default();
    let crate_name = package.trim_end_matches(|it: char| it.is_ascii_digit() || ".-".contains(it)).replace('-', "_");
    WRAPPER_CRATES.contains(&&*crate_name)
}
