use std::{
    mem::forget,
    pin::Pin,
    task::{Context, Waker},
};

use gpu_stream::{Aux, AuxStream, Error, Result, cpu::Cpu, prelude::*};

use crate::{LEN, assert_refused, contents, explore};

/// A pinned block that was released too early would be this buffer's, and get the pending copy.
fn assert_no_pinned_block_is_reused_under(queue: &Queue<Cpu>) -> Result<()> {
    let fresh = queue.device().pinned::<u32>(LEN)?;
    queue.synchronize()?;
    assert_eq!(*fresh.read()?, [0; LEN]);
    Ok(())
}

#[test]
fn a_forgotten_guard_refuses_the_device_for_good() {
    explore(|device| {
        let (queue, mut pinned) = (device.queue("queue")?, device.pinned::<u32>(LEN)?);
        let mut buffer = queue.zeros(LEN)?;
        forget(pinned.write()?);
        assert_refused!(queue.copy(&pinned, &mut buffer), Error::Guarded { .. });
        assert_refused!(pinned.read(), Error::Guarded { .. });
        Ok(())
    });
}

#[test]
fn an_access_that_is_forgotten_while_it_waits_lets_nobody_in_early() {
    explore(|device| {
        let (queue, mut pinned) = (device.queue("queue")?, device.pinned::<u32>(LEN)?);
        queue.copy(&queue.upload(&[7; LEN])?, &mut pinned)?;
        forget(pinned.read_async());
        assert_refused!(pinned.write(), Error::Guarded { .. });
        assert_eq!(*pinned.read()?, [7; LEN]);
        Ok(())
    });
}

#[test]
fn a_cancelled_access_does_not_hide_the_work_that_it_waited_for() {
    explore(|device| {
        let (queue, mut pinned) = (device.queue("queue")?, device.pinned::<u32>(LEN)?);
        queue.copy(&queue.upload(&[7; LEN])?, &mut pinned)?;
        drop(pinned.write_async());
        assert_eq!(*pinned.read()?, [7; LEN]);
        Ok(())
    });
}

#[test]
fn a_download_that_is_forgotten_or_dropped_keeps_its_landing() {
    for abandon in [forget, drop] {
        explore(|device| {
            let (queue, gate) = (device.queue("queue")?, device.gate()?);
            let mut buffer = queue.zeros::<u32>(LEN)?;
            queue.fill(&mut buffer, 7)?;
            queue.hold(&gate)?;
            let mut download = queue.download(&buffer)?;
            assert!(Pin::new(&mut download).poll(&mut Context::from_waker(Waker::noop())).is_pending());
            abandon(download);
            gate.open();
            assert_no_pinned_block_is_reused_under(&queue)
        });
    }
}

#[test]
fn a_forgotten_token_or_queue_does_not_release_a_dropped_buffer_early() {
    explore(|device| {
        let (queue, mut pinned) = (device.queue("queue")?, device.pinned::<u32>(LEN)?);
        let mut buffer = queue.zeros::<u32>(LEN)?;
        queue.fill(&mut buffer, 7)?;
        queue.copy(&buffer, &mut pinned)?;
        forget((queue.token()?, queue.clone()));
        drop((buffer, pinned));
        assert_no_pinned_block_is_reused_under(&queue)
    });
}

#[test]
fn a_forgotten_fork_is_a_missing_join_and_no_race() -> Result<()> {
    for waits in [Waits::Auto, Waits::Strict] {
        let device = Device::new(Cpu::open(0)?, waits);
        let pair = AuxStream::new(device.queue("primary")?, Aux::On)?;
        let mut buffer = pair.primary().zeros::<u32>(LEN)?;
        let fork = pair.scope()?;
        fork.fill(&mut buffer, 7)?;
        forget(fork);
        match waits {
            Waits::Strict => assert_refused!(contents(pair.primary(), &buffer), Error::Race(_)),
            _ => assert_eq!(contents(pair.primary(), &buffer)?, [7; LEN]),
        }
    }
    Ok(())
}
