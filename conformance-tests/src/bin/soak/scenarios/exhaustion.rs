//! Device memory is used up, and must all come back.

use gpu_stream::{Error, Place, Result, prelude::*};

use crate::{
    rig::{LEN, Rig, expect},
    rounds::Rounds,
};

pub const CYCLES: u64 = 2;
/// Each buffer is this fraction of the device's memory.
const PARTS: usize = 16;

/// Allocates until that is refused. Each buffer starts with its number.
fn exhaust<B: Backend>(queue: &Queue<B>) -> Result<Vec<Buffer<B, u32>>> {
    let len = queue.device().info().memory / PARTS / size_of::<u32>();
    let mut buffers = Vec::new();
    // A device may have a little more than it says, but not twice as much.
    while buffers.len() < 2 * PARTS {
        let mut buffer = match queue.zeros::<u32>(len) {
            Err(Error::OutOfMemory { place: Place::Device, .. }) if !buffers.is_empty() => return Ok(buffers),
            outcome => outcome?,
        };
        queue.fill(buffer.slice_mut(..LEN)?, buffers.len() as u32 + 1)?;
        buffers.push(buffer);
    }
    Err(Error::other("memory never ran out"))
}

fn expect_intact<B: Backend>(queue: &Queue<B>, buffers: &[Buffer<B, u32>]) -> Result<()> {
    buffers.iter().zip(1..).try_for_each(|(buffer, number)| {
        let start = queue.download(buffer.slice(..2 * LEN)?)?.synchronize()?;
        expect("a buffer's start in full memory", start, [[number; LEN], [0; LEN]].concat())
    })
}

/// One buffer less is allowed for, as the driver takes memory of its own.
fn expect_recovered(how: &str, before: usize, after: usize) -> Result<()> {
    if after + 1 >= before {
        return Ok(());
    }
    Err(Error::other(format!("{before} buffers fitted at first, and only {after} {how}")))
}

pub fn run<B: Backend>(rig: &Rig<B>, rounds: &mut Rounds) -> Result<()> {
    let (first, second) = (rig.device.queue("first")?, rig.device.queue("second")?);

    let mut buffers = exhaust(&first)?;
    let fitted = buffers.len();
    expect_intact(&first, &buffers)?;
    rig.kernels.delay(&first, 20_000)?;
    buffers.drain(..).try_for_each(|mut buffer| first.fill(buffer.slice_mut(..2 * LEN)?, u32::MAX))?;
    let buffers = exhaust(&first)?;
    expect_recovered("once they were dropped with work in flight", fitted, buffers.len())?;
    expect_intact(&first, &buffers)?;
    rounds.set_count(1);

    drop(buffers);
    let buffers = exhaust(&second)?;
    expect_recovered("on another queue", fitted, buffers.len())?;
    expect_intact(&second, &buffers)?;
    rounds.set_count(CYCLES);
    Ok(())
}
