//! A submission that finds a claimed position whose event is not recorded yet, on real threads and locks.

#![cfg(not(gpu_stream_loom))]

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use gpu_stream::{
    Error, EventKind, Foreign, RawSlice, Result,
    backend::Word,
    cpu::{Cpu, CpuStream},
    prelude::*,
};

const LEN: usize = 4;
/// How long the reader has to go ahead wrongly. A correct run does not depend on it.
const CHANCE: Duration = Duration::from_millis(200);
/// Only a failing run waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// Keeps one thread inside the submission of a shared access, until another has claimed a read of that buffer. Then
/// the first calls `submit`. Gives its outcome, and the values that were read.
fn read_beside_unpublished(
    submit: impl FnOnce(&Cpu, &CpuStream, RawSlice<u32>) -> Result<()> + Send,
) -> Result<(Result<()>, Vec<u32>)> {
    let device = Device::<Cpu>::open(0)?;
    let (sharer, reader, gate) = (device.queue("sharer")?, device.queue("reader")?, device.gate()?);
    let (mut values, allocated) = (device.pinned::<u32>(LEN)?, device.event(EventKind::Plain)?);
    sharer.hold(&gate)?;
    let x = sharer.zeros::<u32>(LEN)?;
    sharer.record(&allocated)?;
    reader.wait(&allocated)?;

    let shared = thread::scope(|scope| {
        let ((enter, entered), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
        let sharing = scope.spawn(|| {
            let backend = device.backend();
            let work = Foreign::<(Shared<u32>,)>::new("scatter", |_| ()).on(move |stream: &CpuStream, (x,)| {
                enter.send(()).unwrap();
                let _ = released.recv();
                submit(backend, stream, x)
            });
            // SAFETY: `submit` touches only `x`, on the stream that it gets.
            unsafe { sharer.submit_foreign(work, (&x,)) }
        });
        entered.recv().unwrap();

        let (finish, finished) = mpsc::channel();
        let (reader, x, values) = (&reader, &x, &mut values);
        scope.spawn(move || finish.send(reader.copy(x, values)));
        // The claim shows in the counters, as it skips the wait for the allocation.
        let start = Instant::now();
        while device.counters().waits_skipped == 0 {
            assert!(start.elapsed() < PATIENCE, "the read was never claimed");
            thread::yield_now();
        }
        let early = finished.recv_timeout(CHANCE);
        assert!(matches!(early, Err(RecvTimeoutError::Timeout)), "the read went ahead with {early:?}");

        drop(release);
        finished.recv().unwrap().map(|()| sharing.join().unwrap())
    })?;

    assert_eq!(device.counters().waits_added, 1);
    gate.open();
    Ok((shared, values.read()?.to_vec()))
}

#[test]
fn a_read_waits_for_an_unpublished_access_and_then_follows_it() -> Result<()> {
    // SAFETY: the range is the work's argument, and no other shared access touches it.
    let (shared, values) =
        read_beside_unpublished(|cpu, stream, x| unsafe { cpu.fill(stream, x.address(), Word::U32(7), x.len()) })?;
    assert_eq!(values, [7; LEN]);
    shared
}

#[test]
fn a_read_goes_on_when_the_unpublished_access_is_rejected() -> Result<()> {
    let (shared, values) = read_beside_unpublished(|_, _, _| Err(Error::other("rejected")))?;
    assert!(matches!(shared, Err(Error::Other(_))), "{shared:?}");
    assert_eq!(values, [0; LEN]);
    Ok(())
}

#[test]
fn a_read_goes_on_when_the_unpublished_access_panics() -> Result<()> {
    let (shared, values) = read_beside_unpublished(|_, _, _| panic!("on purpose"))?;
    assert!(matches!(shared, Err(Error::Panicked { .. })), "{shared:?}");
    assert_eq!(values, [0; LEN]);
    Ok(())
}
