//! A host that allocates, uploads, launches and drops, and learns nothing of the device until the very end.

use gpu_stream::{Backend, Result};

use crate::{
    rig::{LEN, Rig, expect, weights},
    rounds::Rounds,
};

/// Enough for the warm-up to fill a stream, and for one event a step to exceed the allowance.
const STEPS: u64 = 400;
const OPERATIONS_A_STEP: u64 = 4;

pub fn run<B: Backend>(rig: &Rig<B>, rounds: &mut Rounds) -> Result<()> {
    let (copy, compute) = (rig.device.queue("copy")?, rig.device.queue("compute")?);
    let (values, mut sum, mut added) = (weights(1), compute.zeros(LEN)?.named("sum"), 0);
    rounds.run(&rig.device, |round| {
        round.repeat(|| {
            for _ in 0..STEPS {
                let (input, mut scratch) = (copy.upload(&values)?, compute.zeros(LEN)?);
                rig.order(&copy, &compute)?;
                rig.kernels.add(&compute, &input, &mut scratch)?;
                rig.kernels.add(&compute, &scratch, &mut sum)?;
            }
            added += STEPS;
            Ok(STEPS * OPERATIONS_A_STEP)
        })
    })?;
    expect("the sum", compute.download(&sum)?.synchronize()?, weights(added))
}
