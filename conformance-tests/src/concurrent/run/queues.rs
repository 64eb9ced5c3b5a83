//! The shared queues, the routes that work takes from them, and the waits that Strict needs.

use gpu_stream::{AuxStream, EventKind, FixedPool, Lease, QueueEvent, StreamKind, backend::poll_until, prelude::*};

use super::Turn;
use crate::{
    concurrent::program::{Follow, Mode, Program, Route, Way},
    harness::Verdict,
};

pub(super) struct Queues<B: Backend> {
    /// Each event is recorded on its own queue alone, so another thread's record can only add order.
    shared: Vec<(AuxStream<Queue<B>>, QueueEvent<B>)>,
    pool: FixedPool<Queue<B>>,
    events: FixedPool<QueueEvent<B>>,
    is_strict: bool,
}

/// A way, with the lease that its route takes.
pub(super) struct Lane<B: Backend>(Way, Option<Lease<Queue<B>>>);

impl<B: Backend> Queues<B> {
    pub(super) fn new(device: &Device<B>, program: &Program) -> Verdict<Self> {
        let mut shared = Vec::new();
        for (index, plan) in program.queues.iter().enumerate() {
            let options = StreamOptions::new(format!("queue {index}")).kind(plan.kind);
            let queue = match (plan.kind, plan.copy_budget) {
                (StreamKind::LegacyDefault, _) => device.default_queue()?,
                (_, Some(bytes)) => device.queue(options.copy_budget(bytes))?,
                (_, None) => device.queue(options)?,
            };
            shared.push((AuxStream::new(queue, plan.aux)?, device.event(plan.event)?));
        }
        let (pool, events) = (device.queue_pool(2, "leased")?, device.event_pool(2, EventKind::Plain)?);
        Ok(Self { shared, pool, events, is_strict: program.mode != Mode::Auto })
    }

    pub(super) fn get(&self, index: usize) -> &Queue<B> {
        self.shared[index].0.primary()
    }

    pub(super) fn lane(&self, way: Way, turn: Turn) -> Verdict<Lane<B>> {
        Ok(Lane(way, if way.route == Route::Leased { turn.lease(&self.pool)? } else { None }))
    }

    /// Calls `submit` with the lane's queue.
    ///
    /// Under Strict its work follows the queues `after`, and the way's queue follows it.
    pub(super) fn submit<R>(
        &self,
        Lane(way, lease): Lane<B>,
        after: &[usize],
        submit: impl FnOnce(&Queue<B>) -> Verdict<R>,
    ) -> Verdict<R> {
        let shared = self.get(way.queue);
        let new = (way.route == Route::NewQueue).then(|| shared.device().queue("new")).transpose()?;
        let queue = lease.as_deref().or(new.as_ref()).unwrap_or(shared);
        for &earlier in after.iter().filter(|earlier| self.is_strict && self.get(**earlier).id() != queue.id()) {
            self.follow(earlier, queue, way.follow)?;
        }
        let value = if way.route == Route::Fork {
            let aux = self.shared[way.queue].0.scope()?;
            let value = submit(&aux)?;
            aux.join()?;
            value
        } else {
            submit(queue)?
        };
        if self.is_strict {
            shared.wait_for([queue])?;
        }
        if let Some(lease) = lease {
            lease.token()?.hold_lease(lease);
        }
        Ok(value)
    }

    /// Orders what `later` is given next after all that the shared queue `earlier` has.
    pub(super) fn follow(&self, earlier: usize, later: &Queue<B>, follow: Follow) -> Verdict {
        let (earlier, event) = (self.get(earlier), &self.shared[earlier].1);
        match follow {
            Follow::WaitFor => later.wait_for([earlier])?,
            Follow::SharedEvent | Follow::WatchedEvent => {
                earlier.record(event)?;
                if matches!(follow, Follow::WatchedEvent) {
                    earlier.notify(|outcome| outcome.unwrap());
                }
                // Lets another thread's record, or the callback, come between the two calls.
                std::thread::yield_now();
                later.wait(event)?;
            }
            // Only tried, as the step holds locks.
            Follow::LeasedEvent => match self.events.try_acquire()? {
                Some(event) => gpu_stream::stream_sync(earlier, later, &event)?,
                None => later.wait_for([earlier])?,
            },
            Follow::Synchronize => earlier.synchronize()?,
            Follow::Token => earlier.token()?.synchronize()?,
            Follow::Poll => {
                earlier.record(event)?;
                poll_until(|| event.is_done())?;
            }
        }
        Ok(())
    }
}
