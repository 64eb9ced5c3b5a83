//! Replays of one graph on several queues.

use gpu_stream_core::{Backend, Grid, KernelDef, Result};

use crate::support::{Log, device, threads};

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
