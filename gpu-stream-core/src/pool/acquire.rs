use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    time::Instant,
};

use super::{
    Lease,
    shelf::{Shelf, Ticket},
};
use crate::{
    Result,
    completion::{Next, Patience},
    user_code::Awaited,
};

const CALL: &str = "waiting for a lease";

/// The future of [`Pool::acquire_async`](crate::Pool::acquire_async). Dropping it at any point loses no item.
#[must_use = "a future does nothing unless it is awaited"]
pub struct Acquire<T> {
    shelf: Arc<Shelf<T>>,
    ticket: Option<Ticket>,
    patience: Patience,
}

impl<T: Send + 'static> Acquire<T> {
    pub(super) fn new(shelf: &Arc<Shelf<T>>) -> Self {
        Self { shelf: shelf.clone(), ticket: None, patience: Patience::default() }
    }

    pub(super) fn block(mut self, deadline: Option<Instant>) -> Result<Option<Lease<T>>> {
        struct Unpark(std::thread::Thread);
        impl Wake for Unpark {
            fn wake(self: Arc<Self>) {
                self.0.unpark();
            }
        }
        let waker = Waker::from(Arc::new(Unpark(std::thread::current())));
        let mut lease = None;
        self.shelf.hub.block_until(CALL, Awaited::Host, deadline, || {
            lease = self.shelf.take(&mut self.ticket, Some(&waker))?;
            Ok(lease.is_some())
        })?;
        Ok(lease)
    }
}

impl<T: Send + 'static> Future for Acquire<T> {
    type Output = Result<Lease<T>>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { shelf, ticket, patience } = self.get_mut();
        let step = shelf.take(ticket, Some(context.waker())).and_then(|lease| match lease {
            Some(lease) => Ok(Poll::Ready(lease)),
            None => {
                match shelf.hub.pending(CALL, None, patience)? {
                    Next::PollAgain => context.waker().wake_by_ref(),
                    Next::Sleep => shelf.watch_for_fault(),
                }
                Ok(Poll::Pending)
            }
        });
        step.map_or_else(
            |error| {
                ticket.take().into_iter().for_each(|ticket| shelf.leave(ticket));
                Poll::Ready(Err(error))
            },
            |poll| poll.map(Ok),
        )
    }
}

impl<T> Drop for Acquire<T> {
    fn drop(&mut self) {
        self.ticket.into_iter().for_each(|ticket| self.shelf.leave(ticket));
    }
}

impl<T> fmt::Debug for Acquire<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acquire").field("ticket", &self.ticket).finish_non_exhaustive()
    }
}
