//! All of one device's timelines.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use super::{OpHandle, QueuePosition, SweepResult, Timeline};
use crate::{
    backend::Backend,
    base::{Place, StreamId, StreamKind, bookkeeping, locks::Mutex},
    order::{Clock, Frontier, Position},
    sync::TokenList,
};

/// What the registry's lock guards.
struct RegistryState<B: Backend> {
    /// Those whose queue is alive, or whose work may still run.
    timelines: BTreeMap<StreamId, Arc<Timeline<B>>>,
    /// The clock of all that the ended ones did. It has finished, but the program may have yet to observe that.
    ended: Clock,
    ended_waits: (u64, u64),
}

/// Lets a device wait for all its queues, and clean up after those that nobody polls any more.
pub(crate) struct Registry<B: Backend> {
    state: Mutex<RegistryState<B>>,
    /// Timelines that keep memory or are closed. A sweep may be the only thing that ever polls them.
    to_sweep: Mutex<VecDeque<Arc<Timeline<B>>>>,
    /// Operations of other devices that this one's dropped memory waits for.
    elsewhere: Mutex<Vec<(Place, QueuePosition<B>)>>,
}

impl<B: Backend> Registry<B> {
    pub(crate) fn new() -> Arc<Self> {
        let state = RegistryState { timelines: BTreeMap::new(), ended: Clock::default(), ended_waits: (0, 0) };
        Arc::new(Self { state: Mutex::new(state), to_sweep: Mutex::default(), elsewhere: Mutex::default() })
    }

    pub(crate) fn open(
        self: &Arc<Self>,
        frontier: Arc<Frontier>,
        kind: StreamKind,
        tokens: Arc<TokenList>,
    ) -> Arc<Timeline<B>> {
        self.sweep_some();
        let timeline = Arc::new(Timeline::new(frontier, kind, tokens, Arc::downgrade(self)));
        self.state.lock().timelines.insert(timeline.frontier.id, timeline.clone());
        timeline
    }

    pub(super) fn list_for_sweep(&self, timeline: Arc<Timeline<B>>) {
        self.to_sweep.lock().push_back(timeline);
    }

    /// Amortised cleanup: each call that can leave a timeline to sweep sweeps more than one.
    pub(crate) fn sweep_some(&self) {
        self.sweep(4);
    }

    pub(crate) fn sweep_all(&self) {
        self.sweep(usize::MAX);
        let elsewhere = self.elsewhere.lock().clone();
        // A poll releases what has waited for it.
        elsewhere.iter().for_each(|(_, position)| _ = bookkeeping(|| position.queue.poll(position.seq)));
        self.elsewhere.lock().retain(|(_, position)| position.is_pending());
    }

    /// Notes that dropped memory of this kind waits for `position`, which may be another device's.
    pub(crate) fn note_wait_for(self: &Arc<Self>, place: Place, position: &QueuePosition<B>) {
        if position.queue.registry.as_ptr() != Arc::as_ptr(self) {
            let mut elsewhere = self.elsewhere.lock();
            if elsewhere.len() == elsewhere.capacity() {
                elsewhere.retain(|(_, position)| position.is_pending());
                let len = elsewhere.len();
                elsewhere.reserve(len);
            }
            elsewhere.push((place, position.clone()));
        }
    }

    fn sweep(&self, most: usize) {
        let listed = self.to_sweep.lock().len();
        for _ in 0..listed.min(most) {
            let Some(timeline) = self.to_sweep.lock().pop_front() else { return };
            match timeline.sweep() {
                SweepResult::Busy => self.list_for_sweep(timeline),
                SweepResult::Clean => {}
                SweepResult::Ended => self.end(&timeline),
            }
        }
    }

    fn end(&self, timeline: &Arc<Timeline<B>>) {
        let last = timeline.last().filter(|last| timeline.frontier.has_completed(last.seq));
        let (added, skipped) = timeline.waits.read();
        let mut state = self.state.lock();
        last.iter().for_each(|last| state.ended.join(&last.clock));
        state.ended_waits = (state.ended_waits.0 + added, state.ended_waits.1 + skipped);
        state.timelines.remove(&timeline.frontier.id);
        drop(state);
        timeline.release_ops();
    }

    /// The newest operation of each timeline of the chosen kinds, and the clock of all that have ended.
    pub(crate) fn newest_ops(&self, is_chosen: impl Fn(StreamKind) -> bool) -> (Vec<OpHandle<B>>, Clock) {
        let state = self.state.lock();
        let chosen = state.timelines.values().filter(|timeline| is_chosen(timeline.kind));
        (chosen.filter_map(|timeline| timeline.last()).collect(), state.ended.clone())
    }

    pub(crate) fn len(&self) -> usize {
        self.state.lock().timelines.len()
    }

    fn all(&self) -> Vec<Arc<Timeline<B>>> {
        self.state.lock().timelines.values().cloned().collect()
    }

    /// Operations that memory of this kind waits for: each own queue's first, and those of other devices.
    fn awaited_by(&self, place: Place) -> Vec<QueuePosition<B>> {
        let first = |queue: Arc<Timeline<B>>| queue.first_free(place).map(|seq| Position { queue, seq });
        let mut positions: Vec<_> = self.all().into_iter().filter_map(first).collect();
        positions.extend(self.elsewhere.lock().iter().filter(|(kind, _)| *kind == place).map(|(_, at)| at.clone()));
        positions
    }

    /// Whether memory of this kind waits for work that has not been seen to finish.
    pub(crate) fn keeps_memory(&self, place: Place) -> bool {
        !self.awaited_by(place).is_empty()
    }

    /// Whether any of that work will finish without the host: it follows no shut gate and no host step.
    pub(crate) fn will_free_memory(&self, place: Place, is_any_gate_shut: bool) -> bool {
        self.awaited_by(place).iter().any(|position| position.will_finish(is_any_gate_shut))
    }

    /// Passes the events of finished operations on to the device's cache.
    pub(crate) fn release_spare_ops(&self) {
        self.all().iter().for_each(|timeline| timeline.release_spare_ops());
    }

    /// The waits that were added, and those that were skipped.
    pub(crate) fn waits(&self) -> (u64, u64) {
        let state = self.state.lock();
        let counts = state.timelines.values().map(|timeline| timeline.waits.read());
        counts.fold(state.ended_waits, |sum, count| (sum.0 + count.0, sum.1 + count.1))
    }
}
