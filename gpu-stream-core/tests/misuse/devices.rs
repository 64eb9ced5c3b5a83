//! One device faults, and another that shares memory with it goes on.

use gpu_stream::{Error, Result, cpu::Cpu, prelude::*};

use crate::{LEN, assert_refused, contents, explore};

fn neighbour(device: &Device<Cpu>) -> Result<Device<Cpu>> {
    Ok(Device::new(device.backend().emulator().open(1)?, Waits::Auto))
}

/// Queues a kernel that faults when it runs.
fn doom(queue: &Queue<Cpu>) -> Result<()> {
    let device = queue.device();
    device.backend().fault_kernel(1);
    queue.launch(&device.load(&KernelDef::<()>::new("doomed", |_, ()| {}))?, Grid::linear(1), ())
}

#[test]
fn a_hazard_on_a_faulted_device_is_refused_and_frees_nothing_under_healthy_work() {
    explore(|healthy| {
        let faulty = neighbour(healthy)?;
        let (doomed, mut unwritten) = (faulty.queue("doomed")?, faulty.pinned::<u32>(LEN)?);
        let source = doomed.zeros(LEN)?;
        doom(&doomed)?;
        doomed.copy(&source, &mut unwritten)?;
        assert_refused!(doomed.synchronize(), Error::Fault { .. });

        let (queue, gate) = (healthy.queue("queue")?, healthy.gate()?);
        let mut buffer = queue.zeros::<u32>(LEN)?;
        queue.fill(&mut buffer, 7)?;
        queue.hold(&gate)?;
        queue.copy(&buffer, &mut healthy.pinned(LEN)?)?;
        assert_refused!(queue.copy(&unwritten, &mut buffer), Error::Fault { .. });
        assert_eq!(healthy.counters().pinned_bytes_cached, 0, "a block is free under a pending copy");
        gate.open();
        assert_eq!(contents(&queue, &buffer)?, [7; LEN]);
        Ok(())
    });
}

#[test]
fn memory_of_a_faulted_device_stays_for_a_healthy_reader() {
    explore(|healthy| {
        let faulty = neighbour(healthy)?;
        let (doomed, queue, gate) = (faulty.queue("doomed")?, healthy.queue("queue")?, healthy.gate()?);
        let (mut source, mut target) = (doomed.upload(&[7; LEN])?, queue.zeros::<u32>(LEN)?);
        doomed.synchronize()?;
        queue.hold(&gate)?;
        queue.copy(&source, &mut target)?;
        doom(&doomed)?;
        // This write waits for the reader, and so takes its place in the buffer's history.
        doomed.fill(&mut source, 0)?;
        assert_refused!(doomed.synchronize(), Error::Fault { .. });
        drop((source, doomed, faulty));
        gate.open();
        assert_eq!(contents(&queue, &target)?, [7; LEN]);
        Ok(())
    });
}

#[test]
fn a_guard_refuses_the_queues_of_other_devices_too() {
    explore(|device| {
        let (queue, mut pinned) = (neighbour(device)?.queue("other")?, device.pinned::<u32>(LEN)?);
        let _guard = pinned.read()?.into_owned();
        assert_refused!(queue.copy(&queue.zeros(LEN)?, &mut pinned), Error::Guarded { .. });
        queue.synchronize()
    });
}

#[test]
fn two_handles_opened_on_one_device_do_not_share_kernels_or_buffers() {
    explore(|device| {
        let twin = Device::new(device.backend().clone(), Waits::Auto);
        let (queue, twin_queue) = (device.queue("queue")?, twin.queue("twin")?);
        let kernel = device.load(&KernelDef::<()>::new("empty", |_, ()| {}))?;
        assert_refused!(twin_queue.launch(&kernel, Grid::linear(1), ()), Error::WrongDevice { what: "kernel" });
        assert_refused!(twin_queue.fill(&mut queue.zeros(LEN)?, 1_u32), Error::WrongDevice { what: "buffer" });
        Ok(())
    });
}
