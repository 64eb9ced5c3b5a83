//! Waves of tokens, downloads and acquires that are all pending at once behind a gate. Every second one is aborted.

use std::{pin::Pin, sync::Arc, time::Instant};

use gpu_stream::{Error, FixedPool, Result, prelude::*};
use tokio::{runtime::Runtime, sync::Semaphore, task::JoinHandle};

use crate::{
    rig::{Rig, expect},
    rounds::Rounds,
};

pub const FULL_WAVE: u64 = 100_000;
const SMALL_WAVE: u64 = 500;
/// Few enough that the stream takes a whole wave's operations while the gate is shut.
const DOWNLOAD_EVERY: u64 = 2_000;
const ACQUIRE_EVERY: u64 = 100;
const LEASES: usize = 2;

type Waiter = Pin<Box<dyn Future<Output = Result<()>> + Send>>;

struct Waves<'a, B: Backend> {
    rig: &'a Rig<B>,
    runtime: Runtime,
    queue: Queue<B>,
    pool: FixedPool<usize>,
    counter: Buffer<B, u32>,
    bumps: u32,
    /// Each token keeps a clone.
    kept: Arc<()>,
}

impl<'a, B: Backend> Waves<'a, B> {
    fn new(rig: &'a Rig<B>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(4).build().map_err(Error::other)?;
        let (queue, pool) = (rig.device.queue("gated")?, FixedPool::new(0..LEASES, rig.device.reactor()));
        Ok(Self { rig, runtime, counter: queue.zeros(1)?, queue, pool, bumps: 0, kept: Arc::new(()) })
    }

    /// Each kind comes in pairs, so that one of the two is aborted.
    fn waiter(&mut self, index: u64) -> Result<Waiter> {
        if index % DOWNLOAD_EVERY < 2 {
            self.queue.launch(&self.rig.kernels.bump, Grid::linear(1), (&self.counter, 1))?;
            self.bumps += 1;
            let (download, bumps) = (self.queue.download(&self.counter)?, self.bumps);
            Ok(Box::pin(async move { expect("an awaited download", download.await?, vec![bumps]) }))
        } else if index % ACQUIRE_EVERY < 2 {
            let acquire = self.pool.acquire_async();
            Ok(Box::pin(async { acquire.await.map(drop) }))
        } else {
            let token = self.queue.token()?;
            token.keep(self.kept.clone());
            Ok(Box::pin(token))
        }
    }

    /// Adds a permit to `polled` at the first poll.
    fn spawn(&self, mut waiter: Waiter, polled: &Arc<Semaphore>) -> JoinHandle<Result<()>> {
        let mut polled = Some(polled.clone());
        self.runtime.spawn(std::future::poll_fn(move |context| {
            let poll = waiter.as_mut().poll(context);
            polled.take().into_iter().for_each(|polled| polled.add_permits(1));
            poll
        }))
    }

    fn wave(&mut self, size: u64) -> Result<()> {
        let (gate, polled) = (self.rig.device.gate()?, Arc::new(Semaphore::new(0)));
        self.queue.hold(&gate)?;
        for _ in 0..LEASES {
            self.queue.token()?.hold_lease(self.pool.acquire()?);
        }
        let (mut doomed, mut spared) = (Vec::new(), Vec::new());
        for index in 0..size {
            let waiter = self.waiter(index)?;
            let tasks = if index.is_multiple_of(2) { &mut doomed } else { &mut spared };
            tasks.push(self.spawn(waiter, &polled));
        }
        self.runtime.block_on(async {
            drop(polled.acquire_many(size as u32).await.map_err(Error::other)?);
            doomed.iter().for_each(JoinHandle::abort);
            for task in doomed {
                expect("whether a task was cancelled", task.await.is_err_and(|error| error.is_cancelled()), true)?;
            }
            expect("the tasks that passed a shut gate", spared.iter().filter(|task| task.is_finished()).count(), 0)?;
            gate.open();
            for task in spared {
                task.await.map_err(Error::other)??;
            }
            Result::<()>::Ok(())
        })?;
        self.rig.device.reactor().synchronize()?;
        expect("the values that tokens still keep", Arc::strong_count(&self.kept) - 1, 0)?;
        expect("the free leases", self.pool.available(), LEASES)
    }
}

pub fn in_waves<B: Backend>(rig: &Rig<B>, rounds: &mut Rounds) -> Result<()> {
    let mut waves = Waves::new(rig)?;
    rounds.run(&rig.device, |round| round.repeat(|| waves.wave(SMALL_WAVE).map(|()| SMALL_WAVE)))
}

/// Ever larger waves, for as long as the next one should fit in the time.
pub fn at_once<B: Backend>(rig: &Rig<B>, rounds: &mut Rounds) -> Result<()> {
    let (mut waves, start) = (Waves::new(rig)?, Instant::now());
    for size in [FULL_WAVE / 64, FULL_WAVE / 16, FULL_WAVE / 4, FULL_WAVE] {
        waves.wave(size)?;
        rounds.set_count(size);
        if start.elapsed() * 4 > rounds.share {
            break;
        }
    }
    Ok(())
}
