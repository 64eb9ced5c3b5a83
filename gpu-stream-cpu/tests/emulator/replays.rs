//! Replays of one graph, seen from inside their kernels.

use gpu_stream_core::{Grid, KernelDef, Result};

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
