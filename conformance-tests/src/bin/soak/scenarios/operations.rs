//! Random launches, fills and copies on buffers that move from queue to queue, beside a model on the host.

use std::ops::Range;

use fastrand::Rng;
use gpu_stream::{Result, prelude::*};

use crate::{
    rig::{LEN, Rig, expect, weights},
    rounds::Rounds,
};

const QUEUES: usize = 4;
/// A lane moves on to the next queue after so many operations.
const TURN: u64 = 64;
/// They fill the caches of batches, which in short rounds would look like a leak.
const TURNS_BEFORE_ROUNDS: usize = 40;

/// A buffer, and what it must hold.
struct Modelled<B: Backend> {
    buffer: Buffer<B, u32>,
    model: Vec<u32>,
}

impl<B: Backend> Modelled<B> {
    fn zeros(queue: &Queue<B>) -> Result<Self> {
        Ok(Self { buffer: queue.zeros(LEN)?, model: vec![0; LEN] })
    }

    fn add(&mut self, rig: &Rig<B>, queue: &Queue<B>, source: &Self, range: Range<usize>) -> Result<()> {
        range.clone().for_each(|index| self.model[index] = self.model[index].wrapping_add(source.model[index]));
        rig.kernels.add(queue, source.buffer.slice(range.clone())?, self.buffer.slice_mut(range)?)
    }
}

/// Nothing overwrites `sum`, so an error in it stays until it is checked.
struct Lane<B: Backend> {
    queue: usize,
    scratch: Modelled<B>,
    sum: Modelled<B>,
}

impl<B: Backend> Lane<B> {
    fn submit_one(
        &mut self,
        rig: &Rig<B>,
        queue: &Queue<B>,
        shared: &Modelled<B>,
        rng: &mut Rng,
        value: u32,
    ) -> Result<()> {
        let Self { scratch, sum, .. } = self;
        let range = if rng.u8(..8) == 0 { rng.usize(..LEN / 2)..rng.usize(LEN / 2..=LEN) } else { 0..LEN };
        match rng.u8(..16) {
            0 => {
                scratch.model[range.clone()].fill(value);
                queue.fill(scratch.buffer.slice_mut(range)?, value)
            }
            1 => {
                scratch.model[range.clone()].copy_from_slice(&shared.model[range.clone()]);
                queue.copy(shared.buffer.slice(range.clone())?, scratch.buffer.slice_mut(range)?)
            }
            2..5 => {
                scratch.model[range.clone()].iter_mut().for_each(|element| *element = element.wrapping_add(value));
                queue.launch(&rig.kernels.bump, Grid::linear(range.len()), (scratch.buffer.slice(range)?, value))
            }
            5..9 => scratch.add(rig, queue, shared, range),
            _ => sum.add(rig, queue, scratch, range),
        }
    }
}

pub fn run<B: Backend>(rig: &Rig<B>, rounds: &mut Rounds) -> Result<()> {
    run_turns(rig, rounds, |lane, queue, shared, rng| {
        (0..TURN).try_for_each(|_| {
            let value = rng.u32(..);
            lane.submit_one(rig, queue, shared, rng, value)
        })
    })
}

/// Each turn is a batch. Most are of a few shapes, and patch a graph that another lane's buffers were in.
pub fn in_batches<B: Backend>(rig: &Rig<B>, rounds: &mut Rounds) -> Result<()> {
    let hits = rig.device.counters().batch_hits;
    run_turns(rig, rounds, |lane, queue, shared, rng| {
        let mut shape = Rng::with_seed(if rng.u8(..16) == 0 { rng.u64(..) } else { rng.u64(..3) });
        queue.batch(|queue| {
            lane.scratch = Modelled::zeros(queue)?;
            (0..TURN).try_for_each(|_| lane.submit_one(rig, queue, shared, &mut shape, rng.u32(..)))
        })
    })?;
    expect("whether any batch ran from the cache", rig.device.counters().batch_hits > hits, true)
}

/// `turn` submits a lane's operations to its next queue.
fn run_turns<B: Backend>(
    rig: &Rig<B>,
    rounds: &mut Rounds,
    turn: impl Fn(&mut Lane<B>, &Queue<B>, &Modelled<B>, &mut Rng) -> Result<()>,
) -> Result<()> {
    let shared = Modelled { buffer: rig.upload_weights()?, model: weights(1) };
    let (mut queues, mut lanes, mut rng) = (Vec::new(), Vec::new(), Rng::with_seed(1));
    for index in 0..QUEUES {
        let queue = rig.device.queue(format!("queue {index}"))?;
        lanes.push(Lane { queue: index, scratch: Modelled::zeros(&queue)?, sum: Modelled::zeros(&queue)? });
        queues.push(queue);
    }
    let mut turn_of_each = |lanes: &mut [Lane<B>]| {
        for lane in lanes {
            let next = (lane.queue + 1) % QUEUES;
            rig.order(&queues[lane.queue], &queues[next])?;
            lane.queue = next;
            turn(lane, &queues[next], &shared, &mut rng)?;
        }
        Ok(TURN * QUEUES as u64)
    };
    (0..TURNS_BEFORE_ROUNDS).try_for_each(|_| turn_of_each(&mut lanes).map(drop))?;
    rounds.run(&rig.device, |round| {
        let count = round.repeat(|| turn_of_each(&mut lanes))?;
        for Lane { queue, sum, .. } in &lanes {
            expect("a lane's sum", &queues[*queue].download(&sum.buffer)?.synchronize()?, &sum.model)?;
        }
        Ok(count)
    })
}
