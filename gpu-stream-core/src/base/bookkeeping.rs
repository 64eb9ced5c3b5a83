//! Telling the library's own polls from the program's calls.
//!
//! A fault that only such a poll has met has not reached the program, and a test that ends there must fail.

use std::{
    cell::{Cell, RefCell},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use super::locks::thread_local;

/// Where an error that the backend gives now goes.
#[derive(Clone, Copy)]
enum Recipient {
    Program,
    Library,
    /// The library keeps it for a later call of the program's.
    ProgramLater,
}

thread_local! {
    #[allow(clippy::missing_const_for_thread_local, reason = "loom's macro has no const form")]
    static RECIPIENT: Cell<Recipient> = Cell::new(Recipient::Program);
    /// What the innermost `withhold` has met so far.
    static WITHHELD: RefCell<Withheld> = RefCell::default();
}

/// The faults behind an error that the library keeps for the program.
#[derive(Clone, Debug, Default)]
pub(crate) struct Withheld(Vec<Arc<AtomicBool>>);

impl Withheld {
    /// The error goes to the caller now.
    pub(crate) fn hand_over(&self) {
        self.0.iter().for_each(note_fault);
    }
}

#[inline]
fn errors_go_to<R>(recipient: Recipient, calls: impl FnOnce() -> R) -> R {
    struct Restore(Recipient);
    impl Drop for Restore {
        fn drop(&mut self) {
            RECIPIENT.with(|current| current.set(self.0));
        }
    }
    let _outer = Restore(RECIPIENT.with(|current| current.replace(recipient)));
    calls()
}

/// Makes calls whose errors do not go to the program, or only by way of a call that meets them again.
#[inline]
pub(crate) fn bookkeeping<R>(calls: impl FnOnce() -> R) -> R {
    errors_go_to(Recipient::Library, calls)
}

/// Makes calls whose error is kept for the program, and which cannot be made again when it is given.
pub(crate) fn withhold<R>(calls: impl FnOnce() -> R) -> (R, Withheld) {
    let swap = |with| WITHHELD.try_with(|withheld| withheld.replace(with)).unwrap_or_default();
    let outer = swap(Withheld::default());
    let result = errors_go_to(Recipient::ProgramLater, calls);
    (result, swap(outer))
}

/// For a backend that is giving a fault: sets `was_returned` if and when that reaches the program.
#[doc(hidden)]
pub fn note_fault(was_returned: &Arc<AtomicBool>) {
    match RECIPIENT.with(Cell::get) {
        Recipient::Program => was_returned.store(true, Ordering::SeqCst),
        Recipient::Library => {}
        Recipient::ProgramLater => _ = WITHHELD.try_with(|withheld| withheld.borrow_mut().0.push(was_returned.clone())),
    }
}
