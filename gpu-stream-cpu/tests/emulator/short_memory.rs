//! What allocations and large transfers do when memory is short, and how much the pinned cache keeps.

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use gpu_stream_core::{
    Device, Error, Grid, KernelDef, Place, Queue, Result, Shared, Stream, StreamOptions, backend::poll_until,
};
use gpu_stream_cpu::Cpu;

use crate::support::{Log, device, launch, threads};

const MIB: usize = 1 << 20;
/// The `u32`s in one slot of a transfer.
const SLOT: usize = 2 * MIB / 4;

#[test]
fn an_allocation_waits_for_running_work_however_slow() -> Result<()> {
    let (device, log) = (device(threads(2).memory(MIB)), Log::default());
    let (quick, slow, shared) = (device.queue("quick")?, device.queue("slow")?, log.clone());
    launch(&slow, move || shared.wait_for(1))?;
    drop(slow.zeros::<u8>(MIB)?);
    let (sender, outcome) = mpsc::channel();
    thread::spawn(move || sender.send(quick.zeros::<u8>(MIB).map(drop)));
    // Longer than an allocation waits for work that is behind a gate. A slow machine cannot fail this.
    assert!(matches!(outcome.recv_timeout(Duration::from_millis(1500)), Err(RecvTimeoutError::Timeout)));
    log.note("released");
    outcome.recv().unwrap()
}

/// Leaves no device memory, and calls `meanwhile` once `transfer` has gone as far as it can behind a gate.
fn without_memory(
    device: &Device<Cpu>,
    transfer: impl FnOnce(&Queue<Cpu>) -> Result<()> + Send,
    meanwhile: impl FnOnce() -> Result<()>,
) -> Result<()> {
    device.backend().cap_memory(Place::Device, device.counters().device_bytes);
    // With this budget, a transfer that goes slot by slot stops after the first.
    let queue = device.queue(StreamOptions::new("transfer").copy_budget(4 * SLOT))?;
    thread::scope(|scope| {
        let gate = device.gate()?;
        queue.hold(&gate)?;
        let transfer = scope.spawn(|| transfer(&queue));
        poll_until(|| Ok(transfer.is_finished() || queue.bytes_in_flight() > 0))?;
        meanwhile()?;
        gate.open();
        transfer.join().unwrap()
    })
}

#[test]
fn an_upload_with_no_memory_for_a_temporary_is_not_torn_by_a_replay() -> Result<()> {
    let (device, sevens) = (device(threads(2)), vec![7_u32; 2 * SLOT + 1]);
    let (reader, recorder) = (device.queue("reader")?, device.record_graph());
    let (mut x, mut seen) = (reader.zeros::<u32>(sevens.len())?, reader.zeros::<u32>(sevens.len())?);
    recorder.queue("lane")?.copy(&x, &mut seen)?;
    let graph = recorder.finish()?;
    without_memory(&device, |queue| queue.upload_into(&sevens, &mut x), || reader.replay(&graph))?;
    let seen = reader.download(&seen)?.synchronize()?;
    assert!(seen[1..] == seen[..seen.len() - 1], "the replay saw part of the upload");
    assert!(reader.download(&x)?.synchronize()? == sevens);
    Ok(())
}

#[test]
fn a_download_with_no_memory_for_a_snapshot_refuses_what_would_change_its_source() -> Result<()> {
    const LEN: usize = 8 * SLOT + 1;
    let device = device(threads(2));
    let (other, recorder) = (device.queue("other")?, device.record_graph());
    let share = device.load(&KernelDef::<(Shared<u32>,)>::new("share", |_, _| ()))?;
    let (mut x, mut y, mut values) = (other.zeros::<u32>(LEN + 1)?, other.zeros::<u32>(1)?, vec![9; LEN]);
    recorder.queue("lane")?.fill(x.slice_mut(LEN - 1..)?, 1)?;
    let graph = recorder.finish()?;
    let share_at = |at| other.launch(&share, Grid::linear(1), (x.slice(at..=at)?,));
    without_memory(
        &device,
        |queue| queue.download_into(x.slice(..LEN)?, &mut values),
        || {
            assert!(matches!(share_at(LEN - 1), Err(Error::Guarded { .. })));
            assert!(matches!(other.replay(&graph), Err(Error::Guarded { .. })));
            share_at(LEN).and_then(|()| other.copy(x.slice(..1)?, &mut y))
        },
    )?;
    assert!(values == vec![0; LEN]);
    share_at(LEN - 1).and(other.replay(&graph)).and(other.synchronize())
}

#[test]
fn the_pinned_cache_keeps_at_most_twice_the_peak_and_a_slack() -> Result<()> {
    let device = device(threads(1));
    // Each size needs a block of its own, and together they take 536 MiB.
    for mebibytes in [16, 20, 24, 28, 32, 40, 48, 56, 64, 80, 96, 14, 12, 6] {
        drop(device.pinned::<u8>(mebibytes * MIB)?);
    }
    device.synchronize()?;
    let cached = device.counters().pinned_bytes_cached / MIB;
    assert!((1..=2 * 96 + 256).contains(&cached), "{cached} MiB are cached");
    Ok(())
}
