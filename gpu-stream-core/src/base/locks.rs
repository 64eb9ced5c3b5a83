//! Locks and threads, swapped for loom's when the models run.

#[cfg(gpu_stream_loom)]
use loom::sync as primitives;
#[cfg(gpu_stream_loom)]
pub(crate) use loom::{sync::atomic, thread, thread_local};
#[cfg(not(gpu_stream_loom))]
use std::sync as primitives;
#[cfg(not(gpu_stream_loom))]
pub(crate) use std::{sync::atomic, thread, thread_local};

use std::{sync::PoisonError, time::Duration};

pub(crate) use primitives::MutexGuard;

use super::{Error, Result};

/// A mutex that ignores poisoning, which is safe because user code never runs in the middle of an update.
#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(primitives::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(primitives::Mutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[cfg(not(gpu_stream_loom))]
    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(std::sync::TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(std::sync::TryLockError::WouldBlock) => None,
        }
    }
}

/// A lock that many threads can share, or one can have alone. It guards no data, so poison means nothing.
#[derive(Debug, Default)]
pub(crate) struct SharedLock(primitives::RwLock<()>);

/// Either way to hold a [`SharedLock`].
#[expect(dead_code, reason = "the guards are there to be dropped")]
pub(crate) enum SharedGuard<'a> {
    Shared(primitives::RwLockReadGuard<'a, ()>),
    Exclusive(primitives::RwLockWriteGuard<'a, ()>),
}

impl SharedLock {
    pub(crate) fn shared(&self) -> SharedGuard<'_> {
        SharedGuard::Shared(self.0.read().unwrap_or_else(PoisonError::into_inner))
    }

    pub(crate) fn exclusive(&self) -> SharedGuard<'_> {
        SharedGuard::Exclusive(self.0.write().unwrap_or_else(PoisonError::into_inner))
    }
}

#[cfg(gpu_stream_loom)]
pub(crate) use super::loom_spin_lock::{SpinGuard, SpinLock};
#[cfg(not(gpu_stream_loom))]
pub(crate) use super::spin_lock::{SpinGuard, SpinLock};

#[cfg(not(gpu_stream_loom))]
pub(crate) use self::{Mutex as TriedMutex, MutexGuard as TriedGuard};
/// A mutex that is tried by holders of others of its kind. Loom would let such a try block, which its spin lock does not.
#[cfg(gpu_stream_loom)]
pub(crate) use self::{SpinGuard as TriedGuard, SpinLock as TriedMutex};

/// The condition variable for [`Mutex`].
#[derive(Debug, Default)]
pub(crate) struct Condvar(primitives::Condvar);

impl Condvar {
    pub(crate) fn wait<'a, T>(&self, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
        self.0.wait(guard).unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn wait_timeout<'a, T>(&self, guard: MutexGuard<'a, T>, limit: Duration) -> MutexGuard<'a, T> {
        self.0.wait_timeout(guard, limit).unwrap_or_else(PoisonError::into_inner).0
    }

    pub(crate) fn notify_all(&self) {
        self.0.notify_all();
    }
}

/// Starts a named thread that nobody joins.
pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    thread::Builder::new().name(name.to_owned()).spawn(work).map(drop).map_err(Error::other)
}
