//! A queue that follows so many others that its clock shares their entries with other clocks.

#![cfg(not(gpu_stream_loom))]

use gpu_stream::{EventKind, Result, cpu::Cpu, prelude::*, stream_sync};

/// Several times what a clock keeps to itself.
const PRODUCERS: usize = 500;

/// The consumer has met the hub before, which says nothing of what the hub has followed since.
#[test]
fn a_second_wait_for_a_queue_follows_all_that_it_has_followed_since_the_first() -> Result<()> {
    let device = Device::new(Cpu::open(0)?, Waits::Strict);
    let (hub, consumer, event) = (device.queue("hub")?, device.queue("consumer")?, device.event(EventKind::Plain)?);
    stream_sync(&hub, &consumer, &event)?;
    let mut buffers = Vec::new();
    for _ in 0..PRODUCERS {
        let producer = device.queue("producer")?;
        buffers.push(producer.zeros::<u32>(1)?);
        stream_sync(&producer, &hub, &event)?;
    }
    stream_sync(&hub, &consumer, &event)?;
    buffers.iter_mut().try_for_each(|buffer| consumer.fill(buffer, 1))
}
