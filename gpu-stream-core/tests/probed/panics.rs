//! A backend that panics between an operation's claim and its publication hangs no other queue.

use std::{sync::mpsc, thread, time::Duration};

use gpu_stream_core::{Error, Grid, In, KernelDef, Result, Shared, Stream, Waits};

use crate::backend::Probe;

/// Only a test that is failing waits this long.
const TOO_LONG: Duration = Duration::from_secs(30);

/// Another thread needs the operation whose `call` panics, and comes for it while that call is still running.
fn assert_hangs_nobody(call: &'static str) -> Result<()> {
    let (device, probe) = Probe::device(Waits::Auto);
    let (owner, victim, follower) = (device.queue("owner")?, device.queue("victim")?, device.queue("follower")?);
    let share = device.load(&KernelDef::<(Shared<u32>,)>::new("share", |_, _| ()))?;
    let read = device.load(&KernelDef::<(In<u32>,)>::new("read", |_, _| ()))?;
    // It stays pending, so the victim must wait for it.
    let x = std::sync::Arc::new(owner.zeros::<u32>(1)?);
    let ((sender, followed), shared) = (mpsc::channel(), x.clone());
    probe.panic_in(call, move || {
        let (began, has_begun) = mpsc::channel();
        thread::spawn(move || {
            began.send(()).unwrap();
            sender.send(follower.launch(&read, Grid::linear(1), (&*shared,)))
        });
        has_begun.recv().unwrap();
    });
    let is_the_panic = |outcome| matches!(outcome, Err(Error::Panicked { message }) if message == call);
    assert!(is_the_panic(victim.launch(&share, Grid::linear(1), (&*x,))));
    assert!(is_the_panic(followed.recv_timeout(TOO_LONG).expect("the follower hangs")));
    assert!(is_the_panic(victim.synchronize()));

    let _unrelated = owner.zeros::<u32>(1)?;
    probe.finish();
    owner.synchronize()
}

#[test]
fn a_panic_in_wait_hangs_no_other_queue() -> Result<()> {
    assert_hangs_nobody("wait")
}

#[test]
fn a_panic_in_record_hangs_no_other_queue() -> Result<()> {
    assert_hangs_nobody("record")
}
