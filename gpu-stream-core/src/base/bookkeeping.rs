//! Telling the library's own polls from the program's calls.
//!
//! A fault that only such a poll has met has not reached the program, and a test that ends there must fail.

use std::cell::Cell;

use super::locks::thread_local;

thread_local! {
    #[allow(clippy::missing_const_for_thread_local, reason = "loom's macro has no const form")]
    static IS_BOOKKEEPING: Cell<bool> = Cell::new(false);
}

/// Makes calls whose errors do not go to the program, or not yet.
#[inline]
pub(crate) fn bookkeeping<R>(calls: impl FnOnce() -> R) -> R {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_BOOKKEEPING.with(|flag| flag.set(self.0));
        }
    }
    let _outer = Restore(IS_BOOKKEEPING.with(|flag| flag.replace(true)));
    calls()
}

/// Whether an error that the backend gives now stays within the library.
#[doc(hidden)]
pub fn is_bookkeeping() -> bool {
    IS_BOOKKEEPING.with(Cell::get)
}
