//! Strict's verdict, while another thread is in the middle of observing work.

use std::sync::Arc;

use gpu_stream_core::{
    Buffer, Completions, Device, Error, Event, EventKind, Queue, QueueEvent, Result, Stream, SyncToken, Waits,
};
use loom::sync::mpsc;

use crate::mock::{Mock, device_model, queues, read, spawn};

/// `middle` follows a write of `x` on another queue, and `after` is recorded on it.
struct Chain {
    middle: Queue<Mock>,
    after: QueueEvent<Mock>,
    reader: Queue<Mock>,
    x: Buffer<Mock, u32>,
    _writer: Queue<Mock>,
}

impl Chain {
    fn new(device: &Device<Mock>) -> Result<Arc<Self>> {
        // Queues are marked in the order of their ids, so `middle` is observed for a moment while the write is not.
        let [middle, writer, reader] = queues(device, ["middle", "writer", "reader"]);
        let (x, after) = (writer.zeros(1)?, device.event(EventKind::Plain)?);
        writer.record(&after)?;
        middle.wait(&after)?;
        middle.record(&after)?;
        Ok(Arc::new(Self { middle, after, reader, x, _writer: writer }))
    }

    fn wait_and_read(&self) -> Result<()> {
        self.reader.wait(&self.after)?;
        read(&self.reader, &self.x)
    }
}

fn expect_no_race_beside(observe: fn(&Chain) -> Result<()>) {
    device_model(Waits::Strict, move |device| {
        let chain = Chain::new(device)?;
        let its_chain = chain.clone();
        let other = spawn(move || observe(&its_chain));
        chain.wait_and_read()?;
        other.join().unwrap();
        Ok(())
    });
}

#[test]
fn a_wait_orders_though_a_token_is_observing_its_event() {
    expect_no_race_beside(|chain| chain.middle.token()?.synchronize());
}

#[test]
fn a_wait_orders_though_a_synchronize_is_observing_its_event() {
    expect_no_race_beside(|chain| chain.middle.synchronize());
}

#[test]
fn a_wait_orders_though_a_callback_is_observing_its_event() {
    device_model(Waits::Strict, |device| {
        let (chain, (sender, receiver)) = (Chain::new(device)?, mpsc::channel());
        chain.middle.notify(move |outcome| sender.send(outcome).unwrap());
        chain.wait_and_read()?;
        receiver.recv().unwrap()
    });
}

#[test]
fn each_thread_that_learns_a_tokens_outcome_has_observed_its_work() {
    device_model(Waits::Strict, |device| {
        let chain = Chain::new(device)?;
        let token = Arc::new(chain.middle.token()?);
        let its_token = token.clone();
        let other = spawn(move || its_token.synchronize());
        token.synchronize()?;
        read(&chain.reader, &chain.x)?;
        other.join().unwrap();
        Ok(())
    });
}

#[test]
fn work_that_another_thread_only_saw_complete_is_still_a_hazard() {
    device_model(Waits::Strict, |device| {
        let chain = Chain::new(device)?;
        let its_chain = chain.clone();
        let other = spawn(move || its_chain.after.peek());
        assert!(matches!(read(&chain.reader, &chain.x), Err(Error::Race(_))));
        chain.wait_and_read()?;
        assert!(other.join().unwrap());
        Ok(())
    });
}
