//! A lock that is cheaper than a mutex.

use std::time::Duration;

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
