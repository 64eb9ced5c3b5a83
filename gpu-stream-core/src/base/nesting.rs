//! Drops that lead to other drops, on a bounded stack.
//!
//! A token may keep a token, and a job's callback may own a job, in a chain of any length.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
};

use super::locks::thread_local;

/// Up to this depth a drop has its effect before it returns, as ordinary programs expect.
const DEEPEST: usize = 16;

thread_local! {
    #[allow(clippy::missing_const_for_thread_local, reason = "loom's macro has no const form")]
    static DEPTH: Cell<usize> = Cell::new(0);
    static POSTPONED: RefCell<VecDeque<Box<dyn FnOnce()>>> = RefCell::default();
}

/// Runs `action` now or, deep inside other such calls, as soon as the action around it has returned.
///
/// A panic stops no postponed action. The first is passed on after them.
pub(crate) fn limit_nesting(action: impl FnOnce() + 'static) {
    let depth = DEPTH.with(Cell::get);
    // A thread that is ending may have lost its queue.
    if depth >= DEEPEST && POSTPONED.try_with(|_| ()).is_ok() {
        return POSTPONED.with(|postponed| postponed.borrow_mut().push_back(Box::new(action)));
    }
    DEPTH.with(|current| current.set(depth + 1));
    let mut panics = Vec::from_iter(catch_unwind(AssertUnwindSafe(action)).err());
    while let Ok(Some(next)) = POSTPONED.try_with(|postponed| postponed.borrow_mut().pop_front()) {
        panics.extend(catch_unwind(AssertUnwindSafe(next)).err());
    }
    DEPTH.with(|current| current.set(depth));
    let Some(first) = panics.into_iter().next() else { return };
    resume_unwind(first)
}
