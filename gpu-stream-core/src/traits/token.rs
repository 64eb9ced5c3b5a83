use std::{
    pin::Pin,
    task::{Context, Poll},
};

use crate::base::Result;

/// A handle to work that was submitted earlier. It keeps its first outcome, so every call can be repeated.
///
/// Implement it for work of your own, such as an MPI request, and [`Token::wrap`](crate::Token::wrap) makes that a
/// [`Token`](crate::Token), which can be the child of another.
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

impl SyncToken for Box<dyn SyncToken + '_> {
    fn is_done(&self) -> Result<bool> {
        (**self).is_done()
    }

    fn synchronize(&self) -> Result<()> {
        (**self).synchronize()
    }

    fn is_synchronized(&self) -> bool {
        (**self).is_synchronized()
    }

    fn poll_done(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        (**self).poll_done(context)
    }
}

impl Future for Box<dyn SyncToken + '_> {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.get_mut().poll_done(context)
    }
}
