//! The interpreter's reports name the launch inside a batch or a recorded graph.

use conformance_tests::kernels::Kernels;
use gpu_stream::{
    Error, Result,
    cpu::{Bodies, Cpu, EmulatorOptions},
    prelude::*,
};

use crate::support::*;

/// Submits three independent launches, of which the second reads `input`. Gives the line of that one.
fn launches(
    queue: &Queue<Cpu>,
    kernels: &Kernels<Cpu>,
    input: &Buffer<Cpu, u32>,
    sums: &mut Buffer<Cpu, u32>,
) -> Result<u32> {
    queue.launch(&kernels.bump, Grid::linear(4), (sums.slice(..4)?, 1))?;
    let line = kernels.add(queue, input, sums.slice_mut(4..8)?).map(|()| line!())?;
    queue.launch(&kernels.bump, Grid::linear(4), (sums.slice(8..)?, 1)).map(|()| line)
}

/// `run` gets a buffer that nothing has written, and gives the line at which it reads that.
fn assert_reported(
    run: impl Fn(&Queue<Cpu>, &Kernels<Cpu>, &Buffer<Cpu, u32>, &mut Buffer<Cpu, u32>) -> Result<u32>,
) -> Result<()> {
    // Under a seed, nothing faults before the synchronize.
    for schedule in &SCHEDULES[1..] {
        let queue = queue_on(EmulatorOptions::from(*schedule).bodies(Bodies::Gpu))?;
        let (device, mut sums) = (queue.device(), queue.zeros::<u32>(12)?);
        // SAFETY: the interpreter stops the kernel that reads it.
        let unwritten = unsafe { queue.uninit::<u32>(4) }?.named("unwritten");
        let line = run(&queue, &Kernels::load(&device)?, &unwritten, &mut sums)?;
        assert!(matches!(queue.synchronize(), Err(Error::Fault { .. })));
        let report = device.backend().report().expect("the interpreter has found it");
        let origin = report.origin.clone().expect("it knows the launch");
        assert_eq!((report.kernel.as_str(), origin.queue.as_str()), ("add", "compute"));
        assert_eq!(origin.source.map(|it| (it.file, it.line)), Some((file!().to_owned(), line)));
        assert_eq!(report.access.as_ref().and_then(|it| it.name.as_deref()), Some("\"unwritten\""));
    }
    Ok(())
}

#[test]
fn b1_a_report_names_the_launch_and_the_buffer_of_this_run() -> Result<()> {
    for good_runs in [0, RUNS] {
        assert_reported(|queue, kernels, unwritten, sums| {
            let written = queue.zeros::<u32>(4)?.named("written");
            (0..good_runs).try_for_each(|_| queue.batch(|queue| launches(queue, kernels, &written, sums)).map(drop))?;
            queue.batch(|queue| launches(queue, kernels, unwritten, sums))
        })?;
    }
    Ok(())
}

#[test]
fn g1_a_report_names_the_launch_inside_a_graph() -> Result<()> {
    assert_reported(|queue, kernels, unwritten, sums| {
        let recorder = queue.device().record_graph();
        let line = launches(&recorder.queue("compute")?, kernels, unwritten, sums)?;
        queue.replay(&recorder.finish()?).map(|()| line)
    })
}
