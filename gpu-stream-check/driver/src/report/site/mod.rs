//! Where the program made a call. Taking that is cheap, and symbols are read only when it is shown.

mod python;
mod source;
mod stack;

use std::{
    collections::HashMap,
    fmt,
    hash::{Hash, Hasher},
    sync::{LazyLock, Mutex, OnceLock},
};

use super::{Loaded, settings};
use crate::lock;

const MOST_LINES_SHOWN: usize = 4;

/// The program's stack at one of its calls. Equal stacks are one site, so memory does not grow with the running time.
///
/// It displays as the innermost line of the program's own, and with `{:#}` as that line's callers too.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CallSite(&'static Record);

#[derive(Debug)]
struct Record {
    frames: Frames,
    /// The native frames are then the interpreter's, and the same for every line of the program.
    is_foreign_call: bool,
    lines: OnceLock<Vec<String>>,
}

/// Innermost first.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Frames {
    ReturnAddresses(Vec<usize>),
    PythonLines(Vec<String>),
}

impl CallSite {
    /// Of the call into the driver that this thread is in.
    pub(crate) fn capture() -> Self {
        let native = stack::capture();
        let python = native.0.is_foreign_call.then(python::lines).flatten();
        python.map_or(native, |lines| Self::intern(Frames::PythonLines(lines)))
    }

    /// The program's own source lines, innermost first, or else the nearest thing to them.
    fn lines(self) -> &'static [String] {
        self.0.lines.get_or_init(|| match &self.0.frames {
            Frames::ReturnAddresses(addresses) => source::lines(addresses),
            Frames::PythonLines(lines) => lines.clone(),
        })
    }

    /// Each one's lines, up to the function in which the two part. Whatever called that has no part in their mistake.
    pub(crate) fn tell_apart(sites: [Self; 2]) -> [String; 2] {
        let [first, second] = sites.map(Self::lines);
        // A very deep stack has lost its outer end.
        let agree = |&(one, other): &(usize, usize)| first[one..].iter().zip(&second[other..]).all(|(a, b)| a == b);
        let mut cuts = (1..first.len()).flat_map(|one| (1..second.len()).map(move |other| (one, other)));
        match cuts.find(agree).filter(|_| first != second) {
            Some((one, other)) => [&first[..one], &second[..other]].map(describe),
            None => [first, second].map(describe),
        }
    }

    /// The executable or library that made the call.
    pub(crate) fn caller(self) -> Option<Loaded> {
        self.0.frames.caller()
    }

    fn intern(frames: Frames) -> Self {
        static SITES: LazyLock<Mutex<HashMap<&Frames, CallSite>>> = LazyLock::new(Mutex::default);
        if let Some(&site) = lock(&SITES).get(&frames) {
            return site;
        }
        // Outside our lock, as it takes the loader's.
        let is_foreign_call = frames.caller().is_some_and(|caller| python::is_part_of_it(&caller.file_name()));
        let record = Box::leak(Box::new(Record { frames, is_foreign_call, lines: OnceLock::new() }));
        *lock(&SITES).entry(&record.frames).or_insert(Self(record))
    }
}

fn describe(lines: &[String]) -> String {
    let shown =
        lines.iter().take(MOST_LINES_SHOWN).map(|line| line.strip_prefix(&settings().directory).unwrap_or(line));
    if lines.is_empty() { "an unknown line".to_owned() } else { shown.collect::<Vec<_>>().join(", called from ") }
}

impl fmt::Display for CallSite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = self.lines();
        f.write_str(&describe(if f.alternate() { lines } else { &lines[..lines.len().min(1)] }))
    }
}

impl Frames {
    fn caller(&self) -> Option<Loaded> {
        let Self::ReturnAddresses(addresses) = self else { return None };
        let mut objects = addresses.iter().map_while(|&address| Loaded::containing(address));
        objects.find(|object| object.base != Loaded::this_library().base)
    }
}

impl PartialEq for CallSite {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Eq for CallSite {}

impl Hash for CallSite {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self.0, state);
    }
}
