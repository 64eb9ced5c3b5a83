//! Programs for compute-sanitizer. The library's adaptation to it must not hide a real early free.

use cudarc::driver::{LaunchConfig, PushKernelArg};
use gpu_stream_core::{Device, Stream};
use gpu_stream_cuda::Cuda;

use crate::support::{Outcome, PTX, give_others_a_turn};

#[derive(PartialEq)]
pub enum When {
    UnderTheKernel,
    AfterTheKernel,
}

/// Drops a buffer that a kernel uses behind the library's back.
pub fn free(when: When) -> Outcome {
    let device = Device::<Cuda>::open(0)?;
    let add = device.backend().context().load_module(PTX.into())?.load_function("add")?;
    let (queue, gate) = (device.queue("raw")?, device.gate()?);
    let values = queue.zeros::<u32>(4)?;
    let (address, stream) = (values.address().0, queue.raw()?.cudarc());
    // SAFETY: these are the kernel's parameters. If the memory is freed first, it is still the pool's, and nobody else's.
    let launch = || unsafe {
        stream.launch_builder(&add).arg(&address).arg(&4_usize).arg(&1_u32).launch(LaunchConfig::for_num_elems(4))
    };
    // Under the sanitizer a kernel's first launch waits for all work, so it must not come behind the gate.
    launch()?;
    give_others_a_turn(&device)?;
    queue.synchronize()?;
    queue.hold(&gate)?;
    launch()?;
    // These polls and new streams are what the library adapts.
    give_others_a_turn(&device)?;
    let kept = (when == When::AfterTheKernel).then_some(values);
    assert!(!queue.is_done()?);
    gate.open();
    queue.synchronize()?;
    drop(kept);
    Ok(device.synchronize()?)
}
