//! A server whose requests keep bringing batches of new shapes, sizes and foreign keys. Some repeat, and most do not.

use fastrand::Rng;
use gpu_stream::{BackendKind, Error, Foreign, Result, backend::Word, prelude::*};

use crate::{
    heap,
    rig::{LEN, Rig, expect, kind_of, weights},
    rounds::Rounds,
};

pub const SHAPES: u64 = 10_000;
/// A shape is a number of this many digits in base 4, each a kind of operation.
const DIGITS: u32 = 7;
/// The first shapes each add to some cache, which in short rounds would look like a leak.
const BEFORE_ROUNDS: u64 = 1000;
/// By this many shapes every cache is full.
const WARM: u64 = SHAPES / 2;
/// How far the heap, and device and pinned memory, may pass their peaks after that. It is 13 bytes of heap a shape.
const SLACK: [usize; 2] = [64 << 10, 256 << 10];

struct Server<'a, B: Backend> {
    rig: &'a Rig<B>,
    queue: Queue<B>,
    weights: Buffer<B, u32>,
    sum: Buffer<B, u32>,
    model: Vec<u32>,
    rng: Rng,
}

impl<B: Backend> Server<'_, B> {
    /// Works on a temporary as the digits of `shape` say, and adds it to the sum.
    fn serve(&mut self, shape: u64) -> Result<()> {
        let Self { rig, queue, weights: on_device, sum, model, rng } = self;
        queue.batch(|queue| {
            let (mut temporary, value) = (queue.zeros::<u32>(rng.usize(LEN..2000))?, rng.u32(..));
            their_fill(queue, &mut temporary, value)?;
            let (mut term, mut expected) = (temporary.slice_mut(..LEN)?, vec![value; LEN]);
            for digit in (0..DIGITS).map(|place| shape >> (2 * place) & 3) {
                match digit {
                    0 => queue.launch(&rig.kernels.bump, Grid::linear(LEN), (term.view(), value))?,
                    1 => rig.kernels.add(queue, &*on_device, term.view_mut())?,
                    2 => queue.fill(term.slice_mut(..1)?, !value)?,
                    _ => queue.upload_into(&[value, 1], term.slice_mut(..2)?)?,
                }
                match digit {
                    0 => add(&mut expected, &[value; LEN]),
                    1 => add(&mut expected, &weights(1)),
                    2 => expected[0] = !value,
                    _ => expected[..2].copy_from_slice(&[value, 1]),
                }
            }
            add(model, &expected);
            rig.kernels.add(queue, term.view(), sum)
        })
    }

    /// Waits for the sum and checks it. Gives the bytes that are then held, which do not depend on timing.
    fn answer(&self) -> Result<[usize; 2]> {
        expect("the sum", &self.queue.download(&self.sum)?.synchronize()?, &self.model)?;
        let counters = self.rig.device.counters();
        Ok([heap::bytes_in_use(), counters.device_bytes + counters.batch_bytes_cached + counters.pinned_bytes])
    }
}

fn add(sums: &mut [u32], terms: &[u32]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum = sum.wrapping_add(*term));
}

fn their_fill<B: Backend>(queue: &Queue<B>, target: &mut Buffer<B, u32>, value: u32) -> Result<()> {
    let mut work = Foreign::<(InOut<u32>,)>::new("their fill", move |(target,)| target[..LEN].fill(value));
    if kind_of::<B>() != BackendKind::Cpu {
        // SAFETY: the argument has at least that many elements.
        work = work.on(|stream, (target,)| unsafe {
            queue.device().backend().fill(stream, target.address(), Word::U32(value), LEN)
        });
    }
    // SAFETY: it fills its argument on the given stream, and the key is all else that it depends on.
    unsafe { queue.submit_foreign(work.keyed(value), (target,)) }
}

pub fn run<B: Backend>(rig: &Rig<B>, rounds: &mut Rounds) -> Result<()> {
    let (queue, before) = (rig.device.queue("server")?, rig.device.counters());
    let (weights, sum) = (rig.upload_weights()?, queue.zeros(LEN)?);
    let mut server = Server { rig, queue, weights, sum, model: vec![0; LEN], rng: Rng::with_seed(1) };
    let (mut shapes, mut peaks) = (0, [0; 2]);
    let mut next_shape = || {
        shapes += 1;
        (0..if shapes % 8 == 1 { 3 } else { 1 }).try_for_each(|_| server.serve(shapes))?;
        for ((now, peak), slack) in server.answer()?.into_iter().zip(&mut peaks).zip(SLACK) {
            if shapes <= WARM {
                *peak = now.max(*peak);
            } else if now > *peak + slack {
                return Err(Error::other(format!("a peak of {peak} bytes had grown to {now} by shape {shapes}")));
            }
        }
        Ok(1)
    };
    (0..BEFORE_ROUNDS).try_for_each(|_| next_shape().map(drop))?;
    rounds.run(&rig.device, |round| round.repeat(&mut next_shape))?;
    let after = rig.device.counters();
    expect("the shapes that were new", after.batch_misses - before.batch_misses, shapes)?;
    expect("the third runs that found a graph", after.batch_hits - before.batch_hits >= shapes / 16, true)
}
