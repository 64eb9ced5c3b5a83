//! What identifies and describes a stream.

use std::{
    fmt,
    sync::atomic::{AtomicU64, Ordering},
};

/// The identity of a stream. Unlike a handle, it is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId(u64);

impl StreamId {
    /// An id that no other stream in this process has had.
    pub fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "stream {}", self.0)
    }
}

/// How a stream relates to the legacy default stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StreamKind {
    /// It is ordered with other streams only by waits.
    #[default]
    NonBlocking,
    /// Its work follows earlier work on the legacy default stream, and the reverse.
    Blocking,
    /// It is the legacy default stream.
    LegacyDefault,
}

/// How urgent a stream is. Lower numbers are more urgent. Priority never promises order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// The device's own number.
    Absolute(i32),
    /// An offset from the middle of the device's range.
    Relative(i32),
}

impl Default for Priority {
    fn default() -> Self {
        Self::Absolute(0)
    }
}

/// The priorities that a device has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PriorityRange {
    /// The least urgent priority, and so the highest number.
    pub least: i32,
    /// The most urgent priority, and so the lowest number.
    pub greatest: i32,
}

impl PriorityRange {
    /// The number that `priority` stands for, clamped to this range.
    pub fn resolve(self, priority: Priority) -> i32 {
        let wanted = match priority {
            Priority::Absolute(number) => number,
            Priority::Relative(offset) => self.least.midpoint(self.greatest).saturating_add(offset),
        };
        wanted.max(self.greatest).min(self.least)
    }
}

/// How to make a stream or a queue. A `&str` converts to the defaults with that name.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct StreamOptions {
    /// Shown in race reports, deadlock reports, traces and profilers.
    pub name: String,
    /// Non-blocking unless asked otherwise.
    pub kind: StreamKind,
    /// The least urgent unless asked otherwise. The legacy default stream ignores it.
    pub priority: Priority,
    /// The most bytes of copies that a queue has in flight. Raw streams ignore it.
    pub copy_budget: Option<usize>,
    /// Core limits the work that it queues there, before it takes any lock, so the backend need not.
    #[doc(hidden)]
    pub is_throttled_by_core: bool,
}

impl StreamOptions {
    /// The defaults, with a name.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// Sets the kind.
    #[must_use]
    pub fn kind(self, kind: StreamKind) -> Self {
        Self { kind, ..self }
    }

    /// Sets the priority.
    #[must_use]
    pub fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    pub(crate) fn throttled_by_core(&self) -> Self {
        Self { is_throttled_by_core: true, ..self.clone() }
    }

    /// Sets a queue's copy budget, in bytes.
    #[must_use]
    pub fn copy_budget(self, bytes: usize) -> Self {
        Self { copy_budget: Some(bytes), ..self }
    }
}

impl From<&str> for StreamOptions {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

impl From<String> for StreamOptions {
    fn from(name: String) -> Self {
        Self::new(name)
    }
}
