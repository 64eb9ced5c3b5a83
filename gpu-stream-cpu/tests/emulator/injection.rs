//! Failures on demand.

use gpu_stream_core::{Backend, Device, Error, Place, Result, Stream, Waits};
use gpu_stream_cpu::Emulator;

use crate::support::{Log, assert_fault, device, launch, schedules, seed, threads};

#[test]
fn exactly_the_nth_allocation_fails() -> Result<()> {
    for nth in 0..=5 {
        let device = device(threads(1));
        let queue = device.queue("q")?;
        device.backend().fail_allocation(nth);
        let (a, b, c, d) = (queue.zeros::<u8>(1), device.pinned::<u8>(1), queue.zeros::<u8>(1), device.pinned::<u8>(1));
        let errors = [a.as_ref().err(), b.as_ref().err(), c.as_ref().err(), d.as_ref().err()];
        for ((number, error), wanted) in (1..).zip(errors).zip([Place::Device, Place::Pinned].into_iter().cycle()) {
            match error {
                Some(Error::OutOfMemory { place, .. }) => assert_eq!((number, *place), (nth, wanted)),
                other => assert!(other.is_none() && number != nth, "allocation {number} of {nth} gave {other:?}"),
            }
        }
        assert_eq!(device.backend().has_pending_injection(), nth == 5);
        queue.synchronize()?;
    }
    Ok(())
}

#[test]
fn a_failed_allocation_leaves_the_device_usable_and_leaks_nothing() -> Result<()> {
    // An upload allocates twice: the buffer, and pinned memory to stage it in.
    for (options, nth) in schedules().into_iter().zip([1, 2, 1, 2]) {
        let (device, data) = (device(options), vec![3_u32; 100_000]);
        let queue = device.queue("q")?;
        device.backend().fail_allocation(nth);
        assert!(matches!(queue.upload(&data), Err(Error::OutOfMemory { .. })));
        assert_eq!(queue.download(&queue.upload(&data)?)?.synchronize()?, data);
        device.synchronize()?;
        assert_eq!((device.counters().device_bytes, device.counters().pinned_bytes), (0, 0));
    }
    Ok(())
}

#[test]
fn a_download_that_gets_no_pinned_memory_is_no_read() -> Result<()> {
    // It needs two slots.
    for nth in [1, 2] {
        let device = Device::new(Emulator::new(threads(1))?.open(0)?, Waits::Strict);
        let (reader, writer) = (device.queue("reader")?, device.queue("writer")?);
        let mut x = reader.zeros::<u8>(4 << 20)?;
        reader.synchronize()?;
        device.backend().fail_allocation(nth);
        assert!(matches!(reader.download(&x), Err(Error::OutOfMemory { place: Place::Pinned, .. })));
        assert_eq!(device.counters().pinned_bytes, 0);
        writer.fill(&mut x, 1)?;
    }
    Ok(())
}

#[test]
fn the_nth_kernel_faults_and_nothing_runs_after_it() -> Result<()> {
    for options in schedules() {
        let (device, log) = (device(options), Log::default());
        let (queue, gate) = (device.queue("q")?, device.gate()?);
        launch(&queue, log.noting("uncounted"))?;
        device.backend().fault_kernel(3);
        queue.hold(&gate)?;
        (1..=5).try_for_each(|number| launch(&queue, log.noting(number)))?;
        // As on a GPU, the fault comes when the kernel runs, not when it is launched.
        device.backend().check()?;
        gate.open();
        assert_fault(queue.synchronize(), "an injected fault in kernel \"body\"");
        assert_fault(device.queue("later"), "an injected fault");
        assert_eq!(log.entries(), ["uncounted", "1", "2"]);
        assert!(!device.backend().has_pending_injection());
    }
    Ok(())
}

#[test]
fn a_cap_is_exact_and_can_be_raised() -> Result<()> {
    let device = device(threads(1));
    let queue = device.queue("q")?;
    device.backend().cap_memory(Place::Device, 1000);
    let _most = queue.zeros::<u8>(999)?;
    assert!(matches!(queue.zeros::<u8>(2), Err(Error::OutOfMemory { place: Place::Device, bytes: 2 })));
    let _rest = queue.zeros::<u8>(1)?;
    device.backend().cap_memory(Place::Device, 2000);
    queue.zeros::<u8>(1000).map(drop)
}

#[test]
fn a_cap_on_pinned_memory_leaves_device_memory_alone() -> Result<()> {
    let device = device(threads(1));
    device.backend().cap_memory(Place::Pinned, 1 << 16);
    assert!(matches!(device.pinned::<u8>(1 << 17), Err(Error::OutOfMemory { place: Place::Pinned, .. })));
    device.queue("q")?.zeros::<u8>(1 << 17).map(drop)
}

#[test]
fn memory_that_waits_for_work_is_reclaimed_under_a_cap() -> Result<()> {
    for number in 0..6 {
        let device = device(seed(number).memory(4096));
        let queues = [device.queue("a")?, device.queue("b")?];
        let mut last = device.pinned::<u8>(4096)?;
        for (round, queue) in (0..10).zip(queues.iter().cycle()) {
            let mut all = queue.zeros::<u8>(4096)?;
            queue.fill(&mut all, round)?;
            queue.copy(&all, &mut last)?;
        }
        assert_eq!(*last.read()?, [9; 4096]);
    }
    Ok(())
}
