//! Updates of tallies, and looks at them, which the host leaves unordered as far as it may.

use std::sync::{Mutex, RwLock};

use gpu_stream::{Graph, prelude::*};

use super::{Turn, World, downloads::Wanted};
use crate::{
    concurrent::{
        cells::{ALL, Size},
        log::{Entry, Seen},
        program::{Counting, Fetch, Mode, Route, TallyPlan, Way},
    },
    harness::Verdict,
    kernels::Kernels,
};

pub(super) struct Tally<B: Backend> {
    /// What a look downloads.
    shown: Buffer<B, u32>,
    size: Size,
    /// For [`Counting::Uploads`]: the buffer that the graph copies from, and the number in it.
    uploaded: Option<Mutex<(Buffer<B, u32>, u32)>>,
    graph: Graph<B>,
    /// Under Strict, an update away from home shares this until home follows it, and a look takes it alone.
    away: RwLock<()>,
}

impl<B: Backend> Tally<B> {
    pub(super) fn new(queue: &Queue<B>, kernels: &Kernels<B>, plan: &TallyPlan) -> Verdict<Self> {
        let is_uploaded = plan.counting == Counting::Uploads;
        let size = if is_uploaded { Size::Small } else { plan.size };
        let mut shown = queue.zeros(size.len())?.named("tally");
        let source =
            if is_uploaded { queue.zeros(plan.size.len())? } else { queue.upload(&vec![1; Size::Small.len()])? };
        let recorder = queue.device().record_graph();
        let queues = [recorder.queue("first")?, recorder.queue("second")?, recorder.queue("third")?];
        for (cell, queue) in ALL.filter(|cell| plan.counts_in(*cell)).zip(queues.iter().cycle()) {
            let cells = cell..cell + 1;
            let target = shown.slice_mut(size.elements(&cells))?;
            match plan.counting {
                Counting::Bumps => queue.launch(&kernels.bump, Grid::linear(target.len()), (target.view(), 1))?,
                Counting::Adds => kernels.add(queue, source.slice(..target.len())?, target)?,
                Counting::Uploads => queue.copy(source.slice(plan.size.elements(&cells))?, target)?,
            }
        }
        let uploaded = is_uploaded.then(|| Mutex::new((source, 0)));
        Ok(Self { shown, size, uploaded, graph: recorder.finish()?, away: RwLock::default() })
    }
}

impl<B: Backend> World<B> {
    pub(super) fn update(&self, index: usize, by_launch: bool, way: Way, turn: Turn) -> Verdict {
        let (tally, plan, lane) = (&self.tallies[index], self.program.tallies[index], self.queues.lane(way, turn)?);
        let is_away = self.program.mode != Mode::Auto && (way.queue, way.route) != (plan.home, Route::Direct);
        let away = is_away.then(|| turn.lock(|| tally.away.try_read(), || tally.away.read()));
        let uploaded = tally.uploaded.as_ref().map(|it| turn.lock(|| it.try_lock(), || it.lock()));
        if matches!(away, Some(None)) || matches!(uploaded, Some(None)) {
            return Ok(());
        }
        let (outcome, call) = self.log.timed(|| {
            self.queues.submit(lane, &[plan.home], |queue| {
                if let Some(mut uploaded) = uploaded.flatten() {
                    let (buffer, count) = &mut *uploaded;
                    *count += 1;
                    queue.upload_into(&[*count].repeat(buffer.len()), buffer)?;
                } else if by_launch {
                    queue.launch(&self.kernels.bump, Grid::linear(tally.shown.len()), (&tally.shown, 1))?;
                } else {
                    queue.replay(&tally.graph)?;
                }
                Ok(())
            })
        });
        outcome?;
        if is_away {
            self.queues.follow(way.queue, self.queues.get(plan.home), way.follow)?;
        }
        self.log.push(Entry::Update { tally: index, call });
        Ok(())
    }

    pub(super) fn look(&self, index: usize, queue: usize, fetch: Fetch, turn: Turn) -> Verdict {
        let (tally, queue, seen) = (&self.tallies[index], self.queues.get(queue), Seen::default());
        let may_be_away = self.program.mode != Mode::Auto && self.program.tallies[index].counting == Counting::Bumps;
        let away = may_be_away.then(|| turn.lock(|| tally.away.try_write(), || tally.away.write()));
        if matches!(away, Some(None)) {
            return Ok(());
        }
        let (started, call) = self.log.timed(|| {
            if tally.uploaded.is_some() {
                queue.replay(&tally.graph)?;
            }
            Wanted { size: tally.size, cells: ALL, seen: seen.clone() }.start(queue, &tally.shown, fetch)
        });
        drop(away);
        self.downloads.finish(started?)?;
        self.log.push(Entry::Look { step: turn.step, tally: index, call, seen });
        Ok(())
    }
}
