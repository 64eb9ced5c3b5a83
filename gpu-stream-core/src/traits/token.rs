use std::{
    pin::Pin,
    task::{Context, Poll},
};

use crate::Result;

/// A handle to work that was submitted earlier. It keeps its first outcome, so every call can be repeated.
pub trait SyncToken: Send + Sync {
    /// Whether the work has finished. Never blocks; the work's failure is an error.
    fn is_done(&self) -> Result<bool>;

    /// Blocks until the work has finished, and what the token held is released.
    fn synchronize(&self) -> Result<()>;

    /// Whether the host has synchronized or awaited this token. Being done is not enough.
    fn is_synchronized(&self) -> bool;

    /// [`synchronize`](Self::synchronize) for an executor. Never blocks.
    fn poll_done(&mut self, context: &mut Context<'_>) -> Poll<Result<()>>;
}

impl Future for Box<dyn SyncToken + '_> {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.get_mut().poll_done(context)
    }
}
