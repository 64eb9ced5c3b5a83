//! What `trim` gives back besides memory.

#![cfg(not(gpu_stream_loom))]

use std::sync::Arc;

use gpu_stream::{Result, cpu::Cpu, prelude::*};

#[test]
fn trim_leaves_a_queue_only_the_event_of_its_newest_operation() -> Result<()> {
    const OPERATIONS: usize = 10;
    let device = Device::<Cpu>::open(0)?;
    let (queue, gate) = (device.queue("user")?, device.gate()?);
    (0..OPERATIONS).try_for_each(|_| queue.hold(&gate))?;
    gate.open();
    device.synchronize()?;
    assert_eq!(device.counters().live_events, OPERATIONS);
    device.trim()?;
    assert_eq!(device.counters().live_events, 1);
    Ok(())
}

#[test]
fn trim_unloads_a_dropped_kernel() -> Result<()> {
    let (device, witness) = (Device::<Cpu>::open(0)?, Arc::new(()));
    let held = witness.clone();
    drop(device.load(&KernelDef::<(In<u32>,)>::new("holder", move |_, _| drop(held.clone())))?);
    assert_eq!(Arc::strong_count(&witness), 2);
    device.trim()?;
    assert_eq!(Arc::strong_count(&witness), 1);
    Ok(())
}
