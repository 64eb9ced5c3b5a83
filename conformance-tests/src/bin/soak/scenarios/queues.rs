//! A chain of queues, each dropped while its work is in flight.

use gpu_stream::{Backend, Result};

use crate::{
    rig::{LEN, Rig, expect, weights},
    rounds::Rounds,
};

/// Nothing else holds back a host that makes new queues, so it synchronizes after so many.
const BATCH: u64 = 32;

pub fn run<B: Backend>(rig: &Rig<B>, rounds: &mut Rounds) -> Result<()> {
    let shared = rig.upload_weights()?;
    let mut previous = rig.device.queue("first")?;
    let (mut sum, mut added) = (previous.zeros(LEN)?.named("sum"), 0);
    rounds.run(&rig.device, |round| {
        round.repeat(|| {
            for _ in 0..BATCH {
                let queue = rig.device.queue("short-lived")?;
                rig.order(&previous, &queue)?;
                rig.kernels.add(&queue, &shared, &mut sum)?;
                previous = queue;
            }
            added += BATCH;
            expect("the sum", previous.download(&sum)?.synchronize()?, weights(added)).map(|()| BATCH)
        })
    })
}
