//! Threads that claim the same memory at once, so that one may find the other's position unpublished.

use std::sync::Arc;

use gpu_stream_core::{Access, Buffer, Error, Foreign, In, Queue, Result, Shared, Stream, Waits};

use crate::mock::{Mock, MockStream, device_model, queues, read, share, spawn, touch};

#[test]
fn conflicting_submissions_at_once_are_ordered() {
    device_model(Waits::Auto, |device| {
        let [sharer, reader] = queues(device, ["sharer", "reader"]);
        let x = Arc::new(sharer.zeros(1)?);
        let (its_queue, its_x) = (sharer.clone(), x.clone());
        let other = spawn(move || share(&its_queue, &its_x));
        read(&reader, &x)?;
        other.join().unwrap();
        Ok(())
    });
}

#[test]
fn strict_refuses_exactly_one_of_two_conflicting_submissions() {
    device_model(Waits::Strict, |device| {
        let [sharer, reader] = queues(device, ["sharer", "reader"]);
        let x = Arc::new(sharer.zeros(1)?);
        sharer.synchronize()?;
        let (its_queue, its_x) = (sharer.clone(), x.clone());
        let other = spawn(move || Ok(share(&its_queue, &its_x)));
        let outcomes = (read(&reader, &x), other.join().unwrap());
        assert!(matches!(outcomes, (Ok(()), Err(Error::Race(_))) | (Err(Error::Race(_)), Ok(()))), "{outcomes:?}");
        Ok(())
    });
}

fn share_and_read(queue: &Queue<Mock>, x: &Buffer<Mock, u32>, y: &Buffer<Mock, u32>) -> Result<()> {
    let work = Foreign::<(Shared<u32>, In<u32>)>::new("share and read", |_| ())
        .on(|stream: &MockStream, (x, y)| stream.submit(&[touch(x, Access::Shared), touch(y, Access::Read)]));
    // SAFETY: the mock touches no memory.
    unsafe { queue.submit_foreign(work, (x, y)) }
}

#[test]
fn claims_of_two_buffers_in_opposite_orders_do_not_wait_for_each_other() {
    device_model(Waits::Auto, |device| {
        let [first, second] = queues(device, ["first", "second"]);
        let buffers = Arc::new([first.zeros(1)?, first.zeros(1)?]);
        first.synchronize()?;
        let (its_queue, its_buffers) = (first.clone(), buffers.clone());
        let other = spawn(move || share_and_read(&its_queue, &its_buffers[0], &its_buffers[1]));
        share_and_read(&second, &buffers[1], &buffers[0])?;
        other.join().unwrap();
        Ok(())
    });
}

#[test]
fn a_position_that_is_never_published_holds_up_nobody() {
    device_model(Waits::Auto, |device| {
        let [sharer, reader] = queues(device, ["sharer", "reader"]);
        let x = Arc::new(reader.zeros(1)?);
        device.backend().driver.ledger().broken_stream = Some("sharer");
        let (its_queue, its_x) = (sharer.clone(), x.clone());
        let other = spawn(move || Ok(share(&its_queue, &its_x)));
        // It is accepted only if it came first, which the mock checks.
        let _ = read(&reader, &x);
        assert!(other.join().unwrap().is_err());
        Ok(())
    });
}
