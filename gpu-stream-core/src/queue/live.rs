//! A queue that submits to a stream, and its waits and records. `README.md` beside this file has the protocol.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use super::submit::Submitter;
use crate::{
    Backend, CopyBudget, Event, Result, Stream, StreamKind, StreamOptions,
    completion::{Callbacks, Lane},
    device::Shared,
    order::{Clock, Frontier},
    sync::{Mutex, MutexGuard},
    timeline::{Mark, Op, Position, Timeline},
    token::Watchlist,
    user_code::{Awaited, UserCode},
};

/// The most pinned memory that one queue's uploads have in flight.
const STAGING_RING: usize = 64 << 20;

/// A stream, with what all leases of it share.
pub(crate) struct Channel<B: Backend> {
    pub(crate) raw: B::Stream,
    pub(super) name: Arc<str>,
    pub(super) callbacks: Callbacks,
    /// Locked while a step is submitted: two leases' queues share the stream, and steps must enter in its order.
    pub(super) host_steps: Mutex<Arc<Lane>>,
    pub(super) copy_budget: Option<CopyBudget<Position<B>>>,
    pub(super) staging: CopyBudget<Position<B>>,
    /// Others have the raw handle, so the last operation's event may not cover all its work.
    exposed: AtomicBool,
    pub(crate) device: Arc<Shared<B>>,
}

impl<B: Backend> Channel<B> {
    pub(crate) fn expose(self: &Arc<Self>) {
        if !self.exposed.swap(true, Ordering::AcqRel) {
            let mut exposed = self.device.exposed.lock();
            exposed.retain(|channel| channel.strong_count() > 0);
            exposed.push(Arc::downgrade(self));
        }
    }

    fn is_exposed(&self) -> bool {
        self.exposed.load(Ordering::Acquire)
    }
}

/// Waits for work that no timeline knows of.
pub(crate) fn synchronize_raw(stream: &impl Stream) -> Result<()> {
    if stream.peek()? {
        return Ok(());
    }
    UserCode::permit("synchronizing a queue", Awaited::Device)?;
    stream.synchronize()
}

/// The order that the driver adds between the legacy default stream and blocking streams.
#[derive(Default)]
pub(crate) struct LegacyOrder {
    /// Of the default stream's latest operation.
    default: Clock,
    /// Of all operations on the default stream and on blocking streams.
    all: Clock,
}

impl LegacyOrder {
    /// What the next operation of a stream of this kind follows.
    pub(super) fn before(&self, kind: StreamKind) -> &Clock {
        if kind == StreamKind::LegacyDefault { &self.all } else { &self.default }
    }

    pub(super) fn note(&mut self, kind: StreamKind, operation: &Clock) {
        self.all.join(operation);
        if kind == StreamKind::LegacyDefault {
            self.default.copy_from(operation);
        }
    }
}

pub(crate) struct Live<B: Backend> {
    pub(crate) timeline: Arc<Timeline<B>>,
    submitter: Mutex<Submitter<B>>,
    pub(crate) channel: Arc<Channel<B>>,
}

/// All that a `synchronize` or `is_done` of a queue covers.
struct Extent<B: Backend> {
    own: Option<Mark<B>>,
    /// For the default queue, the blocking queues' newest operations.
    others: Vec<Mark<B>>,
    /// What has finished once the marks have, beyond the clock of `own`.
    implied: Option<Clock>,
}

impl<B: Backend> Extent<B> {
    fn marks(&self) -> impl Iterator<Item = &Mark<B>> {
        self.own.iter().chain(&self.others)
    }

    fn observe(&self) {
        self.own.iter().map(|mark| &mark.clock).chain(&self.implied).for_each(Clock::observe);
    }
}

impl<B: Backend> Live<B> {
    pub(crate) fn open(device: &Arc<Shared<B>>, raw: B::Stream, options: StreamOptions) -> Arc<Self> {
        Self::on(Arc::new(Channel {
            name: if options.name.is_empty() { raw.id().to_string() } else { options.name }.into(),
            raw,
            callbacks: Callbacks::new(&device.reactor),
            host_steps: Mutex::new(device.hub().background_lane()),
            copy_budget: options.copy_budget.map(CopyBudget::new),
            staging: CopyBudget::new(STAGING_RING),
            exposed: AtomicBool::new(false),
            device: device.clone(),
        }))
    }

    fn on(channel: Arc<Channel<B>>) -> Arc<Self> {
        let device = &channel.device;
        let frontier = Frontier::new(channel.name.clone(), device.waits);
        let timeline = device.timelines.open(frontier, channel.raw.kind(), Watchlist::new(device.hub()));
        Arc::new(Self { timeline, submitter: Mutex::new(Submitter::default()), channel })
    }

    /// A queue on the same stream that knows nothing of this one's work, though its synchronize waits for it.
    pub(super) fn renewed(&self) -> Arc<Self> {
        let renewed = Self::on(self.channel.clone());
        renewed.submitter.lock().has_unmarked_work = true;
        renewed
    }

    #[inline]
    pub(crate) fn device(&self) -> &Arc<Shared<B>> {
        &self.channel.device
    }

    #[inline]
    pub(super) fn lock(&self) -> Result<MutexGuard<'_, Submitter<B>>> {
        UserCode::permit("using a queue", Awaited::Device)?;
        Ok(self.submitter.lock())
    }

    #[inline]
    pub(super) fn has_legacy_order(&self) -> bool {
        self.timeline.kind != StreamKind::NonBlocking
    }

    pub(super) fn position(&self, seq: u64) -> Position<B> {
        Position { timeline: self.timeline.clone(), seq }
    }

    /// An operation that touches nothing and shows in no trace. It is there for its event.
    fn submit_marker(&self, submitter: &mut Submitter<B>, body: impl FnOnce(&B::Stream) -> Result<()>) -> Result<()> {
        self.submit_locked(submitter, None, body).map(drop)
    }

    /// The operation that the holder of the lock has just submitted.
    pub(super) fn last(&self) -> Mark<B> {
        self.timeline.last().expect("only a closed timeline gives up its newest operation")
    }

    /// What a record stands for. The last operation's event serves if nothing has come since.
    pub(super) fn record(&self, timer: Option<&B::Event>) -> Result<Mark<B>> {
        let mut submitter = self.lock()?;
        self.timeline.check()?;
        let is_stale = submitter.is_new() || submitter.has_unmarked_work || self.channel.is_exposed();
        // On these streams a record is work, which the driver orders.
        if is_stale || self.has_legacy_order() || timer.is_some() {
            self.submit_marker(&mut submitter, |raw| timer.map_or(Ok(()), |timer| raw.record(timer)))?;
        }
        Ok(self.last())
    }

    pub(super) fn wait(&self, mark: &Op<B>) -> Result<()> {
        let mut submitter = self.lock()?;
        self.timeline.check()?;
        let (frontier, seq) = (&mark.timeline.frontier, mark.seq);
        if !frontier.was_observed(seq) && !submitter.clock.covers(frontier.id, seq) {
            if !frontier.has_completed(seq) {
                mark.timeline.check()?;
                self.channel.raw.wait(&mark.event)?;
            }
            self.follow(&mut submitter, mark);
            submitter.has_unmarked_work = true;
        }
        // Other queues, or a synchronize of the device, must see such a wait without asking this queue.
        if self.has_legacy_order() || (submitter.has_unmarked_work && !self.timeline.shares_device_with(&mark.timeline))
        {
            self.submit_marker(&mut submitter, |_| Ok(()))?;
        }
        Ok(())
    }

    /// Unlike a record, it adds no order between the default stream and blocking streams.
    fn extent(&self) -> Result<Extent<B>> {
        let mut submitter = self.lock()?;
        self.timeline.check()?;
        let blocking = (self.timeline.kind == StreamKind::LegacyDefault).then(|| {
            let legacy = self.device().legacy.lock();
            (self.device().timelines.snapshot(|kind| kind != StreamKind::NonBlocking).0, legacy.all.clone())
        });
        // An idle stream has passed its waits, which a marker recorded only now could not show at once.
        let mut passed = None;
        if submitter.has_unmarked_work && !self.has_legacy_order() {
            if self.channel.raw.peek()? {
                passed = Some(submitter.clock.clone());
            } else {
                self.submit_marker(&mut submitter, |_| Ok(()))?;
            }
        }
        let own = self.timeline.last();
        if own.is_none() {
            self.device().backend.check()?;
        }
        let (others, implied) = blocking.map_or((Vec::new(), passed), |(marks, clock)| (marks, Some(clock)));
        Ok(Extent { own, others, implied })
    }

    pub(super) fn is_done(&self) -> Result<bool> {
        // A submitter that the stream holds back has the lock, and may keep it for long.
        UserCode::permit("using a queue", Awaited::Device)?;
        self.timeline.check()?;
        if let Some(last) = self.timeline.last()
            && !self.device().hub().poll(|| last.peek())?
        {
            return Ok(false);
        }
        let extent = self.extent()?;
        let is_done = self.device().hub().poll(|| {
            for mark in extent.marks() {
                if !mark.peek()? {
                    return Ok(false);
                }
            }
            if self.channel.is_exposed() { self.channel.raw.peek() } else { Ok(true) }
        })?;
        if is_done {
            extent.observe();
        }
        Ok(is_done)
    }

    pub(super) fn synchronize(&self) -> Result<()> {
        let extent = self.extent()?;
        extent.marks().try_for_each(|mark| mark.block("synchronizing a queue"))?;
        if self.channel.is_exposed() {
            synchronize_raw(&self.channel.raw)?;
        }
        extent.observe();
        Ok(())
    }
}

impl<B: Backend> Drop for Live<B> {
    fn drop(&mut self) {
        // The stream goes with the channel, so only an event can tell a later synchronize of work put on it directly.
        if self.channel.is_exposed() && self.timeline.kind != StreamKind::LegacyDefault {
            // A failure is the timeline's, and shows there.
            let _ = self.submit_marker(&mut self.submitter.lock(), |_| Ok(()));
        }
        self.timeline.close();
    }
}
