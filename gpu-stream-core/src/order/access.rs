use std::{fmt, ops::Range, panic::Location, sync::Arc};

/// How an operation uses a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Access {
    /// It conflicts with writes and shared accesses.
    Read,
    /// It conflicts with everything.
    Write,
    /// Atomics and scatters. It conflicts with reads and writes, but not with itself.
    Shared,
}

impl Access {
    /// Whether two such accesses to one element need an order.
    #[inline]
    pub fn conflicts_with(self, other: Self) -> bool {
        self != other || self == Self::Write
    }
}

#[inline]
pub(crate) fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

#[derive(Clone, Debug)]
pub(crate) enum OpName {
    /// One of the library's, such as `upload`.
    Builtin(&'static str),
    /// A kernel's name, or a label.
    Given(Arc<str>),
}

impl OpName {
    pub(crate) fn as_str(&self) -> &str {
        match self {
            Self::Builtin(name) => name,
            Self::Given(name) => name,
        }
    }

    /// Skips the count's update when it can: threads that launch one kernel would fight over it.
    #[inline]
    pub(crate) fn set(&mut self, name: &Self) {
        if !std::ptr::eq(self.as_str(), name.as_str()) {
            *self = name.clone();
        }
    }
}

impl fmt::Display for OpName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Builtin(name) => f.write_str(name),
            Self::Given(name) => write!(f, "{name:?}"),
        }
    }
}

/// What an operation is called, and where the program submitted it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Site<'a> {
    pub(crate) name: &'a OpName,
    pub(crate) location: &'static Location<'static>,
}
