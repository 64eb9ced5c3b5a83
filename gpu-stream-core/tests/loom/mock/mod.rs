//! Models of a [`Device`] on a mock backend. In all of them the mock checks that:
//!
//! - each access follows every conflicting one, by a wait or because that has finished;
//! - no submission conflicts with an access of the host;
//! - each block is freed exactly once, and not under unfinished work.

mod backend;
mod ledger;

pub use backend::{Mock, MockStream};
use gpu_stream_core::{Access, Backend, Buffer, Device, Foreign, In, Queue, RawSlice, Result, Shared, Waits};
pub use ledger::Touch;
use loom::thread::{self, JoinHandle};

/// Loom's own stacks are too small for a debug build of a submission.
const STACK_WORDS: usize = 1 << 14;

/// The threads of a model are started with this.
pub fn spawn<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> JoinHandle<T> {
    thread::Builder::new().stack_size(STACK_WORDS).spawn(|| work().unwrap()).unwrap()
}

/// Runs `scenario` on a new device. Then it drops the device, and waits for its teardown.
pub fn device_model(waits: Waits, scenario: impl Fn(&Device<Mock>) -> Result<()> + Copy + Send + Sync + 'static) {
    let run = move || {
        let device = Device::new(Mock::open(0)?, waits);
        let driver = device.backend().driver.clone();
        scenario(&device)?;
        drop(device);
        // A stream that failed leaks its memory, and with that the backend.
        let may_leak = driver.ledger().broken_stream.is_some();
        if !may_leak {
            driver.wait_until_closed();
        }
        let ledger = driver.ledger();
        assert_eq!(ledger.violations, [""; 0]);
        assert!(may_leak || ledger.live_blocks() == 0, "memory is leaked");
        Ok(())
    };
    crate::model(move || spawn(run).join().unwrap());
}

/// Queues with these names, whose ids rise in this order.
pub fn queues<const N: usize>(device: &Device<Mock>, names: [&str; N]) -> [Queue<Mock>; N] {
    names.map(|name| device.queue(name).unwrap())
}

pub fn touch(slice: RawSlice<u32>, access: Access) -> Touch {
    Touch::new(slice.address(), slice.len() * size_of::<u32>(), access)
}

pub fn read(queue: &Queue<Mock>, x: &Buffer<Mock, u32>) -> Result<()> {
    let work = Foreign::<(In<u32>,)>::new("read", |_| ())
        .on(|stream: &MockStream, (x,)| stream.submit(&[touch(x, Access::Read)]));
    // SAFETY: the mock touches no memory.
    unsafe { queue.submit_foreign(work, (x,)) }
}

/// A shared access. Unlike a write it can meet a read of another thread, as both only borrow the buffer.
pub fn share(queue: &Queue<Mock>, x: &Buffer<Mock, u32>) -> Result<()> {
    let work = Foreign::<(Shared<u32>,)>::new("share", |_| ())
        .on(|stream: &MockStream, (x,)| stream.submit(&[touch(x, Access::Shared)]));
    // SAFETY: the mock touches no memory.
    unsafe { queue.submit_foreign(work, (x,)) }
}
