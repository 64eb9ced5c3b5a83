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
}

/// A lock for short critical sections that never block, such as each submission's bookkeeping.
///
/// Unlocking is a plain store, where a mutex needs an atomic exchange. That adds up, as a launch takes five locks.
pub(crate) struct SpinLock<T>(spin::mutex::SpinMutex<T>);

pub(crate) type SpinGuard<'a, T> = spin::mutex::SpinMutexGuard<'a, T>;

impl<T> SpinLock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(spin::mutex::SpinMutex::new(value))
    }

    #[inline]
    pub(crate) fn try_lock(&self) -> Option<SpinGuard<'_, T>> {
        self.0.try_lock()
    }

    #[inline]
    pub(crate) fn lock(&self) -> SpinGuard<'_, T> {
        self.try_lock().unwrap_or_else(|| self.lock_contended())
    }

    /// Spins, then yields, then sleeps, so that a preempted holder gets the core back.
    #[cold]
    fn lock_contended(&self) -> SpinGuard<'_, T> {
        const SPINS: u32 = 200;
        const SPINS_AND_YIELDS: u32 = 220;
        let mut attempts = 0_u32;
        loop {
            if let Some(guard) = (!self.0.is_locked()).then(|| self.try_lock()).flatten() {
                return guard;
            }
            match attempts {
                ..SPINS => std::hint::spin_loop(),
                SPINS..SPINS_AND_YIELDS => std::thread::yield_now(),
                _ => std::thread::sleep(Duration::from_micros(50)),
            }
            attempts = attempts.saturating_add(1);
        }
    }
}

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
