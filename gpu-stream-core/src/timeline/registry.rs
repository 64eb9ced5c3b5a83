//! All of one device's timelines.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use super::{Mark, Swept, Timeline};
use crate::{
    Backend, StreamId, StreamKind,
    order::{Clock, Frontier},
    sync::Mutex,
    token::Watchlist,
};

struct Roll<B: Backend> {
    /// Those whose queue is alive, or whose work may still run.
    timelines: BTreeMap<StreamId, Arc<Timeline<B>>>,
    /// All that the others did. It has finished, but the program may have yet to observe that.
    ended: Clock,
    ended_waits: (u64, u64),
}

pub(crate) struct Registry<B: Backend> {
    roll: Mutex<Roll<B>>,
    /// Those that keep memory or are closed. Nobody else may ever poll them.
    to_sweep: Mutex<VecDeque<Arc<Timeline<B>>>>,
}

impl<B: Backend> Registry<B> {
    pub(crate) fn new() -> Arc<Self> {
        let roll = Roll { timelines: BTreeMap::new(), ended: Clock::default(), ended_waits: (0, 0) };
        Arc::new(Self { roll: Mutex::new(roll), to_sweep: Mutex::new(VecDeque::new()) })
    }

    pub(crate) fn open(
        self: &Arc<Self>,
        frontier: Arc<Frontier>,
        kind: StreamKind,
        tokens: Arc<Watchlist>,
    ) -> Arc<Timeline<B>> {
        self.sweep_some();
        let timeline = Arc::new(Timeline::new(frontier, kind, tokens, Arc::downgrade(self)));
        self.roll.lock().timelines.insert(timeline.frontier.id, timeline.clone());
        timeline
    }

    pub(super) fn list_for_sweep(&self, timeline: Arc<Timeline<B>>) {
        self.to_sweep.lock().push_back(timeline);
    }

    /// Each call that can make litter sweeps a little more than it makes.
    pub(crate) fn sweep_some(&self) {
        self.sweep(4);
    }

    pub(crate) fn sweep_all(&self) {
        self.sweep(usize::MAX);
    }

    fn sweep(&self, most: usize) {
        let listed = self.to_sweep.lock().len();
        for _ in 0..listed.min(most) {
            let Some(timeline) = self.to_sweep.lock().pop_front() else { return };
            match timeline.sweep() {
                Swept::Busy => self.list_for_sweep(timeline),
                Swept::Clean => {}
                Swept::Ended => self.end(&timeline),
            }
        }
    }

    fn end(&self, timeline: &Arc<Timeline<B>>) {
        let last = timeline.last().filter(|last| timeline.frontier.has_completed(last.seq));
        let (added, skipped) = timeline.waits.read();
        let mut roll = self.roll.lock();
        last.iter().for_each(|last| roll.ended.join(&last.clock));
        roll.ended_waits = (roll.ended_waits.0 + added, roll.ended_waits.1 + skipped);
        roll.timelines.remove(&timeline.frontier.id);
        drop(roll);
        timeline.shed_ops();
    }

    /// The newest operation of each timeline of the chosen kinds, and the clock of all that have ended.
    pub(crate) fn snapshot(&self, is_chosen: impl Fn(StreamKind) -> bool) -> (Vec<Mark<B>>, Clock) {
        let roll = self.roll.lock();
        let chosen = roll.timelines.values().filter(|timeline| is_chosen(timeline.kind));
        (chosen.filter_map(|timeline| timeline.last()).collect(), roll.ended.clone())
    }

    pub(crate) fn len(&self) -> usize {
        self.roll.lock().timelines.len()
    }

    /// Whether memory waits for work that has not been seen to finish.
    pub(crate) fn keeps_memory(&self) -> bool {
        self.roll.lock().timelines.values().any(|timeline| timeline.keeps_memory())
    }

    /// The waits that were added, and those that were skipped.
    pub(crate) fn waits(&self) -> (u64, u64) {
        let roll = self.roll.lock();
        let counts = roll.timelines.values().map(|timeline| timeline.waits.read());
        counts.fold(roll.ended_waits, |sum, count| (sum.0 + count.0, sum.1 + count.1))
    }
}
