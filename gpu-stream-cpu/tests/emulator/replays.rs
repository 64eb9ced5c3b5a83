//! Replays of one graph on several queues.

use gpu_stream_core::{Backend, Grid, KernelDef, Result};

use crate::support::{Log, device, seed, threads};

#[test]
fn replays_do_not_overlap_though_the_graph_writes_no_buffer() -> Result<()> {
    for options in (0..12).map(seed).chain([threads(2)]) {
        let (device, log) = (device(options), Log::default());
        let (recorder, shared) = (device.record_graph(), log.clone());
        let note = device.load(&KernelDef::<(u32,)>::new("note", move |_, (id,)| shared.note(id)))?;
        // The short lane of one replay could run beside the long lane of the one before.
        recorder.queue("short")?.launch(&note, Grid::linear(1), (0,))?;
        let long = recorder.queue("long")?;
        (1..6).try_for_each(|id| long.launch(&note, Grid::linear(1), (id,)))?;
        let graph = recorder.finish()?;
        (0..4).try_for_each(|_| device.queue("replaying")?.replay(&graph))?;
        device.synchronize()?;
        let mut entries = log.entries();
        entries.chunks_mut(6).for_each(<[_]>::sort);
        assert_eq!(entries.concat(), "012345".repeat(4), "in the order {:?}", log.entries());
    }
    Ok(())
}

#[test]
fn a_queue_that_is_full_of_replays_holds_up_no_other_queues_replay() -> Result<()> {
    let (device, log) = (device(threads(2)), Log::default());
    let (full, other, gate) = (device.queue("full")?, device.queue("other")?, device.gate()?);
    let (idle, recorder) = (device.load(&KernelDef::<()>::new("idle", |_, ()| ()))?, device.record_graph());
    // Two for each replay, so that the graph's own stream has more than a queue takes.
    let lane = recorder.queue("lane")?;
    (0..2).try_for_each(|_| lane.launch(&idle, Grid::linear(1), ()))?;
    let (graph, room) = (recorder.finish()?, device.backend().stream_depth() - 1);
    full.hold(&gate)?;
    std::thread::scope(|scope| {
        // Moved here, so that a failure opens it.
        let gate = gate;
        let flood = scope.spawn(|| {
            (0..room).try_for_each(|_| full.replay(&graph))?;
            log.note("the queue is full");
            full.replay(&graph)
        });
        log.wait_for(1);
        scope.spawn(|| log.note(other.replay(&graph).is_ok()));
        log.wait_for(2);
        assert!(log.entries()[1] == "true" && !flood.is_finished());
        gate.open();
        flood.join().unwrap()
    })?;
    device.synchronize()
}
