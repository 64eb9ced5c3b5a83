//! Work on parts, each under its mutex.

use std::{
    collections::BTreeSet,
    sync::{Mutex, MutexGuard},
};

use gpu_stream::{Error, EventKind, FixedPool, Graph, Lease, Result, prelude::*};

use super::{
    Turn, World,
    downloads::{Started, Wanted},
};
use crate::{
    concurrent::{
        cells::{ALL, Size, rows},
        log::{Entry, Seen},
        program::{Fetch, Follow, Mode, Op, Program, Span, Way},
    },
    harness::Verdict,
    kernels::Kernels,
};

const STRAY: &str = "stray";

pub(super) struct Parts<B: Backend> {
    parts: Vec<Mutex<Part<B>>>,
    graphs: Vec<Graph<B>>,
    pinned: FixedPool<Pinned<B, u32>>,
}

pub(super) struct Part<B: Backend> {
    pub(super) buffer: Buffer<B, u32>,
    pub(super) size: Size,
    /// Under Strict, a shared queue that follows all work on it, but for the stray fill.
    last: Option<usize>,
    stray: Option<Queue<B>>,
}

/// The parts that a step has locked, at their indices.
struct Locked<'a, B: Backend>(Vec<Option<MutexGuard<'a, Part<B>>>>);

impl<B: Backend> Parts<B> {
    pub(super) fn new(queue: &Queue<B>, kernels: &Kernels<B>, program: &Program) -> Verdict<Self> {
        let (device, mut parts) = (queue.device(), Vec::new());
        for plans in program.parts.chunk_by(|_, next| next.adjoins) {
            let whole = queue.zeros(plans.iter().map(|plan| plan.size.len()).sum())?;
            let mut rest = whole.named(format!("parts from {}", parts.len()));
            for plan in plans {
                let next = rest.split_off(plan.size.len())?;
                let buffer = std::mem::replace(&mut rest, next);
                parts.push(Mutex::new(Part { buffer, size: plan.size, last: None, stray: None }));
            }
        }
        let mut this = Self { parts, graphs: Vec::new(), pinned: device.pinned_pool(2, Size::Small.len())? };
        for ops in &program.graphs {
            let recorder = device.record_graph();
            let queues = [recorder.queue("even")?, recorder.queue("odd")?];
            for (op, queue) in ops.iter().zip(queues.iter().cycle()) {
                if program.mode != Mode::Auto {
                    queue.wait_for(&queues)?;
                }
                Locked(this.parts.iter().map(|part| part.lock().ok()).collect())
                    .submit_recordable(queue, kernels, op)?;
            }
            this.graphs.push(recorder.finish()?);
        }
        Ok(this)
    }

    /// In the order of their indices, so that two steps cannot wait for each other.
    fn lock(&self, indices: BTreeSet<usize>, turn: Turn) -> Option<Locked<'_, B>> {
        let mut locked: Vec<_> = self.parts.iter().map(|_| None).collect();
        for index in indices {
            let part = &self.parts[index];
            locked[index] = Some(turn.lock(|| part.try_lock(), || part.lock())?);
        }
        Some(Locked(locked))
    }
}

impl<B: Backend> Locked<'_, B> {
    fn part(&mut self, index: usize) -> &mut Part<B> {
        self.0[index].as_mut().expect("the step has locked it")
    }

    fn all(&mut self) -> impl Iterator<Item = &mut Part<B>> {
        self.0.iter_mut().flatten().map(|part| &mut **part)
    }

    fn pair(&mut self, source: usize, target: usize) -> [&mut Part<B>; 2] {
        let parts = self.0.get_disjoint_mut([source, target]).expect("they are two parts");
        parts.map(|part| &mut **part.as_mut().expect("the step has locked it"))
    }

    fn target(&mut self, span: &Span) -> Result<gpu_stream::ViewMut<'_, B, u32>> {
        let part = self.part(span.part);
        part.buffer.slice_mut(part.size.elements(&span.cells))
    }

    fn submit_recordable(&mut self, queue: &Queue<B>, kernels: &Kernels<B>, op: &Op) -> Result<()> {
        match op {
            Op::Fill { to, value } => queue.fill(self.target(to)?, *value),
            Op::Bump { to, amount } => {
                let target = self.target(to)?;
                queue.launch(&kernels.bump, Grid::linear(target.len()), (target.view(), *amount))
            }
            Op::Add { from, to } | Op::Copy { from, to } => {
                let [source, target] = self.pair(*from, to.part);
                let (source, elements) =
                    (source.buffer.slice(source.size.elements(&to.cells))?, target.size.elements(&to.cells));
                let target = target.buffer.slice_mut(elements)?;
                if matches!(op, Op::Add { .. }) {
                    kernels.add(queue, source, target)
                } else {
                    queue.copy(source, target)
                }
            }
            Op::FillBytes { to, byte } => queue.fill(self.target(to)?.cast()?, *byte),
            Op::Copy2d { from, to } => {
                let [source, target] = self.pair(*from, to.part);
                queue.copy_2d(source.rows(&to.cells)?, target.rows_mut(&to.cells)?)
            }
            _ => unreachable!("{op:?} cannot be recorded"),
        }
    }
}

impl<B: Backend> World<B> {
    pub(super) fn work(&self, op: &Op, way: Way, turn: Turn) -> Verdict {
        let (lane, seen) = (self.queues.lane(way, turn)?, Seen::default());
        let is_pinned = matches!(op, Op::Upload { is_pinned: true, .. } | Op::Download { fetch: Fetch::Pinned, .. });
        let mut pinned = if is_pinned { turn.lease(&self.parts.pinned)? } else { None };
        let uploaded = self.await_upload(op, way)?;
        let Some(mut locked) = self.parts.lock(self.program.parts_of(op), turn) else { return Ok(()) };
        let mut after: Vec<_> = locked.all().filter_map(|part| part.last.replace(way.queue)).collect();
        after.extend(uploaded.is_some().then_some(way.queue));
        let strays: Vec<_> = locked.all().filter_map(|part| part.stray.take()).collect();
        let started = self.queues.submit(lane, &after, |queue| {
            // Each stray fill is of a whole part, so it conflicts with any operation, until that one is waited for.
            for stray in &strays {
                // The library may learn here that the fill has finished. The program does not.
                let filled = stray.event(EventKind::Plain)?;
                stray.record(&filled)?;
                filled.peek()?;
                match self.submit(queue, op, &mut locked, &mut pinned, uploaded.as_ref(), &seen) {
                    Err(Error::Race(race)) if race.earlier.queue_name() == Some(STRAY) => queue.wait_for([stray])?,
                    Err(other) => Err(other)?,
                    Ok(_) => panic!("a wait was left out, and no race was reported"),
                }
            }
            Ok(self.submit(queue, op, &mut locked, &mut pinned, uploaded.as_ref(), &seen)?)
        })?;
        self.log.push(Entry::Work { step: turn.step, op: op.clone(), seen });
        drop(locked);
        Ok(self.downloads.finish(started)?)
    }

    /// The buffer that an [`Op::UploadAsync`] copies from. No lock is held meanwhile, as a callback may want it.
    fn await_upload(&self, op: &Op, way: Way) -> Result<Option<Buffer<B, u32>>> {
        let Op::UploadAsync { to, base } = op else { return Ok(None) };
        let values = self.program.parts[to.part].size.spell(to.cells.clone(), |cell| base + cell as u32);
        Ok(Some(pollster::block_on(self.queues.get(way.queue).upload_async(values))?))
    }

    pub(super) fn stray(&self, index: usize, value: u32, turn: Turn) -> Verdict {
        let Some(mut locked) = self.parts.lock([index].into(), turn) else { return Ok(()) };
        let (queue, part) = (self.device.queue(STRAY)?, locked.part(index));
        part.last.map_or(Ok(()), |last| self.queues.follow(last, &queue, Follow::WaitFor))?;
        queue.wait_for(&part.stray)?;
        queue.fill(&mut part.buffer, value)?;
        part.stray = Some(queue);
        let op = Op::Fill { to: Span { part: index, cells: ALL }, value };
        self.log.push(Entry::Work { step: turn.step, op, seen: Seen::default() });
        Ok(())
    }

    fn submit(
        &self,
        queue: &Queue<B>,
        op: &Op,
        locked: &mut Locked<'_, B>,
        pinned: &mut Option<Lease<Pinned<B, u32>>>,
        uploaded: Option<&Buffer<B, u32>>,
        seen: &Seen,
    ) -> Result<Option<Started<B>>> {
        match op {
            Op::Upload { to, base, .. } | Op::AddUpload { to, base } => {
                let values = locked.part(to.part).size.spell(to.cells.clone(), |cell| base + cell as u32);
                if matches!(op, Op::AddUpload { .. }) {
                    self.kernels.add(queue, &queue.upload(&values)?, locked.target(to)?)?;
                } else if let Some(staging) = pinned {
                    staging.write()?[..values.len()].copy_from_slice(&values);
                    queue.copy(staging.slice(..values.len())?, locked.target(to)?)?;
                    // Under Strict, this is all that orders the next holder's write.
                    queue.token()?.hold_lease(pinned.take().expect("it was just used"));
                } else {
                    queue.upload_into(&values, locked.target(to)?)?;
                }
            }
            Op::Download { from, fetch } => {
                let Part { buffer, size, .. } = locked.part(from.part);
                let wanted = Wanted { size: *size, cells: from.cells.clone(), seen: seen.clone() };
                let Some(staging) = pinned else { return wanted.start(queue, buffer, *fetch) };
                let source = buffer.slice(size.elements(&from.cells))?;
                queue.copy(source, staging.slice_mut(..source.len())?)?;
                if self.program.mode != Mode::Auto {
                    queue.synchronize()?;
                }
                wanted.deliver(&staging.read()?);
            }
            Op::UploadAsync { to, .. } => queue.copy(uploaded.expect("it was awaited"), locked.target(to)?)?,
            Op::Upload2d { to, base } => {
                let part = locked.part(to.part);
                let values = part.size.spell(rows(&to.cells), |cell| base + cell as u32);
                let target = part.rows_mut(&to.cells)?;
                queue.upload_2d(&values, target.width(), target)?;
            }
            Op::Download2d { from } => {
                let part = locked.part(from.part);
                let source = part.rows(&from.cells)?;
                let mut elements = vec![0; source.width() * source.height()];
                queue.download_2d(source, &mut elements, source.width())?;
                seen.set(part.size.read(rows(&from.cells), &elements)).expect("a download is collected once");
            }
            Op::CopyPages { from, to } => {
                let [source, target] = locked.pair(*from, to.part);
                target.copy_pages(queue, source, &to.cells)?;
            }
            Op::Replay { graph } => queue.replay(&self.parts.graphs[*graph])?,
            _ => locked.submit_recordable(queue, &self.kernels, op)?,
        }
        Ok(None)
    }
}
