//! Counting the tasks of `Token::spawn` that run. One may yet return a lease, so a wait for that is no deadlock.
//!
//! A task belongs to no device. It counts for the thread that spawned it, and for the origin of that thread's code.

use std::{
    cell::RefCell,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

thread_local! {
    static SPAWNED_HERE: TaskCount = TaskCount::default();
    /// In a callback or a host step, the count of its devices. In a task, that of whoever began the chain of spawns.
    static ORIGIN: RefCell<Option<TaskCount>> = const { RefCell::new(None) };
}

/// A number of running tasks. Clones are the same number.
#[derive(Clone, Default)]
pub(super) struct TaskCount(Arc<AtomicUsize>);

impl TaskCount {
    pub(super) fn of_this_thread() -> Self {
        SPAWNED_HERE.try_with(Self::clone).unwrap_or_default()
    }

    pub(super) fn is_any_running(&self) -> bool {
        self.0.load(Ordering::Acquire) > 0
    }

    /// Counts the tasks that `code` spawns, and theirs in turn. `code` does not panic.
    pub(super) fn count_spawns<R>(&self, code: impl FnOnce() -> R) -> R {
        let outer = ORIGIN.replace(Some(self.clone()));
        let result = code();
        ORIGIN.set(outer);
        result
    }
}

/// Keeps a task counted.
pub(crate) struct RunningTask {
    spawner: TaskCount,
    origin: TaskCount,
}

impl RunningTask {
    pub(crate) fn spawned_here() -> Self {
        let spawner = TaskCount::of_this_thread();
        let origin = ORIGIN.try_with(|origin| origin.borrow().clone()).ok().flatten();
        let task = Self { origin: origin.unwrap_or_else(|| spawner.clone()), spawner };
        for count in [&task.spawner, &task.origin] {
            count.0.fetch_add(1, Ordering::AcqRel);
        }
        task
    }

    pub(crate) fn run(self, task: impl FnOnce()) {
        self.origin.count_spawns(task);
    }
}

impl Drop for RunningTask {
    fn drop(&mut self) {
        for count in [&self.spawner, &self.origin] {
            count.0.fetch_sub(1, Ordering::AcqRel);
        }
    }
}
