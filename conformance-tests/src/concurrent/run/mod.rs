//! Runs a program's threads and callbacks on a device.
//!
//! So that no program can get stuck, a step takes its leases before its locks, and a callback only tries for leases.

mod downloads;
mod parts;
mod queues;
mod rows;
mod tallies;

use std::{
    sync::{Arc, Barrier, LockResult, TryLockResult},
    thread,
};

use downloads::Downloads;
use gpu_stream::{Counters, EventKind, FixedPool, Lease, Result, backend::contain, prelude::*};
use parts::Parts;
use queues::Queues;
use tallies::Tally;

use super::{
    log::{Entry, Log},
    program::{Action, Program, Step},
};
use crate::{
    harness::{Rig, Verdict},
    kernels::Kernels,
};

/// All that the threads and callbacks share.
struct World<B: Backend> {
    program: Program,
    device: Device<B>,
    kernels: Kernels<B>,
    queues: Queues<B>,
    parts: Parts<B>,
    tallies: Vec<Tally<B>>,
    downloads: Downloads<B>,
    log: Log,
}

/// A step as it runs.
#[derive(Clone, Copy)]
struct Turn {
    step: usize,
    is_in_callback: bool,
    is_seeded: bool,
}

impl Turn {
    /// `None` if a callback finds the pool empty. The step then does without.
    fn lease<T: Send + 'static>(self, pool: &FixedPool<T>) -> Result<Option<Lease<T>>> {
        if self.is_in_callback { pool.try_acquire() } else { pool.acquire().map(Some) }
    }

    /// `None` if a callback under a seeded schedule finds the lock taken. The step is then skipped: the holder may be
    /// the thread that gave the callback its turn, which would stand still for a second.
    fn lock<G>(self, try_lock: impl FnOnce() -> TryLockResult<G>, lock: impl FnOnce() -> LockResult<G>) -> Option<G> {
        if self.is_in_callback && self.is_seeded { try_lock().ok() } else { Some(lock().unwrap()) }
    }
}

/// Gives the log, in which whatever went wrong after the set-up is an entry. The end is step 0.
pub(super) fn run<B: Backend>(rig: &Rig<B>, program: &Program) -> Verdict<Vec<Entry>> {
    // The device keeps its default queue once it has made it.
    rig.default_queue()?;
    let before = held(rig.counters());
    let (world, start) = (Arc::new(World::new(rig, program)?), Barrier::new(program.threads.len()));
    thread::scope(|scope| {
        for steps in &program.threads {
            scope.spawn(|| {
                start.wait();
                world.run_steps(steps, false);
            });
        }
    });
    finish_callbacks(rig)?;
    world.run_steps(&program.ending, false);
    while world.downloads.collect_one()? {}
    finish_callbacks(rig)?;

    let mut entries = world.log.take();
    drop(world);
    rig.synchronize()?;
    let (after, panics) = (held(rig.counters()), rig.reactor().take_panics());
    if after != before || !panics.is_empty() {
        entries.push(Entry::Failed { step: 0, why: format!("{before:?} became {after:?}, with panics {panics:?}") });
    }
    Ok(entries)
}

/// Callbacks give further callbacks.
fn finish_callbacks<B: Backend>(device: &Device<B>) -> Result<()> {
    loop {
        device.reactor().synchronize()?;
        if !device.reactor().has_work() {
            return Ok(());
        }
    }
}

fn held(counters: Counters) -> [(&'static str, usize); 7] {
    [
        ("queues", counters.queues),
        ("events", counters.held_events),
        ("leases", counters.held_leases),
        ("device bytes", counters.device_bytes),
        ("dropped device bytes", counters.device_bytes_dropped),
        ("pinned bytes", counters.pinned_bytes),
        ("dropped pinned bytes", counters.pinned_bytes_dropped),
    ]
}

impl<B: Backend> World<B> {
    fn new(rig: &Rig<B>, program: &Program) -> Verdict<Self> {
        let Kernels { add, bump, delay, trap } = &rig.kernels;
        let kernels = Kernels { add: add.clone(), bump: bump.clone(), delay: delay.clone(), trap: trap.clone() };
        let queue = rig.queue("set-up")?;
        let parts = Parts::new(&queue, &kernels, program)?;
        let tallies = program.tallies.iter().map(|plan| Tally::new(&queue, &kernels, plan)).collect::<Verdict<_>>()?;
        queue.synchronize()?;
        let (device, queues) = (queue.device(), Queues::new(rig, program)?);
        let (downloads, log) = Default::default();
        Ok(Self { program: program.clone(), device, kernels, queues, parts, tallies, downloads, log })
    }

    fn run_steps(self: &Arc<Self>, steps: &[Step], is_in_callback: bool) {
        let is_seeded = self.device.backend().stepper().is_some();
        for Step { number, action } in steps {
            let why = match contain(|| self.act(action, Turn { step: *number, is_in_callback, is_seeded })) {
                Ok(Ok(())) => continue,
                Ok(Err(failure)) => failure.to_string(),
                Err(panic) => panic.to_string(),
            };
            return self.log.push(Entry::Failed { step: *number, why });
        }
    }

    fn act(self: &Arc<Self>, action: &Action, turn: Turn) -> Verdict {
        match *action {
            Action::Work(ref op, way) => self.work(op, way, turn)?,
            Action::Stray { part, value } => self.stray(part, value, turn)?,
            Action::Update { tally, times, by_launch, way } => {
                (0..times).try_for_each(|_| self.update(tally, by_launch, way, turn))?;
            }
            Action::Look { tally, queue, fetch } => self.look(tally, queue, fetch, turn)?,
            Action::Notify { queue, ref steps } => self.notify(queue, steps.clone(), turn.step)?,
            Action::Batch { queue, ref steps } => self.queues.get(queue).batch(|_| {
                self.run_steps(steps, turn.is_in_callback);
                Ok(())
            })?,
            Action::Delay { queue, micros } => self.kernels.delay(self.queues.get(queue), micros)?,
            Action::Wait { earlier, later, follow } => self.queues.follow(earlier, self.queues.get(later), follow)?,
            Action::Collect => _ = self.downloads.collect_one()?,
            Action::SynchronizeCallbacks { queue } => {
                let (outcome, call) = self.log.timed(|| self.queues.get(queue).synchronize_callbacks());
                outcome?;
                self.log.push(Entry::CallbacksSynchronized { step: turn.step, queue, call });
            }
            Action::SynchronizeDevice => self.device.synchronize()?,
        }
        Ok(())
    }

    fn notify(self: &Arc<Self>, queue: usize, steps: Arc<[Step]>, step: usize) -> Verdict {
        let (world, work) = (self.clone(), self.device.event(EventKind::Plain)?);
        self.queues.get(queue).record(&work)?;
        let callback = move |outcome: Result<()>| {
            let is_done = outcome.and_then(|()| work.peek());
            if !matches!(is_done, Ok(true)) {
                world.log.push(Entry::Failed { step, why: format!("its callback ran, and its work is {is_done:?}") });
            }
            let ((), run) = world.log.timed(|| world.run_steps(&steps, true));
            world.log.push(Entry::CallbackRan { step, run });
        };
        let ((), call) = self.log.timed(|| self.queues.get(queue).notify(callback));
        self.log.push(Entry::Notified { step, queue, call });
        Ok(())
    }
}
