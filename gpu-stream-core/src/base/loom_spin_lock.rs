//! The spin lock, as the loom models see it.

use std::ops::{Deref, DerefMut};

use super::locks::{Condvar, Mutex};

/// Not simply a mutex, as loom lets a `try_lock` of that block. Claims, which try locks in any order, would deadlock.
pub(crate) struct SpinLock<T> {
    is_held: Mutex<bool>,
    released: Condvar,
    /// Never contended.
    value: spin::mutex::SpinMutex<T>,
}

pub(crate) struct SpinGuard<'a, T> {
    // Declared first, so that it is free before another thread can run.
    value: spin::mutex::SpinMutexGuard<'a, T>,
    _held: Held<'a, T>,
}

struct Held<'a, T>(&'a SpinLock<T>);

impl<T> SpinLock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { is_held: Mutex::new(false), released: Condvar::default(), value: value.into() }
    }

    pub(crate) fn try_lock(&self) -> Option<SpinGuard<'_, T>> {
        let was_held = std::mem::replace(&mut *self.is_held.lock(), true);
        (!was_held).then(|| self.guard())
    }

    pub(crate) fn lock(&self) -> SpinGuard<'_, T> {
        let mut is_held = self.is_held.lock();
        while std::mem::replace(&mut *is_held, true) {
            is_held = self.released.wait(is_held);
        }
        self.guard()
    }

    fn guard(&self) -> SpinGuard<'_, T> {
        SpinGuard { value: self.value.lock(), _held: Held(self) }
    }
}

impl<T> Drop for Held<'_, T> {
    fn drop(&mut self) {
        *self.0.is_held.lock() = false;
        self.0.released.notify_all();
    }
}

impl<T> Deref for SpinGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for SpinGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}
