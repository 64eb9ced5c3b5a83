//! Replays of one graph on different queues.

#![cfg(not(gpu_stream_loom))]

use std::sync::{Arc, Mutex};

use gpu_stream::{cpu::Explorer, prelude::*};

/// The graph touches no buffer, so no hazard orders its replays. With one branch, that branch's stream would.
#[test]
fn no_branch_of_a_replay_starts_before_all_of_the_last_have_ended() {
    Explorer::new().run(0..24, |device| {
        let (log, recorder) = (Arc::new(Mutex::new(Vec::new())), device.record_graph());
        let its_log = log.clone();
        let note = device.load(&KernelDef::<(u32,)>::new("note", move |_, (it,)| its_log.lock().unwrap().push(it)))?;
        for branch in 0..2_u32 {
            recorder.queue("branch")?.launch(&note, Grid::linear(1), (branch,))?;
        }
        let graph = recorder.finish()?;
        for name in ["first", "second"] {
            device.queue(name)?.replay(&graph)?;
        }
        device.synchronize()?;
        let log = log.lock().unwrap();
        assert!(matches!(log[..], [0, 1, _, _] | [1, 0, _, _]), "the branches ran in the order {log:?}");
        Ok(())
    });
}
