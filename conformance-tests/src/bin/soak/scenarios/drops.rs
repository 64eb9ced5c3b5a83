//! One of everything is dropped in a random order, partly on other threads, while its work is in flight.

use std::sync::mpsc::{self, Receiver};

use fastrand::Rng;
use gpu_stream::{Error, EventKind, Result, prelude::*};

use crate::{
    rig::{LEN, Rig, expect, weights},
    rounds::Rounds,
};

/// What the last callback looks at.
#[derive(Clone, Copy)]
pub enum Witness {
    /// The work's result. That keeps the device alive until then.
    Values,
    /// Only that the work succeeded.
    Outcome,
}

/// Work that has yet to run, and all that it was submitted with.
pub struct InFlight {
    pub objects: Vec<Box<dyn Send>>,
    verdict: Receiver<Result<()>>,
}

impl InFlight {
    /// All the work follows what `first` has queued already.
    pub fn submit<B: Backend>(rig: &Rig<B>, first: Queue<B>, witness: Witness) -> Result<Self> {
        let (device, kernel) = (rig.device.clone(), rig.kernels.add.clone());
        let (pool, event) = (device.queue_pool(2, "pooled")?, device.event(EventKind::Plain)?);
        let (mut source, mut result) = (device.pinned::<u32>(LEN)?, device.pinned::<u32>(LEN)?);
        source.write()?.copy_from_slice(&weights(1));
        let (mut input, mut sum) = (first.zeros(LEN)?, first.zeros(LEN)?);
        first.copy(&source, &mut input)?;
        let guard = source.read()?.into_owned();
        first.record(&event)?;

        let recorder = device.record_graph();
        rig.kernels.add(&recorder.queue("recorded")?, &input, &mut sum)?;
        let graph = recorder.finish()?;
        let lease = pool.acquire()?;
        lease.wait(&event)?;
        lease.launch(&kernel, Grid::linear(LEN), (&input, &mut sum))?;
        lease.replay(&graph)?;
        lease.copy(&sum, &mut result)?;
        let (download, token) = (lease.download(&sum)?, lease.token()?);
        token.hold_lease(pool.acquire()?);
        let part = sum.split_off(LEN / 2)?;

        let (sender, verdict) = mpsc::channel();
        let result = matches!(witness, Witness::Values).then_some(result);
        lease.notify(move |outcome| {
            let check = |result: Pinned<B, u32>| expect("the sum", &result.read()?[..], &weights(2));
            // The receiver is gone only if the process is about to exit.
            let _ = sender.send(outcome.and_then(|()| result.map_or(Ok(()), check)));
        });
        macro_rules! boxed {
            ($($object:ident),*) => { vec![$(Box::new($object) as Box<dyn Send>),*] };
        }
        let objects =
            boxed![device, first, kernel, pool, event, source, input, sum, part, guard, graph, lease, download, token];
        Ok(Self { objects, verdict })
    }

    fn drop_objects(&mut self, rng: &mut Rng) -> Result<()> {
        rng.shuffle(&mut self.objects);
        for object in self.objects.drain(..) {
            if rng.u8(..4) == 0 {
                std::thread::spawn(|| drop(object)).join().map_err(|_| Error::other("a drop panicked"))?;
            }
        }
        Ok(())
    }

    fn verdict(self) -> Result<()> {
        self.verdict.recv().map_err(|_| Error::other("a callback was dropped without running"))?
    }
}

/// The gate opens only after the last drop, so a drop that waits for the device hangs.
pub fn behind_a_gate<B: Backend>(rig: &Rig<B>, rounds: &mut Rounds) -> Result<()> {
    let mut rng = Rng::with_seed(2);
    let mut once = || {
        let (queue, gate) = (rig.device.queue("gated")?, rig.device.gate()?);
        queue.hold(&gate)?;
        let mut work = InFlight::submit(rig, queue, Witness::Values)?;
        work.drop_objects(&mut rng)?;
        expect("whether the callback passed a shut gate", work.verdict.try_recv().is_ok(), false)?;
        gate.open();
        work.verdict()?;
        rig.device.reactor().synchronize().map(|()| 1)
    };
    rounds.run(&rig.device, |round| round.repeat(&mut once))
}

/// Each order has a device of its own. A slow kernel stands in for the gate, as the teardown of one device would
/// wait for the next one's.
pub fn with_the_device<B: Backend>(rig: &Rig<B>, rounds: &mut Rounds) -> Result<()> {
    let mut rng = Rng::with_seed(3);
    let mut once = || {
        let own = Rig::<B>::open(rig.device.waits())?;
        let queue = own.device.queue("slow")?;
        own.kernels.delay(&queue, 20_000)?;
        let mut work = InFlight::submit(&own, queue, if rng.bool() { Witness::Values } else { Witness::Outcome })?;
        work.objects.push(Box::new(own));
        work.drop_objects(&mut rng)?;
        work.verdict().map(|()| 1)
    };
    rounds.run(&rig.device, |round| round.repeat(&mut once))
}
