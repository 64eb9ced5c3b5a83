//! Several devices of one emulator.

use gpu_stream_core::{Backend, Device, Error, EventKind, Grid, KernelDef, Result, Stream};
use gpu_stream_cpu::{Cpu, Emulator, explore};

use crate::support::{Log, assert_fault, devices, launch, schedules, seed, threads};

#[test]
fn there_are_as_many_devices_as_were_asked_for() -> Result<()> {
    let emulator = Emulator::new(threads(1).devices(7))?;
    assert_eq!(emulator.open(6)?.info().ordinal, 6);
    assert_eq!(emulator.open(0)?.emulator().open(3)?.info().ordinal, 3);
    assert!(matches!(emulator.open(7), Err(Error::NoSuchDevice { ordinal: 7, count: 7 })));
    Ok(())
}

#[test]
fn a_copy_between_devices_waits_for_its_source() -> Result<()> {
    for options in schedules() {
        let [first, second] = devices(options);
        let (producer, consumer, gate) = (first.queue("producer")?, second.queue("consumer")?, first.gate()?);
        let (mut source, mut target) = (producer.zeros::<u32>(4)?, consumer.zeros::<u32>(4)?);
        producer.hold(&gate)?;
        producer.fill(&mut source, 7)?;
        consumer.copy(&source, &mut target)?;
        assert_eq!(second.counters().waits_added, 1);
        gate.open();
        assert_eq!(consumer.download(&target)?.synchronize()?, [7; 4]);
    }
    Ok(())
}

#[test]
fn raw_streams_refuse_the_events_and_gates_of_another_device() -> Result<()> {
    let [first, second] = devices(threads(1)).map(|device| device.backend().clone());
    let stream = first.stream(&"raw".into())?;
    assert!(matches!(stream.record(&second.event(EventKind::Plain)?), Err(Error::WrongDevice { what: "event" })));
    assert!(matches!(first.hold(&stream, &second.gate()?), Err(Error::WrongDevice { what: "gate" })));
    Ok(())
}

#[test]
fn each_device_has_memory_of_its_own() -> Result<()> {
    let [first, second] = devices(threads(1).memory(1024));
    let (first, second) = (first.queue("first")?, second.queue("second")?);
    let _all = (first.zeros::<u8>(1024)?, second.zeros::<u8>(1024)?);
    assert!(matches!(first.zeros::<u8>(1), Err(Error::OutOfMemory { .. })));
    Ok(())
}

#[test]
fn a_fault_reaches_the_devices_that_wait_for_it_and_no_other() -> Result<()> {
    for options in schedules() {
        let (devices, log) = (devices::<4>(options), Log::default());
        let [faulty, near, far, apart] = devices.each_ref().map(|device| device.queue("q").unwrap());
        let gate = devices[0].gate()?;
        devices[0].backend().fault_kernel(1);
        faulty.hold(&gate)?;
        launch(&faulty, log.noting("faulty"))?;
        near.wait_for([&faulty])?;
        launch(&near, log.noting("near"))?;
        far.wait_for([&near])?;
        launch(&far, log.noting("far"))?;
        gate.open();
        assert_fault(
            far.synchronize(),
            "it waited for device 1, where it waited for device 0, where an injected fault",
        );
        assert_fault(near.synchronize(), "it waited for device 0");
        launch(&apart, log.noting("apart"))?;
        apart.synchronize()?;
        assert_eq!(log.entries(), ["apart"]);
    }
    Ok(())
}

#[test]
fn a_device_of_another_emulator_can_wait_for_seeded_work() {
    explore(0..3, |seeded| {
        let (source, other) = (seeded.queue("here")?.upload(&[1, 2])?, Device::<Cpu>::open(1)?.queue("there")?);
        let mut target = other.zeros(2)?;
        other.copy(&source, &mut target)?;
        other.download(&target)?.synchronize().map(|values| assert_eq!(values, [1, 2]))
    });
}

#[test]
fn memory_that_another_devices_fault_has_cost_leaves_the_counters() -> Result<()> {
    let [healthy, failing] = devices(seed(0));
    let (source, queue) = (healthy.queue("here")?.upload(&[1, 2])?, failing.queue("there")?);
    let mut target = queue.zeros(2)?;
    queue.copy(&source, &mut target)?;
    queue.launch(&failing.load(&KernelDef::<()>::new("bad", |_, ()| panic!("on purpose")))?, Grid::linear(1), ())?;
    drop(source);
    assert_eq!(healthy.counters().device_bytes_dropped, 8);
    assert!(matches!(queue.synchronize(), Err(Error::Fault { .. })));
    let counters = healthy.counters();
    assert_eq!((counters.device_bytes, counters.device_bytes_dropped), (0, 0));
    Ok(())
}
