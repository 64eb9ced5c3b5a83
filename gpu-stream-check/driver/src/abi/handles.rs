//! The program's names for the driver's objects.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use super::{Result, Status};
use crate::lock;

/// A `CUstream`, `CUevent` or the like. It is a number that is never used again, so a stale or wrong one names nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub(crate) struct Handle(pub(crate) u64);

impl Handle {
    pub(crate) const NULL: Self = Self(0);

    /// It is aligned like a pointer, and far from the small numbers that a program may pass by mistake.
    pub(crate) fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0x4750_0000_0000);
        Self(NEXT.fetch_add(16, Relaxed))
    }
}

/// The live objects of one type.
pub(crate) struct Handles<T> {
    objects: Mutex<BTreeMap<Handle, Arc<T>>>,
    /// The answer to a handle that names none of them.
    refusal: Status,
}

impl<T> Handles<T> {
    pub(crate) const fn new(refusal: Status) -> Self {
        Self { objects: Mutex::new(BTreeMap::new()), refusal }
    }

    pub(crate) fn add(&self, object: impl Into<Arc<T>>) -> Handle {
        let handle = Handle::unique();
        self.insert(handle, object.into());
        handle
    }

    /// For an object that knows its own handle.
    pub(crate) fn insert(&self, handle: Handle, object: Arc<T>) {
        lock(&self.objects).insert(handle, object);
    }

    pub(crate) fn get(&self, handle: Handle) -> Result<Arc<T>> {
        lock(&self.objects).get(&handle).cloned().ok_or(self.refusal)
    }

    pub(crate) fn remove(&self, handle: Handle) -> Result<Arc<T>> {
        lock(&self.objects).remove(&handle).ok_or(self.refusal)
    }

    pub(crate) fn remove_where(&self, is_removed: impl Fn(&T) -> bool) {
        lock(&self.objects).retain(|_, object| !is_removed(object));
    }

    pub(crate) fn all(&self) -> Vec<Arc<T>> {
        lock(&self.objects).values().cloned().collect()
    }
}
