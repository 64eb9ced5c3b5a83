//! The user's code calls back into the library, where that could wait for itself.

use std::{
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use gpu_stream::{
    Backlog, DeviceOptions, Drive, Error, FixedPool, Foreign, Result,
    cpu::{Cpu, CpuStream},
    prelude::*,
};

use crate::{LEN, assert_refused, contents, explore};

#[test]
fn a_host_step_cannot_wait_for_its_own_write() {
    explore(|device| {
        let (queue, mut pinned) = (device.queue("queue")?, device.pinned::<u32>(LEN)?);
        let (sender, receiver) = mpsc::channel::<Pinned<Cpu, u32>>();
        let step = queue.host_step_on(&mut pinned, move |_| receiver.recv().unwrap().read().map(drop))?;
        sender.send(pinned).unwrap();
        assert_refused!(step.synchronize(), Error::WouldHang { .. });
        Ok(())
    });
}

#[test]
fn a_host_step_cannot_synchronize_or_trim_its_device() {
    for call in [Device::synchronize, Device::trim] {
        explore(|device| {
            let inner = device.clone();
            let step = device.queue("queue")?.host_step(move || call(&inner))?;
            assert_refused!(step.synchronize(), Error::WouldHang { .. });
            Ok(())
        });
    }
}

#[test]
fn a_kernel_body_cannot_submit() {
    explore(|device| {
        let (queue, (sender, receiver)) = (device.queue("queue")?, mpsc::channel());
        let inner = Arc::new(queue.clone());
        let weak = Arc::downgrade(&inner);
        let body = KernelDef::<()>::new("submits", move |_, ()| {
            sender.send(weak.upgrade().unwrap().zeros::<u32>(LEN).map(drop)).unwrap();
        });
        queue.launch(&device.load(&body)?, Grid::linear(1), ())?;
        queue.synchronize()?;
        assert_refused!(receiver.try_recv().unwrap(), Error::WouldHang { .. });
        Ok(())
    });
}

#[test]
fn foreign_work_cannot_use_the_queue_that_it_has_locked() {
    explore(|device| {
        let queue = device.queue("queue")?;
        let work = Foreign::<()>::new("re-enters", |()| {}).on(|_: &CpuStream, ()| queue.synchronize());
        // SAFETY: the closure submits nothing.
        assert_refused!(unsafe { queue.submit_foreign(work, ()) }, Error::WouldHang { .. });
        queue.synchronize()
    });
}

#[test]
fn a_check_may_submit_to_the_queue_of_its_launch() {
    explore(|device| {
        let queue = Arc::new(device.queue("queue")?);
        let weak = Arc::downgrade(&queue);
        let definition = KernelDef::<(InOut<u32>,)>::new("seven", |_, (target,)| target.fill(7))
            .check("its queue works", move |_, _| weak.upgrade().unwrap().zeros::<u32>(LEN).is_ok());
        let mut buffer = queue.zeros(LEN)?;
        queue.launch(&device.load(&definition)?, Grid::linear(1), (&mut buffer,))?;
        assert_eq!(contents(&queue, &buffer)?, [7; LEN]);
        Ok(())
    });
}

#[test]
fn a_callback_cannot_wait_for_callbacks_or_for_a_lease() -> Result<()> {
    let (device, (sender, receiver)) = (Device::<Cpu>::open(0)?, mpsc::channel());
    let (queue, pool) = (device.queue("queue")?, FixedPool::new([()], device.reactor()));
    let (_lease, inner) = (pool.acquire()?, queue.clone());
    queue.notify(move |_| {
        let awaited = pollster::block_on(pool.acquire_async()).map(drop);
        let blocked = [inner.synchronize_callbacks(), inner.device().reactor().synchronize(), pool.acquire().map(drop)];
        sender.send(blocked.into_iter().chain([awaited])).unwrap();
    });
    receiver.recv().unwrap().for_each(|outcome| assert_refused!(outcome, Error::WouldHang { .. }));
    Ok(())
}

#[test]
fn a_callback_that_reaps_does_not_run_the_next_one_inside_itself() -> Result<()> {
    let device = Device::new(Cpu::open(0)?, DeviceOptions::default().drive(Drive::Manual));
    let (queue, (sender, receiver)) = (device.queue("queue")?, mpsc::channel());
    let far_future = Instant::now() + Duration::from_secs(3600);
    for name in ["first", "second"] {
        let (inner, sender) = (queue.clone(), sender.clone());
        queue.notify(move |_| {
            inner.reap(far_future);
            inner.device().reactor().reap(far_future);
            sender.send(name).unwrap();
        });
    }
    queue.synchronize()?;
    assert_eq!(queue.reap(far_future), Backlog::Empty);
    assert_eq!(receiver.try_iter().collect::<Vec<_>>(), ["first", "second"]);
    Ok(())
}
