//! A backend's function is dropped only when no launch of it is in flight, and is dropped in the end.

use std::sync::atomic::Ordering::SeqCst;

use gpu_stream_core::{Foreign, Grid, KernelDef, Result, Stream, Waits, backend::poll_until};

use crate::backend::Probe;

#[test]
fn foreign_works_function_is_kept_until_its_launch_has_finished() -> Result<()> {
    let (device, probe) = Probe::device(Waits::Auto);
    let queue = device.queue("library")?;
    // SAFETY: there is only the CPU body.
    unsafe { queue.submit_foreign(Foreign::<()>::new("call", |()| ()), ()) }?;
    assert!(!queue.is_done()?);
    drop((queue, device.counters()));
    assert_eq!(probe.unloads.load(SeqCst), 0);
    probe.finish();
    poll_until(|| Ok(probe.unloads.load(SeqCst) == 1))
}

#[test]
fn trim_unloads_dropped_kernels_and_trims_the_backend() -> Result<()> {
    let (device, probe) = Probe::device(Waits::Auto);
    let definition = KernelDef::<()>::new("idle", |_, ()| ());
    let _kept = device.load(&definition)?;
    device.queue("work")?.launch(&device.load(&definition)?, Grid::linear(1), ())?;
    let counts = || [&probe.unloads, &probe.trims].map(|count| count.load(SeqCst));
    assert_eq!(counts(), [0, 0]);
    probe.finish();
    device.trim()?;
    assert_eq!(counts(), [1, 1]);
    Ok(())
}
