//! O1 for transfers of several slots: to every other operation, each is one access.
//!
//! The transfer's queue has a budget of one slot and is held, so a transfer that went slot by slot would stop half way.

use std::{sync::Arc, thread};

use super::support::*;

register! {
    o1_a_download_is_not_torn_by_another_threads_launch [unseeded];
    o1_a_download_is_not_torn_by_another_threads_replay [unseeded];
    o1_a_download_is_not_torn_by_a_callbacks_launch;
    o1_an_upload_is_not_torn_by_a_replay [unseeded];
}

/// The `u32`s in one slot.
const SLOT: usize = (2 << 20) / 4;
/// Above eight slots a download takes a snapshot.
const LENS: [usize; 2] = [2 * SLOT + 1, 8 * SLOT + 1];

type Download<B> = fn(&Queue<B>, &Buffer<B, u32>) -> Result<Vec<u32>>;

fn downloads<B: Backend>() -> [Download<B>; 2] {
    [
        |queue, x| fetch(queue, x),
        |queue, x| {
            let mut values = vec![9; x.len()];
            queue.download_into(x, &mut values).map(|()| values)
        },
    ]
}

#[track_caller]
fn assert_whole(values: &[u32]) {
    let last = values.len() - 1;
    assert!(values[1..] == values[..last], "torn: {} at 0 and {} at {last}", values[0], values[last]);
}

/// Calls `intrude` once `transfer`, on another thread, has gone as far as it can behind a gate.
fn interrupted<B: Backend, R: Send>(
    rig: &Rig<B>,
    transfer: impl FnOnce(&Queue<B>) -> Result<R> + Send,
    intrude: impl FnOnce() -> Result<()>,
) -> Result<R> {
    let queue = rig.queue(StreamOptions::new("transfer").copy_budget(4 * SLOT))?;
    thread::scope(|scope| {
        let gate = rig.hold(&queue)?;
        let transfer = scope.spawn(|| transfer(&queue));
        poll_until(|| Ok(transfer.is_finished() || queue.bytes_in_flight() > 0))?;
        rig.settle()?;
        intrude()?;
        gate.open();
        joined(transfer)
    })
}

fn o1_a_download_is_not_torn_by_another_threads_launch<B: Backend>(rig: &Rig<B>) -> Verdict {
    let writer = rig.queue("writer")?;
    for len in LENS {
        let x = writer.zeros::<u32>(len)?;
        for download in downloads() {
            let bump = || writer.launch(&rig.kernels.bump, Grid::linear(len), (&x, 1));
            assert_whole(&interrupted(rig, |queue| download(queue, &x), bump)?);
        }
    }
    Ok(())
}

fn o1_a_download_is_not_torn_by_another_threads_replay<B: Backend>(rig: &Rig<B>) -> Verdict {
    let writer = rig.queue("writer")?;
    for len in LENS {
        let (mut x, sevens, recorder) = (writer.zeros::<u32>(len)?, writer.upload(&vec![7; len])?, rig.record_graph());
        recorder.queue("lane")?.copy(&sevens, &mut x)?;
        let graph = recorder.finish()?;
        for download in downloads() {
            writer.fill(&mut x, 0)?;
            assert_whole(&interrupted(rig, |queue| download(queue, &x), || writer.replay(&graph))?);
        }
    }
    Ok(())
}

fn o1_a_download_is_not_torn_by_a_callbacks_launch<B: Backend>(rig: &Rig<B>) -> Verdict {
    let queue = rig.queue("work")?;
    let x = Arc::new(queue.zeros::<u32>(2 * SLOT + 1)?);
    let (same, bump, shared) = (queue.clone(), rig.kernels.bump.clone(), x.clone());
    queue.notify(move |_| same.launch(&bump, Grid::linear(shared.len()), (&*shared, 1)).unwrap());
    let mut values = vec![9; x.len()];
    queue.download_into(&*x, &mut values)?;
    assert_whole(&values);
    queue.synchronize_callbacks()?;
    assert_eq!(fetch(&queue, x.slice(..1)?)?, [1]);
    Ok(())
}

fn o1_an_upload_is_not_torn_by_a_replay<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (reader, sevens, recorder) = (rig.queue("reader")?, vec![7; 2 * SLOT + 1], rig.record_graph());
    let (mut x, mut seen) = (reader.zeros::<u32>(sevens.len())?, reader.zeros::<u32>(sevens.len())?);
    recorder.queue("lane")?.copy(&x, &mut seen)?;
    let graph = recorder.finish()?;
    interrupted(rig, |queue| queue.upload_into(&sevens, &mut x), || reader.replay(&graph))?;
    assert_whole(&fetch(&reader, &seen)?);
    assert!(fetch(&reader, &x)? == sevens);
    Ok(())
}
