//! Threads that share one queue.

use std::sync::Arc;

use gpu_stream_core::{EventKind, Foreign, In, Stream, Waits};
use loom::sync::mpsc;

use crate::mock::{MockStream, device_model, queues, read, spawn};

#[test]
fn two_records_of_one_event_leave_it_at_the_later() {
    device_model(Waits::Auto, |device| {
        let [queue, waiter] = queues(device, ["shared", "waiter"]);
        let (mut x, event) = (queue.zeros::<u32>(1)?, Arc::new(device.event(EventKind::Plain)?));
        let (its_queue, its_event) = (queue.clone(), event.clone());
        let other = spawn(move || its_queue.record(&its_event));
        queue.fill(&mut x, 1)?;
        queue.record(&event)?;
        other.join().unwrap();
        waiter.wait(&event)?;
        assert_eq!(device.backend().driver.ledger().followed("waiter", "shared"), 2);
        Ok(())
    });
}

#[test]
fn is_done_returns_while_another_thread_is_submitting() {
    device_model(Waits::Auto, |device| {
        let queue = device.queue("shared")?;
        let (x, its_queue) = (queue.zeros::<u32>(1)?, queue.clone());
        let ((enter, entered), (release, released)) = (mpsc::channel(), mpsc::channel());
        let other = spawn(move || {
            let stay = Foreign::<(In<u32>,)>::new("stay", |_| ()).on(|_: &MockStream, _| {
                enter.send(()).unwrap();
                released.recv().unwrap();
                Ok(())
            });
            // SAFETY: it touches no memory.
            unsafe { its_queue.submit_foreign(stay, (&x,)) }
        });
        // Loom blocks a `try_lock` if the lock is taken just before it, so the submitter has to be inside first.
        entered.recv().unwrap();
        assert!(!queue.is_done()?);
        release.send(()).unwrap();
        other.join().unwrap();
        assert!(queue.is_done()?);
        Ok(())
    });
}

#[test]
fn is_done_beside_a_submission_observes_only_finished_work() {
    device_model(Waits::Strict, |device| {
        let [queue, reader] = queues(device, ["shared", "reader"]);
        let (mut x, its_queue) = (queue.zeros::<u32>(1)?, queue.clone());
        let other = spawn(move || its_queue.is_done());
        queue.fill(&mut x, 1)?;
        let is_done = other.join().unwrap();
        // If Strict accepts this, the mock checks that the fill has finished.
        assert!(read(&reader, &x).is_err() || is_done);
        Ok(())
    });
}
