//! Work that cudarc submits, with declared accesses.

use gpu_stream_core::{Backend, Buffer, Device, Error, Foreign, In, InOut, Queue, Result, Stream, Waits};
use gpu_stream_cuda::{Cuda, CudaStream};

use crate::support::{Outcome, Test, current_context, give_others_a_turn, other_context, read, tests};

pub const TESTS: &[Test] = tests![
    it_is_ordered_like_a_kernel,
    it_is_checked_like_a_kernel,
    its_error_or_panic_leaves_the_queue_usable,
    it_runs_in_the_queues_context,
];

fn copy_by_cudarc(queue: &Queue<Cuda>, from: &Buffer<Cuda, u32>, to: &mut Buffer<Cuda, u32>) -> Result<()> {
    let work = Foreign::<(In<u32>, InOut<u32>)>::new("their copy", |_| unreachable!()).on(
        |stream: &CudaStream, (from, to)| {
            stream.cudarc().memcpy_dtod(&stream.slice(from), &mut stream.slice(to)).map_err(Error::other)
        },
    );
    // SAFETY: the copy is on the stream, reads the first slice and writes the second.
    unsafe { queue.submit_foreign(work, (from, to)) }
}

fn call_on(queue: &Queue<Cuda>, call: impl FnOnce() -> Result<()>) -> Result<()> {
    // SAFETY: the tests' closures submit nothing.
    unsafe { queue.submit_foreign(Foreign::<()>::new("call", |()| {}).on(|_: &CudaStream, ()| call()), ()) }
}

fn it_is_ordered_like_a_kernel() -> Outcome {
    let device = Device::<Cuda>::open(0)?;
    let (before, middle, after) = (device.queue("before")?, device.queue("middle")?, device.queue("after")?);
    let (mut from, mut to, mut seen) = (before.zeros(4)?, middle.zeros(4)?, after.zeros(4)?);
    let gate = device.gate()?;
    before.hold(&gate)?;
    before.fill(&mut from, 7)?;
    copy_by_cudarc(&middle, &from, &mut to)?;
    after.copy(&to, &mut seen)?;
    give_others_a_turn(&device)?;
    assert!(!middle.is_done()? && !after.is_done()?);
    gate.open();
    assert_eq!(read(&after, &seen)?, [7; 4]);
    Ok(())
}

fn it_is_checked_like_a_kernel() -> Outcome {
    let device = Device::new(Cuda::open(0)?, Waits::Strict);
    let (writer, reader) = (device.queue("writer")?, device.queue("reader")?);
    let (from, mut to) = (writer.upload(&[7; 4])?, reader.zeros(4)?);
    let race = copy_by_cudarc(&reader, &from, &mut to).unwrap_err();
    assert!(matches!(race, Error::Race(_)) && race.to_string().contains("their copy"), "{race}");
    assert_eq!(read(&reader, &to)?, [0; 4]);
    reader.wait_for([&writer])?;
    copy_by_cudarc(&reader, &from, &mut to)?;
    assert_eq!(read(&reader, &to)?, [7; 4]);
    Ok(())
}

fn its_error_or_panic_leaves_the_queue_usable() -> Outcome {
    let queue = Device::<Cuda>::open(0)?.queue("queue")?;
    assert_eq!(call_on(&queue, || Err(Error::other("refused"))).unwrap_err().to_string(), "refused");
    let panicked = call_on(&queue, || std::panic::resume_unwind(Box::new("on purpose")));
    assert!(matches!(panicked, Err(Error::Panicked { .. })), "{panicked:?}");
    assert_eq!(read(&queue, &queue.upload(&[5])?)?, [5]);
    Ok(())
}

fn it_runs_in_the_queues_context() -> Outcome {
    let device = Device::<Cuda>::open(0)?;
    let (queue, other) = (device.queue("queue")?, other_context()?);
    let mut inside = None;
    call_on(&queue, || {
        inside = Some(current_context());
        Ok(())
    })?;
    assert_eq!((inside, current_context()), (Some(device.backend().context().cu_ctx()), other.cu_ctx()));
    Ok(())
}
