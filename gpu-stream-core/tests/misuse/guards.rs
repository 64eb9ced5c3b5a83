//! An owned guard is out of the borrow checker's sight, and so are a graph's buffers.

use gpu_stream::Error;

use crate::{LEN, assert_refused, contents, explore};

#[test]
fn a_replay_is_refused_under_a_guard_and_accepted_after_it() {
    explore(|device| {
        let (queue, mut pinned) = (device.queue("queue")?, device.pinned::<u32>(LEN)?);
        let recorder = device.record_graph();
        recorder.queue("recorded")?.copy(&queue.upload(&[7; LEN])?, &mut pinned)?;
        let graph = recorder.finish()?;
        let guard = pinned.read()?;
        assert_refused!(queue.replay(&graph), Error::Guarded { .. });
        device.synchronize()?;
        assert_eq!(*guard, [0; LEN]);
        drop(guard);
        queue.replay(&graph)?;
        assert_eq!(*pinned.read()?, [7; LEN]);
        Ok(())
    });
}

#[test]
fn an_owned_read_guard_refuses_every_writer_and_no_reader() {
    explore(|device| {
        let (queue, mut pinned, other) = (device.queue("queue")?, device.pinned::<u32>(LEN)?, device.pinned(LEN)?);
        let mut buffer = queue.upload(&[7; LEN])?;
        let _guard = pinned.read()?.into_owned();
        assert_refused!(queue.copy(&buffer, &mut pinned), Error::Guarded { .. });
        assert_refused!(queue.copy(&other, &mut pinned), Error::Guarded { .. });
        assert_refused!(queue.host_step_on(&mut pinned, |_| Ok(())), Error::Guarded { .. });
        assert_refused!(pinned.write(), Error::Guarded { .. });
        assert_refused!(pollster::block_on(pinned.write_async()), Error::Guarded { .. });
        queue.copy(&pinned, &mut buffer)?;
        assert_eq!(contents(&queue, &buffer)?, [0; LEN]);
        Ok(())
    });
}

#[test]
fn one_of_two_equal_guards_keeps_the_claim() {
    explore(|device| {
        let mut pinned = device.pinned::<u32>(LEN)?;
        let [first, second] = [(); 2].map(|()| pinned.read().unwrap().into_owned());
        drop(first);
        assert_refused!(pinned.write(), Error::Guarded { .. });
        drop(second);
        pinned.write().map(drop)
    });
}

#[test]
fn a_guard_follows_its_elements_into_a_part() {
    explore(|device| {
        let mut head = device.pinned::<u32>(LEN)?;
        let _guard = head.slice_mut(2..3)?.write()?.into_owned();
        let tail = head.split_off(2)?;
        assert_refused!(tail.read(), Error::Guarded { .. });
        head.write().map(drop)
    });
}

#[test]
fn an_owned_guard_keeps_its_memory_through_a_drop_and_a_trim() {
    explore(|device| {
        let mut guard = device.pinned::<u32>(LEN)?.write()?.into_owned();
        guard.fill(7);
        device.trim()?;
        device.pinned::<u32>(LEN)?.write()?.fill(9);
        assert_eq!(*guard, [7; LEN]);
        Ok(())
    });
}
