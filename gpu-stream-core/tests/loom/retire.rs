//! Freeing memory and reusing events, while other threads still submit, poll or drop.

use gpu_stream_core::{Event, EventKind, Stream, Waits};

use crate::mock::{device_model, queues, read, spawn};

#[test]
fn memory_that_is_dropped_as_its_work_is_retired_is_freed_without_a_sweep() {
    device_model(Waits::Auto, |device| {
        let queue = device.queue("writer")?;
        let (x, its_queue) = (queue.zeros::<u32>(1)?, queue.clone());
        let other = spawn(move || its_queue.synchronize());
        drop(x);
        other.join().unwrap();
        assert_eq!(device.backend().driver.ledger().live_blocks(), 0);
        Ok(())
    });
}

#[test]
fn memory_is_freed_after_the_last_of_its_readers() {
    device_model(Waits::Auto, |device| {
        let [first, second] = queues(device, ["first", "second"]);
        let (x, its_queue) = (first.zeros(1)?, first.clone());
        [&second, &first].into_iter().try_for_each(|queue| read(queue, &x))?;
        let other = spawn(move || its_queue.synchronize());
        drop(x);
        second.synchronize()?;
        other.join().unwrap();
        Ok(())
    });
}

#[test]
fn memory_is_freed_in_stream_order_or_when_it_is_retired_but_not_both() {
    device_model(Waits::Auto, |device| {
        let [writer, reader] = queues(device, ["writer", "reader"]);
        let x = writer.zeros(1)?;
        read(&reader, &x)?;
        let its_queues = [writer.clone(), reader.clone()];
        let other = spawn(move || its_queues.iter().try_for_each(Stream::synchronize));
        drop(x);
        let _newer = reader.zeros::<u32>(1)?;
        other.join().unwrap();
        assert_eq!(device.backend().driver.ledger().live_blocks(), 1);
        Ok(())
    });
}

#[test]
fn memory_outlives_a_device_that_is_dropped_before_its_work_is_done() {
    device_model(Waits::Auto, |device| {
        let driver = device.backend().driver.clone();
        driver.ledger().is_stalled = true;
        drop(device.queue("writer")?.zeros::<u32>(1)?);
        spawn(move || {
            driver.call().is_stalled = false;
            Ok(())
        });
        Ok(())
    });
}

/// The reader is about to wait for the writer's first operation, by a hazard or by an event, when that is retired.
#[test]
fn an_event_is_not_recorded_again_while_a_thread_may_wait_for_its_old_record() {
    for has_event in [false, true] {
        device_model(Waits::Auto, move |device| {
            let ([writer, reader], event) = (queues(device, ["writer", "reader"]), device.event(EventKind::Plain)?);
            let x = writer.zeros(1)?;
            if has_event {
                writer.record(&event)?;
            }
            let (mut y, its_queue) = (writer.zeros::<u32>(1)?, writer.clone());
            let other = spawn(move || {
                its_queue.synchronize()?;
                // The first takes the retired operation, and the second would reuse it.
                (0..2).try_for_each(|value| its_queue.fill(&mut y, value))?;
                Ok(y)
            });
            reader.wait(&event)?;
            read(&reader, &x)?;
            let _y = other.join().unwrap();
            assert!(device.backend().driver.ledger().followed("reader", "writer") <= 1, "it waits for later work");
            assert!(event.is_done()?);
            Ok(())
        });
    }
}
