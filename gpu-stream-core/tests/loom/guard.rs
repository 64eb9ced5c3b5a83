//! The host's access to pinned memory, beside submissions that write it.

use std::sync::Arc;

use gpu_stream_core::{Error, Result, Stream, Waits};

use crate::mock::{device_model, spawn};

fn allow_guarded(outcome: Result<()>) -> Result<()> {
    outcome.or_else(|error| if matches!(error, Error::Guarded { .. }) { Ok(()) } else { Err(error) })
}

/// Only a replay can write memory that another thread has borrowed.
#[test]
fn a_replay_beside_a_new_guard_is_waited_for_or_refused() {
    device_model(Waits::Auto, |device| {
        let queue = device.queue("player")?;
        let (x, mut pinned, recorder) = (queue.zeros::<u32>(1)?, device.pinned(1)?, device.record_graph());
        recorder.queue("copy")?.copy(&x, &mut pinned)?;
        let graph = Arc::new(recorder.finish()?);
        let (its_queue, its_graph) = (queue.clone(), graph.clone());
        let other = spawn(move || allow_guarded(its_queue.replay(&its_graph)));
        drop(pinned.read()?);
        other.join().unwrap();
        Ok(())
    });
}

#[test]
fn a_write_is_refused_until_a_guard_has_ended() {
    device_model(Waits::Auto, |device| {
        let queue = device.queue("copy")?;
        let (x, mut pinned) = (queue.zeros::<u32>(1)?, device.pinned(1)?);
        let guard = pinned.read()?.into_owned();
        let other = spawn(move || {
            drop(guard);
            Ok(())
        });
        allow_guarded(queue.copy(&x, &mut pinned))?;
        other.join().unwrap();
        queue.copy(&x, &mut pinned)
    });
}

#[test]
fn pinned_memory_is_not_lent_again_under_a_copy() {
    device_model(Waits::Auto, |device| {
        let queue = device.queue("copy")?;
        let (x, mut pinned) = (queue.zeros::<u32>(1)?, device.pinned(1)?);
        queue.copy(&x, &mut pinned)?;
        let its_queue = queue.clone();
        let other = spawn(move || {
            drop(pinned);
            its_queue.synchronize()
        });
        // The host zeroes it.
        let _newer = device.pinned::<u32>(1)?;
        other.join().unwrap();
        Ok(())
    });
}
