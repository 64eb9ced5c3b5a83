//! Sharing the GPU's memory with other allocators in the process.

use cudarc::driver::result;
use gpu_stream_core::{Device, Queue, Result, Stream};
use gpu_stream_cuda::Cuda;

use crate::support::{Outcome, Test, tests};

pub const TESTS: &[Test] = tests![after_a_synchronize_others_can_have_the_memory_of_dropped_buffers];

fn after_a_synchronize_others_can_have_the_memory_of_dropped_buffers() -> Outcome {
    let device = Device::<Cuda>::open(0)?;
    let (queue, context) = (device.queue("work")?, device.backend().context());
    let bytes = context.mem_get_info()?.0 / 10 * 6;
    let after_its_work = |queue: &Queue<Cuda>| queue.zeros::<u8>(bytes).and_then(|_buffer| queue.synchronize());
    let in_stream_order = |queue: &Queue<Cuda>| -> Result<()> {
        let gate = device.gate()?;
        queue.hold(&gate)?;
        drop(queue.zeros::<u8>(bytes)?);
        queue.zeros::<u8>(0).map(drop)
    };
    let on_a_dropped_queue = |_: &Queue<Cuda>| in_stream_order(&device.queue("dropped")?);
    for free in [&after_its_work as &dyn Fn(&Queue<Cuda>) -> Result<()>, &in_stream_order, &on_a_dropped_queue] {
        free(&queue)?;
        device.synchronize()?;
        // SAFETY: the context is current, and the memory is freed unused.
        unsafe { result::free_sync(result::malloc_sync(bytes)?) }?;
    }
    Ok(())
}
