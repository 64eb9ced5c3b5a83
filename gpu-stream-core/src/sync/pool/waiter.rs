//! One caller that waits for a lease, blocking or as a future.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    time::Instant,
};

use super::state::{PoolCore, WaiterId};
use crate::{
    base::{Awaited, Result},
    sync::reactor::{NextPoll, WaitTimer},
    traits::Lease,
};

const CALL: &str = "waiting for a lease";

/// It joins the line when it first finds no item, and leaves it when dropped.
pub(super) struct Waiter<T> {
    pool: Arc<PoolCore<T>>,
    id: Option<WaiterId>,
    wait_timer: WaitTimer,
}

impl<T: Send + 'static> Waiter<T> {
    pub(super) fn new(pool: &Arc<PoolCore<T>>) -> Self {
        Self { pool: pool.clone(), id: None, wait_timer: WaitTimer::default() }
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
        self.pool.reactor.block_until(CALL, Awaited::Host, deadline, || {
            lease = self.pool.take(&mut self.id, Some(&waker))?;
            Ok(lease.is_some())
        })?;
        Ok(lease)
    }
}

impl<T: Send + 'static> Future for Waiter<T> {
    type Output = Result<Lease<T>>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { pool, id, wait_timer } = self.get_mut();
        let step = pool.take(id, Some(context.waker())).and_then(|lease| match lease {
            Some(lease) => Ok(Poll::Ready(lease)),
            None => {
                match pool.reactor.next_poll(CALL, Awaited::Host, wait_timer)? {
                    NextPoll::Now => context.waker().wake_by_ref(),
                    NextPoll::WhenWoken => pool.watch_for_fault(),
                }
                Ok(Poll::Pending)
            }
        });
        step.map_or_else(
            |error| {
                id.take().into_iter().for_each(|id| pool.leave(id));
                Poll::Ready(Err(error))
            },
            |poll| poll.map(Ok),
        )
    }
}

impl<T> Drop for Waiter<T> {
    fn drop(&mut self) {
        self.id.into_iter().for_each(|id| self.pool.leave(id));
    }
}
