//! Many threads, each with a queue, read the same weights and count in the same tally.

use std::sync::Barrier;

use gpu_stream::{Error, Result, prelude::*};

use crate::{
    rig::{LEN, Rig, expect, weights},
    rounds::{Round, Rounds},
};

const THREADS: usize = 64;
/// A thread checks its sum after so many launches.
const BATCH: u64 = 16;

pub fn run<B: Backend>(rig: &Rig<B>, rounds: &mut Rounds) -> Result<()> {
    let (shared, main) = (rig.upload_weights()?, rig.device.queue("main")?);
    let tally = main.zeros::<u32>(1)?.named("tally");
    main.synchronize()?;
    let start = Barrier::new(THREADS);
    let worker = |round: Round| {
        start.wait();
        let queue = rig.device.queue("worker")?;
        let (mut sum, mut added) = (queue.zeros(LEN)?, 0);
        round.repeat(|| {
            (1..BATCH).try_for_each(|_| rig.kernels.add(&queue, &shared, &mut sum))?;
            queue.launch(&rig.kernels.bump, Grid::linear(1), (&tally, BATCH as u32))?;
            added += BATCH - 1;
            expect("a thread's sum", queue.download(&sum)?.synchronize()?, weights(added)).map(|()| BATCH)
        })
    };
    let mut total = 0;
    rounds.run(&rig.device, |round| {
        let launches = std::thread::scope(|scope| {
            let threads: Vec<_> =
                (0..THREADS).map(|_| scope.spawn(|| worker(round.shared_by(THREADS as u64)))).collect();
            let join = |thread: std::thread::ScopedJoinHandle<'_, _>| {
                thread.join().unwrap_or_else(|_| Err(Error::other("a thread panicked")))
            };
            threads.into_iter().map(join).sum::<Result<u64>>()
        })?;
        total += launches;
        expect("the tally", main.download(&tally)?.synchronize()?, vec![total as u32]).map(|()| launches)
    })
}
